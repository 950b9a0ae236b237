import { describe, expect, it } from 'vitest';
import { setUp, vmAt, volidsOf } from './plain-client.ts';

const vm = vmAt(100);
const config = `${vm}/config`;

async function withVm(options = {}) {
  const { sim, api } = await setUp();
  sim.addVm({ vmid: 100, name: 'web', ...options });
  return { sim, api };
}

describe('config', () => {
  it('lists every bad parameter in the words of Proxmox', async () => {
    const { api } = await withVm();
    const reply = await api.call('PUT', config, {
      onboot: 'true',
      cores: 0,
      colour: 'red',
      bios: 'uefi',
      tags: 'a=b',
      name: 'a_b',
      description: 'x'.repeat(8193),
      serial0: 'tty',
      sshkeys: 'ssh-rsa+AAAA',
      net0: 'virtio,speed=1',
      ipconfig0: 'gw=192.0.2.1',
    });
    expect(reply).toMatchObject({ status: 400, reason: 'Parameter verification failed.' });
    expect(reply.errors).toEqual({
      onboot: "type check ('boolean') failed - got 'true'",
      cores: 'value must have a minimum value of 1',
      colour: 'property is not defined in schema and the schema does not allow additional properties',
      bios: "value 'uefi' does not have a value in the enumeration 'seabios, ovmf'",
      tags: 'invalid format - invalid characters in tag\n',
      name: 'invalid format - value does not look like a valid DNS name\n',
      description: 'value may only be 8192 characters long',
      serial0: 'value does not match the regex pattern',
      sshkeys: 'invalid format - invalid urlencoded string: ssh-rsa+AAAA\n',
      net0: expect.stringContaining('speed: property is not defined'),
      ipconfig0: expect.stringContaining('missing property required by'),
    });
  });

  it('refuses an empty change and a stale digest', async () => {
    const { api } = await withVm();
    const { digest } = await api.get(config);
    expect(await api.refusal('PUT', config, { digest })).toBe('500 no options specified');
    await api.ok('PUT', config, { digest, cores: 3 });
    expect(await api.refusal('PUT', config, { digest, cores: 4 })).toMatch('500 checksum mismatch');
  });

  it('reads back in its own form', async () => {
    const { api } = await withVm();
    const before = await api.get(config);
    const values = { tags: 'Zed, a;zed', description: 'hi \n', cipassword: 'x', cores: 4, memory: 1024 };
    await api.ok('PUT', config, { ...values, net0: 'tag=5,model=virtio,bridge=vmbr0' });
    const after = await api.get(config);
    expect(after).toMatchObject({
      tags: 'a;zed',
      description: 'hi',
      cipassword: '**********',
      cores: 4,
      memory: '1024',
    });
    expect(after.net0).toMatch(/^virtio=BC:24:11(:[0-9A-F]{2}){3},bridge=vmbr0,tag=5$/);
    expect(after.net0.slice(0, 24)).not.toBe(before.net0.slice(0, 24));
  });

  it('keeps what a running VM cannot change as pending until it stops', async () => {
    const { sim, api } = await withVm({ running: true });
    await api.ok('PUT', config, { cores: 8, name: 'new' });
    expect(await api.get(config)).toMatchObject({ cores: 8, name: 'new' });
    expect(await api.get(config, { current: 1 })).toMatchObject({ cores: 2, name: 'new' });
    expect(await api.get(`${vm}/pending`)).toContainEqual({ key: 'cores', value: 2, pending: 8 });
    await api.run('POST', `${vm}/status/stop`);
    expect([sim.vm(100).config.cores, sim.vm(100).pending]).toEqual(['8', {}]);
  });

  it('ejects a disc from a running VM at once, but removes its drive only later', async () => {
    const { sim, api } = await withVm({
      running: true,
      config: { ide0: 'local:iso/a.iso,media=cdrom', boot: 'order=scsi0;ide0' },
    });
    await api.ok('PUT', config, { delete: 'ide0' });
    expect(sim.vm(100).config.ide0).toMatch('a.iso');
    await api.ok('PUT', config, { ide0: 'none,media=cdrom' });
    expect(sim.vm(100).config.ide0).toBe('none,media=cdrom');
    expect(sim.vm(100).pending).toEqual({});
  });

  it('attaches only an ISO that exists, as a CD-ROM, and appends it to the boot order', async () => {
    const { sim, api } = await withVm();
    const ide0 = 'local:iso/a.iso,media=cdrom';
    expect(await api.refusal('PUT', config, { ide0 })).toBe("500 volume 'local:iso/a.iso' does not exist");
    sim.addVolume({ volid: 'local:iso/a.iso' });
    expect((await api.call('PUT', config, { ide0: 'local:iso/a.iso' })).errors.ide0).toMatch("explicit 'media=cdrom'");
    await api.ok('PUT', config, { ide0 });
    expect(sim.vm(100).config.boot).toBe('order=scsi0;ide0');
  });

  it('frees a removed cloud-init drive, and keeps a removed disk as unused', async () => {
    const { sim, api } = await withVm();
    expect(await api.run('POST', config, { delete: 'ide2,scsi0', scsi1: 'ceph:8' })).toBe('OK');
    expect(sim.vm(100).config).toMatchObject({
      unused0: 'local-lvm:vm-100-disk-0',
      scsi1: 'ceph:vm-100-disk-0,size=8G',
    });
    expect(volidsOf(sim, 100)).toEqual(['local-lvm:vm-100-disk-0', 'ceph:vm-100-disk-0']);
  });

  it('wants SSH keys encoded twice, and valid', async () => {
    const { api } = await withVm();
    const blob = Buffer.concat([Buffer.from('\0\0\0\x0bssh-ed25519\0\0\0\x20'), Buffer.alloc(32, 7)]);
    const key = `ssh-ed25519 ${blob.toString('base64')} me@desk`;
    await api.ok('PUT', config, { sshkeys: encodeURIComponent(key) });
    expect(await api.get(`${vm}/cloudinit/dump`, { type: 'user' })).toContain(`- ${key}\n`);
    expect(await api.refusal('PUT', config, { sshkeys: 'ssh-rsa%20AAAA' })).toBe('500 SSH public key validation error');
  });

  it('answers null for a task that ends within its background delay', async () => {
    const { sim, api } = await withVm();
    expect(await api.ok('POST', config, { cores: 6, background_delay: 30 })).toBeNull();
    expect(sim.vm(100).config.cores).toBe('6');
  });
});

