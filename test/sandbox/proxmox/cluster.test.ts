import { describe, expect, it } from 'vitest';
import { allPrivileges } from '../../../sandbox/proxmox/simulator.ts';
import { connect, setUp, template, vmAt, volidsOf } from './plain-client.ts';

const vm = vmAt(100);
const without = (...names) => allPrivileges.filter((name) => !names.includes(name));
const rowOf = async (api, id) => (await api.get('/cluster/resources')).find((row) => row.id === id);

describe('without quorum', () => {
  it('stops a VM, and fails each kind of write in its own words', async () => {
    const { sim, api } = await setUp();
    sim.addVm({ vmid: 100, running: true });
    sim.setQuorum(false);
    expect(await api.run('POST', `${vm}/status/stop`)).toBe('OK');
    expect(await api.refusal('POST', `${vm}/status/start`)).toBe('500 cluster not ready - no quorum?');
    expect(await api.run('POST', `${vm}/config`, { cores: 8 })).toMatch(/^unable to open file .* Permission denied$/);
    expect(await api.refusal('POST', '/pools', { poolid: 'a' })).toMatch("cfs-lock 'file-user_cfg' error: no quorum!");
    expect(await api.refusal('PUT', `${vm}/firewall/options`, { enable: 1 })).toMatch(
      "'firewall-vm-100' error: no quorum!",
    );
    expect(sim.vm(100)).toMatchObject({ running: false, config: { cores: '2' } });
    expect(sim.vm(100).firewall.options).toEqual({});
  });

  it('lets a destroy free the disks and leave the config', async () => {
    const { sim, api } = await setUp();
    sim.addVm({ vmid: 100 });
    sim.setQuorum(false);
    expect(await api.run('DELETE', vm)).toMatch('Permission denied');
    expect([sim.vm(100).config.scsi0, volidsOf(sim, 100)]).toEqual([expect.stringContaining('vm-100-disk-0'), []]);
  });

  it('leaves a clone that was under way locked, without disks', async () => {
    const { sim, api } = await setUp();
    const hold = sim.holdTask('qmclone');
    const upid = await api.ok('POST', `${template}/clone`, { newid: 100, full: 1 });
    await hold.reached;
    sim.setQuorum(false);
    hold.release();
    expect(await api.outcome(upid)).toMatch('clone failed: unable to open file');
    expect([sim.vm(100).config.lock, volidsOf(sim, 100)]).toEqual(['clone', []]);
  });
});

describe('hosts', () => {
  it('drops a removed host from every list, and keeps its VMIDs taken until its configs go', async () => {
    const { sim, api } = await setUp();
    sim.addVm({ vmid: 100, host: 'pve-2', running: true });
    sim.addVm({ vmid: 101, host: 'pve-3' });
    await sim.removeHost('pve-2');
    await sim.removeHost('pve-3', { withConfigs: true });
    expect((await api.get('/nodes')).map(({ node }) => node)).toEqual(['pve-1']);
    expect((await api.get('/cluster/status')).map(({ id }) => id)).toEqual(['cluster', 'node/pve-1']);
    expect(await rowOf(api, 'qemu/100')).toEqual({
      id: 'qemu/100',
      type: 'qemu',
      vmid: 100,
      node: 'pve-2',
      status: 'unknown',
    });
    expect(await api.get('/cluster/nextid')).toBe('101');
  });

  it('has no cluster row on a lone host', async () => {
    const { api } = await setUp({ hosts: [{ name: 'pve-1' }], standalone: true });
    expect(await api.get('/cluster/status')).toMatchObject([{ type: 'node', nodeid: 0, online: 1 }]);
  });

  it('shows hastate in the resources, and not in the list of hosts', async () => {
    const { sim, api } = await setUp();
    sim.setHostHaState('pve-2', 'maintenance');
    expect(await rowOf(api, 'node/pve-2')).toMatchObject({ status: 'online', hastate: 'maintenance' });
    expect((await api.get('/nodes'))[1]).not.toHaveProperty('hastate');
  });

  it('lists a vnet only when asked, and wants the right on its zone', async () => {
    const { sim, api } = await setUp({ bridges: [{ name: 'vmbr0' }, { name: 'vn1', zone: 'vx', mtu: 1450 }] });
    const names = async (params = {}) => (await api.get('/nodes/pve-1/network', params)).map(({ iface }) => iface);
    expect([await names(), await names({ type: 'any_bridge' })]).toEqual([
      ['eth0', 'vmbr0'],
      ['vmbr0', 'vn1'],
    ]);
    expect(await api.get('/cluster/sdn/vnets')).toEqual([{ vnet: 'vn1', type: 'vnet', zone: 'vx' }]);
    sim.addVm({ vmid: 100, config: { net0: 'virtio,bridge=vn1' } });
    expect(await api.run('POST', `${vm}/status/start`)).toBe('OK');
    sim.setPrivileges({ '/': without('SDN.Use'), '/sdn/zones/localnetwork': ['SDN.Use'] });
    expect(await api.refusal('PUT', `${vm}/config`, { net1: 'virtio,bridge=vn1' })).toMatch(
      '(/sdn/zones/vx/vn1, SDN.Use)',
    );
  });
});

