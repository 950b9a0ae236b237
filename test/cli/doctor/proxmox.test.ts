import { readdirSync } from 'node:fs';
import { createServer } from 'node:http';
import { describe, expect, it, onTestFinished } from 'vitest';
import { defaultStorages } from '../../../sandbox/proxmox/options.ts';
import { allPrivileges, type SimulatorOptions } from '../../../sandbox/proxmox/simulator.ts';
import { shell } from '../../../shared/shell.ts';
import { nodeyard } from '../../support/cli.ts';
import { classManifest, machineManifest, startTestSimulator, startYard, templateManifest } from '../../support/yard.ts';
import { argumentsOf, doctor, patientFolder, reportOf } from './patient.ts';

async function simulate(simulator: SimulatorOptions = {}) {
  const sim = await startTestSimulator({ simulator });
  onTestFinished(sim.close);
  return sim;
}

const ubuntu = templateManifest('ubuntu-24.04');
const built = (spec: object = {}) => ({
  ...ubuntu,
  kind: 'ProxmoxTemplate',
  spec: {
    sourceImage: { url: 'https://images.example.com/a.qcow2' },
    storageIDs: ['local', 'local-lvm'],
    network: [{ bridge: 'vmbr0' }],
    ...spec,
  },
});
const failure = (check: string, message: RegExp, fix?: unknown[]) => ({
  check,
  message: expect.stringMatching(message),
  ...(fix && { fix }),
});

/** A cluster of one bare host that answers only reads, for the versions that the simulator is not. */
async function olderProxmox(version: string, privileges: string[]) {
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://localhost');
    const data = {
      version: { version },
      resources: searchParams.has('type') ? [] : [{ type: 'node', node: 'pve-1', status: 'online' }],
      permissions: { [searchParams.get('path')]: Object.fromEntries(privileges.map((name) => [name, 1])) },
    }[pathname.split('/').at(-1)];
    response.end(JSON.stringify({ data: data ?? [] }));
  });
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => void server.close());
  return { url: `http://127.0.0.1:${server.address().port}`, ca_file: '' };
}

