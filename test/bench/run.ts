// Every figure of docs/internals/performance.md that concerns VMs, side by side in one run. That page has the method.
import { spawnSync } from 'node:child_process';
import { cpus, loadavg } from 'node:os';
import { parseArgs } from 'node:util';
import { karpenterSettings } from '../../workers/karpenter/settings.ts';
import build from '../support/build.ts';
import { lacksControlPlane } from '../support/control-plane.ts';
import { lacksProgram } from '../support/programs.ts';
import { startRedis } from '../support/redis.ts';
import { silentAgentShare } from './agents.ts';
import { ansibleBurstMs, ourBurst } from './burst.ts';
import { fleet } from './fleet.ts';
import { historyCost } from './history.ts';
import { ingest } from './ingest.ts';
import { coldLaunch, warmLaunch } from './launch.ts';
import { pendingPod } from './pending-pod.ts';
import { durations, median, note, variation } from './stage.ts';

const FORKS = [10, 25, 50];

let fullBurst: ReturnType<typeof ourBurst> | undefined;
/** It takes a minute, so the sections that need it share one run. */
function ourFullBurst() {
  fullBurst ??= ourBurst('full');
  return fullBurst;
}

/** The median of three, since a tenth of a second decides whether the last clone's end meets a reading or misses it. */
async function ourLinkedBurst(options?: Parameters<typeof ourBurst>[1]) {
  const runs = [];
  for (let run = 0; run < 3; run++) runs.push(await ourBurst('linked', options));
  const allMs = runs.map(({ ms }) => ms);
  return { ...runs.find(({ ms }) => ms === median(allMs)), allMs };
}

const sections = {
  async burst() {
    const redis = await startRedis({ args: ['--appendfsync', 'always'] });
    const burst = {};
    try {
      burst.linked = await ourLinkedBurst();
      burst.linkedOnRedis = await ourLinkedBurst({ redisUrl: redis.url });
      burst.linkedWithSeeds = await ourLinkedBurst({ seeds: true });
      burst.linkedWithSeedsOnRedis = await ourLinkedBurst({ seeds: true, redisUrl: redis.url });
      burst.full = await ourFullBurst();
      burst.fullWithSeedsOnRedis = await ourBurst('full', { seeds: true, redisUrl: redis.url });
    } finally {
      await redis.stop();
    }
    const worst = (figure) => Math.max(...Object.values(burst).map(figure));
    return {
      burstToBound: worst(({ ms, boundMs }) => ms / boundMs),
      halfBurstToBound: worst(({ halfMs, halfBoundMs }) => halfMs / halfBoundMs),
      burstPollsPerSecond: worst(({ pollsPerSecond }) => pollsPerSecond),
      burstConfigPollsPerVm: worst(({ configPollsPerVm }) => configPollsPerVm),
      burst,
    };
  },

  async ansible() {
    const linkedMsByForks = {};
    for (const forks of FORKS) linkedMsByForks[forks] = await ansibleBurstMs('linked', forks);
    const ourMs = (await ourLinkedBurst()).ms;
    // The storage sets the pace of full clones, so one number of forks will do.
    const full = { ms: await ansibleBurstMs('full', Math.max(...FORKS)), ourMs: (await ourFullBurst()).ms };
    return {
      burstToAnsible: ourMs / Math.min(...Object.values<number>(linkedMsByForks)),
      fullBurstToAnsible: full.ourMs / full.ms,
      ansible: { dates: 'from 2023', linkedMsByForks, ourMs, full },
    };
  },

  async launch() {
    const [cold, warm] = [await coldLaunch(), await warmLaunch()];
    return { warmToCold: warm.ms / cold.ms, callsPerLaunch: Math.max(...cold.calls), cold, warm };
  },

  async pod() {
    const pod = await pendingPod();
    return { podToBatchWindow: pod.toFirstCallMs / karpenterSettings.parse({}).batchIdleDuration, pod };
  },

  async agents() {
    return { silentAgentShare: await silentAgentShare() };
  },

  ingest,

  history: historyCost,

  async fleet() {
    const { idleMB, steps } = await fleet([500, 5000]);
    const [small, large] = steps;
    const memory = { idleMB, fleetMB: large.residentMB };
    const calls = { callsPerIdleSweep: large.calls, sweepCallsAtTenTimes: large.calls / small.calls };
    return { growthAtTenTimes: large.sweepMs / small.sweepMs, ...calls, ...memory, fleet: steps };
  },
};

const GOALS = {
  burstToBound: ['≤', 1.2],
  burstToAnsible: ['≤', 1 / 3],
  podToBatchWindow: ['≤', 1.2],
  warmToCold: ['≤', 0.2],
  apiIngestToBare: ['≥', 0.5],
  apiIngestP99Ms: ['≤', 100],
  ingestToBare: ['≥', 0.5],
  ingestWithHistory: ['≥', 0.9],
  updatesWithHistory: ['≥', 0.9],
  ingestP99Ms: ['≤', 100],
  growthAtTenTimes: ['≤', 12],
  callsPerLaunch: ['≤', 45],
  burstPollsPerSecond: ['≤', 2],
  silentAgentShare: ['≤', 0.1],
  sweepCallsAtTenTimes: ['≤', 1],
  idleMB: ['≤', 150],
  fleetMB: ['≤', 400],
} as const;

const { values: flags, positionals } = parseArgs({ options: { json: { type: 'boolean' } }, allowPositionals: true });
const chosen = positionals.length > 0 ? positionals : Object.keys(sections);
if (chosen.some((name) => !Object.hasOwn(sections, name)))
  throw new Error(`name any of: ${Object.keys(sections).join(', ')}`);

const hasAnsible = () => spawnSync('/usr/bin/python3', ['-c', 'import ansible, proxmoxer, requests']).status === 0;
const needsRedis = chosen.includes('burst') || chosen.includes('ingest');
if ((chosen.includes('ansible') && !hasAnsible()) || (needsRedis && lacksProgram('redis-server')))
  throw new Error('this needs Redis, Ansible and proxmoxer. Install them with: sudo .ci/install debian');
if (chosen.includes('pod') && lacksControlPlane())
  throw new Error('this needs a Kubernetes control plane. Install it with: sudo .ci/install');

build();
const machine = { cpu: cpus()[0].model, cores: cpus().length, node: process.version, loadBefore: loadavg()[0] };
const results = {};
for (const name of chosen) {
  note(`measuring ${name}…`);
  const found = await sections[name]();
  note(JSON.stringify(found));
  Object.assign(results, found);
}

const rounded = (_key: string, value: unknown) => (typeof value === 'number' ? Number(value.toFixed(3)) : value);
console.log(
  JSON.stringify(
    { ...results, proxmox: 'simulated', durations, variation, machine },
    rounded,
    flags.json ? undefined : 2,
  ),
);
for (const [key, [sign, goal]] of flags.json ? [] : Object.entries(GOALS).filter(([key]) => key in results)) {
  const isMet = sign === '≤' ? results[key] <= goal : results[key] >= goal;
  console.log(
    `${key.padEnd(22)}${results[key].toFixed(2).padStart(8)}  goal ${sign} ${rounded('', goal)}  ${isMet ? 'met' : 'MISSED'}`,
  );
}