describe('tags', () => {
  it.each([
    [{ allow: 'free', registered: ['r'] }, ['old'], ['new', 'old']],
    [{ allow: 'existing', list: ['listed'] }, ['listed', 'old'], ['listed', 'old']],
    [{ allow: 'list', list: ['listed', 'r'], registered: ['r'] }, ['listed'], ['listed']],
    [{ allow: 'none', list: ['listed'] }, [], []],
  ])('under %j offers %j and accepts %j', async (tagAccess, offered, usable) => {
    const { sim, api } = await setUp({ tagAccess, privileges: without('Sys.Modify', 'Sys.Audit') });
    sim.addVm({ tags: ['old'] });
    expect(await api.get('/cluster/options')).toEqual({ 'allowed-tags': offered });
    const accepted = [];
    for (const tags of ['new', 'old', 'r', ...(tagAccess.list ? ['listed'] : [])]) {
      const { status } = await api.call('PUT', `${vmAt(sim.addVm().vmid)}/config`, { tags });
      if (status === 200) accepted.push(tags);
    }
    expect(accepted.sort()).toEqual(usable);
  });

  it('guards the removal of a tag too, but not against Sys.Modify', async () => {
    const { sim, api } = await setUp({ tagAccess: { allow: 'none' } });
    sim.addVm({ vmid: 100, tags: ['a'] });
    const user = connect(sim, sim.addToken('user@pve!t', without('Sys.Modify')));
    expect(await user.refusal('PUT', `${vm}/config`, { delete: 'tags' })).toMatch("modifying tag 'a'");
    expect(await api.refusal('PUT', `${vm}/config`, { delete: 'tags' })).toBe('200 OK');
  });
});