describe('doctor, on Proxmox', { timeout: 180_000 }, () => {
  it("checks a running server's objects, prints JSON and exits 0", async () => {
    const yard = await startYard();
    const cwd = patientFolder({ sim: yard.sim });
    const { code, stdout } = await yard.cli(['doctor', '--cloud-config', `${cwd}/proxmox.yaml`, '-o', 'json']);
    const { ok, sections } = JSON.parse(stdout);
    expect({ code, ok }).toEqual({ code: 0, ok: true });
    expect(reportOf(sections).of('templates')).toMatchObject([
      { status: 'ok', message: 'ProxmoxUnmanagedTemplate/ubuntu-24.04: 9000 on pve-1, 9001 on pve-2, 9002 on pve-3' },
    ]);
  });

  it('only reads, prints no secret, and exits 1 with the commands that mend each failure', async () => {
    const sim = await simulate({
      storages: [
        { name: 'local', type: 'dir', content: ['vztmpl', 'backup'] },
        { name: 'local-lvm', type: 'lvmthin', content: ['images'] },
      ],
      templates: [{ name: 'ubuntu-24.04', host: 'pve-1', config: { net0: 'virtio=BC:24:11:00:00:01,bridge=vmbr7' } }],
    });
    const spec = { resourcePool: 'k8s/dev', securityGroups: [{ name: 'web' }], metadataOptions: { type: 'cdrom' } };
    const cwd = patientFolder({ sim, manifests: [ubuntu, built(), classManifest('default', spec)] });
    const files = readdirSync(cwd);
    const { code, stdout, stderr } = await nodeyard(['doctor', '--config', 'nodeyard.yaml', '-f', 'objects.json'], {
      cwd,
    });

    expect(code).toBe(1);
    expect(stdout.split('\n').map((line) => line.trim())).toEqual(
      expect.arrayContaining([
        'pvesm set local --content vztmpl,backup,import',
        'pvesm set local --content vztmpl,backup,import,iso',
        expect.stringMatching(/^qm set 9000 --net0 virtio=[\w:]+,bridge=vmbr0$/),
        'pveum pool add k8s',
        'pveum pool add k8s/dev',
        'pvesh create /cluster/firewall/groups --group web',
        expect.stringMatching(/^warning .*nothing is launched on pve-2\. .*local-lvm/),
        expect.stringMatching(/^warning .*nothing is launched on pve-3\. .*local-lvm/),
      ]),
    );
    expect(stdout + stderr).not.toContain(sim.tokenSecret);
    expect(new Set(sim.requests.map(({ method }) => method))).toEqual(new Set(['GET']));
    expect(readdirSync(cwd)).toEqual(files);
  });

  it('checks the class that init would write where none is known', async () => {
    const report = await doctor({ sim: await simulate() });
    expect([...report.failures, ...report.warnings]).toEqual([]);
    expect(report.of('storage').map(({ message }) => message)).toContain(
      'class default, disks on pve-1, pve-2, pve-3: local-lvm',
    );
  });

  it('tells an untrusted certificate from a wrong secret, and warns of an unchecked one', async () => {
    const sim = await simulate();
    expect((await doctor({ sim, entry: { ca_file: '' } })).failures).toMatchObject([
      failure('TLS', /ca_file/, ['scp root@127.0.0.1:/etc/pve/pve-root-ca.pem .']),
    ]);
    const report = await doctor({ sim, entry: { ca_file: '', insecure: true, token_secret: 'hunter2' } });
    expect(report.warnings).toMatchObject([{ check: 'TLS' }]);
    expect(report.failures).toMatchObject([
      failure('login', /401/, ['pveum user token add nodeyard@pve sandbox-new --privsep 0']),
    ]);
    expect(JSON.stringify(report)).not.toContain('hunter2');
  });

  it('wants the user root@pam under nodePolicy: static, and posts nothing but the login', async () => {
    const sim = await simulate();
    const config = { proxmox: { nodePolicy: 'static' } };
    const { tokenId, tokenSecret } = sim.addToken('root@pam!ci');
    const asToken = await doctor({ sim, config, entry: { token_id: tokenId, token_secret: tokenSecret } });
    expect(asToken.failures).toMatchObject([failure('nodePolicy', /username: root@pam/)]);
    const asRoot = await doctor({ sim, config, entry: { token_id: '', token_secret: '', ...sim.allowRootLogin() } });
    expect(asRoot.failures).toEqual([]);
    expect(sim.requests.filter(({ method }) => method !== 'GET').map(({ path }) => path)).toEqual(['/access/ticket']);
  });

  it('says how to make a missing template, or to convert a VM of its name', async () => {
    const sim = await simulate({ templates: [{ name: 'other' }] });
    sim.addVm({ vmid: 150, name: 'half-done' });
    const odd = "it's $(odd)";
    const manifests = [templateManifest('odd', { templateName: odd }), templateManifest('half-done')];
    const { failures } = await doctor({ sim, manifests });
    expect(failures).toMatchObject([
      failure('templates', /there are: other/),
      failure('templates', /no template/, ['qm template 150']),
    ]);
    const [create, convert] = argumentsOf('qm', failures[0].fix);
    expect(create.slice(0, 4)).toEqual(['create', '9003', '--name', odd]);
    expect(convert).toEqual(['template', '9003']);
  });

  it('warns of a storage that some hosts lack, and fails on one that all lack', async () => {
    const sim = await simulate({
      storages: [
        { name: 'local-lvm', type: 'lvmthin', content: ['images'] },
        { name: 'fast', type: 'zfspool', content: ['images'], hosts: ['pve-1'] },
      ],
    });
    const on = (storage: string) => classManifest(storage, { bootDevice: { storage } });
    const { failures, warnings } = await doctor({ sim, manifests: [ubuntu, on('fast'), on('typo')] });
    expect(warnings).toContainEqual(expect.objectContaining(failure('storage', /class fast, disks on pve-2, pve-3/)));
    expect(failures.map(({ message }) => message).join()).toMatch(/^class typo, disks on pve-1: .*fast, local-lvm/);
  });

  it.each([
    [
      'names a device of the host',
      { config: { hostpci0: '0000:01:00.0' } },
      {},
      /only root@pam/,
      'qm set 9000 --delete hostpci0',
    ],
    [
      "has the host's CD drive",
      { config: { ide0: 'cdrom,media=cdrom' } },
      {},
      /Sys.Console/,
      'qm set 9000 --ide0 none,media=cdrom',
    ],
    ['is locked', { config: { lock: 'backup' } }, {}, /is locked \(backup\)/, 'qm unlock 9000'],
    ['has a mapped USB device', { config: { usb0: 'mapping=key' } }, {}, /Mapping.Use on \/mapping\/usb\/key/],
    ['is linked on thick LVM', { storage: 'thick' }, { clone: 'linked' }, /no linked clones on storage thick/],
    [
      'lacks the NIC of a security group',
      {},
      { securityGroups: [{ name: 'web', interface: 'net1' }] },
      /has only net0/,
    ],
    ['is cloned into a pool that cannot be made', {}, { resourcePool: '1st' }, /must start with a letter/],
    ['is on no host with enough threads', {}, { machine: { resources: { cpu: 65 } } }, /largest that fits is 64 vCPUs/],
    ['is not on the host that a Machine names', {}, { machine: { zone: 'pve-2' } }, /only on pve-2/],
  ])('fails where the template %s', async (_, template, { clone = 'full', machine, ...spec }, words, command) => {
    const sim = await simulate({
      privileges: allPrivileges.filter((name) => !['Sys.Console', 'Mapping.Use'].includes(name)),
      securityGroups: ['web'],
      storages: [...defaultStorages, { name: 'thick', type: 'lvm', content: ['images'] }],
      templates: [{ name: 'ubuntu-24.04', host: 'pve-1', ...template }],
    });
    const manifests = [
      ubuntu,
      classManifest('default', spec, { 'nodeyard.dev/clone': clone }),
      machineManifest('a', machine),
    ];
    expect((await doctor({ sim, manifests })).failures).toMatchObject([
      { message: expect.stringMatching(words), ...(command && { fix: [command] }) },
    ]);
  });

  it("unlocks a template before it changes it, and warns of the host's CD drive to one who may use it", async () => {
    const sim = await simulate({
      privileges: [...allPrivileges, 'Sys.Console'],
      templates: [{ name: 'ubuntu-24.04', host: 'pve-1' }],
    });
    sim.updateVm(9000, { lock: 'backup', net0: undefined, ide0: 'cdrom,media=cdrom' });
    const { failures, findings } = await doctor({ sim, manifests: [ubuntu, classManifest('default')] });
    expect(failures.flatMap(({ fix }) => fix)).toEqual(['qm unlock 9000', 'qm set 9000 --net0 virtio,bridge=vmbr0']);
    expect(findings).toContainEqual(
      expect.objectContaining({ status: 'warning', fix: ['qm set 9000 --ide0 none,media=cdrom'] }),
    );
  });

  it('fails on a ProxmoxTemplate that Proxmox could not build or start', async () => {
    const sourceImage = { url: 'https://images.example.com/a.raw.xz' };
    const manifests = [built({ sourceImage, machine: 'pc', pciDevices: [{ mapping: 'gpu', pcie: true }] })];
    expect((await doctor({ sim: await simulate(), manifests })).failures).toMatchObject([
      failure('templates', /cannot unpack/),
      failure('templates', /only with machine: q35/),
    ]);
  });

  it('finds a security group whatever its case, and warns of a host in maintenance', async () => {
    const sim = await simulate({ securityGroups: ['k8s-nodes'] });
    sim.setHostHaState('pve-2', 'maintenance');
    const manifests = [ubuntu, classManifest('default', { securityGroups: [{ name: 'K8s-Nodes' }] })];
    const report = await doctor({ sim, manifests });
    expect(report.failures).toEqual([]);
    expect(report.warnings).toContainEqual(expect.objectContaining(failure('hosts', /pve-2 is in HA maintenance/)));
  });

  it('names the tags that the datacenter forbids, or says that it cannot tell', async () => {
    const without = (...names: string[]) => allPrivileges.filter((name) => !names.includes(name));
    const tagAccess = { allow: 'list', list: ['ours', 'k8s'], registered: ['gold'] };
    const sim = await simulate({ privileges: without('Sys.Modify'), tagAccess });
    const manifests = [ubuntu, classManifest('default', { tags: ['K8s', 'gold'] })];
    expect((await doctor({ sim, manifests })).of('tags')).toMatchObject([
      { status: 'warning', ...failure('tags', /registered tags gold/, []) },
      failure('tags', /the tags nodeyard\./, [
        "pvesh set /cluster/options --user-tag-access 'user-allow=list,user-allow-list=ours;k8s;nodeyard'",
      ]),
    ]);
    sim.setPrivileges(without('Sys.Modify', 'Sys.Audit'));
    expect((await doctor({ sim, manifests })).of('tags')).toMatchObject([
      { status: 'skipped', ...failure('tags', /forbids gold, nodeyard/) },
    ]);
  });

  it('asks for what baking takes, and warns where a bake may get no address', async () => {
    const sim = await simulate({ privileges: allPrivileges.filter((name) => !name.includes('GuestAgent')) });
    const nodeClass = classManifest('default', {}, { 'nodeyard.dev/bake': 'true' });
    const manifests = [ubuntu, nodeClass, machineManifest('a', { address: '192.0.2.21/24' })];
    const { failures, warnings } = await doctor({ sim, manifests });
    expect(failures).toMatchObject([failure('privileges', /VM.GuestAgent.Audit on \/vms, to bake images/)]);
    expect(warnings).toContainEqual(
      expect.objectContaining(failure('network', /a bake needs DHCP or an address pool/)),
    );
  });

  it('names the regions and clusters that objects refer to in vain', async () => {
    const manifests = [ubuntu, classManifest('default'), machineManifest('a', { cluster: 'prod', region: 'moon' })];
    expect((await doctor({ sim: await simulate(), manifests })).failures).toMatchObject([
      failure('objects', /no region "moon" \(there are: sandbox\)/),
      failure('objects', /no cluster "prod"/),
    ]);
  });

  it('gives up on a call at its deadline', async () => {
    const sim = await simulate();
    sim.holdRequest('GET /version');
    expect((await doctor({ sim, deadlineMs: 1000 })).failures).toContainEqual(
      expect.objectContaining(failure('TLS', /no answer within 1 s/)),
    );
  });

  it('asks version 8 for VM.Monitor, and refuses what a version cannot do', async () => {
    const sim = await simulate();
    const privileges = allPrivileges.filter((name) => !name.includes('GuestAgent'));
    const nodeClass = classManifest('default', {
      instanceTemplateRef: { kind: 'ProxmoxTemplate', name: 'ubuntu-24.04' },
    });
    const manifests = [built(), nodeClass, machineManifest('a', { agentTimeout: '1m' })];
    expect((await doctor({ sim, entry: await olderProxmox('8.3.5', privileges), manifests })).failures).toMatchObject([
      failure('templates', /takes Proxmox VE 8.4/),
      failure('privileges', /- VM.Monitor on \/vms/),
    ]);
    expect((await doctor({ sim, entry: await olderProxmox('7.4-3', privileges) })).failures).toMatchObject([
      failure('version', /too old/),
    ]);
  });

  it('names the line and key of a mistake in the configuration', async () => {
    expect((await doctor({ config: { proxmox: { cpuOvercomit: 2 } } })).failures).toMatchObject([
      failure('configuration', /nodeyard.yaml:2:3: proxmox.cpuOvercomit: .*cpuOvercommit/),
    ]);
  });

  it('quotes any word so that a shell hands it on unchanged', () => {
    const words = ['a@pve!b', "it's", '$(id) `id` $HOME', '*', '~', 'a;b', '#', '\\', '{a,b}'];
    expect(argumentsOf('pveum', [shell`pveum ${words}`])).toEqual([words]);
  });
});
