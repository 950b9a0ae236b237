import { expect, test } from 'vitest';
import { machineManifest, showing, startYard } from '../../support/yard.ts';

const userData = '#cloud-config\nruncmd: [date]\n';
const always = { times: Number.POSITIVE_INFINITY };

test('a deletion leaves Proxmox as it was', async () => {
  const yard = await startYard();
  const before = [yard.sim.vms(), yard.sim.volumes()];
  await yard.launch('a', { userData });
  await yard.remove('Machine', 'a');
  expect([yard.sim.vms(), yard.sim.volumes()]).toEqual(before);
});

test('a Machine that is deleted while it is cloned leaves nothing', async () => {
  const yard = await startYard();
  const clone = yard.sim.holdTask('qmclone');
  await yard.apply(machineManifest('a', { userData }));
  await clone.reached;
  await yard.call('DELETE', '/v1/machines/a');
  clone.release();
  await yard.gone('Machine', 'a');
  expect(await yard.violations()).toEqual([]);
  expect(yard.sim.tasks().map(({ type }) => type)).not.toContain('qmstart');
});

test('after our clone has failed and somebody else has taken its VMID, a deletion spares their VM', async () => {
  const yard = await startYard();
  yard.sim.failTask('qmclone', 'copy failed', always);
  const look = yard.sim.holdRequest(({ path }) => path.endsWith('/20000/config'));
  await yard.apply(machineManifest('a'));
  await look.reached;
  const theirs = yard.sim.addVm({ vmid: 20_000, name: 'a', running: true });
  await yard.call('DELETE', '/v1/machines/a');
  look.release();
  await yard.gone('Machine', 'a');
  expect(yard.vms()).toEqual([theirs]);
  expect(await yard.violations()).toEqual([]);
});

test('a hand-made copy of our VM, with its marker, survives the Machine and the sweep', async () => {
  const yard = await startYard();
  await yard.launch('a');
  const { description, tags } = yard.vms()[0]?.config ?? {};
  const copy = yard.sim.addVm({ name: 'a', config: { description, tags } });
  await yard.remove('Machine', 'a');
  await yard.swept();
  await yard.swept();
  expect(yard.vms()).toEqual([copy]);
  expect((await yard.call('GET', '/v1/strays')).body.items).toEqual([]);
});

