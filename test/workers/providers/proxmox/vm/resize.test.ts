import { describe, expect, it } from 'vitest';
import { launchPool, poolManifest } from '../../../../support/pools.ts';
import { machineManifest, startYard } from '../../../../support/yard.ts';

/** A Machine on pve-2 that needs a reboot for more memory. */
async function startOutgrown() {
  const yard = await startYard();
  const withMemory = (memory: string) => ({ resources: { cpu: 1, memory }, allowedZones: ['pve-2', 'pve-3'] });
  // It may later run on either host, and has to begin on a known one.
  yard.sim.setHostHaState('pve-3', 'maintenance');
  await yard.launch('a', withMemory('1Gi'));
  yard.sim.setHostHaState('pve-3', undefined);
  await yard.apply(machineManifest('a', withMemory('2Gi')));
  await yard.ready('Machine', 'a');
  const [{ vmid, host }] = yard.vms();
  expect(host).toBe('pve-2');

  const reboot = async () => expect((await yard.call('POST', '/v1/machines/a/reboot')).status).toBe(202);
  async function untilInventoryIsRead() {
    const from = yard.sim.requests.length;
    const reads = () => yard.sim.requests.slice(from).filter(({ path }) => path.endsWith('/pve-1/qemu'));
    await expect.poll(() => reads().length).toBeGreaterThan(1);
  }
  return {
    yard,
    vmid,
    reboot,
    untilInventoryIsRead,
    async rebootWhileOffline() {
      yard.sim.setHostOnline('pve-2', false);
      await yard.until('Machine', 'a', { status: { reason: 'Unreachable' } });
      await reboot();
      await untilInventoryIsRead();
      const { metadata, status } = await yard.get('Machine', 'a');
      expect(metadata.action).toBe('reboot');
      expect(status.conditions).toContainEqual(expect.objectContaining({ type: 'Observed', status: 'False' }));
    },
    async expectResized() {
      await expect.poll(() => yard.sim.vm(vmid)).toMatchObject({ running: true, config: { memory: '2048' } });
      await yard.ready('Machine', 'a');
    },
  };
}

describe('a reboot for a new size', () => {
  it('waits for a host that is offline, which reports no memory', async () => {
    const { yard, rebootWhileOffline, expectResized } = await startOutgrown();
    await rebootWhileOffline();
    yard.sim.setHostOnline('pve-2', true);
    await expectResized();
  });

  it('follows a VM that was brought to another host while its own is offline', async () => {
    const { yard, vmid, rebootWhileOffline, expectResized } = await startOutgrown();
    await rebootWhileOffline();
    yard.sim.migrateVm(vmid, 'pve-3');
    await expectResized();
  });

  it('does not hide, while it waits, that the VM is gone', async () => {
    const { yard, vmid, rebootWhileOffline } = await startOutgrown();
    await rebootWhileOffline();
    await yard.sim.removeVm(vmid);
    await yard.until('Machine', 'a', { status: { phase: 'Failed', reason: 'InstanceGone' } });
  });

  it('goes ahead on a host in HA maintenance, as any other reboot does', async () => {
    const { yard, reboot, untilInventoryIsRead, expectResized } = await startOutgrown();
    yard.sim.setHostHaState('pve-2', 'maintenance');
    await untilInventoryIsRead();
    await reboot();
    await expectResized();
  });

  it('is held back in a plan for the member on an offline host, and checked for the others', async () => {
    const yard = await startYard();
    const pool = { update: { strategy: 'Rolling' }, machines: { a: { zone: 'pve-2' }, b: { zone: 'pve-3' } } };
    await launchPool(yard, 'p', pool);
    yard.sim.setHostOnline('pve-2', false);
    await yard.until('Machine', 'a', { status: { reason: 'Unreachable' } });
    const items = [poolManifest('p', { ...pool, template: { resources: { memory: '1Ti' } } })];
    expect((await yard.call('POST', '/v1/plan', { items })).body.machines).toMatchObject([
      { action: 'reboot', heldBack: expect.stringMatching(/^host pve-2 /) },
      { action: 'reboot', heldBack: expect.stringContaining('pve-3 has no room') },
    ]);
  });
});
