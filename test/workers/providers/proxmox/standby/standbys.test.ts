import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach, describe, expect, test, vi } from 'vitest';
import { GiB } from '../../../../../events/quantity.ts';
import { readIso } from '../../../../../sandbox/guest/iso-reader.ts';
import { restoreBackup, takeBackup } from '../../../../../server/transfer.ts';
import { savedKey } from '../../../../../shared/store/data-folder.ts';
import { StoreUnavailableError } from '../../../../../shared/store/store.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../../../support/control-plane.ts';
import { silentLog } from '../../../../support/ports.ts';
import { scratchFiles } from '../../../../support/scratch-files.ts';
import { withCondition } from '../../../../support/templates.ts';
import {
  classManifest,
  machineManifest,
  showing,
  startYard,
  type Yard,
  type YardOptions,
} from '../../../../support/yard.ts';

const TAKE_OVER = 'PUT /nodes/{node}/qemu/{vmid}/config';
const POOL = { ipconfig0: 'ip=192.0.2.0/24,gw=192.0.2.1' };
const TOKENS = '/api/v1/namespaces/kube-system/secrets';

describe.skipIf(lacksControlPlane())('running standbys', () => {
  let cluster: ControlPlane;
  beforeAll(async () => {
    cluster = await startControlPlane();
  });
  afterAll(() => cluster?.stop());
  // Not after each test, as its guests can still join until its yard has closed.
  beforeEach(async () => {
    for (const path of ['/api/v1/nodes', TOKENS]) {
      const labelSelector = path === TOKENS ? 'nodeyard.dev/installation' : undefined;
      for (const { metadata } of await cluster.client.list(path, { labelSelector }))
        await cluster.client.delete(`${path}/${metadata.name}`);
    }
  });

  const standbyClass = (annotations = {}, spec = {}) =>
    classManifest('default', spec, { 'nodeyard.dev/warm': '1', 'nodeyard.dev/warm-state': 'running', ...annotations });

  /** One host, unless told otherwise. `memory` is the GiB that Machines may have of each. */
  function optionsFor({ memory = 64, hosts = 1, template = {}, config = {} } = {}): YardOptions {
    const all = ['pve-1', 'pve-2'].slice(0, hosts).map((name) => ({ name, memory: (memory + 1) * GiB }));
    const simulator = { hosts: all, templates: [{ name: 'ubuntu-24.04', config: template }], securityGroups: ['k8s'] };
    return { cluster, simulator, config: { proxmox: { inventoryAge: '50ms' }, sweepInterval: '500ms', ...config } };
  }

  const warmOf = async (yard: Yard) =>
    (await yard.list('Machine')).filter(({ metadata }) => metadata.name.includes('-warm-'));

  /** Waits until the class has just these many, each waiting, and none of them among `former`. */
  async function standbys(yard: Yard, count = 1, former: number[] = []) {
    let found = [];
    const states = async () => {
      found = await warmOf(yard);
      return found.map(
        ({ metadata, status }) => !metadata.deletionTimestamp && !former.includes(status.vmid) && status.phase,
      );
    };
    await expect.poll(states).toEqual(Array(count).fill('Warm'));
    return found.map(({ metadata, status }) => ({ name: metadata.name, ...status }));
  }

  async function yardWithStandby(options = {}, annotations = {}, spec = {}) {
    const yard = await startYard(optionsFor(options));
    await yard.apply(standbyClass(annotations, spec));
    const [standby] = await standbys(yard, Number(annotations['nodeyard.dev/warm'] ?? 1));
    return { yard, standby, vmid: standby.vmid };
  }

  const join = (yard: Yard, name: string, spec = {}) => yard.launch(name, { cluster: 'test', ...spec });
  const originOf = ({ status }) => status.conditions.find(({ type }) => type === 'FromStandby');
  const historyOf = async (yard: Yard, name: string) =>
    (await yard.call('GET', `/v1/history?object=Machine/${name}`)).body.items;
  const settled = (yard: Yard) => expect.poll(yard.violations).toEqual([]);

  test('one waits without a credential, and joins with no reboot as a cold launch would', async () => {
    const classSpec = { tags: ['k8s'], securityGroups: [{ name: 'k8s' }] };
    const { yard, vmid, standby } = await yardWithStandby({ template: { ...POOL, onboot: 1 } }, {}, classSpec);
    const before = yard.sim.vm(vmid);
    expect(before).toMatchObject({ running: true, config: { onboot: '0' }, firewall: { rules: [{ action: 'k8s' }] } });
    const { files } = readIso(yard.isos()[0].bytes);
    expect([...files.keys()].sort()).toEqual(['meta-data', 'network-config', 'standby', 'user-data']);
    expect(Buffer.from(files.get('user-data')).toString()).not.toMatch(/token|ssh-/i);
    expect(await cluster.client.list(TOKENS, { labelSelector: 'nodeyard.dev/installation' })).toEqual([]);

    const spec = { resources: { disk: '50Gi' }, dns: ['192.0.2.53'], agentTimeout: '1m' };
    const hot = await join(yard, 'hot', spec);
    expect(hot.status).toMatchObject({ vmid, addresses: expect.arrayContaining(standby.addresses) });
    expect(originOf(hot)).toMatchObject({ status: 'True', reason: 'TakenOver' });
    expect(yard.sim.vm(vmid)).toMatchObject({ bootCount: 1, config: { smbios1: before.config.smbios1 } });
    expect(yard.sim.vm(vmid).pending).toEqual({});
    await standbys(yard, 1, [vmid]);
    const metrics = async () => (await yard.call('GET', '/metrics')).body;
    await expect.poll(metrics).toContain('nodeyard_standbys{class="default"} 1');
    expect(await metrics()).toContain('nodeyard_standby_launches_total{reason="TakenOver"} 1');

    const cold = await join(yard, 'cold', { ...spec, vmid: 150 });
    await settled(yard);
    const [one, other] = [hot, cold].map(({ metadata, status }) => {
      const { config, firewall } = yard.sim.vm(status.vmid);
      const { vmgenid, meta, ...options } = config;
      return JSON.stringify([Object.entries(options).sort(), firewall])
        .replaceAll(metadata.uid, 'UID')
        .replace(new RegExp(`\\b(?:${status.vmid}|${metadata.name})\\b`, 'g'), 'OWN')
        .replace(/(launch|uuid|serial|virtio|ip)=[^, "]+/g, '$1');
    });
    expect(one).toEqual(other);
  });

  test('the next is begun only once the Machine is Ready, and no task list is waited for', async () => {
    const { yard, vmid } = await yardWithStandby();
    const from = yard.sim.requests.length;
    const hold = yard.sim.holdRequest(TAKE_OVER);
    await yard.apply(machineManifest('a', { cluster: 'test' }));
    await hold.reached;
    const routes = yard.sim.requests.slice(from).map(({ method, route }) => `${method} ${route}`);
    expect(routes).toContain('GET /nodes/{node}/tasks/{upid}/status');
    expect(routes).not.toContain('GET /nodes/{node}/tasks');
    hold.release();
    const { status } = await yard.ready('Machine', 'a');
    const [next] = await standbys(yard, 1, [vmid]);
    expect(next.timeline[0].at >= status.timeline.at(-1).at).toBe(true);
  });

  test('a Machine that would differ on one boots, says why, and leaves it', async () => {
    const { yard, vmid } = await yardWithStandby({}, { 'nodeyard.dev/warm-size': 's1.2VCPU-8GB' });
    const size = { instanceType: 's1.2VCPU-8GB' };
    const { gitVersion: version } = await cluster.client.get('/version');
    const older = version.replace(/^v(\d+)\.(\d+).*/, (_, major, minor) => `${major}.${minor - 1}.0`);
    const cases = {
      Size: {},
      UserData: { ...size, join: 'auto', userData: '#cloud-config\nruncmd: [date]' },
      Version: { ...size, kubernetesVersion: older },
      Join: { ...size, join: 'k3s' },
    };
    // While a Machine wants the cluster's version, the standbys keep to it.
    for (const [reason, spec] of Object.entries(cases)) {
      const machine = await join(yard, reason.toLowerCase(), spec);
      expect(originOf(machine)).toMatchObject({ status: 'False', reason });
      expect(await historyOf(yard, reason.toLowerCase())).toContainEqual(
        expect.objectContaining({ type: 'ColdLaunch', message: originOf(machine).message }),
      );
    }
    expect((await join(yard, 'fits', size)).status.vmid).toBe(vmid);
  });

  test('a burst gives each away once, and a Machine with its own address frees that of its standby', async () => {
    const { yard } = await yardWithStandby({ template: POOL }, { 'nodeyard.dev/warm': '2' });
    const first = await standbys(yard, 2);
    const machines = await Promise.all(
      [21, 22, 23].map((last) => join(yard, `m${last}`, { address: `192.0.2.${last}/24` })),
    );
    const vmids = machines.map(({ status }) => status.vmid);
    expect(new Set(vmids).size).toBe(3);
    expect(vmids).toEqual(expect.arrayContaining(first.map(({ vmid }) => vmid)));
    expect(machines.map(({ status }) => status.addresses[0].address)).toEqual([21, 22, 23].map((n) => `192.0.2.${n}`));
    await standbys(yard, 2, vmids);
    await settled(yard);
    const { store } = yard.service().deps;
    for (const { addresses } of first) {
      const holder = await store.holder(`address:sandbox/${addresses[0].address}`);
      expect(holder ?? '').not.toMatch(/^Machine\/m/);
    }
  });

  test('they count against memory, and no more give way than a launch or a resize needs', async () => {
    const { yard } = await yardWithStandby({ memory: 12 }, { 'nodeyard.dev/warm': '3' });
    const host = async () => (await yard.call('GET', '/v1/hosts')).body.items[0];
    await expect.poll(host).toMatchObject({ usedMemory: 12 * GiB, standbyMemory: 12 * GiB, machines: 0 });
    let most = 0;
    yard.sim.onReply(() => {
      const running = yard.vms().filter((vm) => vm.running);
      most = Math.max(
        most,
        running.reduce((sum, { config }) => sum + Number(config.memory), 0),
      );
    });
    const reasons = async () => (await warmOf(yard)).map(({ status }) => status.reason).sort();
    const before = await standbys(yard, 3);

    await join(yard, 'a', { resources: { memory: '3Gi' } });
    await expect.poll(reasons).toEqual(['WaitingForRoom', 'Warm', 'Warm']);
    const gone = before.find(({ vmid }) => !yard.sim.vm(vmid));
    expect((await historyOf(yard, gone.name)).map(({ type }) => type)).toEqual(
      expect.arrayContaining(['GaveWay', 'Disrupting']),
    );
    await yard.apply(machineManifest('a', { cluster: 'test', resources: { memory: '7Gi' } }));
    await yard.until('Machine', 'a', withCondition({ type: 'RebootRequired' }));
    await yard.call('POST', '/v1/machines/a/reboot');
    await expect.poll(reasons).toEqual(['WaitingForRoom', 'WaitingForRoom', 'Warm']);
    await yard.until('Machine', 'a', { status: { phase: 'Ready', capacity: { memory: '7Gi' } } });
    expect(yard.sim.tasks().filter(({ type }) => type === 'qmclone')).toHaveLength(4);

    await yard.remove('Machine', 'a');
    await standbys(yard, 3);
    expect(most).toBe(12 * 1024);
  });

  test('one gives way to a VM that leaves a drained host, where another is not kept', async () => {
    const { yard } = await yardWithStandby({ memory: 6, hosts: 2 }, { 'nodeyard.dev/warm': '2' });
    const { status } = await yard.launch('a', { resources: { cpu: 1, memory: '3Gi' } });
    const other = status.zone === 'pve-1' ? 'pve-2' : 'pve-1';
    let wasCrowded = false;
    yard.sim.onRequest(({ method, route }) => {
      if (method === 'POST' && route.endsWith('/migrate')) wasCrowded ||= yard.vms().some(({ host }) => host === other);
    });
    await yard.call('POST', `/v1/hosts/sandbox/${status.zone}/drain?migrate=true`);
    await expect.poll(() => yard.vms().map(({ host, config }) => [host, config.name])).toEqual([[other, 'a']]);
    expect(wasCrowded).toBe(false);
  });

  test('one gives up the last address of a pool', async () => {
    const { yard, standby } = await yardWithStandby(
      { template: POOL },
      { 'nodeyard.dev/address-ranges': '192.0.2.50' },
    );
    const { status } = await join(yard, 'a', { resources: { cpu: 1 } });
    expect(status.addresses).toEqual(expect.arrayContaining(standby.addresses));
    expect(yard.sim.vm(standby.vmid)).toBeUndefined();
    await expect.poll(() => warmOf(yard)).toMatchObject([showing({ reason: 'WaitingForRoom' }, /pool/)]);
  });

  test('one that was rebooted serves, and one that is silent, changed or stopped does not', async () => {
    const { yard, vmid } = await yardWithStandby({ config: { proxmox: {}, sweepInterval: '1h' } });
    void yard.sim.setVmRunning(vmid, false);
    await yard.sim.setVmRunning(vmid, true);
    expect((await join(yard, 'rebooted')).status.vmid).toBe(vmid);
    const spoilers = {
      silent: (vmid) => yard.sim.setAgentSilent(vmid, true),
      changed: (vmid) => yard.sim.updateVm(vmid, { cores: 1 }),
    };
    for (const [name, spoil] of Object.entries(spoilers)) {
      const [{ vmid }] = await standbys(yard);
      spoil(vmid);
      expect((await join(yard, name)).status.vmid).not.toBe(vmid);
      await expect.poll(() => yard.sim.vm(vmid)).toBeUndefined();
    }
    const [last] = await standbys(yard);
    await yard.sim.setVmRunning(last.vmid, false);
    await expect.poll(() => yard.sweep().then(() => yard.sim.vm(last.vmid))).toBeUndefined();
    await settled(yard);
  });

  test('one that never comes up is not offered, is removed, and shows on its class', async () => {
    const yard = await startYard(optionsFor({ config: { timeouts: { join: '500ms' } } }));
    yard.sim.setAgentSilent('all', true);
    await yard.apply(standbyClass());
    const message = expect.stringContaining('agent never answered');
    await yard.until(
      'ProxmoxNodeClass',
      'default',
      withCondition({ type: 'StandbysUsable', status: 'False', message }),
    );
    await expect.poll(() => [...yard.vms(), ...yard.isos()]).toEqual([]);
    const [{ metadata }] = await warmOf(yard);
    expect(JSON.stringify(await historyOf(yard, metadata.name))).not.toContain('Warm:');
  });

  test('one whose agent may not be asked names the privilege, and serves once that is granted', async () => {
    const yard = await startYard(optionsFor());
    const denial = yard.sim.failRequest(/get-host-name$/, { status: 403, times: Number.POSITIVE_INFINITY });
    await yard.apply(standbyClass());
    await expect.poll(() => warmOf(yard)).toMatchObject([showing({ reason: 'Booting' }, /Grant VM.GuestAgent.Audit/)]);
    const [{ vmid }] = yard.vms();
    denial.remove();
    expect(await standbys(yard)).toMatchObject([{ vmid }]);
  });

  test('if it stays so, the class shows that', async () => {
    const yard = await startYard(optionsFor({ config: { timeouts: { join: '500ms' } } }));
    yard.sim.failRequest(/get-host-name$/, { status: 403, times: Number.POSITIVE_INFINITY });
    await yard.apply(standbyClass());
    const shown = { type: 'StandbysUsable', status: 'False', message: expect.stringContaining('VM.GuestAgent.Audit') };
    await yard.until('ProxmoxNodeClass', 'default', withCondition(shown));
  });

  test.each(['before', 'after'])('one that is locked %s placement holds up no Machine', async (when) => {
    const { yard, vmid } = await yardWithStandby({ config: { proxmox: { inventoryAge: '1ms' } } });
    const lock = () => yard.sim.updateVm(vmid, { lock: 'backup' });
    if (when === 'before') lock();
    const upload = yard.sim.holdRequest(/^POST .*\/upload$/);
    void upload.reached.then(lock).then(upload.release);
    expect((await join(yard, 'a')).status.vmid).not.toBe(vmid);
    expect(yard.sim.vm(vmid).running).toBe(true);
    yard.sim.updateVm(vmid, { lock: undefined });
    const [next] = await standbys(yard);
    // One that a launch has begun to take is never offered again.
    expect(next.vmid === vmid).toBe(when === 'before');
    await settled(yard);
  });

  test.each([
    ['room', 0],
    ['room', 1],
    ['address', 0],
    ['address', 1],
  ])('of two, the one that is not locked gives up its %s (%i is locked)', async (scarce, index) => {
    const limit = scarce === 'room' ? { memory: 8 } : { template: POOL };
    const { yard } = await yardWithStandby(
      { ...limit, config: { proxmox: { inventoryAge: '1ms' } } },
      { 'nodeyard.dev/warm': '2', 'nodeyard.dev/address-ranges': '192.0.2.50-192.0.2.51' },
    );
    const both = await standbys(yard, 2);
    const [locked, other] = [both[index].vmid, both[1 - index].vmid];
    yard.sim.updateVm(locked, { lock: 'backup' });
    await join(yard, 'a', { resources: { cpu: 1, memory: '3Gi' } });
    expect([yard.sim.vm(locked).running, yard.sim.vm(other)]).toEqual([true, undefined]);
  });

  test("none holds a mirror's password: only one from a bake boots", async () => {
    const install = { aptMirror: 'https://me:swordfish@mirror.example.test/debian' };
    const yard = await startYard(optionsFor({ config: { install } }));
    const shown = (fields) =>
      yard.until('ProxmoxNodeClass', 'default', withCondition({ type: 'StandbysUsable', ...fields }));
    await yard.apply(standbyClass());
    await shown({ reason: 'MirrorPassword' });
    const [clone] = await standbys(yard);
    expect([yard.sim.vm(clone.vmid).running, yard.isos()]).toEqual([false, []]);

    await yard.apply(standbyClass({ 'nodeyard.dev/bake': 'true' }));
    const [{ name }] = await standbys(yard, 1, [clone.vmid]);
    const { uid } = (await yard.get('Machine', name)).metadata;
    const seed = Buffer.from(yard.isos().find(({ volid }) => volid.includes(uid)).bytes).toString();
    expect(seed).toContain('standby.py');
    expect(seed).not.toContain('swordfish');
  });

  test("none holds a mirror's password where the bake has failed", async () => {
    const install = { aptMirror: 'https://me:swordfish@mirror.example.test/debian' };
    const config = { install, timeouts: { join: '200ms' }, proxmox: { inventoryAge: '500ms' } };
    const yard = await startYard(optionsFor({ config }));
    yard.sim.setAgentSilent('all', true);
    await yard.apply(standbyClass({ 'nodeyard.dev/bake': 'true' }));
    await expect.poll(() => warmOf(yard)).toMatchObject([showing({ phase: 'Failed', reason: 'MirrorPassword' })]);
  });

  test("one that has lost its marker and its name is somebody else's, also while its class changes", async () => {
    const { yard, vmid, standby } = await yardWithStandby({ config: { sweepInterval: '1h' } });
    yard.sim.updateVm(vmid, { name: 'mine', description: 'handed back' });
    const before = structuredClone(yard.sim.vm(vmid).config);
    await yard.apply(standbyClass({}, { tags: ['new'] }));
    await yard.sweep();
    // The change of its class ends the pause after its failure.
    await yard.gone('Machine', standby.name);
    expect(await historyOf(yard, standby.name)).toContainEqual(expect.objectContaining({ type: 'Failed' }));
    expect(yard.sim.vm(vmid)).toMatchObject({ running: true, config: before });
  });

  test('they follow the annotations, the bake and the class, and leave nothing', async () => {
    const { yard } = await yardWithStandby();
    const shapes = () => yard.vms().map(({ running, config }) => [running, running ? config.cores : undefined]);
    await yard.apply(standbyClass({ 'nodeyard.dev/warm-size': 'cpu=3,memory=3Gi' }));
    await expect.poll(shapes).toEqual([[true, '3']]);
    await yard.apply(standbyClass({ 'nodeyard.dev/warm-state': 'stopped' }));
    await expect.poll(shapes).toEqual([[false, undefined]]);
    await yard.apply(standbyClass({ 'nodeyard.dev/join': 'k3s' }));
    await yard.until('ProxmoxNodeClass', 'default', withCondition({ type: 'StandbysUsable', reason: 'Join' }));
    const [clone] = await standbys(yard);
    expect(shapes()).toEqual([[false, undefined]]);

    await yard.apply(standbyClass({ 'nodeyard.dev/bake': 'true' }));
    const [baked] = await standbys(yard, 1, [clone.vmid]);
    expect(baked.bake).toContain('-bake-');
    expect((await join(yard, 'a')).status).toMatchObject({ vmid: baked.vmid, bake: baked.bake });
    await yard.remove('Machine', 'a');
    await yard.remove('ProxmoxNodeClass', 'default');
    expect([yard.vms(), yard.isos(), await yard.violations()]).toEqual([[], [], []]);
  });

  test('a class that changes in the middle of its run begins none that it never wanted', async () => {
    const { yard, vmid } = await yardWithStandby({ config: { sweepInterval: '1h' } }, { 'nodeyard.dev/join': 'k3s' });
    const { store } = yard.service().deps;
    const writes = vi.spyOn(store, 'put');
    const get = store.get.bind(store);
    const reads = vi.spyOn(store, 'get').mockImplementation(async (kind, name) => {
      const row = await get(kind, name);
      if (kind !== 'ProxmoxNodeClass') return row;
      reads.mockRestore();
      await yard.apply(standbyClass({ 'nodeyard.dev/bake': 'true' }));
      return row;
    });
    await yard.service().deps.queue.wake('ProxmoxNodeClass/default');
    const [{ name, bake }] = await standbys(yard, 1, [vmid]);
    const begun = writes.mock.calls.flatMap(([row]) => (row.private.standby ? row.resource.metadata.name : []));
    expect([bake, new Set(begun)]).toEqual([expect.stringContaining('-bake-'), new Set([name])]);
  });

  test('a bake that is under way holds them up, unless its host is away', async () => {
    const yard = await startYard(optionsFor({ hosts: 2 }));
    const hold = yard.sim.holdTask(({ type, host }) => type === 'qmclone' && host === 'pve-2');
    await yard.apply(standbyClass({ 'nodeyard.dev/bake': 'true' }));
    await hold.reached;
    await expect.poll(async () => (await yard.list('Machine')).map(({ status }) => status.phase)).toContain('Baked');
    await yard.until('ProxmoxNodeClass', 'default', withCondition({ message: expect.stringContaining('is template') }));
    await sleep(1000);
    expect(await warmOf(yard)).toEqual([]);
    yard.sim.setHostOnline('pve-2', false);
    expect(await standbys(yard)).toMatchObject([{ zone: 'pve-1', bake: expect.stringContaining('-bake-') }]);
  });

  test('a bake that has no room on its host does not hold them up', async () => {
    const options = optionsFor({ hosts: 2 });
    options.simulator.hosts[1].memory = 2 * GiB;
    const yard = await startYard(options);
    await yard.apply(standbyClass({ 'nodeyard.dev/bake': 'true' }));
    expect(await standbys(yard)).toMatchObject([{ zone: 'pve-1', bake: expect.stringContaining('-bake-') }]);
    expect((await yard.list('Machine')).map(({ status }) => status.reason)).toContain('NoCapacity');
  });

  test('they come from a bake although no Machine of the class joins a cluster yet', async () => {
    const yard = await startYard(optionsFor());
    await yard.launch('loner');
    await yard.apply(standbyClass({ 'nodeyard.dev/bake': 'true' }));
    await expect.poll(() => warmOf(yard)).toMatchObject([{ status: { phase: 'Warm', bake: expect.any(String) } }]);
  });

  // The service stops before each write of a take-over in turn.
  test.each(['goes on', 'is deleted'])('a take-over that is cut short at any step %s', async (sequel) => {
    const { yard } = await yardWithStandby({ template: POOL });
    const vmOf = (row) => (row.resource?.metadata.owner ? undefined : row.private?.launch?.vm);
    const steps = {
      upload: ['put', (row) => vmOf(row)?.warm && vmOf(row).iso?.outcome],
      lock: ['put', (row) => row.private.takenBy],
      intent: ['put', (row) => vmOf(row)?.warm && vmOf(row).startedAt],
      erase: ['delete', (key) => key.includes('-warm-')],
      finish: ['put', (row) => vmOf(row)?.standby && vmOf(row).cloned && !row.private.launch.startedAt],
    };
    const spent = [];
    for (const [name, [method, isStep]] of Object.entries(steps)) {
      const [{ vmid }] = await standbys(yard, 1, spent);
      if (!['upload', 'lock'].includes(name)) spent.push(vmid);
      const { store } = yard.service().deps;
      const write = store[method];
      let isCut = false;
      store[method] = async (first, ...rest) => {
        if (first.resource?.metadata.deletionTimestamp || !isStep(first)) return write(first, ...rest);
        isCut = true;
        throw new StoreUnavailableError('cut short');
      };
      await yard.apply(machineManifest(name, { cluster: 'test' }));
      await expect.poll(() => isCut).toBe(true);
      if (sequel === 'is deleted') await yard.call('DELETE', `/v1/machines/${name}`);
      await yard.restart();
      if (sequel === 'goes on') {
        expect((await yard.ready('Machine', name)).status.vmid).toBe(vmid);
        expect(yard.sim.vm(vmid).bootCount).toBe(1);
      } else {
        await yard.gone('Machine', name);
        if (['erase', 'finish'].includes(name)) expect(yard.sim.vm(vmid)).toBeUndefined();
      }
      await settled(yard);
    }
  });

  test('a take-over survives the loss of its reply', async () => {
    const { yard, vmid } = await yardWithStandby();
    const loss = yard.sim.loseReply(TAKE_OVER);
    expect([(await join(yard, 'a')).status.vmid, loss.hits]).toEqual([vmid, 1]);
    await settled(yard);
  });

  test('a take-over whose last steps fail is finished once its node has joined', async () => {
    const { yard, vmid } = await yardWithStandby({ template: POOL }, {}, { securityGroups: [{ name: 'k8s' }] });
    yard.sim.failRequest(/^PUT .*\/firewall\/rules\/\d+$/, { status: 403, times: 3 });
    await yard.apply(machineManifest('a', { cluster: 'test' }));
    const { metadata, status } = await yard.until('Machine', 'a', showing({ phase: 'Ready' }));
    expect(status.vmid).toBe(vmid);
    expect(yard.logs.join()).toContain('the instance stays');
    await standbys(yard, 1, [vmid]);
    expect(yard.sim.vm(vmid).firewall.rules).toMatchObject([{ comment: expect.stringContaining(metadata.uid) }]);
    await settled(yard);
  });

  test("the Machine removes its standby's seed, which the sweep takes for no leftover meanwhile", async () => {
    const { yard } = await yardWithStandby({ config: { sweepInterval: '1h' } });
    const [{ volid }] = yard.isos();
    const hold = yard.sim.holdRequest(/^DELETE .*\/content\//);
    await yard.apply(machineManifest('a', { cluster: 'test' }));
    await hold.reached;
    const survey = async () => (await yard.service().deps.store.get('Survey', 'proxmox/sandbox'))?.resource.data;
    const before = await survey();
    await yard.sweep();
    await expect.poll(survey).not.toEqual(before);
    expect((await survey()).strays).toEqual([]);
    expect(yard.isos().map((iso) => iso.volid)).toContain(volid);
    hold.release();
    await expect.poll(() => yard.isos().map((iso) => iso.volid)).not.toContain(volid);
    expect(yard.logs.join()).not.toContain('leftover');
  });

  test('a backup that knows a node only as a standby neither offers nor touches it', async () => {
    const { yard: first, vmid, standby } = await yardWithStandby({ template: POOL });
    const backup = await takeBackup(first.backend, silentLog);
    await join(first, 'a');
    await first.stop();
    const before = structuredClone(first.sim.vm(vmid).config);

    const dataDir = scratchFiles();
    await restoreBackup(backup, { dataDir, oldKey: savedKey(first.dataDir) }, silentLog);
    // The standby's own record learns nothing until the Machine has been placed.
    const hold = first.sim.holdRequest(new RegExp(`^GET .*/qemu/${vmid}/config$`), { times: Number.POSITIVE_INFINITY });
    const yard = await startYard({ ...optionsFor(), dataDir, sim: first.sim, bare: true });
    await yard.apply(machineManifest('b', { cluster: 'test' }));
    const placed = await yard.until('Machine', 'b', withCondition({ type: 'FromStandby' }));
    expect(originOf(placed)).toMatchObject({ status: 'False', reason: 'NoneWaiting' });
    hold.release();
    await yard.until('Machine', standby.name, showing({ phase: 'Failed', reason: 'InstanceGone' }));
    await yard.remove('Machine', standby.name);
    expect(yard.sim.vm(vmid)).toMatchObject({ running: true, bootCount: 1, config: before });
  });

  test.each([
    ['before it was placed', undefined, true],
    ['before it was placed, whose VM has been stopped since', undefined, false],
    ['before it had the VM', TAKE_OVER, true],
  ])('a Machine that was backed up %s finds its VM again, which is offered to no other', async (_, route, runs) => {
    const { yard: first, vmid } = await yardWithStandby({ template: POOL });
    const { store } = first.service().deps;
    const put = store.put;
    let backup: Awaited<ReturnType<typeof takeBackup>> | undefined;
    const hold = route && first.sim.holdRequest(route);
    store.put = async (row, ...rest) => {
      if (!hold && row.private.launch?.vm?.warm) backup ??= await takeBackup(first.backend, silentLog);
      return put(row, ...rest);
    };
    await first.apply(machineManifest('a', { cluster: 'test' }));
    if (hold) backup = await hold.reached.then(() => takeBackup(first.backend, silentLog)).finally(hold.release);
    await first.ready('Machine', 'a');
    await first.apply(standbyClass({ 'nodeyard.dev/warm': '0' }));
    await standbys(first, 0);
    await first.stop();
    if (!runs) await first.sim.setVmRunning(vmid, false);

    const dataDir = scratchFiles();
    await restoreBackup(backup, { dataDir, oldKey: savedKey(first.dataDir) }, silentLog);
    const yard = await startYard({ ...optionsFor(), dataDir, sim: first.sim, bare: true });
    expect((await join(yard, 'b')).status.vmid).not.toBe(vmid);
    await yard.until('Machine', 'a', { status: { vmid, ...(runs && { phase: 'Ready' }) } });
    expect(yard.vms().filter(({ config }) => config.name === 'a')).toMatchObject([{ vmid, bootCount: 1 }]);
    if (runs) await settled(yard);
  });
});
