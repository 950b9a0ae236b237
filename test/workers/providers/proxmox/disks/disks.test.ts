import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { commit, erase } from '../../../../../shared/commit.ts';
import { retryingConflicts } from '../../../../../shared/store/store.ts';
import { createRecorder } from '../../../../faults/recorder.ts';
import { launchPool, poolManifest, vmNamed } from '../../../../support/pools.ts';
import { withCondition } from '../../../../support/templates.ts';
import {
  classManifest,
  machineManifest,
  openYard,
  showing,
  startYard,
  type Yard,
  yardClient,
} from '../../../../support/yard.ts';

const GiB = 2 ** 30;
const SMALL = { resources: { cpu: 1, memory: '1Gi' } };
const KEPT = { name: 'data', size: '10Gi', retain: true };
const SCRATCH = { name: 'scratch', size: '2Gi' };
const ALLOCATE = 'POST /nodes/{node}/storage/{storage}/content';
const TOKENS = { ada: 'ada-token-ada-token-ada-token-ada-token', bob: 'bob-token-bob-token-bob-token-bob-token' };

let yard: Yard;
beforeAll(async () => {
  const grants = { scopes: ['request'], classes: ['default'], storages: ['default'], quota: { disks: '15Gi' } };
  const tokens = { ada: { ...grants, secret: TOKENS.ada }, bob: { ...grants, secret: TOKENS.bob } };
  yard = await openYard({ config: { tokens } });
});
afterAll(() => yard.close());

const disks = async () => (await yard.call('GET', '/v1/disks')).body.items;
const retained = () => yard.sim.volumes().filter(({ volid }) => volid.includes('-retained-'));
const apply = (name, spec) => yard.apply(machineManifest(name, { ...SMALL, ...spec }));
const launch = (name, spec) => yard.launch(name, { ...SMALL, ...spec });
const put = (name, spec, client: Pick<Yard, 'call'> = yard) =>
  client.call('PUT', `/v1/machines/${name}`, machineManifest(name, { ...SMALL, ...spec }));
const volumeAt = (name, slot) => vmNamed(yard, name).config[slot]?.split(',')[0];

/** Also wakes the Machine, as the next sweep would. */
async function eventually(name, wanted) {
  const timer = setInterval(() => void yard.service().deps.queue.wake(`Machine/${name}`), 100);
  return yard.until('Machine', name, wanted).finally(() => clearInterval(timer));
}

async function replace(name) {
  const { vmid } = vmNamed(yard, name);
  await yard.call('POST', `/v1/machines/${name}/replace`);
  return yard.until('Machine', name, { status: { phase: 'Ready', vmid: expect.toSatisfy((id) => id !== vmid) } });
}

async function forgetRecord(name) {
  const { deps } = yard.service();
  await erase(deps, await deps.store.get('Disk', name));
}

afterEach(async () => {
  yard.sim.clearFaults();
  for (const kind of ['MachinePool', 'Machine'] as const) {
    await Promise.all((await yard.list(kind)).map(({ metadata }) => yard.remove(kind, metadata.name)));
  }
  expect(await yard.violations()).toEqual([]);
  for (const { name } of await disks()) await yard.call('DELETE', `/v1/disks/${name}`);
  await expect.poll(disks).toEqual([]);
  expect(retained()).toEqual([]);
});

