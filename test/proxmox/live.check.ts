import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import type { PublicKind } from '../../events/resources.ts';
import { writeIso } from '../../workers/bootstrap/cloud-init/iso.ts';
import { optionsOfBase } from '../../workers/providers/proxmox/bake/seal.ts';
import { examineVm } from '../../workers/providers/proxmox/vm/examine.ts';
import { guestAgentOf, isSilence } from '../../workers/providers/proxmox/vm/guest-agent.ts';
import { difference, vmConfig } from '../../workers/providers/proxmox/vm-config.ts';
import { nodeyard } from '../support/cli.ts';
import { builtTemplate, saying, withCondition } from '../support/templates.ts';
import { workOnVm } from '../support/vm-work.ts';
import { classManifest, machineManifest, showing, templateManifest } from '../support/yard.ts';
import { imageChecksum } from './guest-image.ts';
import { isInRange, survey } from './leftovers.ts';
import { makeTemplate, openRig, type Rig, simulatedProxmox } from './rig.ts';

const SSH_KEY =
  'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g live+suite@example.com';
const SMALL = { cpu: 1, memory: '128Mi' };
const SEEDED = { userData: '#cloud-config\n{}\n' };
const LINKED = { 'nodeyard.dev/clone': 'linked' };
/** In an order in which they can be deleted. */
const KINDS: PublicKind[] = [
  'MachinePool',
  'Machine',
  'ProxmoxNodeClass',
  'ProxmoxTemplate',
  'ProxmoxUnmanagedTemplate',
];

let simulator: Awaited<ReturnType<typeof simulatedProxmox>> | undefined;
let rig: Rig;
let yard: Rig['yard'];
let proxmox: Rig['proxmox'];
let template: { vmid: number; name: string };
let atRest: string[];
/** Undoes what a test made by hand, once nodeyard has removed its own. */
let undo: (() => Promise<void>)[] = [];

beforeAll(async () => {
  if (process.env.NODEYARD_TEST_PROXMOX === undefined) simulator = await simulatedProxmox();
  rig = await openRig(simulator?.settings ?? process.env);
  ({ yard, proxmox } = rig);
  // The simulator fetches and runs nothing, so it is told what the image server and the guest would answer.
  simulator?.sim.setAgentSilent('all', true);
  simulator?.sim.setDownload(rig.image.url, { format: 'raw', checksum: imageChecksum });
  simulator?.sim.setDownload(rig.image.missingUrl, { status: 404 });
  template = await makeTemplate(rig);
  atRest = await survey(proxmox);
});

afterAll(async () => {
  try {
    await rig?.close();
  } finally {
    await simulator?.close();
  }
});

// So every test is also one of removal: nodeyard must leave Proxmox as that test found it.
afterEach(async () => {
  const steps = undo;
  undo = [];
  for (const kind of KINDS) {
    const owned = (await yard.list(kind)).filter(({ status }) => status?.phase !== 'Warm');
    await Promise.all(owned.map(({ metadata }) => yard.remove(kind, metadata.name)));
  }
  await expect.poll(() => yard.list('Machine')).toEqual([]);
  for (const step of steps) await step();
  for (const { name } of (await yard.call('GET', '/v1/disks')).body.items)
    await command('delete', 'disk', name, '--wait');
  const expected = atRest;
  // A leak fails the test that made it, and no later one.
  atRest = await survey(proxmox);
  expect(atRest).toEqual(expected);
});

const named = (name: string) => `${rig.scope.prefix}-${name}`;
const pathOf = (vmid: number, host = rig.host) => `/nodes/${host}/qemu/${vmid}`;
const configOf = (vmid: number, host?: string) => proxmox.get(`${pathOf(vmid, host)}/config`);
const statusOf = (vmid: number) => proxmox.get(`${pathOf(vmid)}/status/current`);
const guestsInRange = async () => (await proxmox.guests()).filter(({ vmid }) => isInRange(rig.scope, vmid));
const volumesLike = async (text: string) =>
  (await proxmox.volumes()).filter(({ host, volid }) => host === rig.host && volid.includes(text));

const ourClass = (spec: object = {}, annotations: Record<string, string> = {}) =>
  classManifest(
    'default',
    {
      instanceTemplateRef: { kind: 'ProxmoxUnmanagedTemplate', name: template.name },
      bootDevice: { size: '4G' },
      ...spec,
    },
    { 'nodeyard.dev/iso-storage': rig.isoStorage, ...annotations },
  );

