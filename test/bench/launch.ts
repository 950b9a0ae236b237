import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../support/until.ts';
import { median, onStage, type Stage, USER_DATA } from './stage.ts';

/** The most that a launch can need: a seed to upload, and a disk to grow. */
const spec = { userData: USER_DATA, resources: { cpu: 4, disk: '50Gi' } };
const isPoll = ({ route, params }) => route.includes('/tasks') || params.current;

async function launchOne({ sim, request }: Stage, name: string) {
  const calls = sim.requests.length;
  const began = Date.now();
  const { status } = await request(name, spec, '?wait=120s');
  const started = sim.changes.findLast(({ action, vmid }) => action === 'start' && vmid === status.vmid);
  if (status.phase !== 'Ready' || !started) throw new Error(`${name} is ${status.phase}: ${status.message}`);
  const made = sim.requests.slice(calls);
  return { ms: started.at - began, calls: made.length, polls: made.filter(isPoll).length };
}

/** Three single launches, one after the other: their median time, and the calls of each until it is Ready. */
async function launchThree(stage: Stage) {
  const runs = [];
  for (const name of ['a', 'b', 'c']) runs.push(await launchOne(stage, name));
  const middle = (key: string) => median(runs.map((run) => run[key]));
  return {
    ms: middle('ms'),
    calls: runs.map(({ calls }) => calls),
    polls: runs.map(({ polls }) => polls),
  };
}

export const coldLaunch = () =>
  onStage({ config: { sweepInterval: '24h' } }, async (stage) => {
    // What the class has just read must have expired, or the first launch would get it for nothing.
    await sleep(5500);
    return launchThree(stage);
  });

export const warmLaunch = () =>
  onStage({ annotations: { 'nodeyard.dev/warm': '3' } }, async (stage) => {
    const warm = async () =>
      (await stage.call('GET', '/v1/machines')).items.filter(({ status }) => status.phase === 'Warm');
    await until('the warm pool', async () => (await warm()).length === 3, { pollMs: 500 });
    return launchThree(stage);
  });
