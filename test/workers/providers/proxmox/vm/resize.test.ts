import { describe, expect, it } from 'vitest';
import { machineManifest, startYard } from '../../../../support/yard.ts';

/** A Machine on pve-2 that needs a reboot for more memory. */
async function startOutgrown(inventoryAge = '200ms') {
  const yard = await startYard({ config: { proxmox: { inventoryAge } } });
  const withMemory = (memory: string) => ({ resources: { cpu: 1, memory }, allowedZones: ['pve-2', 'pve-3'] });
  // It may later run on either host, and has to begin on a known one.
  yard.sim.setHostHaState('pve-3', 'maintenance');
  await yard.launch('a', withMemory('1Gi'));
  yard.sim.setHostHaState('pve-3', undefined);
  await yard.apply(machineManifest('a', withMemory('2Gi')));
  await yard.ready('Machine', 'a');
  const [{ vmid, host }] = yard.vms();
  expect(host).toBe('pve-2');
  return {
    yard,
    vmid,
    reboot: async () => expect((await yard.call('POST', '/v1/machines/a/reboot')).status).toBe(202),
    async expectResized() {
      await expect.poll(() => yard.sim.vm(vmid)).toMatchObject({ running: true, config: { memory: '2048' } });
      await yard.ready('Machine', 'a');
    },
  };
}

describe('a reboot for a new size', () => {
  it('waits for a host that is offline, which reports no memory', async () => {
    const { yard, reboot, expectResized } = await startOutgrown();
    yard.sim.setHostOnline('pve-2', false);
    await yard.until('Machine', 'a', { status: { reason: 'Unreachable' } });
    await reboot();
    const asked = yard.sim.requests.length;
    await expect.poll(() => yard.sim.requests.length).toBeGreaterThan(asked + 10);
    yard.sim.setHostOnline('pve-2', true);
    await expectResized();
  });

  it('waits while the inventory still has the host as offline', async () => {
    const { yard, reboot, expectResized } = await startOutgrown('2s');
    yard.sim.setHostOnline('pve-2', false);
    await yard.until('Machine', 'a', { status: { reason: 'Unreachable' } });
    yard.sim.setHostOnline('pve-2', true);
    await reboot();
    await expectResized();
  });

  it('follows a VM that was brought to another host while its own is offline', async () => {
    const { yard, vmid, reboot, expectResized } = await startOutgrown();
    yard.sim.setHostOnline('pve-2', false);
    await yard.until('Machine', 'a', { status: { reason: 'Unreachable' } });
    await reboot();
    yard.sim.migrateVm(vmid, 'pve-3');
    await expectResized();
  });

  it('goes ahead on a host in HA maintenance, as any other reboot does', async () => {
    const { yard, reboot, expectResized } = await startOutgrown();
    yard.sim.setHostHaState('pve-2', 'maintenance');
    const changed = yard.sim.requests.length;
    const inventories = () => yard.sim.requests.slice(changed).filter(({ path }) => path.endsWith('/pve-2/qemu'));
    await expect.poll(() => inventories().length).toBeGreaterThan(1);
    await reboot();
    await expectResized();
  });
});
