import { writeFile } from 'node:fs/promises';
import { describe, expect, test } from 'vitest';
import { readIso } from '../../../sandbox/guest/iso-reader.ts';
import { defaultStorages } from '../../../sandbox/proxmox/options.ts';
import { classManifest, machineManifest, showing, startYard, templateManifest, type Yard } from '../../support/yard.ts';

const CLONE = 'POST /nodes/{node}/qemu/{vmid}/clone';
const GiB = 2 ** 30;
const userData = '#cloud-config\nruncmd: [echo canary-7f3a]\n';
const key = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEtVmNWqDCvUHxHQOgpAwDMIGlUVzXEHxQkkkp7qkbVx ada@example.com';

const named = (count: number) => Array.from({ length: count }, (_, index) => `m-${index}`);

async function burst(yard: Yard, count: number, spec: object = {}) {
  await Promise.all(named(count).map((name) => yard.apply(machineManifest(name, spec))));
  return Promise.all(named(count).map((name) => yard.ready('Machine', name)));
}

const perHost = (yard: Yard) =>
  ['pve-1', 'pve-2', 'pve-3'].map((name) => yard.vms().filter(({ host }) => host === name).length);
const clones = (yard: Yard) => yard.sim.tasks().filter(({ type }) => type === 'qmclone');

describe('a launch', () => {
  test('sizes, tags and starts a full clone, with the address and keys on the built-in cloud-init drive', async () => {
    const yard = await startYard();
    const { status } = await yard.launch('web', {
      resources: { cpu: 4, memory: '8Gi', disk: '50Gi' },
      address: '192.0.2.21/24',
      gateway: '192.0.2.1',
      ssh: { authorizedKeys: [key] },
      vmid: 201,
      zone: 'pve-2',
    });
    expect(status).toMatchObject({ providerID: 'proxmox://sandbox/201', addresses: [{ address: '192.0.2.21' }] });
    expect(status.timeline?.map(({ stage }) => stage)).toEqual(['queue', 'clone', 'seed', 'boot', 'ready']);
    expect(yard.vms()).toMatchObject([{ vmid: 201, host: 'pve-2', running: true }]);
    expect(yard.sim.vm(201)?.config).toMatchObject({
      name: 'web',
      cores: '4',
      memory: '8192',
      tags: 'nodeyard',
      scsi0: 'local-lvm:vm-201-disk-0,size=50G',
      ipconfig0: 'ip=192.0.2.21/24,gw=192.0.2.1',
      ciuser: 'ubuntu',
      sshkeys: encodeURIComponent(key),
    });
    expect(yard.isos()).toEqual([]);
  });

  test('makes a linked clone if the class asks for it, at the size of an instance type', async () => {
    const yard = await startYard();
    await yard.apply(classManifest('linked', {}, { 'nodeyard.dev/clone': 'linked' }));
    await yard.launch('thin', { classRef: { name: 'linked' }, instanceType: 's1.8VCPU-32GB' });
    expect(yard.vms()[0]?.config).toMatchObject({ cores: '8', memory: '32768' });
    expect(yard.sim.requests.find(({ route }) => route.endsWith('/clone'))?.params.full).toBe('0');
    await yard.remove('Machine', 'thin');
    expect(await yard.violations()).toEqual([]);
  });

  test('puts user-data on the seed, and into no reply or log line', async () => {
    const yard = await startYard();
    yard.sim.failRequest('POST /nodes/{node}/storage/{storage}/upload', { status: 500 });
    const machine = await yard.launch('seeded', { userData });
    const { label, files } = readIso(yard.isos()[0]?.bytes ?? new Uint8Array());
    expect(label).toBe('cidata');
    expect(String(files.get('user-data'))).toContain('canary-7f3a');
    expect(JSON.stringify([machine, await yard.list('Machine'), yard.logs])).not.toContain('canary');
    expect(yard.logs.join()).not.toContain(yard.sim.tokenSecret);
  });

  test('learns a DHCP address from the guest agent', async () => {
    const yard = await startYard();
    const { status } = await yard.launch('dhcp', { agentTimeout: '1m' });
    expect(status.addresses).toEqual([{ type: 'InternalIP', address: expect.stringMatching(/^\d+\.\d+\.\d+\.\d+$/) }]);
  });

  test('with agentTimeout 0s is Ready without an agent, as a member of a pool is', async () => {
    const yard = await startYard();
    yard.sim.setAgentSilent('all', true);
    const { status } = await yard.launch('mute', { agentTimeout: '0s' });
    expect(yard.vms()).toMatchObject([{ vmid: status.vmid, running: true }]);
  });

  test('waits for a class that is applied later', async () => {
    const yard = await startYard();
    await yard.apply(machineManifest('early', { classRef: { name: 'late' } }));
    const waiting = await yard.until('Machine', 'early', showing({ phase: 'Pending' }, /no ProxmoxNodeClass "late"/));
    expect(waiting.status.deadline).toBeDefined();
    await yard.apply(classManifest('late'));
    await yard.ready('Machine', 'early');
  });

  test('that finds no place in time fails with the reason, and can be retried', async () => {
    const yard = await startYard({ config: { timeouts: { placement: '1500ms' } } });
    await yard.apply(machineManifest('big', { resources: { memory: '1Ti' } }));
    await yard.until(
      'Machine',
      'big',
      showing({ phase: 'Failed', reason: 'PlacementTimeout' }, /can ever hold.*retry/),
    );
    await yard.restart({ config: {} });
    await yard.apply(machineManifest('big'));
    expect((await yard.cli(['retry', 'big', '--wait'])).code).toBe(0);
    expect(yard.vms()).toHaveLength(1);
  });

  test('logs in with a password, in the region that the Machine names', async () => {
    const yard = await startYard();
    const other = await startYard({ simulator: { region: 'east' }, bare: true });
    await other.stop();
    const { url, ca, username, password } = other.sim;

    const clusters = [{ region: 'east', url, username, password, ca_file: 'east.pem' }];
    await writeFile(`${yard.dataDir}/east.pem`, ca);
    await writeFile(`${yard.dataDir}/proxmox.json`, JSON.stringify({ clusters }));
    await yard.restart({ config: { proxmox: { cloudConfig: 'proxmox.json' } } });
    await yard.until('ProxmoxNodeClass', 'default', { status: { resources: { zones: '6' } } });
    await yard.launch('far', { region: 'east' });
    await yard.launch('near', { region: 'sandbox' });
    expect([other, yard].map((each) => each.vms().map(({ config }) => config.name))).toEqual([['far'], ['near']]);
  });
});

