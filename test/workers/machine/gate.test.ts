import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { isSettled } from '../../../functions/api/wait.ts';
import { passGateForLeftover } from '../../../workers/machine/gate.ts';
import { instancesOf, launchPool, poolManifest, tasksOf, vmNamed } from '../../support/pools.ts';
import { rewrite, rowOf } from '../../support/records.ts';
import { machineManifest, showing, startYard, type Yard } from '../../support/yard.ts';

const HOUR = 3_600_000;
const update = { strategy: 'Rolling' };
const stops = (yard: Yard) => ['qmstop', 'qmshutdown', 'qmdestroy'].flatMap((type) => tasksOf(yard, type));
const causes = (yard: Yard) => yard.logs.map((line) => JSON.parse(line)).flatMap(({ cause }) => cause ?? []);

/** Makes a Ready Machine's record say that its VM was never started. */
function unstart({ resource, private: { launch } }) {
  Object.assign(launch, { startedAt: undefined, initialized: undefined });
  Object.assign(launch.vm, { startedAt: undefined, cloned: undefined, clone: undefined, applied: undefined });
  resource.status.phase = 'Launching';
}

describe('a record that is older than its VM', () => {
  test.each<[string, (row) => unknown]>([
    [
      'a launch deadline that has run out',
      (row) => (row.private.wait = { name: 'launch', deadline: 0, pausedAt: HOUR }),
    ],
    ['a failure', (row) => (row.private.failure = { reason: 'LaunchTimeout', message: 'not started in time' })],
    ['a launch that was given up', (row) => (row.private.launch.abandoned = 'VM 20000 was removed')],
    ['a spec that changed before the start', (row) => (row.resource.spec.dns = ['192.0.2.53'])],
  ])('costs the VM nothing for %s', async (_, change) => {
    const yard = await startYard();
    await yard.launch('old');
    const before = instancesOf(yard);
    await rewrite(yard, 'old', (row) => [unstart(row), change(row)]);
    await expect.poll(async () => (await rowOf(yard, 'old')).private.launch?.initialized).toBe(true);
    await yard.ready('Machine', 'old');
    expect([instancesOf(yard), stops(yard), vmNamed(yard, 'old').bootCount]).toEqual([before, [], 1]);
  });

  test('does not make --keep-instance destroy it', async () => {
    const yard = await startYard();
    await yard.launch('old');
    await rewrite(yard, 'old', (row) => {
      unstart(row);
      Object.assign(row.resource.metadata, {
        deletionTimestamp: '2026-01-01T00:00:00Z',
        deletion: { keepInstance: true },
      });
    });
    await yard.gone('Machine', 'old');
    expect([yard.vms(), stops(yard)]).toMatchObject([[{ running: true }], []]);
  });

  test('does not turn a request for an earlier launch on this one', async () => {
    const yard = await startYard();
    await yard.launch('old');
    await rewrite(yard, 'old', ({ resource, private: state }) => {
      resource.metadata.action = 'replace';
      state.action = { launch: 'abcdef' };
    });
    await expect.poll(async () => (await yard.get('Machine', 'old'))?.metadata.action).toBeUndefined();
    await yard.ready('Machine', 'old');
    expect(stops(yard)).toEqual([]);
  });

  test.each([
    ['has not begun', {}],
    ['was about to stop the VM long ago', { stoppedAt: Date.now() - HOUR, reviewedAt: Date.now() - HOUR }],
  ])('does not carry out a roll that the pool no longer wants, and that %s', async (_, progress) => {
    const yard = await startYard();
    await launchPool(yard, 'p', { replicas: 1, update });
    await rewrite(yard, 'p-1', ({ private: { launch } }) => {
      const disruption = { cause: { type: 'Policy', policy: 'Roll' }, ...progress };
      Object.assign(launch, { abandoned: 'replacing the instance', removal: 'drained', disruption });
    });
    await expect.poll(() => yard.logs.join()).toContain('the instance stays: its pool no longer asks for that');
    await yard.ready('Machine', 'p-1');
    expect(stops(yard)).toEqual([]);
  });
});

