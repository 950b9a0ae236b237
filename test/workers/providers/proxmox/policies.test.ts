import { describe, expect, it, onTestFinished } from 'vitest';
import { allPrivileges } from '../../../../sandbox/proxmox/simulator.ts';
import { credentialsOf } from '../../../../server/sandbox.ts';
import { connectProxmox } from '../../../../workers/providers/proxmox/client/api.ts';
import { rewrite } from '../../../support/records.ts';
import { builtClass, builtTemplate, saying, withCondition } from '../../../support/templates.ts';
import { classManifest, machineManifest, showing, startYard, type Yard } from '../../../support/yard.ts';

const without = (...names: string[]) => allPrivileges.filter((name) => !names.includes(name));
const oneHost = (simulator = {}, options = {}) =>
  startYard({
    config: { sweepInterval: '300ms', proxmox: { inventoryAge: '50ms', cpuOvercommit: 8 } },
    simulator: { hosts: [{ name: 'pve-1', cpus: 4 }], ...simulator },
    ...options,
  });
const refusalOf = async (yard: Yard) =>
  (await yard.get('Machine', 'a')).status.conditions.find(({ type }) => type === 'ChangeRefused');
const calls = ({ sim }: Yard, route: RegExp) =>
  sim.requests.filter((request) => route.test(`${request.method} ${request.route}`)).length;

/** Waits until nodeyard has looked at the region several more times. */
async function sweeps(yard: Yard) {
  const before = calls(yard, /cluster\/resources/);
  await expect.poll(() => calls(yard, /cluster\/resources/)).toBeGreaterThan(before + 5);
}

describe('a host', () => {
  it('gets no VM with more vCPUs than it has threads, new or resized, whatever the overcommit', async () => {
    const yard = await oneHost();
    await yard.apply(machineManifest('big', { resources: { cpu: 6 } }));
    await yard.until(
      'Machine',
      'big',
      showing({ reason: 'NoCapacity' }, /can ever hold 6 vCPUs.* is 4 vCPUs and 255Gi/),
    );
    expect(yard.vms()).toEqual([]);

    await yard.launch('a');
    await yard.apply(machineManifest('a', { resources: { cpu: 6 } }));
    await yard.until('Machine', 'a', withCondition({ type: 'RebootRequired' }));
    await yard.call('POST', '/v1/machines/a/reboot');
    await expect.poll(async () => JSON.stringify((await yard.get('Machine', 'a')).status)).toContain('has 4 threads');
    expect([calls(yard, /shutdown/), yard.vms()]).toMatchObject([0, [{ running: true, config: { cores: '2' } }]]);
  });

  it.each([
    ['maintenance', /is in HA maintenance/, 'Maintenance'],
    ['fence', /is being fenced/, 'Fenced'],
  ])('gets no VM or template in the HA state %s, and keeps those that it has', async (state, words, standing) => {
    const yard = await oneHost();
    await yard.launch('a');
    yard.sim.setHostHaState('pve-1', state);
    await expect.poll(async () => (await yard.cli(['get', 'hosts'])).stdout).toContain(`Online,${standing}`);
    await yard.apply(machineManifest('b'), builtTemplate());
    await yard.until('Machine', 'b', showing({ reason: 'NoCapacity' }, words));
    await yard.until('ProxmoxTemplate', 'noble', saying(words));
    await yard.ready('Machine', 'a');
    yard.sim.setHostHaState('pve-1', 'online');
    await Promise.all([yard.ready('Machine', 'b'), yard.ready('ProxmoxTemplate', 'noble')]);
  });

  it('that cannot be used is explained by the privilege that is missing, or the storage that is away', async () => {
    const yard = await oneHost();
    await yard.ready('ProxmoxNodeClass', 'default');
    yard.sim.setPrivileges(without('Sys.Audit'));
    await sweeps(yard);
    await yard.apply(machineManifest('a'));
    await yard.until('Machine', 'a', saying('Sys.Audit on /nodes/pve-1'));
    yard.sim.setPrivileges(without('Sys.Audit', 'Datastore.Audit', 'Datastore.AllocateSpace'));
    await yard.until('Machine', 'a', saying('Datastore.Audit on /storage/local-lvm'));
    // The storage goes before the privileges return. Otherwise one inventory could see no obstacle, and `a` would launch.
    yard.sim.setStorageActive('pve-1', 'local-lvm', false);
    yard.sim.setPrivileges(without('VM.Audit'));
    await yard.until('Machine', 'a', saying('Grant VM.Audit and VM.Clone'));
    yard.sim.setPrivileges(allPrivileges);
    await yard.until('Machine', 'a', saying('storage "local-lvm" is not active on pve-1'));
  });
});