describe('placement', () => {
  test('spreads a burst before any of its VMs runs', async () => {
    const yard = await startYard();
    await burst(yard, 9);
    expect(perHost(yard)).toEqual([3, 3, 3]);
  });

  test('BestFit fills one host before it starts on the next', async () => {
    const yard = await startYard();
    await yard.apply(classManifest('tight', { placementStrategy: { zoneBalance: 'BestFit' } }));
    await burst(yard, 5, { classRef: { name: 'tight' }, resources: { cpu: 16 } });
    expect(perHost(yard).toSorted()).toEqual([0, 1, 4]);
  });

  test('avoids a cordoned host and one that is offline', async () => {
    const yard = await startYard();
    await yard.ready('ProxmoxNodeClass', 'default');
    await expect.poll(async () => (await yard.cli(['host', 'cordon', 'pve-1'])).code).toBe(0);
    yard.sim.setHostOnline('pve-3', false);
    await yard.until('ProxmoxNodeClass', 'default', { status: { resources: { zones: '2' } } });
    await burst(yard, 3);
    expect(perHost(yard)).toEqual([0, 3, 0]);
  });

  test('says why 2 vCPUs do not fit beside six idle guests on 16 threads, and fits them with overcommit', async () => {
    const yard = await startYard({ simulator: { hosts: [{ name: 'small', cpus: 16 }] } });
    for (let count = 0; count < 6; count++) yard.sim.addVm({ running: true, config: { cores: 4 } });
    await yard.restart();
    await yard.apply(machineManifest('two'));
    await yard.until('Machine', 'two', showing({ reason: 'NoCapacity' }, /24 of its 16 vCPUs.*cpuOvercommit/));
    await yard.restart({ config: { proxmox: { cpuOvercommit: 2 } } });
    await yard.ready('Machine', 'two');
  });

  test('gives a waiting Machine the room that a deletion frees', async () => {
    const yard = await startYard({ simulator: { hosts: [{ name: 'small', memory: 8 * GiB }] } });
    await yard.launch('first', { resources: { memory: '5Gi' } });
    await yard.apply(machineManifest('second', { resources: { memory: '5Gi' } }));
    await yard.until('Machine', 'second', showing({ reason: 'NoCapacity' }));
    await yard.remove('Machine', 'first');
    await yard.ready('Machine', 'second');
  });
});