describe('resize', () => {
  it('repeats an absolute size safely, adds a relative one, and reports errors in the task', async () => {
    const { sim, api } = await withVm();
    const resize = (size, disk = 'scsi0') => api.run('PUT', `${vm}/resize`, { disk, size });
    expect([await resize('10G'), await resize('10G'), await resize('+512M')]).toEqual(['OK', 'OK', 'OK']);
    expect(sim.vm(100).config.scsi0).toBe('local-lvm:vm-100-disk-0,size=10752M');
    expect(await resize('10G')).toBe('shrinking disks is not supported');
    expect(await resize('10G', 'virtio0')).toBe("disk 'virtio0' does not exist");
  });
});

describe('firewall', () => {
  const rules = `${vm}/firewall/rules`;

  it('inserts every rule first and switched off, and guards positions with a digest', async () => {
    const { api } = await withVm();
    await api.ok('POST', rules, { type: 'group', action: 'nowhere', enable: 1 });
    const [{ digest }] = await api.get(rules);
    await api.ok('POST', rules, { type: 'in', action: 'ACCEPT', pos: 1 });
    expect(await api.get(rules)).toMatchObject([
      { pos: 0, action: 'ACCEPT', enable: 0 },
      { pos: 1, action: 'nowhere', enable: 1 },
    ]);
    expect(await api.refusal('DELETE', `${rules}/0`, { digest })).toMatch('detected modified configuration');
    expect(await api.refusal('DELETE', `${rules}/2`)).toBe('500 no rule at position 2');
    await api.ok('PUT', `${rules}/0`, { moveto: 2 });
    await api.ok('DELETE', `${rules}/0`);
    expect(await api.get(rules)).toMatchObject([{ action: 'ACCEPT' }]);
  });

  it('keeps options and security groups', async () => {
    const { api } = await withVm();
    await api.ok('PUT', `${vm}/firewall/options`, { enable: 1, policy_in: 'DROP' });
    expect(await api.get(`${vm}/firewall/options`)).toMatchObject({ enable: 1, policy_in: 'DROP' });
    const groups = '/cluster/firewall/groups';
    await api.ok('POST', groups, { group: 'web' });
    await api.ok('POST', `${groups}/web`, { type: 'in', action: 'ACCEPT' });
    expect((await api.call('POST', groups, { group: 'web' })).errors.group).toBe("Security group 'web' already exists");
    expect((await api.call('POST', groups, { group: 'x'.repeat(19) })).status).toBe(400);
    expect(await api.refusal('DELETE', `${groups}/web`)).toBe("500 Security group 'web' is not empty");
  });
});

describe('pools', () => {
  it('holds a VM in one pool at most, and goes only when empty', async () => {
    const { api } = await withVm({ pool: 'old' });
    await api.ok('POST', '/pools', { poolid: 'new' });
    expect(await api.refusal('POST', '/pools', { poolid: 'new' })).toMatch("pool 'new' already exists");
    expect(await api.refusal('PUT', '/pools', { poolid: 'new', vms: 100 })).toMatch("belongs already to pool 'old'");
    await api.ok('PUT', '/pools', { poolid: 'new', vms: 100, 'allow-move': 1 });
    expect(await api.get('/pools', { poolid: 'new' })).toMatchObject([{ members: [{ vmid: 100 }] }]);
    expect(await api.refusal('DELETE', '/pools', { poolid: 'new' })).toMatch('is not empty (contains VM 100)');
    await api.ok('DELETE', '/pools/old');
    expect(await api.get('/pools')).toEqual([{ poolid: 'new' }]);
  });
});