describe('a security group with capitals in its name', () => {
  it('is attached as Proxmox keeps it, also where an earlier release attached it as it was spelled', async () => {
    const yard = await oneHost({ securityGroups: ['k8s-nodes', 'other'] });
    const securityGroups = [{ name: 'K8s-Nodes', interface: 'net0' }];
    const actions = () => yard.vms()[0].firewall.rules.map(({ action }) => action);
    await yard.apply(classManifest('default', { securityGroups }));
    await yard.until('ProxmoxNodeClass', 'default', { status: { observedGeneration: 2 } });
    await yard.until('ProxmoxNodeClass', 'default', withCondition({ type: 'SecurityGroupsFound', status: 'True' }));
    const { vmid } = (await yard.launch('a')).status;
    expect(actions()).toEqual(['k8s-nodes']);

    const rule = `/nodes/pve-1/qemu/${vmid}/firewall/rules/0`;
    const proxmox = connectProxmox(credentialsOf(yard.sim));
    onTestFinished(() => proxmox.close());
    await proxmox.request('PUT', rule, { action: 'K8s-Nodes' });
    expect(actions()).toEqual(['K8s-Nodes']);
    await rewrite(yard, 'a', (row) => Object.assign(row.private.launch.vm.applied, { securityGroups }));
    await expect.poll(actions).toEqual(['k8s-nodes']);
    expect((await yard.ready('Machine', 'a')).status.conditions.map(({ type }) => type)).not.toContain('Drifted');
  });
});

describe('a tag that the datacenter forbids', () => {
  const privileges = without('Sys.Modify');

  it('is left off a Machine, which says so, asks no more, and gets it once it is allowed', async () => {
    const yard = await oneHost({ privileges, tagAccess: { allow: 'list', list: ['k8s'] } });
    await yard.apply(classManifest('default', { tags: ['k8s', 'prod'] }));
    await yard.ready('ProxmoxNodeClass', 'default');
    await yard.launch('a');
    expect(await refusalOf(yard)).toMatchObject({
      reason: 'TagsRestricted',
      message: expect.stringContaining('nodeyard, prod'),
    });
    expect(yard.vms()).toMatchObject([{ running: true, config: { tags: 'k8s', cores: '2' } }]);
    const writes = calls(yard, /POST .*config/);
    await sweeps(yard);
    expect([writes, calls(yard, /POST .*config/)]).toEqual([3, 3]);

    yard.sim.setTagAccess({ allow: 'list', list: ['k8s', 'prod', 'nodeyard'] });
    await expect.poll(() => refusalOf(yard)).toBeUndefined();
    expect(yard.vms()[0].config.tags).toBe('k8s;nodeyard;prod');
  });

  it('is left off a template, which is built once and used', async () => {
    const tagAccess = { allow: 'free', registered: ['gold'] };
    const yard = await oneHost({ privileges, tagAccess, templates: [] }, { bare: true });
    await yard.apply(builtTemplate({ tags: ['gold', 'img'] }), builtClass());
    await yard.launch('a');
    await yard.until('ProxmoxTemplate', 'noble', saying('these tags: gold'));
    expect([calls(yard, /^POST \/nodes\/\{node\}\/qemu$/), yard.sim.vm(1000).config.tags]).toEqual([1, 'img']);
  });
});

describe('a move to another pool', () => {
  it('that lacks a privilege leaves the Machine Ready, names it, and is made once it is granted', async () => {
    const usual = without('Pool.Allocate');
    const yard = await oneHost({ pools: ['old', 'new'], privileges: { '/': usual, '/pool/new': allPrivileges } });
    await yard.apply(classManifest('default', { resourcePool: 'old' }));
    await yard.ready('ProxmoxNodeClass', 'default');
    await yard.launch('a');
    await yard.apply(classManifest('default', { resourcePool: 'new', tags: ['later'] }));
    await yard.until('Machine', 'a', saying('without Pool.Allocate on /pool/old\\.', 'ChangeRefused'));
    expect((await yard.get('Machine', 'a')).status.phase).toBe('Ready');
    expect([calls(yard, /PUT \/pools/), yard.vms()]).toMatchObject([
      0,
      [{ pool: 'old', config: { tags: 'later;nodeyard' } }],
    ]);

    yard.sim.setPrivileges(allPrivileges);
    await expect.poll(() => refusalOf(yard)).toBeUndefined();
    expect(yard.vms()[0].pool).toBe('new');
  });

  it('is not made where nodeyard would lose sight of the VM', async () => {
    const elsewhere = allPrivileges.filter((name) => !name.startsWith('VM.'));
    const privileges = { '/': elsewhere, '/vms/9000': allPrivileges, '/pool/old': allPrivileges };
    const yard = await oneHost({ pools: ['old'], privileges });
    await yard.apply(classManifest('default', { resourcePool: 'old' }));
    await yard.ready('ProxmoxNodeClass', 'default');
    await yard.launch('a');
    await yard.apply(classManifest('default'));
    await yard.until(
      'Machine',
      'a',
      saying('out of pool "old" without VM.Allocate, VM.Audit on /vms', 'ChangeRefused'),
    );
    await yard.remove('Machine', 'a');
    expect(yard.vms()).toEqual([]);
  });
});

it('apply refuses the CPU flags and names that Proxmox would', async () => {
  const yard = await oneHost({}, { bare: true });
  await expect(yard.apply(builtTemplate({ cpu: { flags: ['+avx512f'] } }))).rejects.toThrow(/only aes, amd-no-ssb/);
  await expect(yard.apply(builtTemplate({ pciDevices: [{ mapping: '1080ti' }] }))).rejects.toThrow(/a letter/);
  for (const name of ['k8s.nodes', 'kubernetes-worker-nodes']) {
    await expect(yard.apply(classManifest('a', { securityGroups: [{ name }] }))).rejects.toThrow(/2 to 18 letters/);
  }
});