test('a destroy whose task fails on the VM lock is retried, and the record stays until the VM is gone', async () => {
  const yard = await startYard({ simulator: { durations: { vmLockWait: 50 } } });
  const { status } = await yard.launch('a');
  await yard.sim.setVmRunning(status.vmid, false);
  const release = await yard.sim.holdLock({ vmid: status.vmid });
  await yard.call('DELETE', '/v1/machines/a');
  await yard.until('Machine', 'a', showing({ phase: 'Terminating' }, /can't lock file/));
  expect(yard.vms()).toHaveLength(1);
  release();
  await yard.gone('Machine', 'a');
  expect(await yard.violations()).toEqual([]);
});

test.each([false, true])('a disk that destroy leaves behind is freed (silently: %s)', async (silently) => {
  const yard = await startYard();
  await yard.launch('a');
  const leak = yard.sim.leakDisk({ silently });
  await yard.remove('Machine', 'a');
  expect(leak.hits).toBe(1);
  expect(await yard.violations()).toEqual([]);
});

test('a VM that has migrated is followed, and its ISO is removed where it was left', async () => {
  const yard = await startYard();
  const { status } = await yard.launch('a', { zone: 'pve-1', userData });
  yard.sim.migrateVm(status.vmid, 'pve-2');
  await yard.until('Machine', 'a', { status: { phase: 'Ready', zone: 'pve-2' } });
  await yard.remove('Machine', 'a');
  expect(await yard.violations()).toEqual([]);
});

test('a VM whose marker was removed, or that is locked or protected in Proxmox, is left alone with the cure', async () => {
  const yard = await startYard();
  const { vmid } = (await yard.launch('a')).status;
  const { description } = yard.sim.vm(vmid)?.config ?? {};
  yard.sim.updateVm(vmid, { description: 'mine now', protection: 1 });
  await yard.call('DELETE', '/v1/machines/a');
  await yard.until('Machine', 'a', showing({}, /has lost its marker/));
  yard.sim.updateVm(vmid, { description, lock: 'backup' });
  await yard.until('Machine', 'a', showing({}, /qm unlock/));
  yard.sim.updateVm(vmid, { lock: undefined });
  await yard.until('Machine', 'a', showing({}, /--protection 0/));
  expect(yard.vms()).toMatchObject([{ running: true }]);
});

test('on an offline host a deletion waits; forced, it says what it left, and the sweep removes that later', async () => {
  const yard = await startYard();
  await yard.launch('a', { zone: 'pve-2', userData });
  yard.sim.setHostOnline('pve-2', false);
  await yard.call('DELETE', '/v1/machines/a');
  await yard.until('Machine', 'a', showing({ phase: 'Terminating', reason: 'Unreachable' }, /delete --force/));

  const { stdout, stderr } = await yard.cli(['delete', 'machine', 'a', '--force']);
  expect(stdout + stderr).toMatch(/VM 20000 on sandbox\/pve-2.*ISO local:iso\/nodeyard-/s);
  expect(await yard.get('Machine', 'a')).toBeUndefined();
  expect(yard.vms()).toHaveLength(1);

  yard.sim.setHostOnline('pve-2', true);
  await expect.poll(yard.violations).toEqual([]);
});

test('a forced deletion that meets no trouble reports nothing as left', async () => {
  const yard = await startYard();
  await yard.launch('a', { userData });
  expect((await yard.call('DELETE', '/v1/machines/a?force&wait=1m')).body).toEqual({ deleted: true, left: [] });
  expect([...yard.vms(), ...yard.isos()]).toEqual([]);
});

test('a protected Machine refuses deletion and replacement', async () => {
  const yard = await startYard();
  await yard.launch('a', { protect: true });
  expect((await yard.call('DELETE', '/v1/machines/a')).status).toBe(409);
  expect((await yard.call('POST', '/v1/machines/a/replace')).status).toBe(409);
  await yard.launch('a');
  await yard.remove('Machine', 'a');
  expect(yard.sim.tasks().filter(({ type }) => type === 'qmclone')).toHaveLength(1);
});

test('a deletion during a long clone says what it waits for, and a forced one leaves the VM to the sweep', async () => {
  const yard = await startYard();
  const clone = yard.sim.holdTask('qmclone');
  await yard.apply(machineManifest('a'));
  await clone.reached;
  await yard.call('DELETE', '/v1/machines/a');
  await yard.until('Machine', 'a', showing({ phase: 'Terminating' }, /waiting for the clone of VM 20000/));
  await yard.remove('Machine', 'a', '?force');
  clone.release();
  await expect.poll(yard.vms).toEqual([]);
  expect(await yard.violations()).toEqual([]);
});

test('a cloud-init drive that Proxmox failed to free for the seed goes with the VM', async () => {
  const yard = await startYard();
  const before = yard.sim.volumes();
  await yard.launch('a', { userData, zone: 'pve-1' });
  yard.sim.addVolume({ host: 'pve-1', volid: 'local-lvm:vm-20000-cloudinit' });
  await yard.remove('Machine', 'a');
  expect(yard.sim.volumes()).toEqual(before);
});

test('the backup of an adopted VM, restored after its deletion, is only reported', async () => {
  const yard = await startYard();
  yard.sim.addVm({ vmid: 150, name: 'db', running: true });
  await yard.launch('db', { vmid: 150, adopt: true });
  const { description, tags } = yard.sim.vm(150)?.config ?? {};
  await yard.remove('Machine', 'db');
  const restored = yard.sim.addVm({ vmid: 150, name: 'db', config: { description, tags } });
  await yard.sweep();
  await expect.poll(async () => (await yard.call('GET', '/v1/strays')).body.items).toHaveLength(1);
  expect(yard.vms()).toEqual([restored]);
});

test('a VM that is deleted in Proxmox during a reboot fails its Machine', async () => {
  const yard = await startYard();
  await yard.launch('a');
  const shutdown = yard.sim.holdRequest('POST /nodes/{node}/qemu/{vmid}/status/shutdown');
  await yard.call('POST', '/v1/machines/a/reboot');
  await shutdown.reached;
  await yard.sim.removeVm(20_000);
  shutdown.release();
  await yard.until('Machine', 'a', showing({ phase: 'Failed', reason: 'InstanceGone' }));
});
