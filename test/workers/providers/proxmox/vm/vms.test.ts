import { describe, expect, onTestFinished, test } from 'vitest';
import { defaultStorages } from '../../../../../sandbox/proxmox/options.ts';
import { privilegesOf } from '../../../../../sandbox/proxmox/simulator.ts';
import { credentialsOf } from '../../../../../server/sandbox.ts';
import { commit } from '../../../../../shared/commit.ts';
import { retryingConflicts } from '../../../../../shared/store/store.ts';
import { connectProxmox } from '../../../../../workers/providers/proxmox/client/api.ts';
import { rewrite, rowOf } from '../../../../support/records.ts';
import { builtClass, builtTemplate, seedsOf } from '../../../../support/templates.ts';
import { machineManifest, showing, startYard, type Yard } from '../../../../support/yard.ts';

const userData = '#cloud-config\nruncmd: [date]\n';
const tasksOf = (yard: Yard, wanted: string) => yard.sim.tasks().filter(({ type }) => type === wanted);
const withTemplate = (config: object) => ({ templates: [{ name: 'ubuntu-24.04', config }] });

async function reboot(yard: Yard, name: string) {
  await yard.call('POST', `/v1/machines/${name}/reboot`);
  return yard.ready('Machine', name);
}

describe('a host that has left the cluster', () => {
  test.each([false, true])('holds up no deletion (its configs are removed: %s)', async (withConfigs) => {
    const storages = [{ name: 'local', type: 'nfs', content: ['iso'], shared: true }, ...defaultStorages.slice(1)];
    const yard = await startYard({ simulator: { storages, hosts: [{ name: 'pve-1' }, { name: 'pve-2' }] } });
    await yard.launch('a', { zone: 'pve-2', userData });
    await yard.sim.removeHost('pve-2', { withConfigs });
    const seen = withConfigs
      ? showing({ reason: 'InstanceGone' })
      : showing({ phase: 'Ready' }, /has left the cluster/);
    await yard.until('Machine', 'a', seen);
    await yard.remove('Machine', 'a');
    expect(yard.isos()).toEqual([]);
  });

  test('is not read from an error, nor from a host that came up without its cluster', async () => {
    const yard = await startYard({ simulator: { hosts: [{ name: 'pve-1' }, { name: 'pve-2' }], standalone: true } });
    await yard.launch('a', { zone: 'pve-2' });
    const message = "no such cluster node 'pve-2'";
    const fault = yard.sim.failRequest(/\/nodes\/pve-2\//, { status: 500, message, times: Number.POSITIVE_INFINITY });
    await yard.call('DELETE', '/v1/machines/a');
    await yard.until('Machine', 'a', showing({ phase: 'Terminating' }, /no such cluster node/));
    fault.remove();
    await yard.sim.removeHost('pve-2');
    await yard.until('Machine', 'a', showing({ phase: 'Terminating' }, /hostname lookup/));
  });

  test.each([false, true])('holds up no template (its configs are removed: %s)', async (withConfigs) => {
    const yard = await startYard({ bare: true });
    await yard.apply(builtTemplate());
    await yard.until('ProxmoxTemplate', 'noble', { status: { resources: { zones: '3' } } });
    await yard.sim.removeHost('pve-2', { withConfigs });
    await yard.remove('ProxmoxTemplate', 'noble');
    expect(yard.sim.vms().filter(({ config, host }) => config.name === 'noble' && host !== 'pve-2')).toEqual([]);
  });
});

describe('a VM whose marks were edited', () => {
  const smbios1 = 'uuid=00000000-0000-4000-8000-000000000000';
  const net0 = 'virtio=02:00:00:00:00:01,bridge=vmbr0';
  const edited = 'nodeyard installation=other machine=1234 launch=abcdef vmid=20000';

  test.each([
    ['name', { description: undefined, smbios1, net0 }],
    ['MAC', { description: undefined, smbios1, name: 'renamed' }],
    ['MAC, under another marker', { description: edited, smbios1 }],
  ])('is known by its %s, and neither touched nor taken for gone', async (_name, changes) => {
    const yard = await startYard();
    await yard.launch('a');
    const { description } = yard.sim.vm(20_000).config;
    yard.sim.updateVm(20_000, { ...changes, tags: undefined });
    await yard.until('Machine', 'a', showing({ phase: 'Ready' }, /has lost its marker/));
    await yard.call('DELETE', '/v1/machines/a');
    await yard.until('Machine', 'a', showing({ phase: 'Terminating' }, /has lost its marker/));
    expect(yard.vms()).toMatchObject([{ running: true }]);
    yard.sim.updateVm(20_000, { description });
    await yard.gone('Machine', 'a');
  });

  test('is told from another VM that has taken the VMID', async () => {
    const yard = await startYard();
    await yard.launch('a');
    void yard.sim.removeVm(20_000);
    const theirs = yard.sim.addVm({ vmid: 20_000, name: 'ab', running: true });
    await yard.until('Machine', 'a', showing({ reason: 'InstanceGone' }));
    await yard.remove('Machine', 'a');
    expect(yard.vms()).toEqual([theirs]);
  });
});

describe('a Machine is NotReady', () => {
  test('while its VM is suspended, and no VM is asked about while all run', async () => {
    const yard = await startYard();
    await yard.launch('a');
    yard.sim.setVmPaused(20_000, true);
    await yard.until('Machine', 'a', showing({ phase: 'NotReady', reason: 'InstancePaused' }, /qm resume 20000/));
    yard.sim.setVmPaused(20_000, false);
    yard.sim.publishInventory();
    await yard.until('Machine', 'a', showing({ phase: 'Ready' }));

    const count = (end: string) => yard.sim.requests.filter(({ path }) => path.endsWith(end)).length;
    const sweepTwice = async () => {
      const wanted = count('/pve-1/qemu') + 2;
      await expect.poll(() => yard.sweep().then(() => count('/pve-1/qemu'))).toBeGreaterThan(wanted);
    };
    await sweepTwice();
    const before = count('/status/current');
    await sweepTwice();
    expect(count('/status/current')).toBe(before);
  });

  test('without its boot disk', async () => {
    const yard = await startYard();
    await yard.launch('a');
    await yard.sim.setVmRunning(20_000, false);
    yard.sim.updateVm(20_000, { scsi0: undefined });
    await yard.sim.setVmRunning(20_000, true);
    await yard.until('Machine', 'a', showing({ phase: 'NotReady', reason: 'NoBootDisk' }));
  });
});

describe('under HA', () => {
  test('a reboot and a deletion wait until the VM has stopped, and ask once', async () => {
    const yard = await startYard();
    await yard.launch('a');
    yard.sim.setVmUnderHa(20_000, true);
    await yard.apply(machineManifest('a', { resources: { cpu: 4 } }));
    await reboot(yard, 'a');
    expect(yard.vms()).toMatchObject([{ running: true, bootCount: 2, config: { cores: '4' } }]);
    await yard.remove('Machine', 'a');
    expect([tasksOf(yard, 'hastop').length, tasksOf(yard, 'hastart').length]).toEqual([2, 1]);
    expect(yard.sim.requests.filter(({ method }) => method === 'DELETE')).toMatchObject([{ status: 200 }]);
  });
});

describe('a reboot of a guest whose agent is silent', () => {
  async function rebootSilent(simulator: object) {
    const yard = await startYard({ simulator: { ...withTemplate({ agent: '1' }), ...simulator } });
    yard.sim.setAgentSilent('all', true);
    await yard.launch('a');
    await reboot(yard, 'a');
    const sent = (end: string) => yard.sim.requests.filter(({ path }) => path.endsWith(end));
    return { yard, sent, log: JSON.stringify(tasksOf(yard, 'qmshutdown')[0].log) };
  }

  test.each([
    ['8.2', 1],
    ['9.1', 0],
  ])('on %s is no power cut', async (release, buttonPresses) => {
    const { sent, log } = await rebootSilent({ release });
    expect(log).not.toMatch(/SIGTERM/);
    expect(sent('/monitor')).toHaveLength(buttonPresses);
  });

  test('on 8.2, without the right to press its power button, does not wait for minutes and says why', async () => {
    const privileges = privilegesOf('8.2').filter((name) => name !== 'Sys.Modify');
    const { yard, sent } = await rebootSilent({ release: '8.2', privileges, durations: { shutdownSecond: 1 } });
    expect(sent('/shutdown')).toMatchObject([{ params: { timeout: '30' } }]);
    expect(yard.logs.join()).toMatch(/cannot be told to shut down.*qemu-guest-agent/);
  });
});

test('a reboot that another worker has finished while the guest was being reached shuts nothing down', async () => {
  const yard = await startYard({ simulator: { ...withTemplate({ agent: '1' }), release: '8.2' } });
  await yard.launch('a');
  const { resource, private: state } = await rowOf(yard, 'a');
  const ping = yard.sim.holdRequest(({ path }) => path.endsWith('/agent/ping'));
  await yard.call('POST', '/v1/machines/a/reboot');
  await ping.reached;
  await rewrite(yard, 'a', (row) => {
    row.private = state;
    row.resource.status = resource.status;
  });
  ping.release();
  // The next run sees this change, and begins only once the one that was held has ended.
  await yard.apply(machineManifest('a', { labels: { seen: 'yes' } }));
  await yard.ready('Machine', 'a');
  expect(tasksOf(yard, 'qmshutdown')).toEqual([]);
});

describe('the MTU', () => {
  const mtuOf = (seed) => seed['network-config'].network.ethernets.eth0.mtu;

  test('is written nowhere unless asked for, and a template that had one is changed in place', async () => {
    const bridges = [{ name: 'vmbr0' }, { name: 'narrow', mtu: 1450 }];
    const yard = await startYard({ bare: true, simulator: { bridges, hosts: [{ name: 'pve-1' }] } });
    const seeds = seedsOf(yard);
    await yard.apply(builtTemplate({ network: [{ bridge: 'vmbr0', mtu: 1500 }] }), builtClass());
    await yard.launch('old', { userData });
    await yard.apply(builtTemplate({ network: [{ bridge: 'narrow' }] }));
    await yard.ready('ProxmoxTemplate', 'noble');
    const { vmid } = (await yard.launch('new', { userData })).status;
    expect(yard.sim.vm(vmid).config.net0).not.toMatch(/mtu/);
    expect(seeds.map(mtuOf)).toEqual([1500, undefined]);
    expect(tasksOf(yard, 'qmcreate')).toHaveLength(1);
    await yard.swept();
    expect((await yard.ready('Machine', 'old')).status.conditions.map(({ type }) => type)).not.toContain('Drifted');
  });

  test.each([
    ['9.1', 'virtio', 9000, undefined],
    ['9.1', 'e1000', 1450, 1450],
    ['8.2', 'virtio', 1450, 1450],
    ['8.2', 'virtio', 1500, undefined],
  ])('on %s, with a %s NIC on a bridge of %i, is %s in the seed', async (release, model, mtu, told) => {
    const simulator = {
      release,
      bridges: [{ name: 'vmbr0', mtu }],
      ...withTemplate({ net0: `${model},bridge=vmbr0` }),
    };
    const yard = await startYard({ simulator });
    const seeds = seedsOf(yard);
    await yard.launch('a', { userData });
    expect(seeds.map(mtuOf)).toEqual([told]);
  });
});

test("a VM gets no agent that nothing needs, and keeps its template's queues", async () => {
  const yard = await startYard({ simulator: withTemplate({ agent: undefined, net0: 'virtio,bridge=vmbr0,queues=1' }) });
  await yard.launch('fixed', { address: '192.0.2.21/24' });
  await yard.launch('dhcp');
  expect(yard.vms().map(({ config }) => config.agent)).toEqual([undefined, '1']);
  expect(yard.vms()[0].config.net0).toMatch(/queues=1/);
});

test("with two search domains, Proxmox's own drive gives the guest both, and an FQDN in the first", async () => {
  const yard = await startYard();
  await yard.launch('a', { searchDomains: ['one.test', 'two.test'] });
  const { host, config } = yard.sim.vm(20_000);
  const client = connectProxmox(credentialsOf(yard.sim));
  onTestFinished(client.close);
  const text = await client.api.nodes.$(host).qemu.$(20_000).cloudinit.dump.$get({ type: 'user' });
  expect(text).toMatch(/^hostname: a\n(.*\n)*fqdn: a\.one\.test$/m);
  expect(config.searchdomain).toBe('one.test two.test');

  // A restored Store finds the VM under that name too.
  const { deps } = yard.service();
  await retryingConflicts(async () => {
    const row = await deps.store.get('Machine', 'a');
    await commit(deps, row, { resource: { ...row.resource, status: { phase: 'Pending' } }, private: {} });
  });
  await yard.sweep();
  expect((await yard.ready('Machine', 'a')).status.vmid).toBe(20_000);
});