describe('a retained disk', () => {
  test('goes to the successor on its host, outlives its Machine, and goes only with "delete disk"', async () => {
    const first = await launch('db', { disks: [KEPT, SCRATCH], zone: 'pve-3' });
    const [data, scratch] = first.status.disks;
    expect(data).toMatchObject({ type: 'Retained', name: 'data', slot: 'virtio1', size: '10Gi' });
    expect(scratch).toMatchObject({ type: 'Declared', name: 'scratch', slot: 'virtio2', size: '2Gi' });
    expect(await disks()).toMatchObject([{ name: 'db.data', phase: 'Attached', zone: 'pve-3', size: '10Gi' }]);
    expect((await yard.call('DELETE', '/v1/disks/db.data?force=true')).status).toBe(409);

    await launch('db', { disks: [KEPT, SCRATCH] });
    expect((await replace('db')).status.zone).toBe('pve-3');
    expect(volumeAt('db', 'virtio1')).toBe(data.volume);
    expect(yard.sim.volumes().map(({ volid }) => volid)).not.toContain(scratch.volume);

    const deletion = await yard.cli(['delete', 'machine', 'db', '--wait']);
    expect(deletion.stderr).toMatch(/will be lost.*\n {2}machine\/db: scratch \(2Gi, local-lvm:/);
    expect(deletion.stderr).not.toContain(data.volume);
    expect((await yard.cli(['get', 'disks'])).stdout).toMatch(/db\.data +Released +10Gi +local-lvm +\S+\/pve-3/);
    expect((await yard.cli(['delete', 'disk', 'db.data', '--wait'])).stdout).toContain('disk/db.data deleted');
    expect(retained()).toEqual([]);
    const story = async () =>
      (await yard.call('GET', '/v1/history?object=Disk/db.data')).body.items.map(({ type }) => type).reverse();
    await expect.poll(story).toEqual(['Created', 'Retained', 'Attached', 'Retained', 'Requested', 'Deleted']);
  });

  test('is made once, whichever reply is lost, and survives a failed launch and a VM deleted by hand', async () => {
    yard.sim.loseReply(ALLOCATE, { times: 2 });
    yard.sim.loseReply(({ method, params }) => method === 'POST' && 'virtio1' in params);
    yard.sim.failTask('qmstart', 'MAX 2 vcpus allowed per VM on this node');
    await apply('db', { disks: [KEPT, SCRATCH] });
    await yard.until('Machine', 'db', { status: { phase: 'Failed' } });
    await expect.poll(yard.vms).toEqual([]);
    const [{ volid }] = retained();

    await yard.call('POST', '/v1/machines/db/retry');
    await yard.sim.removeVm((await yard.until('Machine', 'db', { status: { phase: 'Ready' } })).status.vmid);
    await eventually('db', { status: { phase: 'Failed' } });
    await yard.call('POST', '/v1/machines/db/retry');
    await yard.until('Machine', 'db', { status: { phase: 'Ready' } });
    expect(retained()).toMatchObject([{ volid }]);
    expect(volumeAt('db', 'virtio1')).toBe(volid);
  });

  test.for([
    ['made', ALLOCATE],
    ['attached', ({ method, params }) => method === 'POST' && 'virtio1' in params],
  ] as const)('is made once if nodeyard stops while it is %s', async ([, call]) => {
    const held = yard.sim.holdRequest(call);
    await apply('db', { disks: [KEPT] });
    await held.reached;
    const restarted = yard.restart();
    held.release();
    await restarted;
    await yard.ready('Machine', 'db');
    expect(retained()).toMatchObject([{ volid: volumeAt('db', 'virtio1') }]);
  });

  test("stays with its member's name through a roll and a scale-down", async () => {
    const pool = (replicas, dns) => ({
      replicas,
      update: { strategy: 'Rolling' },
      template: { ...SMALL, agentTimeout: '0s', dns, disks: [{ ...KEPT, storage: 'ceph' }] },
    });
    const volumes = () => ['db-1', 'db-2'].map((name) => volumeAt(name, 'virtio1'));
    await launchPool(yard, 'db', pool(2, ['192.0.2.53']));
    const before = volumes();
    await launchPool(yard, 'db', pool(1, ['192.0.2.54']));
    await expect.poll(() => yard.vms().map(({ config }) => config.nameserver)).toEqual(['192.0.2.54']);
    await launchPool(yard, 'db', pool(2, ['192.0.2.54']));
    expect(volumes()).toEqual(before);

    const smaller = poolManifest('db', { ...pool(2, undefined), template: { disks: [{ ...KEPT, size: '5Gi' }] } });
    const { status, body } = await yard.call('PUT', '/v1/machinepools/db', smaller);
    expect(status).toBe(422);
    expect(body.detail).toMatch(/spec\.template\.disks\[0\]\.size.*has 10Gi, and no disk can shrink/);
  });

  test('on a local storage keeps its member on a drained host, and the drain says so', async () => {
    await launchPool(yard, 'db', { replicas: 1, template: { ...SMALL, agentTimeout: '0s', disks: [KEPT] } });
    const { host, vmid } = vmNamed(yard, 'db-1');
    await yard.sweep();
    const { stderr } = await yard.cli(['host', 'drain', host]);
    onTestFinished(async () => void (await yard.cli(['host', 'uncordon', host])));
    expect(stderr).toMatch(/db-1.*stays: its retained disk "data" is on this host/);
    await yard.until('MachinePool', 'db', showing({}, /disk "db-1.data"/));
    expect(yard.sim.vm(vmid).running).toBe(true);
  });

  test('makes its Machine wait, and say why, while its host is closed or its volume is gone', async () => {
    const { status } = await launch('db', { disks: [KEPT], zone: 'pve-2' });
    await yard.remove('Machine', 'db');
    await apply('db', { disks: [KEPT], zone: 'pve-1' });
    const elsewhere = /pve-1: cannot reach disk "db.data" on storage local-lvm of \S+\/pve-2/;
    await yard.until('Machine', 'db', showing({ reason: 'NoHostForDisk' }, elsewhere));

    await apply('db', { disks: [KEPT], resources: { cpu: 1, memory: '10Ti' } });
    await yard.until('Machine', 'db', showing({ reason: 'NoCapacity' }, /Its disk "db.data" ties it to pve-2/));

    yard.sim.setHostOnline('pve-2', false);
    await apply('db', { disks: [KEPT] });
    await yard.until('Machine', 'db', showing({ reason: 'Unreachable' }, /disk "db.data" is on .* cannot be reached/));
    yard.sim.removeVolume(status.disks[0].volume, 'pve-2');
    yard.sim.setHostOnline('pve-2', true);
    await yard.until('Machine', 'db', showing({ reason: 'DiskMissing' }, /delete disk db.data --force/));
    expect(yard.vms()).toEqual([]);

    expect((await yard.call('DELETE', '/v1/disks/db.data')).status).toBe(409);
    await yard.call('DELETE', '/v1/disks/db.data?force=true');
    await yard.ready('Machine', 'db');
    expect(volumeAt('db', 'virtio1')).not.toBe(status.disks[0].volume);
  });

  test('is found on the host to which somebody has moved its volume', async () => {
    const [{ volume: volid }] = (await launch('db', { disks: [KEPT], zone: 'pve-1' })).status.disks;
    await yard.remove('Machine', 'db');
    yard.sim.addVolume({ volid, host: 'pve-3', size: 10 * GiB });
    yard.sim.removeVolume(volid, 'pve-1');
    const { status } = await launch('db', { disks: [KEPT] });
    expect(status).toMatchObject({ zone: 'pve-3', disks: [{ volume: volid }] });
    expect(await disks()).toMatchObject([{ zone: 'pve-3' }]);
    await yard.remove('Machine', 'db');
    // The copy is not nodeyard's own work, so the check after each test would take its deletion for a trespass.
    yard.sim.removeVolume(volid, 'pve-3');
  });

  test('is neither attached nor deleted while another VM has it', async () => {
    const { status } = await launch('db', { disks: [{ ...KEPT, storage: 'ceph' }] });
    await yard.remove('Machine', 'db');
    const rescue = yard.sim.addVm({ name: 'rescue', host: 'pve-2', config: { scsi5: status.disks[0].volume } });
    await apply('db', { disks: [KEPT], zone: 'pve-1' });
    await yard.until('Machine', 'db', showing({ reason: 'DiskInUse' }, /attached to VM \d+ "rescue" on pve-2/));
    yard.sim.setHostOnline('pve-2', false);
    await eventually('db', showing({ reason: 'DiskInUse' }, /may still have it, and its host pve-2 does not answer/));
    yard.sim.setHostOnline('pve-2', true);
    expect(vmNamed(yard, 'db')).toMatchObject({
      running: false,
      config: expect.not.objectContaining({ virtio1: expect.anything() }),
    });

    await yard.remove('Machine', 'db');
    await yard.call('DELETE', '/v1/disks/db.data');
    await expect.poll(disks).toMatchObject([{ phase: 'Terminating', message: expect.stringContaining('"rescue"') }]);
    expect(retained()).toHaveLength(1);
    await yard.sim.removeVm(rescue.vmid);
  });

  test('whose record a restore has lost is listed as a stray, left alone, and found by its Machine', async () => {
    const { status } = await launch('db', { disks: [KEPT], zone: 'pve-3' });
    await forgetRecord('db.data');
    await expect.poll(disks).toMatchObject([{ name: 'db.data', phase: 'Attached' }]);
    await yard.remove('Machine', 'db');
    await forgetRecord('db.data');
    await yard.restart();
    const strays = async () => (await yard.call('GET', '/v1/strays')).body.items;
    await expect.poll(strays).toMatchObject([{ type: 'disk', description: expect.stringContaining('db_data') }]);
    const [{ id }] = await strays();

    expect((await launch('db', { disks: [KEPT] })).status).toMatchObject({ zone: 'pve-3', disks: status.disks });
    await yard.remove('Machine', 'db');
    await forgetRecord('db.data');
    await yard.sweep();
    await expect.poll(async () => (await yard.call('DELETE', `/v1/strays/${id}`)).status).toBe(202);
    await expect.poll(retained).toEqual([]);
  });

  test('on a shared storage follows its VM to another host, and outlives records that are put back from before', async () => {
    const first = await launch('db', { disks: [{ ...KEPT, storage: 'ceph' }, SCRATCH] });
    const { deps } = yard.service();
    const backup = [await deps.store.get('Machine', 'db'), await deps.store.get('Disk', 'db.data')];
    const { vmid, zone } = (await replace('db')).status;
    const other = zone === 'pve-1' ? 'pve-2' : 'pve-1';
    yard.sim.migrateVm(vmid, other);
    await eventually('db', { status: { zone: other, disks: [{ type: 'Retained' }, { type: 'Declared' }] } });

    for (const old of backup) {
      const { kind, metadata } = old.resource;
      await retryingConflicts(async () => commit(deps, await deps.store.get(kind, metadata.name), old));
    }
    await eventually('db', showing({ phase: 'Failed', reason: 'InstanceGone' }));
    await yard.call('POST', '/v1/machines/db/retry');
    await eventually('db', { status: { phase: 'Ready', vmid, disks: [first.status.disks[0], { name: 'scratch' }] } });
    expect(yard.vms()).toHaveLength(1);
    expect(retained()).toHaveLength(1);
  });

  test("that somebody has turned into the VM's own holds the VM's destruction", async () => {
    const { vmid, zone } = (await launch('db', { disks: [KEPT] })).status;
    const volid = `ceph:vm-${vmid}-disk-7`;
    yard.sim.addVolume({ volid, host: zone, vmid, content: 'images', size: 10 * GiB });
    yard.sim.updateVm(vmid, { virtio1: `${volid},serial=data,size=10G` });
    await yard.call('DELETE', '/v1/machines/db');
    await yard.until('Machine', 'db', showing({ phase: 'Terminating' }, /is to be retained, but it is now ceph:/));
    expect(yard.sim.vm(vmid).running).toBe(true);
    yard.sim.updateVm(vmid, { virtio1: undefined });
    await yard.sweep();
    await yard.gone('Machine', 'db');
  });

  test("counts towards its requester's quota until it is deleted, and is no other requester's", async () => {
    const [ada, bob] = [TOKENS.ada, TOKENS.bob].map((token) => yardClient(() => yard.service().url, token));
    await ada.launch('db', { ...SMALL, disks: [KEPT] });
    await ada.remove('Machine', 'db');
    expect((await put('other', { disks: [KEPT] }, ada)).body.detail).toMatch(/20Gi of data disks.*quota is 15Gi/);
    expect((await put('db', { disks: [KEPT] }, bob)).body.detail).toMatch(/"db.data" is somebody else's/);
    expect((await put('x', { disks: [{ ...SCRATCH, storage: 'ceph' }] }, bob)).body.detail).toMatch(/granted storages/);
    expect((await bob.call('GET', '/v1/disks')).body.items).toEqual([]);
    expect((await bob.call('DELETE', '/v1/disks/db.data')).status).toBe(404);

    await ada.call('DELETE', '/v1/disks/db.data');
    await expect.poll(disks).toEqual([]);
    expect((await put('other', { disks: [KEPT] }, ada)).status).toBeLessThan(300);
  });
});

describe('a running Machine', () => {
  test('has its disks grown once, although Proxmox could not note their size without quorum', async () => {
    await launch('db', { disks: [KEPT, SCRATCH] });
    const recorder = createRecorder();
    recorder.watch(yard.sim);
    const grown = [
      { ...KEPT, size: '11Gi' },
      { ...SCRATCH, size: '3Gi' },
    ];
    const disks = grown.map(({ name, size }) => ({ name, sizeGiB: Number.parseInt(size, 10) }));
    yard.sim.setQuorum(false);
    await apply('db', { disks: grown });
    await yard.until('Machine', 'db', withCondition({ type: 'DisksPending' })).finally(() => yard.sim.setQuorum(true));
    await eventually('db', { status: { phase: 'Ready', observedGeneration: 2 } });
    const sizeAt = (slot) => yard.sim.volumes().find(({ volid }) => volid === volumeAt('db', slot)).size / GiB;
    expect(['virtio1', 'virtio2'].map(sizeAt)).toEqual([11, 3]);
    expect(vmNamed(yard, 'db').config.virtio1).toContain('size=10G');
    expect(recorder.history().findLast(({ type }) => type === 'drives')).toMatchObject({ drives: disks });
  });

  test('has its disks grown and added in place, and refuses what they cannot follow', async () => {
    const { vmid } = (await launch('db', { disks: [KEPT] })).status;
    const wanted = [{ ...KEPT, size: '20Gi' }, SCRATCH];
    const { status } = await launch('db', { disks: wanted });
    expect(status).toMatchObject({ vmid, disks: [{ size: '20Gi' }, { name: 'scratch' }] });
    expect(status.conditions.map(({ type }) => type)).not.toContain('Drifted');
    expect(retained()).toMatchObject([{ size: 20 * GiB }]);
    expect(await disks()).toMatchObject([{ size: '20Gi' }]);

    const refusal = async (...list) => (await put('db', { disks: list })).body.detail;
    expect(await refusal(KEPT)).toMatch(/has 20Gi, and no disk can shrink/);
    expect(await refusal({ ...wanted[0], storage: 'ceph' })).toMatch(/is on local-lvm/);
    expect(await refusal({ ...wanted[0], retain: false })).toMatch(/is retained/);
    expect(await refusal({ ...SCRATCH, retain: true })).toMatch(/belongs to its VM/);

    await apply('db', { disks: [wanted[0]] });
    await yard.until('Machine', 'db', withCondition({ type: 'Drifted' }));
    expect(volumeAt('db', 'virtio2')).toBe(status.disks[1].volume);
  });

  test('stays Ready and says why a disk is not there yet', async () => {
    const { vmid } = (await launch('db')).status;
    const pending = (pattern) => ({
      status: {
        phase: 'Ready',
        conditions: expect.arrayContaining([
          expect.objectContaining({ type: 'DisksPending', message: expect.stringMatching(pattern) }),
        ]),
      },
    });
    await apply('db', { disks: [{ ...SCRATCH, storage: 'nowhere' }] });
    await yard.until('Machine', 'db', pending(/no active storage "nowhere"/));
    yard.sim.updateVm(vmid, { hotplug: 'network' });
    await apply('db', { disks: [SCRATCH] });
    await yard.until('Machine', 'db', pending(/nodeyard reboot machine db/));
    await yard.call('POST', '/v1/machines/db/reboot');
    await yard.ready('Machine', 'db');
    expect(vmNamed(yard, 'db').config.virtio1).toContain('serial=scratch');
  });

  test("lists disks added by hand, which plan names as lost, and a CSI plug-in's, which it never touches", async () => {
    const { vmid, zone: host } = (await launch('db', { disks: [KEPT] })).status;
    const [own, csi] = [`local-lvm:vm-${vmid}-disk-5`, 'local-lvm:vm-9999-pvc-0a1b'];
    yard.sim.addVolume({ volid: csi, host, vmid: 9999, content: 'images', size: GiB });
    yard.sim.updateVm(vmid, { scsi1: `${own},size=5G`, scsi2: `${csi},size=1G` });
    await eventually('db', { status: { disks: [{ type: 'Undeclared' }, { type: 'Foreign' }, { type: 'Retained' }] } });

    const changed = machineManifest('db', { ...SMALL, disks: [KEPT], dns: ['192.0.2.53'] });
    const { stdout } = await yard.cli(['plan', '-f', '-'], JSON.stringify(changed));
    expect(stdout.match(/.* would be lost/g)).toEqual([`db: disk scsi1 (5Gi, ${own}, not in the spec) would be lost`]);
    await yard.remove('Machine', 'db');
    expect(yard.sim.volumes().map(({ volid }) => volid)).toContain(csi);
  });
});

test('a disk that was made and never attached goes with its launch', async () => {
  yard.sim.failRequest(({ params }) => 'virtio1' in params, { status: 500, message: 'out of space' });
  await apply('db', { disks: [SCRATCH] });
  await yard.until('Machine', 'db', { status: { phase: 'Failed' } });
  await expect.poll(() => yard.sim.volumes().filter(({ volid }) => volid.includes('scratch'))).toEqual([]);
});

test("an adopted VM's disks are paired with its spec as they are, and cannot be retained", async () => {
  const config = { scsi1: 'local-lvm:vm-700-disk-1,size=50G', scsi2: 'local-lvm:vm-700-disk-2,size=2G' };
  yard.sim.addVm({ vmid: 700, name: 'old', host: 'pve-1', running: true });
  yard.sim.updateVm(700, config);
  const adopt = { vmid: 700, adopt: true };
  await apply('old', { ...adopt, disks: [{ ...KEPT, size: '50Gi' }] });
  await yard.until('Machine', 'old', showing({ reason: 'AdoptionRefused' }, /would be scsi1, which belongs to VM 700/));

  await launch('old', { ...adopt, disks: [SCRATCH, { name: 'big', size: '50Gi' }, { ...KEPT, storage: 'ceph' }] });
  const paired = [{ slot: 'scsi1', name: 'big' }, { slot: 'scsi2', name: 'scratch' }, { type: 'Retained' }];
  await eventually('old', { status: { disks: paired } });
  expect(yard.sim.vm(700).config).toMatchObject(config);

  await yard.remove('Machine', 'old', '?keepInstance=true');
  expect(await disks()).toMatchObject([{ phase: 'Released', message: 'it was left attached to VM 700' }]);
  await yard.sim.removeVm(700);
  // The check after each test would take the adoption for a trespass.
  yard.sim.changes.length = 0;
});

test('without the right to see a retained volume, none is made', async () => {
  const all = ['VM.Allocate', 'VM.Clone', 'VM.Audit', 'VM.PowerMgmt', 'Sys.Audit', 'SDN.Use', 'Datastore.Audit'];
  const config = ['CPU', 'Memory', 'Disk', 'CDROM', 'Network', 'HWType', 'Options', 'Cloudinit'];
  const privileges = [...all, 'Datastore.AllocateSpace', ...config.map((part) => `VM.Config.${part}`)];
  const limited = await startYard({ simulator: { privileges } });
  await limited.launch('plain', { disks: [SCRATCH] });
  await limited.apply(machineManifest('db', { disks: [KEPT] }));
  await limited.until('Machine', 'db', showing({ reason: 'DiskDenied' }, /Datastore.Allocate on \/storage\/local-lvm/));
  expect((await limited.call('GET', '/v1/disks')).body.items).toEqual([]);
});

test('a warm VM gets the disks of the Machine that takes it over', async () => {
  await yard.apply(classManifest('warm', {}, { 'nodeyard.dev/warm': '1' }));
  await expect.poll(() => yard.list('Machine')).toMatchObject([{ status: { phase: 'Warm' } }]);
  const [{ vmid }] = yard.vms();
  const { status } = await launch('db', { classRef: { name: 'warm' }, disks: [KEPT] });
  expect(status).toMatchObject({ vmid, disks: [{ type: 'Retained' }] });
  await yard.remove('Machine', 'db');
  await yard.remove('ProxmoxNodeClass', 'warm');
  await expect.poll(() => yard.list('Machine')).toEqual([]);
});
