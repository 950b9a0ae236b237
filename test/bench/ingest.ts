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

const bareIngest = (redisUrl = '') =>
  inFolder(async (dir) => {
    const server = fork(new URL('bare-route.ts', import.meta.url), [dir, redisUrl]);
    try {
      return await load(WAYS.rest((await once(server, 'message'))[0]));
    } finally {
      server.kill();
      await once(server, 'exit');
    }
  });

/** An API process. It queues a job for each Machine, and no worker takes them. */
const apiIngest = (redisUrl: string, way: keyof typeof WAYS) =>
  inFolder(async (cwd) => {
    const flags = ['--port', '0', '--role', 'api', '--redis', redisUrl];
    const server = spawnNodeyard(['serve', ...flags], { cwd, env: { NODEYARD_TOKEN: TOKEN } });
    try {
      const url = () => /listening on ([^"]+)/.exec(server.stderr())?.[1] ?? '';
      await until('nodeyard to listen', url, { timeoutMs: 60_000 });
      return await load(WAYS[way](url()));
    } finally {
      await server.stop();
    }
  });

export async function ingest() {
  const [bare, ours] = [await bareIngest(), await ourIngest()];
  const bareOnRedis = await onRedis(bareIngest);
  const api = await onRedis((url) => apiIngest(url, 'rest'));
  const apiEvents = await onRedis((url) => apiIngest(url, 'events'));
  return {
    ingestToBare: ours.perSecond / bare.perSecond,
    ingestP99Ms: ours.p99Ms,
    apiIngestToBare: api.perSecond / bareOnRedis.perSecond,
    apiIngestP99Ms: api.p99Ms,
    apiEventsToBare: apiEvents.perSecond / bareOnRedis.perSecond,
    ingest: { bare, ours, bareOnRedis, api, apiEvents },
  };
}