const applyClass = (spec?: object, annotations?: Record<string, string>) =>
  yard.apply(templateManifest(template.name), ourClass(spec, annotations));

const machine = (name: string, spec: object = {}) =>
  machineManifest(named(name), { resources: SMALL, zone: rig.host, ...spec });

async function launch(name: string, spec?: object) {
  await yard.apply(machine(name, spec));
  const { metadata, status } = (await yard.call('GET', `/v1/machines/${named(name)}?wait=2m`)).body;
  expect(status.phase, status.message).toBe('Ready');
  expect(isInRange(rig.scope, status.vmid)).toBe(true);
  return { name: metadata.name, uid: metadata.uid, vmid: status.vmid, status };
}

/** The guest hears the power button only once it has booted. Before that, a shutdown would wait out its time-out. */
const booted = (vmid: number) => expect.poll(async () => (await statusOf(vmid)).uptime).toBeGreaterThanOrEqual(8);

async function command(...args: string[]) {
  const { code, stdout, stderr } = await yard.cli(args);
  expect(code, stdout + stderr).toBe(0);
}

/** A running VM that nodeyard did not make. */
async function vmByHand(name: string, offset: number) {
  const vmid = rig.scope.first + offset;
  const description = 'Made by hand';
  await proxmox.change('POST', `${pathOf(template.vmid)}/clone`, { newid: vmid, name: named(name), description });
  undo.push(async () => {
    if (!(await guestsInRange()).some((guest) => guest.vmid === vmid)) return;
    await proxmox.change('POST', `${pathOf(vmid)}/status/stop`);
    await proxmox.change('DELETE', pathOf(vmid));
  });
  await proxmox.change('POST', `${pathOf(vmid)}/status/start`);
  return { vmid, config: await configOf(vmid), pid: (await statusOf(vmid)).pid };
}

const imageTemplate = (spec: object = {}) =>
  builtTemplate(
    {
      sourceImage: { url: rig.image.url, imageName: named('image.raw'), checksum: imageChecksum },
      storageIDs: [rig.diskStorage, rig.importStorage],
      network: [{ bridge: rig.bridge }],
      ...spec,
    },
    named('built'),
  );

const onImageTemplate = () => ({ instanceTemplateRef: { kind: 'ProxmoxTemplate', name: named('built') } });

describe('a launch', () => {
  test('that doctor passes makes a running full clone of the right size, with its key and address', async () => {
    const spec = {
      ...{
        address: '192.0.2.21/24',
        gateway: '192.0.2.1',
        dns: ['192.0.2.53'],
        searchDomains: ['one.test', 'two.test'],
      },
      ssh: { user: 'operator-1', authorizedKeys: [SSH_KEY] },
    };
    const manifests = [templateManifest(template.name), ourClass(), machine('full', spec)];
    const input = manifests.map((each) => JSON.stringify(each)).join('\n---\n');
    const doctor = await nodeyard(['doctor', ...rig.flags, '-f', '-'], { input });
    expect(doctor.code, doctor.stdout + doctor.stderr).toBe(0);

    await applyClass();
    const { name, uid, vmid, status } = await launch('full', spec);
    const config = await configOf(vmid);
    expect(config).toMatchObject({ cores: 1, memory: '128', tags: 'nodeyard', ciuser: 'operator-1' });
    expect(config.description).toContain(`machine=${uid}`);
    expect(config.scsi0).toMatch(new RegExp(`^${rig.diskStorage}:(${vmid}/)?vm-${vmid}-disk-0\\b.*size=4G`));
    expect(config.ipconfig0.split(',').sort()).toEqual(['gw=192.0.2.1', 'ip=192.0.2.21/24']);
    expect(config.net0).not.toContain('mtu');
    expect(config.lock).toBeUndefined();
    expect(await statusOf(vmid)).toMatchObject({ status: 'running', qmpstatus: 'running' });
    expect(status).toMatchObject({ region: rig.region, zone: rig.host });
    const userData = await proxmox.get(`${pathOf(vmid)}/cloudinit/dump`, { type: 'user' });
    expect(userData).toContain(SSH_KEY);
    expect(userData).toContain(`fqdn: ${name}.one.test\n`);
  });

  test('with user-data gets a seed ISO in place of the cloud-init drive', async () => {
    await applyClass({}, LINKED);
    const { uid, vmid } = await launch('seeded', { userData: '#cloud-config\nruncmd: [[touch, /seeded]]\n' });
    const seeds = await volumesLike(uid);
    expect(seeds).toMatchObject([{ content: 'iso', volid: expect.stringMatching(`^${rig.isoStorage}:iso/`) }]);
    expect(seeds[0].size).toBeGreaterThan(32_768);
    const drives = Object.values(await configOf(vmid)).filter((value) => `${value}`.includes('media=cdrom'));
    expect(drives).toEqual([expect.stringContaining(seeds[0].volid)]);
    expect(await volumesLike(`vm-${vmid}-cloudinit`)).toEqual([]);
  });

  test('loses its seed after the join time-out, and still starts without it', async () => {
    await applyClass({}, LINKED);
    const { uid, vmid } = await launch('unseeded', { ...SEEDED, joinTimeout: '5s' });
    await expect.poll(() => volumesLike(uid)).toEqual([]);
    expect(JSON.stringify(await configOf(vmid))).not.toContain(':iso/');
    await proxmox.change('POST', `${pathOf(vmid)}/status/stop`);
    await proxmox.change('POST', `${pathOf(vmid)}/status/start`);
  });

  test('of a pool of four makes four VMs, each with its own MAC address', async () => {
    await applyClass({}, LINKED);
    const spec = { replicas: 4, template: machine('member', { agentTimeout: '0s' }).spec };
    await yard.apply({ ...machine('pool'), kind: 'MachinePool', spec });
    await yard.ready('MachinePool', named('pool'));
    const vmids = (await yard.list('Machine')).map(({ status }) => status.vmid);
    expect((await guestsInRange()).map(({ vmid }) => vmid).sort()).toEqual([template.vmid, ...vmids].sort());
    const configs = await Promise.all(vmids.map((vmid) => configOf(vmid)));
    expect(configs.map(({ name }) => name)).toEqual([1, 2, 3, 4].map((number) => named(`pool-${number}`)));
    expect(new Set(configs.map(({ net0 }) => net0)).size).toBe(4);
  });
});

