import { execFile, fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { spawnNodeyard } from '../support/cli.ts';
import { startRedis } from '../support/redis.ts';
import { until } from '../support/until.ts';
import { onStage, TOKEN } from './stage.ts';

const TURNS = 12;

const autocannon = createRequire(import.meta.url).resolve('autocannon/autocannon.js');
const body = JSON.stringify({ spec: { classRef: { name: 'default' }, resources: { cpu: 2, memory: '4Gi' } } });

const headers = (...pairs: string[]) => pairs.flatMap((pair) => ['-H', pair]);

/** autocannon's arguments for each way to ask for a Machine. The events are in binary mode, each with a new id. */
const WAYS = {
  rest: (url: string) => [`${url}/v1/machines`],
  events: (url: string) => [
    '--idReplacement',
    ...headers('ce-specversion=1.0', 'ce-type=dev.nodeyard.machine.request', 'ce-source=bench', 'ce-id=e[<id>]e'),
    `${url}/v1/events`,
  ],
};

async function fire(target: string[], seconds: number) {
  const request = [
    '-m',
    'POST',
    '-b',
    body,
    ...headers(`authorization=Bearer ${TOKEN}`, 'content-type=application/json'),
  ];
  const flags = [autocannon, '--json', '-c', '50', '-d', `${seconds}`, ...request, ...target];
  const result = JSON.parse((await promisify(execFile)(process.execPath, flags)).stdout);
  if (result.non2xx + result.errors > 0) throw new Error(`${result.non2xx} refusals and ${result.errors} errors`);
  return { perSecond: result['2xx'] / result.duration, p99Ms: result.latency.p99 };
}

/** Two seconds to warm up, then five that count. */
const load = (target: string[]) => fire(target, 2).then(() => fire(target, 5));

async function inFolder<T>(use: (dir: string) => Promise<T>): Promise<T> {
  const dir = mkdtempSync(join(tmpdir(), 'nodeyard-bench-'));
  return use(dir).finally(() => rmSync(dir, { recursive: true }));
}

/** A new Redis, which answers a write once it is on the disk. */
async function onRedis<T>(use: (url: string) => Promise<T>): Promise<T> {
  const redis = await startRedis({ args: ['--appendfsync', 'always'] });
  return use(redis.url).finally(redis.stop);
}

/** The whole embedded service: its workers place and launch the new Machines meanwhile. */
export const ourIngest = (main?: string) => onStage({ main }, ({ url }) => load(WAYS.rest(url)));

const onBareRoute = <T>(redisUrl: string, use: (url: string) => Promise<T>) =>
  inFolder(async (dir) => {
    const server = fork(new URL('bare-route.ts', import.meta.url), [dir, redisUrl]);
    try {
      return await use((await once(server, 'message'))[0]);
    } finally {
      server.kill();
      await once(server, 'exit');
    }
  });

/** An API process. It wakes each Machine, and no worker takes them. */
const onApi = <T>(redisUrl: string, use: (url: string) => Promise<T>) =>
  inFolder(async (cwd) => {
    const flags = ['--port', '0', '--role', 'api', '--redis', redisUrl];
    const server = spawnNodeyard(['serve', ...flags], { cwd, env: { NODEYARD_TOKEN: TOKEN } });
    try {
      const url = () => /listening on ([^"]+)/.exec(server.stderr())?.[1] ?? '';
      await until('nodeyard to listen', url, { timeoutMs: 60_000 });
      return await use(url());
    } finally {
      await server.stop();
    }
  });

/** Loads two targets in short turns, as a virtual core's speed can halve from one moment to the next. */
async function inTurns(targets: string[][]) {
  const sides = targets.map((target) => ({ target, perSecond: 0, p99Ms: 0 }));
  for (const { target } of sides) await fire(target, 2);
  for (let turn = 0; turn < TURNS; turn++) {
    for (const side of turn % 2 ? sides.toReversed() : sides) {
      const { perSecond, p99Ms } = await fire(side.target, 2);
      side.perSecond += perSecond / TURNS;
      side.p99Ms = Math.max(side.p99Ms, p99Ms);
    }
  }
  return sides.map(({ perSecond, p99Ms }) => ({ perSecond, p99Ms }));
}

/** The bare route and an API process, each on a Redis of its own. */
const bareAndApi = (way: keyof typeof WAYS) =>
  onRedis((bareRedis) =>
    onBareRoute(bareRedis, (bare) =>
      onRedis((apiRedis) => onApi(apiRedis, (api) => inTurns([WAYS.rest(bare), WAYS[way](api)]))),
    ),
  );

export async function ingest() {
  // These two cannot take turns: the workers would go on launching during the bare route's.
  const [bare, ours] = [await onBareRoute('', (url) => load(WAYS.rest(url))), await ourIngest()];
  const [bareOnRedis, api] = await bareAndApi('rest');
  const [bareBesideEvents, apiEvents] = await bareAndApi('events');
  return {
    ingestToBare: ours.perSecond / bare.perSecond,
    ingestP99Ms: ours.p99Ms,
    apiIngestToBare: api.perSecond / bareOnRedis.perSecond,
    apiIngestP99Ms: api.p99Ms,
    apiEventsToBare: apiEvents.perSecond / bareBesideEvents.perSecond,
    ingest: { bare, ours, bareOnRedis, api, bareBesideEvents, apiEvents },
  };
}