describe('a launch that fails after its start', () => {
  async function silentYard() {
    const yard = await startYard();
    yard.sim.setAgentSilent('all', true);
    return yard;
  }

  test('loses its VM, with the cause on record', async () => {
    const yard = await silentYard();
    await yard.apply(machineManifest('mute', { agentTimeout: '300ms' }));
    await yard.until('Machine', 'mute', showing({ phase: 'Failed', reason: 'AgentTimeout' }));
    expect([yard.vms(), causes(yard)]).toEqual([[], [{ type: 'FailedLaunch', reason: 'AgentTimeout' }]]);
  });

  test('keeps a protected one, through a retry too', async () => {
    const yard = await silentYard();
    await yard.apply(machineManifest('mute', { agentTimeout: '300ms', protect: true }));
    await yard.until('Machine', 'mute', showing({ phase: 'Failed' }, /protected, so its instance was kept/));
    const { status, body } = await yard.call('POST', '/v1/machines/mute/retry');
    expect([status, body.detail]).toEqual([409, expect.stringContaining('protect: false')]);
    expect([yard.vms(), stops(yard)]).toMatchObject([[{ running: true }], []]);
  });
});

describe('requests for the members of a pool', () => {
  const names = ['p-1', 'p-2', 'p-3', 'p-4'];
  const holdClones = (yard: Yard) =>
    yard.sim.failRequest('POST /nodes/{node}/qemu/{vmid}/clone', { status: 595, times: Number.POSITIVE_INFINITY });

  test.each([
    ['replace', 1],
    ['replace', 2],
    ['reboot', 1],
  ])('to %s all take turns within maxUnavailable %d', async (action, maxUnavailable) => {
    const yard = await startYard();
    await launchPool(yard, 'p', { replicas: 4, update: { maxUnavailable } });
    let fewest = 4;
    yard.sim.onRequest(() => {
      fewest = Math.min(fewest, yard.vms().filter(({ running }) => running).length);
    });
    const { code, stdout } = await yard.cli([action, ...names, '--wait']);
    expect([code, stdout]).toEqual([0, expect.stringContaining('takes its turn within maxUnavailable of pool "p"')]);
    expect([tasksOf(yard, 'qmstart').length, fewest >= 4 - maxUnavailable]).toEqual([8, true]);
    expect(causes(yard)).toMatchObject(Array(4).fill({ type: 'Request', verb: action }));
  });

  test('to reboot never seem done between their turn and the restart', async () => {
    const yard = await startYard();
    await launchPool(yard, 'p', { replicas: 4 });
    const { store } = yard.service().deps;
    const writes = vi.spyOn(store, 'put');
    await yard.cli(['reboot', ...names, '--wait']);
    const rebooting = writes.mock.calls.map(([row]) => row).filter((row) => row.private.launch?.reboot);
    expect(new Set(rebooting.map(({ resource }) => resource.metadata.name))).toEqual(new Set(names));
    expect(rebooting.filter(({ resource }) => isSettled(resource, resource.metadata.generation))).toEqual([]);
  });

  test('say what they wait for, are dropped by protect, and pass with --now', async () => {
    const yard = await startYard();
    const machines = { a: {}, b: {}, c: {} };
    await launchPool(yard, 'p', { machines });
    const before = instancesOf(yard);
    const held = holdClones(yard);
    await yard.call('POST', '/v1/machines/a/replace');
    await expect.poll(() => yard.vms()).toHaveLength(2);
    for (const name of ['b', 'c']) await yard.call('POST', `/v1/machines/${name}/replace`);
    await yard.until('Machine', 'b', showing({ phase: 'Ready' }, /replace waits for its turn.*--now/));
    await expect
      .poll(async () => (await yard.get('MachinePool', 'p'))?.status.members?.[1]?.note)
      .toBe('replace was requested, and follows once a is Ready');

    await yard.cli(['replace', 'b', '--now']);
    await expect.poll(() => yard.vms()).toHaveLength(1);
    await yard.apply(poolManifest('p', { machines: { ...machines, c: { protect: true } } }));
    await yard.until('Machine', 'c', { spec: { protect: true } });
    held.remove();
    await expect.poll(async () => (await yard.get('Machine', 'c'))?.metadata.action).toBeUndefined();
    await yard.ready('MachinePool', 'p');
    expect([instancesOf(yard).c, tasksOf(yard, 'qmdestroy').length]).toEqual([before.c, 2]);
  });
});

