import { describe, expect, test } from 'vitest';
import { commit } from '../../../../../shared/commit.ts';
import { retryingConflicts } from '../../../../../shared/store/store.ts';
import { machineManifest, showing, startYard, type Yard } from '../../../../support/yard.ts';

const marked = (type: string) => ({
  status: { conditions: expect.arrayContaining([expect.objectContaining({ type, status: 'True' })]) },
});
const tasksOf = (yard: Yard, wanted: string) => yard.sim.tasks().filter(({ type }) => type === wanted);

test('a Machine with a fixed VMID and region finds its VM again when a restored Store has forgotten it', async () => {
  const yard = await startYard();
  await yard.launch('a', { vmid: 150, region: 'sandbox' });
  const { deps } = yard.service();
  await retryingConflicts(async () => {
    const row = await deps.store.get('Machine', 'a');
    await commit(deps, row, { resource: { ...row.resource, status: { phase: 'Pending' } }, private: {} });
  });
  await yard.sweep();
  expect((await yard.ready('Machine', 'a')).status.vmid).toBe(150);
  expect(tasksOf(yard, 'qmclone')).toHaveLength(1);
});

describe('adoption', () => {
  test('takes over a running VM with no reboot, and --keep-instance hands it back as it was', async () => {
    const yard = await startYard();
    const config = { cores: 6, memory: 12_288, description: 'The team database', tags: 'prod' };
    const before = yard.sim.addVm({ vmid: 150, name: 'db', host: 'pve-2', running: true, config });
    const { status } = await yard.launch('db', { vmid: 150, adopt: true });
    expect(status).toMatchObject({ vmid: 150, zone: 'pve-2', capacity: { cpu: 6, memory: '12Gi' } });
    expect(status.conditions?.map(({ type }) => type)).not.toContain('Drifted');
    expect([yard.sim.vm(150).bootCount, yard.sim.vm(150).pending]).toEqual([before.bootCount, {}]);
    expect(yard.sim.vm(150)?.config.description).toMatch(/^The team database\n.*nodeyard installation=/s);

    expect((await yard.cli(['delete', 'machine', 'db', '--keep-instance', '--wait'])).code).toBe(0);
    expect(yard.sim.vm(150)).toEqual(before);
  });

  test('a later deletion destroys the adopted VM', async () => {
    const yard = await startYard();
    yard.sim.addVm({ vmid: 150, name: 'db', running: true });
    await yard.launch('db', { vmid: 150, adopt: true });
    await yard.remove('Machine', 'db');
    expect([yard.vms(), yard.sim.volumes().filter(({ vmid }) => vmid === 150)]).toEqual([[], []]);
  });

  test("refuses another name, a stopped VM and another installation's, and touches none of them", async () => {
    const yard = await startYard();
    const description = 'nodeyard installation=elsewhere machine=1234 launch=abcdef vmid=153';
    yard.sim.addVm({ vmid: 151, name: 'other', running: true });
    yard.sim.addVm({ vmid: 152, name: 'b' });
    yard.sim.addVm({ vmid: 153, name: 'c', running: true, config: { description } });
    const cases = [
      ['a', 151, /named "other", not "a"/],
      ['b', 152, /not running/],
      ['c', 153, /installation elsewhere/],
    ] as const;
    for (const [name, vmid, message] of cases) {
      await yard.apply(machineManifest(name, { vmid, adopt: true }));
      await yard.until('Machine', name, showing({ reason: 'AdoptionRefused' }, message));
      await yard.remove('Machine', name);
    }
    expect(yard.foreignTouches()).toEqual([]);
  });
});

describe('a running Machine', () => {
  test('only shows that it needs a reboot for a new size, and gets it with one', async () => {
    const yard = await startYard();
    await yard.launch('a');
    await yard.launch('a', { resources: { cpu: 8, memory: '16Gi', disk: '80Gi' } });
    await yard.until('Machine', 'a', marked('RebootRequired'));
    expect(yard.vms()).toMatchObject([{ bootCount: 1, config: { cores: '2' } }]);

    await yard.call('POST', '/v1/machines/a/reboot');
    const { status } = await yard.ready('Machine', 'a');
    expect(status.conditions?.map(({ type }) => type)).not.toContain('RebootRequired');
    const config = { cores: '8', memory: '16384', scsi0: expect.stringContaining('size=80G') };
    expect(yard.vms()).toMatchObject([{ bootCount: 2, running: true, config }]);
  });

  test('only shows that it has drifted, and a replacement makes the new VM after the old is gone', async () => {
    const yard = await startYard();
    await yard.launch('a', { zone: 'pve-1' });
    await yard.launch('a', { zone: 'pve-2' });
    await yard.until('Machine', 'a', marked('Drifted'));
    expect(yard.vms()).toMatchObject([{ host: 'pve-1' }]);

    expect((await yard.cli(['replace', 'a', '--wait'])).code).toBe(0);
    expect(yard.vms()).toMatchObject([{ host: 'pve-2', vmid: 20_001, running: true }]);
    expect(await yard.violations()).toEqual([]);
  });

  test('is NotReady while its VM is stopped, and only unseen while its host is away', async () => {
    const yard = await startYard();
    const { vmid } = (await yard.launch('a', { zone: 'pve-2' })).status;
    await yard.sim.setVmRunning(vmid, false);
    await yard.until('Machine', 'a', showing({ phase: 'NotReady', reason: 'InstanceStopped' }));
    await yard.sim.setVmRunning(vmid, true);
    await yard.until('Machine', 'a', showing({ phase: 'Ready' }));
    yard.sim.setHostOnline('pve-2', false);
    await yard.until('Machine', 'a', showing({ phase: 'Ready', reason: 'Unreachable' }, /pve-2/));
    yard.sim.setHostOnline('pve-2', true);
    await yard.until('Machine', 'a', showing({ phase: 'Ready', reason: 'Ready' }));
    expect(tasksOf(yard, 'qmclone')).toHaveLength(1);
  });
});