describe('a running Machine', () => {
  test('takes a new size only with a reboot, and keeps its VM', async () => {
    await applyClass({}, LINKED);
    const { name, vmid } = await launch('resized', SEEDED);
    const { smbios1, net0, agent } = await configOf(vmid);
    // No agent answers, so the shutdown has to fall back on the power button.
    expect(agent).toMatch(/^(enabled=)?1/);
    const { pid } = await statusOf(vmid);
    await yard.apply(machine('resized', { ...SEEDED, resources: { cpu: 2, memory: '192Mi', disk: '5Gi' } }));
    await yard.until('Machine', name, withCondition({ type: 'RebootRequired', status: 'True' }));
    await booted(vmid);
    expect(await statusOf(vmid)).toMatchObject({ pid, cpus: 1, maxmem: 128 * 2 ** 20 });

    await command('reboot', name, '--wait');
    const status = await statusOf(vmid);
    expect(status).toMatchObject({ status: 'running', cpus: 2, maxmem: 192 * 2 ** 20, maxdisk: 5 * 2 ** 30 });
    expect(status.pid).not.toBe(pid);
    expect(await configOf(vmid)).toMatchObject({ smbios1, net0 });
    const [{ upid }] = await proxmox.get(`/nodes/${rig.host}/tasks`, { vmid, typefilter: 'qmshutdown' });
    const log = await proxmox.get(`/nodes/${rig.host}/tasks/${encodeURIComponent(upid)}/log`);
    expect(JSON.stringify(log)).not.toMatch(/SIGTERM|SIGKILL/);
  });

  test('whose agent is silent is seen as such, by each call that saves its logs', async () => {
    await applyClass({}, LINKED);
    const { vmid } = await launch('silent', SEEDED);
    const work = await workOnVm(rig.own, rig.host, vmid);
    expect(await examineVm(work, { readsLogs: true })).toEqual({ agent: 'silent' });
    // Proxmox checks the parameters before it asks the agent. nodeyard's own token may lack these privileges.
    const agent = guestAgentOf(await workOnVm(rig.admin, rig.host, vmid));
    await expect(agent.exec('tail', '-c', '1', '/var/log/cloud-init-output.log')).rejects.toSatisfy(isSilence);
    await expect(agent.read('/run/cloud-init/status.json')).rejects.toSatisfy(isSilence);
    await expect(agent.hostName()).rejects.toSatisfy(isSilence);
  });

  test("can get its template's options back and become a template, as a bake does", async () => {
    await applyClass();
    const { name, vmid } = await launch('baked', SEEDED);
    undo.push(() => proxmox.change('DELETE', pathOf(vmid)));
    await proxmox.change('POST', `${pathOf(vmid)}/status/stop`);
    await yard.remove('Machine', name, '?keepInstance=true');
    const [launched, base] = [vmConfig.parse(await configOf(vmid)), vmConfig.parse(await configOf(template.vmid))];
    const { delete: removed, ...options } = difference(launched, optionsOfBase(launched, base, rig.diskStorage));
    await proxmox.change('POST', `${pathOf(vmid)}/config`, { ...options, ...(removed && { delete: removed }) });
    await proxmox.change('POST', `${pathOf(vmid)}/template`);

    const baked = vmConfig.parse(await configOf(vmid));
    expect(difference(baked, optionsOfBase(baked, base, rig.diskStorage))).toBeUndefined();
    expect(baked).toMatchObject({
      ide2: expect.stringContaining('cloudinit'),
      boot: base.boot,
      ipconfig0: 'ip=dhcp',
      template: '1',
    });
  });

  test('takes another disc, name and disk size at once, as a standby does, but no other SMBIOS data', async () => {
    await applyClass({}, LINKED);
    const { name, uid, vmid } = await launch('standby', SEEDED);
    const { client } = (await workOnVm(rig.own, rig.host, vmid)).region;
    const [{ pid }, before] = [await statusOf(vmid), await configOf(vmid)];
    const other = `${rig.isoStorage}:iso/${named('other')}.iso`;
    const upid = await client.upload(rig.host, rig.isoStorage, `${named('other')}.iso`, writeIso({ 'meta-data': '' }));
    undo.push(() => proxmox.change('DELETE', `/nodes/${rig.host}/storage/${rig.isoStorage}/content/${other}`));
    await client.waitForTask(upid, { timeoutMs: 60_000, isUrgent: true });
    const pending = async () =>
      (await proxmox.get(`${pathOf(vmid)}/pending`)).flatMap((row) => ('pending' in row || row.delete ? row.key : []));

    await proxmox.change('PUT', `${pathOf(vmid)}/resize`, { disk: 'scsi0', size: '5G' });
    const changes = { name: named('taken'), onboot: 1, nameserver: '192.0.2.53', ipconfig0: 'ip=192.0.2.21/24' };
    await client.request('PUT', `${pathOf(vmid)}/config`, { ...changes, ide2: `${other},media=cdrom` });
    expect(await proxmox.get(`${pathOf(vmid)}/config`, { current: 1 })).toMatchObject({
      ...changes,
      ide2: expect.stringContaining(other),
      boot: before.boot,
    });
    expect(await statusOf(vmid)).toMatchObject({ pid, name: named('taken'), maxdisk: 5 * 2 ** 30 });
    expect(await pending()).toEqual([]);
    expect(await volumesLike(uid)).toHaveLength(1);

    await client.request('PUT', `${pathOf(vmid)}/config`, {
      name,
      smbios1: before.smbios1.replace(/serial=[^,]+/, 'serial=eA=='),
    });
    expect(await pending()).toEqual(['smbios1']);
  });

  test('is replaced by a new VM, and nothing stays of the old one', async () => {
    await applyClass({}, LINKED);
    const old = await launch('replaced', SEEDED);
    const [oldSeed] = await volumesLike(old.uid);
    await yard.apply(machine('replaced', { hostname: named('renamed') }));
    await yard.until('Machine', old.name, withCondition({ type: 'Drifted', status: 'True' }));

    await command('replace', old.name, '--wait');
    const { vmid } = (await yard.ready('Machine', old.name)).status;
    expect(vmid).not.toBe(old.vmid);
    expect(await statusOf(vmid)).toMatchObject({ name: named('renamed'), status: 'running' });
    await expect(configOf(old.vmid)).rejects.toThrow(/500 .*does not exist/);
    expect([...(await volumesLike(`vm-${old.vmid}-`)), ...(await volumesLike(oldSeed.volid))]).toEqual([]);
  });

  test("takes its class's tags, resource pool and security group in place", async () => {
    const [oldPool, poolid, group] = [named('old'), named('new'), named('Nodes')];
    for (const each of [oldPool, poolid]) {
      await proxmox.change('POST', '/pools', { poolid: each });
      undo.push(() => proxmox.change('DELETE', '/pools', { poolid: each }));
    }
    await proxmox.change('POST', '/cluster/firewall/groups', { group });
    undo.push(() => proxmox.change('DELETE', `/cluster/firewall/groups/${group.toLowerCase()}`));
    await applyClass({ resourcePool: oldPool }, LINKED);
    const { vmid } = await launch('changed');
    expect(await guestsInRange()).toContainEqual(expect.objectContaining({ vmid, pool: oldPool }));
    const { pid } = await statusOf(vmid);

    await applyClass({ tags: ['Blue'], resourcePool: poolid, securityGroups: [{ name: group }] }, LINKED);
    await expect.poll(() => proxmox.get(`${pathOf(vmid)}/firewall/options`)).toMatchObject({ enable: 1 });
    expect(await proxmox.get(`${pathOf(vmid)}/firewall/rules`)).toMatchObject([
      { type: 'group', action: group.toLowerCase(), iface: 'net0', enable: 1 },
    ]);
    await expect
      .poll(() => configOf(vmid))
      .toMatchObject({ tags: 'blue;nodeyard', net0: expect.stringContaining('firewall=1') });
    await expect.poll(guestsInRange).toContainEqual(expect.objectContaining({ vmid, pool: poolid }));
    expect(await statusOf(vmid)).toMatchObject({ pid });
  });

  test('is NotReady while somebody has stopped its VM, until a reboot starts it', async () => {
    await applyClass({}, LINKED);
    const { name, vmid } = await launch('stopped');
    await proxmox.change('POST', `${pathOf(vmid)}/status/stop`);
    await yard.until('Machine', name, showing({ phase: 'NotReady', reason: 'InstanceStopped' }));
    await command('reboot', name, '--wait');
    expect(await statusOf(vmid)).toMatchObject({ status: 'running' });
  });

  test('is NotReady while its VM is suspended, or has lost its boot disk', async () => {
    await applyClass({}, LINKED);
    const { name, vmid } = await launch('meddled');
    await proxmox.change('POST', `${pathOf(vmid)}/status/suspend`);
    await yard.until('Machine', name, showing({ phase: 'NotReady', reason: 'InstancePaused' }, /qm resume/));
    await proxmox.change('POST', `${pathOf(vmid)}/status/resume`);
    await yard.until('Machine', name, showing({ phase: 'Ready' }));

    await proxmox.change('POST', `${pathOf(vmid)}/status/stop`);
    await proxmox.change('PUT', `${pathOf(vmid)}/config`, { delete: 'scsi0' });
    await proxmox.change('POST', `${pathOf(vmid)}/status/start`);
    await yard.until('Machine', name, showing({ phase: 'NotReady', reason: 'NoBootDisk' }));
  });
});