describe('a roll', () => {
  // No sweep comes to bring the stored statuses up to date.
  const unswept = { config: { sweepInterval: '1h' } };
  const changed = (template: object = { dns: ['192.0.2.53'] }) => poolManifest('p', { replicas: 2, update, template });

  test('destroys nothing once the VM template is gone, whatever the class still says', async () => {
    const yard = await startYard(unswept);
    await launchPool(yard, 'p', { replicas: 2, update });
    for (const { vmid } of yard.sim.vms().filter(({ template }) => template)) await yard.sim.removeVm(vmid);
    await yard.apply(changed());
    await yard.until('MachinePool', 'p', showing({}, /needs replacing, but class "default"/));
    expect(stops(yard)).toEqual([]);
  });

  test('destroys nothing for a successor whose password is missing', async () => {
    const yard = await startYard(unswept);
    await launchPool(yard, 'p', { replicas: 2, update });
    await yard.apply(changed({ ssh: { passwordSecretRef: { name: 'typo' } } }));
    await yard.until('MachinePool', 'p', showing({}, /could not be seeded: there is no Secret default\/typo/));
    expect(stops(yard)).toEqual([]);
  });

  test('counts a member as down that only its record calls Ready', async () => {
    const yard = await startYard(unswept);
    // A member without a fixed address keeps asking its guest for one, and so would notice the stop.
    const b = { address: '192.0.2.22/24', gateway: '192.0.2.1' };
    await launchPool(yard, 'p', { machines: { a: {}, b }, update });
    await yard.sim.setVmRunning(vmNamed(yard, 'b').vmid, false);
    const own = stops(yard);
    // The shared list of VMs may be this old.
    await sleep(200);
    await yard.apply(poolManifest('p', { machines: { a: { dns: ['192.0.2.53'] }, b }, update }));
    await expect
      .poll(() => yard.logs.join())
      .toContain("the instance stays: its pool's budget is spent, as b is not Ready");
    expect(stops(yard)).toEqual(own);
  });
});

test.each([
  ['is undone', {}],
  ['meets protect', { dns: ['192.0.2.53'], protect: true }],
])('a roll that %s after Proxmox refused the stop sends no other', async (_, template) => {
  const yard = await startYard();
  await launchPool(yard, 'p', { replicas: 1, update });
  const refusal = yard.sim.failRequest('POST /nodes/{node}/qemu/{vmid}/status/stop', { status: 595, times: 1000 });
  await yard.apply(poolManifest('p', { replicas: 1, update, template: { dns: ['192.0.2.53'] } }));
  await expect.poll(() => refusal.hits).toBeGreaterThan(0);
  await yard.apply(poolManifest('p', { replicas: 1, update, template }));
  await yard.until('Machine', 'p-1', showing({ reason: 'StopWithdrawn' }));
  refusal.remove();
  await rewrite(yard, 'p-1', (row) => (row.private.launch.disruption.stoppedAt -= HOUR));
  await yard.sweep();
  await yard.until('Machine', 'p-1', showing({ phase: 'Ready' }));
  expect(stops(yard)).toEqual([]);
});

describe('the sweep', () => {
  const at = '2026-01-01T00:00:00Z';
  const pass = (resource: object, tombstone?: object) =>
    passGateForLeftover(
      { id: 'x', type: 'vm', launch: 'aaaaaa', ...resource },
      { machine: undefined, tombstones: tombstone ? [{ at, ...tombstone }] : [] },
      { log: { info() {} } },
    );

  test('removes what has run only on a request that names its launch', () => {
    const vm = { isConfigured: true };
    expect([pass(vm), pass(vm, { complete: true }), pass(vm, { launch: 'bbbbbb' })]).toEqual(Array(3).fill('stray'));
    expect(pass({ type: 'node', reportedAt: Date.parse(at) + HOUR }, { complete: true })).toBe('stray');
    expect(pass(vm, { launch: 'aaaaaa' })).toMatchObject({ cause: { type: 'Request' } });
  });

  test.each([{ complete: true }, { unused: true }])(
    'does not stop a leftover that has started: %o',
    async (tombstone) => {
      await expect(pass({}, tombstone).use({ isRunning: false })).resolves.toBeUndefined();
      await expect(pass({}, tombstone).use({ isRunning: true })).rejects.toThrow('nobody asked');
    },
  );
});