describe('tasks', () => {
  it("lists a host's running tasks first, under the whole token id, and hides other users' without Sys.Audit", async () => {
    const { sim, api } = await setUp();
    const other = connect(sim, sim.addToken('other@pve!t', without('Sys.Audit')));
    const hold = sim.holdTask('qmclone');
    await api.ok('POST', `${template}/clone`, { newid: 100 });
    await hold.reached;
    await api.run('POST', `${vmAt(9003)}/status/stop`);
    const list = (params, client = api) => client.get('/nodes/pve-1/tasks', { source: 'all', ...params });
    const running = { status: 'RUNNING', user: sim.tokenId };
    const finished = { status: 'OK', user: sim.username, tokenid: 'sandbox', endtime: expect.any(Number) };
    expect(await list({})).toMatchObject([running, finished]);
    expect(await list({ source: 'archive' })).toMatchObject([finished]);
    for (const params of [{ userfilter: sim.tokenId }, { source: 'active' }, { limit: 1 }]) {
      expect(await list(params)).toMatchObject([running]);
    }
    expect([await list({ limit: 0 }), await list({ since: 2 ** 32 }), await list({}, other)]).toEqual([[], [], []]);
  });

  it('has the cause of a failure only in the log', async () => {
    const { sim, api } = await setUp();
    sim.failTask('qmclone', 'exit code 1', { log: ['the cause'] });
    const upid = await api.ok('POST', `${template}/clone`, { newid: 100 });
    expect(await api.outcome(upid)).toBe('clone failed: exit code 1');
    expect((await api.log(upid)).slice(-2)).toEqual(['the cause', 'TASK ERROR: clone failed: exit code 1']);
  });

  it('leaves a locked, empty config when the task of a create does not start', async () => {
    const { sim, api } = await setUp();
    sim.failTaskStart('qmcreate');
    expect(await api.refusal('POST', '/nodes/pve-1/qemu', { vmid: 100 })).toMatch('got no worker upid');
    expect([sim.vm(100).config, sim.tasks()]).toEqual([{ lock: 'create' }, []]);
  });

  it('leaves the disk that a killed clone was copying in no config', async () => {
    const { sim, api } = await setUp({ templates: [{ name: 'two', config: { scsi1: 'local-lvm:1' } }] });
    sim.killTask('qmclone', { drive: 'scsi1' });
    expect(await api.run('POST', `${template}/clone`, { newid: 100, full: 1 })).toBe('unexpected status');
    expect(Object.keys(sim.vm(100).config).filter((key) => /^(ide|scsi)\d/.test(key))).toEqual(['ide2', 'scsi0']);
    await sim.removeVm(100);
    expect(volidsOf(sim, 100)).toEqual(['local-lvm:vm-100-disk-1']);
  });
});

describe('a running VM', () => {
  async function withVm(options = {}) {
    const { sim, api } = await setUp(options);
    sim.addVm({ vmid: 100, running: true });
    return { sim, api };
  }

  it('under HA still runs when its shutdown task ends, and starts only after its start task', async () => {
    const { sim, api } = await withVm({ durations: { haCommand: 0 } });
    sim.setVmUnderHa(100, true);
    const hold = sim.holdTask('qmshutdown');
    expect(await api.run('POST', `${vm}/status/shutdown`)).toBe('OK');
    await hold.reached;
    expect(await api.get(`${vm}/status/current`)).toMatchObject({ status: 'running', ha: { managed: 1 } });
    hold.release();
    await expect.poll(() => sim.vm(100).running).toBe(false);
    expect(await api.refusal('DELETE', vm)).toMatch('used in HA resources');
    expect(await api.run('POST', `${vm}/status/start`)).toBe('OK');
    await expect.poll(() => sim.vm(100).running).toBe(true);
    expect(sim.tasks().map(({ type }) => type)).toEqual(['hastop', 'qmshutdown', 'hastart', 'qmstart']);
  });

  it('when paused shows so in the resources and the full list, and refuses a gentle shutdown', async () => {
    const { sim, api } = await withVm();
    sim.setVmPaused(100, true);
    sim.publishInventory();
    expect((await rowOf(api, 'qemu/100')).status).toBe('paused');
    expect((await api.get('/nodes/pve-1/qemu', { full: 1 })).at(-1)).toMatchObject({
      status: 'running',
      qmpstatus: 'paused',
    });
    expect(await api.refusal('POST', `${vm}/status/shutdown`)).toBe('500 VM is paused - cannot shutdown');
    expect(await api.run('POST', `${vm}/status/shutdown`, { forceStop: 1 })).toBe('OK');
    expect(sim.vm(100)).toMatchObject({ running: false, paused: undefined });
  });

  it('on 8.2 does not hear of a shutdown while its agent is silent, but obeys the power button', async () => {
    const { sim, api } = await withVm({ release: '8.2', durations: { shutdownSecond: 1 } });
    sim.setAgentSilent(100, true);
    expect(await api.run('POST', `${vm}/status/shutdown`)).toBe('VM quit/powerdown failed');
    expect(await api.ok('POST', `${vm}/monitor`, { command: 'system_powerdown' })).toBe('');
    await expect.poll(() => sim.vm(100).running).toBe(false);
  });
});
