import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { launchPool, vmNamed } from '../../../support/pools.ts';
import { withCondition } from '../../../support/templates.ts';
import { machineManifest, showing, startYard } from '../../../support/yard.ts';

const oneHost = [{ name: 'pve-1', cpus: 256 }];
const isTaskCall = ({ route }) => route.includes('/tasks');

// These wait for tasks at nodeyard's own pace, which the yard otherwise quickens.
const defaultPace = { sweepInterval: '1m', proxmox: { inventoryAge: '5s', taskPollInterval: '500ms' } };

test("a process's first launch, with a 20 s clone, a seed and a resize, takes at most 45 calls", async () => {
  const durations = { taskStartup: 50, qmclone: 20_000, qmconfig: 100, resize: 300, imgcopy: 300, qmstart: 2000 };
  const yard = await startYard({ config: defaultPace, simulator: { durations } });
  await yard.ready('ProxmoxNodeClass', 'default');
  await yard.restart();
  // The sweep at a start is no part of a launch. Once what it read has expired, the launch has to read it again.
  await sleep(5500);
  yard.sim.requests.length = 0;
  await yard.apply(
    machineManifest('one', { userData: '#cloud-config\nruncmd: [date]\n', resources: { disk: '50Gi' } }),
  );
  await yard.ready('Machine', 'one', 45_000);
  const calls = yard.sim.requests.map(({ method, route }) => `${method} ${route}`);
  expect(calls).toContain('POST /nodes/{node}/storage/{storage}/upload');
  expect(calls.length, calls.join('\n')).toBeLessThanOrEqual(45);
}, 90_000);

test("in a burst, one reading of a host's tasks serves all launches, at most twice a second", async () => {
  const simulator = { hosts: oneHost, durations: { qmclone: 2000 } };
  const yard = await startYard({ config: defaultPace, simulator });
  const names = Array.from({ length: 12 }, (_, index) => `burst-${index}`);
  await Promise.all(names.map((name) => yard.launch(name, { resources: { cpu: 1 } })));
  const polls = yard.sim.requests.filter(isTaskCall);
  expect(new Set(polls.map(({ route }) => route))).toEqual(new Set(['/nodes/{node}/tasks']));
  // One more for the first, and one for a request that was slow to arrive.
  expect(polls.length).toBeLessThanOrEqual((polls.at(-1).at - polls[0].at) / 500 + 2);
});

const isStart = ({ route }) => route.endsWith('/status/start');

test.each([
  ['its cloud-init drive', {}],
  ['a seed', { userData: '#cloud-config\nruncmd: [date]\n' }],
])('a clone with %s starts once it has its options, with no wait for the list of tasks', async (_what, spec) => {
  const yard = await startYard({ config: defaultPace });
  await yard.launch('one', { ...spec, resources: { disk: '1Gi' } });
  const { requests } = yard.sim;
  const asked = requests.findIndex(({ method, route }) => method === 'POST' && route.endsWith('/config'));
  const between = requests.slice(asked, requests.findIndex(isStart));
  expect(between.map(({ params }) => params.current)).toContain('1');
  expect(between.filter(isTaskCall)).toEqual([]);
});

test('a clone whose configuration is slow has its config read six times, and starts after that task', async () => {
  const yard = await startYard();
  const hold = yard.sim.holdTask('qmconfig');
  await yard.apply(machineManifest('one'));
  await hold.reached;
  const from = yard.sim.requests.length;
  await expect.poll(() => yard.sim.requests.slice(from).filter(isTaskCall).length).toBeGreaterThan(3);
  expect(yard.sim.requests.filter(({ params }) => params.current)).toHaveLength(6);
  expect(yard.sim.requests.filter(isStart)).toEqual([]);
  hold.release();
  await yard.ready('Machine', 'one');
});

test('silent agents of Ready Machines are left alone, and one that a Machine waits for is asked at once', async () => {
  const simulator = { hosts: oneHost, durations: { agentTimeout: 3000 } };
  const yard = await startYard({ simulator, guests: { bootMs: 3_600_000 } });
  const questionsTo = (isWanted) =>
    yard.sim.requests.filter(({ route, params }) => route.includes('/agent/') && isWanted(Number(params.vmid)));
  const names = Array.from({ length: 10 }, (_, index) => `mute-${index}`);
  await Promise.all(names.map((name) => yard.launch(name, { resources: { cpu: 1 } })));
  await expect.poll(() => questionsTo(() => true)).toHaveLength(1);

  await yard.apply(machineManifest('waiting', { vmid: 7000, agentTimeout: '1h' }));
  await expect.poll(() => questionsTo((vmid) => vmid === 7000).length).toBeGreaterThanOrEqual(2);
  expect(questionsTo((vmid) => vmid !== 7000)).toHaveLength(1);
});

test("a question that did not reach the agent does not run down the Machine's time for it", async () => {
  const yard = await startYard({ guests: { bootMs: 3_600_000 } });
  const fault = yard.sim.failRequest(/\/agent\//, { status: 595, times: Infinity });
  await yard.apply(machineManifest('unheard', { agentTimeout: '1s' }));
  await yard.until('Machine', 'unheard', showing({ reason: 'WaitingForAgent' }));
  await sleep(2000);
  expect((await yard.get('Machine', 'unheard')).status.reason).toBe('WaitingForAgent');
  fault.remove();
  await yard.until('Machine', 'unheard', showing({ reason: 'AgentTimeout' }));
});

test('a member that waits for a reboot costs no call when it is looked at again', async () => {
  const yard = await startYard({ config: { sweepInterval: '1h', proxmox: { inventoryAge: '1m' } } });
  const pool = (cpu: number, drainTimeout?: string) => ({
    replicas: 1,
    template: { resources: { cpu }, drainTimeout },
  });
  await launchPool(yard, 'p', pool(1));
  await launchPool(yard, 'p', pool(2));
  await yard.until('Machine', 'p-1', withCondition({ type: 'RebootRequired' }));
  const { vmid } = vmNamed(yard, 'p-1');
  yard.sim.requests.length = 0;
  for (const drainTimeout of ['1m', '2m', '3m']) await launchPool(yard, 'p', pool(2, drainTimeout));
  const reads = yard.sim.requests.filter(
    ({ route, params }) => route.endsWith('/config') && Number(params.vmid) === vmid,
  );
  expect(reads).toEqual([]);
});