describe('a Machine with', () => {
  const kept = () => ({ name: 'data', size: '1Gi', storage: rig.diskStorage, retain: true });

  test('data disks has them grown and added as it runs, and hands the retained one to its successor', async () => {
    await applyClass({}, LINKED);
    const first = await launch('disks', { disks: [kept()] });
    const [{ volume }] = first.status.disks;
    const { pid } = await statusOf(first.vmid);
    await yard.apply(
      machine('disks', {
        disks: [
          { ...kept(), size: '2Gi' },
          { name: 'scratch', size: '1Gi' },
        ],
      }),
    );
    await yard.ready('Machine', first.name);
    expect(await proxmox.get(`${pathOf(first.vmid)}/config`, { current: 1 })).toMatchObject({
      virtio1: `${volume},discard=on,serial=data,size=2G`,
      virtio2: expect.stringMatching(`vm-${first.vmid}-.*serial=scratch,size=1G`),
    });
    expect((await statusOf(first.vmid)).pid).toBe(pid);

    await proxmox.change('POST', `${pathOf(first.vmid)}/config`, { scsi3: `${rig.diskStorage}:1` });
    const listed = [{ type: 'Undeclared', slot: 'scsi3' }, { type: 'Retained' }, { type: 'Declared' }];
    await yard.until('Machine', first.name, { status: { disks: listed } });
    await command('replace', first.name, '--wait');
    const { vmid } = (await yard.get('Machine', first.name)).status;
    expect((await configOf(vmid)).virtio1).toBe(`${volume},discard=on,serial=data,size=2G`);
    expect(await volumesLike(`vm-${first.vmid}-`)).toEqual([]);
  });

  test('a retained disk keeps it when the VM is destroyed by hand, and waits while another VM has it', async () => {
    await applyClass({}, LINKED);
    const { name, vmid, status } = await launch('kept', { disks: [kept()] });
    const [{ volume }] = status.disks;
    await proxmox.change('POST', `${pathOf(vmid)}/status/stop`);
    await proxmox.change('DELETE', pathOf(vmid), { purge: 1, 'destroy-unreferenced-disks': 1 });
    await yard.until('Machine', name, showing({ phase: 'Failed' }));
    expect(await volumesLike(volume)).toHaveLength(1);

    const rescue = await vmByHand('rescue', 4);
    await proxmox.change('POST', `${pathOf(rescue.vmid)}/config`, { scsi1: volume });
    await command('retry', name);
    await yard.until('Machine', name, showing({ reason: 'DiskInUse' }, /-rescue"/));
    await proxmox.change('POST', `${pathOf(rescue.vmid)}/status/stop`);
    await proxmox.change('POST', `${pathOf(rescue.vmid)}/config`, { delete: 'scsi1' });
    await yard.until('Machine', name, { status: { phase: 'Ready', disks: [{ volume }] } });
  });

  test('networks gets those NICs, with addresses of both families, and waits for a bridge that no host has', async () => {
    await applyClass({}, LINKED);
    const networks = [
      { addresses: ['192.0.2.22/24', '2001:db8::22/64'], gateways: ['192.0.2.1'] },
      { bridge: rig.bridge, mtu: 1400, addresses: ['198.51.100.22/24'] },
    ];
    const { vmid } = await launch('nics', { networks });
    const config = await configOf(vmid);
    expect(config.net1).toMatch(new RegExp(`^virtio=02:.*,bridge=${rig.bridge},mtu=1400`));
    expect(config.ipconfig0.split(',').sort()).toEqual(['gw=192.0.2.1', 'ip6=2001:db8::22/64', 'ip=192.0.2.22/24']);
    expect(config.ipconfig1).toBe('ip=198.51.100.22/24');
    const unplugged = machine('unplugged', { networks: [{ bridge: 'nosuchbr0' }], disks: [kept()] });
    const input = [templateManifest(template.name), ourClass(), unplugged].map((each) => JSON.stringify(each));
    const { stdout } = await nodeyard(['doctor', ...rig.flags, '-f', '-'], { input: input.join('\n---\n') });
    expect(stdout).toMatch(new RegExp(`data disks on .*: ${rig.diskStorage}`));
    expect(stdout).toMatch(/has no\s+bridge\s+nosuchbr0/);
    await yard.apply(unplugged);
    await yard.until('Machine', named('unplugged'), showing({ reason: 'NoHostForNetwork' }, new RegExp(rig.bridge)));
  });
});

describe('a VM that somebody else made', () => {
  test('is adopted without a reboot, handed back as it was, and destroyed only once adopted again', async () => {
    const { vmid, config, pid } = await vmByHand('adopted', 1);
    await applyClass();
    const { name, uid } = await launch('adopted', { vmid, adopt: true });
    expect((await configOf(vmid)).description).toMatch(new RegExp(`^Made by hand\n.*machine=${uid}`, 's'));

    await command('delete', 'machine', name, '--keep-instance', '--wait');
    expect({ ...(await configOf(vmid)), digest: '' }).toEqual({ ...config, digest: '' });
    expect(await statusOf(vmid)).toMatchObject({ status: 'running', pid });

    await launch('adopted', { vmid, adopt: true });
    await command('delete', 'machine', name, '--wait');
    expect(await guestsInRange()).toMatchObject([{ vmid: template.vmid }]);
  });

  test('is not touched by a Machine that asks for its VMID, or would adopt it under another name', async () => {
    const { vmid, config, pid } = await vmByHand('bystander', 2);
    await applyClass();
    await yard.apply(machine('squatter', { vmid }));
    await yard.until('Machine', named('squatter'), showing({ reason: 'VmidTaken' }, new RegExp(`${vmid}`)));
    await yard.remove('Machine', named('squatter'));
    await yard.apply(machine('impostor', { vmid, adopt: true }));
    await yard.until('Machine', named('impostor'), showing({ reason: 'AdoptionRefused' }, /-bystander"/));
    await yard.remove('Machine', named('impostor'));
    expect(await configOf(vmid)).toEqual(config);
    expect(await statusOf(vmid)).toMatchObject({ status: 'running', pid });
  });
});

describe('a ProxmoxTemplate', () => {
  test('is built from an image, is changed in place, and launches a Machine', async () => {
    await yard.apply(imageTemplate({ tags: ['first'] }), ourClass(onImageTemplate()));
    await yard.ready('ProxmoxTemplate', named('built'));
    const { vmid } = (await guestsInRange()).find(({ vmid, node }) => node === rig.host && vmid !== template.vmid);
    const config = await configOf(vmid);
    expect(config).toMatchObject({ name: named('built'), template: 1, tags: expect.stringContaining('first') });
    expect(config.scsi0).toContain(`base-${vmid}-disk-`);

    await yard.apply(imageTemplate({ tags: ['first'], cpu: { flags: ['-pcid'] } }));
    await yard.ready('ProxmoxTemplate', named('built'));
    expect(await configOf(vmid)).toMatchObject({ scsi0: config.scsi0, cpu: expect.stringContaining('flags=-pcid') });

    const launched = await launch('of-built');
    expect(await configOf(launched.vmid)).toMatchObject({ cpu: expect.stringContaining('flags=-pcid') });
    expect(await statusOf(launched.vmid)).toMatchObject({ status: 'running' });
  });
});

describe('the cause is named', () => {
  test('for more memory or vCPUs than any host has, and nothing is cloned', async () => {
    await applyClass();
    const threads = (await proxmox.get('/nodes')).find(({ node }) => node === rig.host).maxcpu;
    await yard.apply(
      machine('memory', { resources: { ...SMALL, memory: '60Ti' } }),
      machine('cpu', { resources: { ...SMALL, cpu: threads + 1 } }),
    );
    for (const name of ['memory', 'cpu']) {
      await yard.until('Machine', named(name), showing({ reason: 'NoCapacity' }, /no host can ever hold/));
    }
    expect(await guestsInRange()).toMatchObject([{ vmid: template.vmid }]);
  });

  test('for an image that is missing, from the task log, or has another checksum', async () => {
    const imageName = named('image.raw');
    await yard.apply(imageTemplate({ sourceImage: { url: rig.image.missingUrl, imageName } }));
    await yard.until('ProxmoxTemplate', named('built'), saying('404'));
    await yard.apply(imageTemplate({ sourceImage: { url: rig.image.url, imageName, checksum: '0'.repeat(64) } }));
    await yard.until('ProxmoxTemplate', named('built'), saying('checksum mismatch'));
  });

  test('for a VM that does not start, and the VM is removed', async () => {
    const { net0 } = await configOf(template.vmid);
    const setNic = (value: string) => proxmox.change('PUT', `${pathOf(template.vmid)}/config`, { net0: value });
    await setNic(`${net0},mtu=65000`);
    undo.push(() => setNic(net0));
    await applyClass({}, LINKED);
    await yard.apply(machine('unstartable'));
    await yard.until('Machine', named('unstartable'), showing({ phase: 'Failed' }, /bigger than the bridge MTU/));
    expect(await guestsInRange()).toMatchObject([{ vmid: template.vmid }]);
  });

  test('for a storage that is not there', async () => {
    await applyClass({ bootDevice: { size: '4G', storage: named('nowhere') } });
    await yard.until('ProxmoxNodeClass', 'default', saying(named('nowhere')));
  });

  test('for a VM that Proxmox protects, which goes once the protection is lifted', async () => {
    await applyClass({}, LINKED);
    const { name, vmid } = await launch('protected');
    await proxmox.change('PUT', `${pathOf(vmid)}/config`, { protection: 1 });
    await command('delete', 'machine', name);
    await yard.until('Machine', name, showing({ phase: 'Terminating' }, /protect/));
    await proxmox.change('PUT', `${pathOf(vmid)}/config`, { protection: 0 });
    await yard.gone('Machine', name);
  });
});

describe("somebody's own template", () => {
  /** A full copy of the suite's template with these options, and the class `default` on it. */
  async function ownTemplate(options: Record<string, string | number>, storage = rig.diskStorage) {
    const [vmid, name] = [rig.scope.first + 9, named('own')];
    await proxmox.change('POST', `${pathOf(template.vmid)}/clone`, { newid: vmid, name, full: 1, storage });
    undo.push(() => proxmox.change('DELETE', pathOf(vmid)));
    await proxmox.change('PUT', `${pathOf(vmid)}/config`, options);
    await proxmox.change('POST', `${pathOf(vmid)}/template`);
    const instanceTemplateRef = { kind: 'ProxmoxUnmanagedTemplate', name };
    await yard.apply(templateManifest(name), ourClass({ instanceTemplateRef }));
  }

  test('gives a VM that runs, although it has options with which none would', async () => {
    await ownTemplate({ freeze: 1, hotplug: 'disk,memory', numa: 1, balloon: 64 });
    const { vmid, status } = await launch('a');
    expect(await statusOf(vmid)).toMatchObject({ qmpstatus: 'running' });
    expect(await configOf(vmid)).toMatchObject({ hotplug: 'disk', balloon: 64 });
    expect({ status }).toMatchObject(saying('balloon lets the host', 'TemplateConflict'));
  });

  test('serves another host from shared storage', async ({ skip }) => {
    const other = (await proxmox.hosts()).find((host) => host !== rig.host);
    const storages = other ? await proxmox.get(`/nodes/${other}/storage`, { content: 'images' }) : [];
    const shared = storages.find((each) => each.shared && each.active && each.content.includes('images'));
    skip(!shared, 'this takes two hosts, and a shared storage for disks');
    await ownTemplate({ onboot: 0 }, shared.storage);
    const { vmid } = await launch('a', { zone: other, ...SEEDED });
    expect(await proxmox.get(`${pathOf(vmid, other)}/status/current`)).toMatchObject({ status: 'running' });
    expect((await configOf(vmid, other)).scsi0).toMatch(`${shared.storage}:`);
  });
});

describe('host maintenance', () => {
  const uncordon = async () => void (await yard.call('POST', `/v1/hosts/${rig.region}/${rig.host}/uncordon`));

  async function drain(): Promise<string> {
    undo.push(uncordon);
    const plan = await yard.cli(['host', 'drain', `${rig.region}/${rig.host}`, '--migrate', '--dry-run']);
    await command('host', 'drain', `${rig.region}/${rig.host}`, '--migrate', '--wait');
    return plan.stdout;
  }

  /** Launches on the suite's host, and then lifts the pin. */
  async function launchUnpinned(name: string, spec: object = {}) {
    const launched = await launch(name, spec);
    await yard.apply(machine(name, { ...spec, zone: undefined }));
    await booted(launched.vmid);
    return launched;
  }

  test('moves a running VM with its disks, and takes out its seed first', async ({ skip }) => {
    skip((await proxmox.hosts()).length < 2, 'this takes two hosts');
    await applyClass();
    // With no agent to ask, the seed stays for a while after the start.
    const { name, uid, vmid } = await launchUnpinned('a', { ...SEEDED, disks: [{ name: 'data', size: '1Gi' }] });
    expect(await volumesLike(uid)).toHaveLength(1);
    expect(await drain()).toContain(`machine/${name} will be migrated live`);
    const { zone } = (await yard.get('Machine', name)).status;
    expect(await proxmox.get(`${pathOf(vmid, zone)}/status/current`)).toMatchObject({ status: 'running' });
    expect([zone === rig.host, await volumesLike(uid)]).toEqual([false, []]);
    const { items } = (await yard.call('GET', `/v1/history?object=Machine/${name}`)).body;
    expect(items.map(({ type }) => type)).toContain('Migrated');
  });

  test('stops a VM that cannot leave, and starts it at uncordon', async () => {
    await applyClass();
    const { name, vmid } = await launch('a', { startOnBoot: true });
    await booted(vmid);
    expect(await drain()).toContain(`machine/${name} will be drained and stopped`);
    expect([await statusOf(vmid), await configOf(vmid)]).toMatchObject([{ status: 'stopped' }, { onboot: 0 }]);
    await command('host', 'uncordon', `${rig.region}/${rig.host}`, '--wait');
    expect([await statusOf(vmid), await configOf(vmid)]).toMatchObject([{ status: 'running' }, { onboot: 1 }]);
  });

  test('does not launch a VM whose PCI mapping does not exist', async () => {
    const [vmid, name] = [rig.scope.first + 8, named('pci')];
    await proxmox.change('POST', `${pathOf(template.vmid)}/clone`, { newid: vmid, name, full: 1 });
    undo.push(() => proxmox.change('DELETE', pathOf(vmid)));
    await proxmox.change('PUT', `${pathOf(vmid)}/config`, { hostpci0: `mapping=${name}` });
    await proxmox.change('POST', `${pathOf(vmid)}/template`);
    await yard.apply(
      templateManifest(name),
      ourClass({ instanceTemplateRef: { kind: 'ProxmoxUnmanagedTemplate', name } }),
      machine('a'),
    );
    await yard.until('Machine', named('a'), showing({ reason: 'NoCapacity' }, /has no PCI mapping/));
  });
});