describe('turns on a storage', () => {
  const oneAtATime = { proxmox: { storageConcurrency: 1 } };

  test('a clone that Proxmox has killed does not keep its turn', async () => {
    const yard = await startYard({ config: oneAtATime, simulator: { hosts: [{ name: 'one' }] } });
    yard.sim.killTask('qmclone', { stage: 'early' });
    await yard.apply(machineManifest('killed'));
    await yard.until('Machine', 'killed', showing({}, /qm unlock 20000/));
    expect((await yard.launch('next')).status.vmid).toBe(20_001);
  });

  test('a linked clone passes the full clones that wait for each other', async () => {
    const config = { proxmox: { storageConcurrency: 2, fullCloneConcurrency: 1 } };
    const yard = await startYard({ config, simulator: { hosts: [{ name: 'one' }] } });
    await yard.apply({
      ...classManifest('thin'),
      metadata: { name: 'thin', annotations: { 'nodeyard.dev/clone': 'linked' } },
    });
    const copy = yard.sim.holdTask('qmclone');
    await yard.apply(machineManifest('copying'));
    await copy.reached;
    for (const name of ['a', 'b', 'c']) await yard.apply(machineManifest(name));
    const thin = ['thin-1', 'thin-2', 'thin-3'];
    await Promise.all(thin.map((name) => yard.launch(name, { classRef: { name: 'thin' } })));
    expect(clones(yard)).toHaveLength(4);
    copy.release();
    await yard.ready('Machine', 'c');
  });

  test('a clone that keeps failing is asked for at growing intervals', async () => {
    const yard = await startYard();
    const asked: number[] = [];
    yard.sim.onRequest(({ path }) => path.endsWith('/clone') && asked.push(Date.now()));
    yard.sim.failTask('qmclone', 'cluster not ready - no quorum?', { times: 4 });
    await yard.launch('patient');
    expect(asked[4] - asked[3]).toBeGreaterThanOrEqual(800);
  });

  test('a clone that never ends meets the deadline, and is removed once it has ended', async () => {
    const yard = await startYard({ config: { timeouts: { launch: '2s' } } });
    const clone = yard.sim.holdTask('qmclone');
    await yard.apply(machineManifest('slow'));
    await yard.until('Machine', 'slow', showing({ reason: 'LaunchTimeout' }));
    clone.release();
    await expect.poll(yard.vms).toEqual([]);
  });

  test('a launch that waits says so, and moves if its host goes away meanwhile', async () => {
    const yard = await startYard({ config: oneAtATime });
    const clone = yard.sim.holdTask('qmclone');
    await yard.apply(machineManifest('first', { zone: 'pve-2' }));
    await clone.reached;
    await yard.apply(classManifest('packed', { placementStrategy: { zoneBalance: 'BestFit' } }));
    await yard.apply(machineManifest('second', { classRef: { name: 'packed' } }));
    await yard.until('Machine', 'second', showing({ reason: 'WaitingForStorage' }, /local-lvm of pve-2/));
    yard.sim.setHostOnline('pve-2', false);
    expect((await yard.ready('Machine', 'second')).status.zone).not.toBe('pve-2');
  });
});

