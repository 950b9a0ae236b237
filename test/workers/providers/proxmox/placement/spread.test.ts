import { expect, it } from 'vitest';
import { takesShare } from '../../../../../workers/providers/proxmox/placement/spread.ts';
import { launchPool, poolManifest } from '../../../../support/pools.ts';
import { showing, startYard, type Yard } from '../../../../support/yard.ts';

const GiB = 2 ** 30;
const template = { resources: { cpu: 1, memory: '4Gi' } };
const counts = (yard: Yard) =>
  ['pve-1', 'pve-2', 'pve-3'].map(
    (name) => yard.vms().filter(({ host, config }) => host === name && config.name?.startsWith('p-')).length,
  );

it('a required spread waits for a host that is full or offline, and leaves out one that is cordoned or too small', async () => {
  const hosts = [
    { name: 'pve-1' },
    { name: 'pve-2' },
    { name: 'pve-3', memory: 8 * GiB },
    { name: 'tiny', memory: 2 * GiB },
  ];
  const yard = await startYard({ simulator: { hosts } });
  const scale = (replicas: number, spread = 'Required') =>
    yard.apply(poolManifest('p', { replicas, spread, template }));
  const other = yard.sim.addVm({ host: 'pve-3', running: true, config: { memory: 6144 } });
  await scale(3);
  await yard.until(
    'Machine',
    'p-3',
    showing({ reason: 'SpreadRequired' }, /pve-3 has .* memory free.*host cordon sandbox\/pve-3/),
  );

  yard.sim.setHostOnline('pve-3', false);
  await yard.until('Machine', 'p-3', showing({ reason: 'SpreadRequired' }, /pve-3 does not answer/));
  await yard.sim.removeVm(other.vmid);
  yard.sim.setHostOnline('pve-3', true);
  await yard.ready('MachinePool', 'p');
  expect(counts(yard)).toEqual([1, 1, 1]);

  await yard.call('POST', '/v1/hosts/sandbox/pve-3/cordon');
  await launchPool(yard, 'p', { replicas: 7, spread: 'Required', template });
  expect(counts(yard)).toEqual([3, 3, 1]);
});

it('a required spread waits for a host that is online, but cannot be read', async () => {
  const yard = await startYard();
  await launchPool(yard, 'p', { replicas: 3, spread: 'Required', template });
  const { metadata } = (await yard.list('Machine')).find(({ status }) => status.zone === 'pve-3');
  const fault = yard.sim.failRequest(/^GET .*\/pve-3\/qemu\/9002\/config$/, { status: 500, times: Infinity });
  await expect.poll(() => fault.hits).toBeGreaterThan(0);
  await yard.call('DELETE', `/v1/machines/${metadata.name}`);
  await yard.until(
    'Machine',
    metadata.name,
    showing({ reason: 'Unreachable' }, /spread is required.*pve-3 does not answer/),
  );

  fault.remove();
  await yard.ready('Machine', metadata.name);
  expect(counts(yard)).toEqual([1, 1, 1]);
});

it('a preferred spread gives way to a full host', async () => {
  const hosts = [{ name: 'pve-1' }, { name: 'pve-2', memory: 8 * GiB }];
  const yard = await startYard({ simulator: { hosts } });
  yard.sim.addVm({ host: 'pve-2', running: true, config: { memory: 6144 } });
  await launchPool(yard, 'p', { replicas: 2, template });
  expect(counts(yard)).toEqual([2, 0, 0]);
});

it('only a control plane does not wait for an offline host', () => {
  const away = { name: 'pve-1', online: false, cpu: 0, memory: 0, usedCpu: 0, usedMemory: 0, machines: 0 };
  const waits = (kind: string) =>
    takesShare({ metadata: { owner: { kind, name: 'a', uid: '1' } } }, away, { cpu: 1, memory: GiB });
  expect([waits('MachinePool'), waits('Cluster')]).toEqual([true, false]);
});