describe('faults from the field', () => {
  test('ten Machines on a slow host all launch, and none is made twice', async () => {
    const durations = { qmconfig: 3000, imgcopy: 6000 };
    const yard = await startYard({ simulator: { hosts: [{ name: 'slow' }], durations } });
    await burst(yard, 10, { userData });
    expect(clones(yard)).toHaveLength(10);
    expect(await yard.violations()).toEqual([]);
  });

  test('clones that time out on the storage lock are retried, fewer at a time', async () => {
    const yard = await startYard({
      config: { proxmox: { storageConcurrency: 7 } },
      simulator: { hosts: [{ name: 'one' }], durations: { qmclone: 150 } },
    });
    const timeout = "can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout";
    yard.sim.failTask('qmclone', `clone failed: ${timeout}`, { times: 7 });
    await burst(yard, 7);
    const retries = clones(yard).filter(({ exitstatus }) => exitstatus === 'OK');
    const runningAt = (at: number) => retries.filter(({ startedAt, endedAt = 0 }) => startedAt <= at && at < endedAt);
    expect(Math.max(...retries.map(({ startedAt }) => runningAt(startedAt).length))).toBeLessThan(5);
    expect(yard.vms()).toHaveLength(7);
    expect(await yard.violations()).toEqual([]);
  });

  test('a clone that loses its VMID to another client takes a new one', async () => {
    const yard = await startYard();
    const held = yard.sim.holdRequest(CLONE);
    await yard.apply(machineManifest('raced'));
    await held.reached;
    const theirs = yard.sim.addVm({ vmid: 20_000, name: 'raced', running: true });
    held.release();
    expect((await yard.ready('Machine', 'raced')).status.vmid).not.toBe(20_000);
    await yard.remove('Machine', 'raced');
    expect(yard.vms()).toEqual([theirs]);
    expect(await yard.violations()).toEqual([]);
  });

  async function launchAmongOrphans(inventoryAge: string) {
    const yard = await startYard({ config: { proxmox: { inventoryAge, vmids: { first: 500, last: 501 } } } });
    for (const vmid of [500, 501]) yard.sim.addVolume({ host: 'pve-1', volid: `local-lvm:vm-${vmid}-disk-0` });
    await yard.apply(machineManifest('cramped', { zone: 'pve-1' }));
    return yard;
  }

  test('a Machine tries each VMID once that no list shows as taken, and then waits for a wider range', async () => {
    const yard = await launchAmongOrphans('10s');
    await yard.until('Machine', 'cramped', showing({ reason: 'NoFreeVmid' }, /2 of them by leftover disks.*Widen/));
    const tried = yard.sim.requests.filter(({ route }) => route.endsWith('/nextid')).map(({ params }) => params.vmid);
    expect([tried, clones(yard)]).toEqual([['500', '501'], []]);
  });

  test('later it tries those VMIDs again, and in the end fails with what holds them', async () => {
    const yard = await launchAmongOrphans('10ms');
    await yard.until('Machine', 'cramped', showing({ phase: 'Failed' }, /still has the disk local-lvm:vm-50.-disk-0/));
    expect(clones(yard)).toEqual([]);
  });

  test('a VMID that the spec names is never taken from its owner', async () => {
    const yard = await startYard();
    yard.sim.addVm({ vmid: 300, name: 'database' });
    await yard.apply(machineManifest('late', { vmid: 300 }));
    await yard.until('Machine', 'late', showing({ reason: 'VmidTaken' }, /VMID 300 is taken/));
    await yard.remove('Machine', 'late');
    expect(await yard.violations()).toEqual([]);
  });

  test("a reused VMID that still shows its last VM's name confuses nothing", async () => {
    const yard = await startYard({ simulator: { durations: { inventoryRefresh: 3_600_000 } } });
    yard.sim.addVm({ vmid: 20_000, name: 'previous', running: true });
    yard.sim.publishInventory();
    await yard.sim.removeVm(20_000);
    await yard.restart();
    expect((await yard.launch('next')).status.vmid).toBe(20_000);
    await yard.restart();
    await yard.remove('Machine', 'next');
    expect(clones(yard)).toHaveLength(1);
    expect(await yard.violations()).toEqual([]);
  });

  test('a start that ends with a warning is a success', async () => {
    const yard = await startYard();
    const warning = yard.sim.warnTask('qmstart', 'no efidisk configured');
    await yard.launch('warned');
    expect([warning.hits, yard.vms()[0]?.bootCount, clones(yard).length]).toEqual([1, 1, 1]);
  });

  test('a resize whose task fails is reported, and leaves nothing', async () => {
    const yard = await startYard();
    yard.sim.failTask('resize', 'not enough space in the thin pool', { times: Number.POSITIVE_INFINITY });
    await yard.apply(machineManifest('wide', { resources: { disk: '500Gi' } }));
    await yard.until('Machine', 'wide', showing({ phase: 'Failed' }, /not enough space/));
    expect(yard.vms()).toEqual([]);
    expect(await yard.violations()).toEqual([]);
  });

  test('a template that already has the size, and boots in the old way, gets its seed and keeps its boot disk', async () => {
    const config = { cores: 2, memory: 4096, boot: 'c', bootdisk: 'scsi0', ide2: undefined };
    const yard = await startYard({ simulator: { templates: [{ name: 'ubuntu-24.04', config }] } });
    await yard.launch('old', { userData });
    expect(yard.vms()[0]?.config).toMatchObject({
      boot: 'c',
      bootdisk: 'scsi0',
      scsi0: expect.stringContaining('size=30G'),
      ide2: expect.stringMatching(/^local:iso\/nodeyard-.*media=cdrom/),
    });
  });

  test.each([false, true])('the ISO reaches another host than the one that answers (shared: %s)', async (shared) => {
    const isos = { name: 'local', type: shared ? 'nfs' : 'dir', content: ['iso'], shared } as const;
    const yard = await startYard({ simulator: { storages: [isos, ...defaultStorages.slice(1)] } });
    await yard.launch('far', { zone: 'pve-3', userData });
    expect(yard.isos().map(({ host }) => host)).toEqual([shared ? undefined : 'pve-3']);
    await yard.remove('Machine', 'far');
    expect(yard.isos()).toEqual([]);
  });

  test('templates that are named alike are listed in the error, and a common tag makes every host usable', async () => {
    const templates = [1, 2].map((index) => ({ name: `talos0${index}`, host: `pve-${index}`, tags: ['talos'] }));
    const yard = await startYard({ simulator: { templates }, bare: true });
    const ref = { instanceTemplateRef: { kind: 'ProxmoxUnmanagedTemplate', name: 'talos' } };
    await yard.apply(templateManifest('talos'), classManifest('default', ref), machineManifest('m-0'));
    await yard.until('Machine', 'm-0', showing({ phase: 'Pending' }, /pve-1 has: talos01; pve-2 has: talos02/));
    await yard.apply(templateManifest('talos', { tags: ['talos'] }));
    await burst(yard, 2);
    expect(perHost(yard)).toEqual([1, 1, 0]);
  });
});
