import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { bakeSeed, readBakeReport } from '../../../workers/bootstrap/bake.ts';
import { installSettings } from '../../../workers/bootstrap/cloud-init/install.ts';
import { scratchFiles } from '../../support/scratch-files.ts';
import { readYaml, seedInput } from '../../support/seed.ts';

const REAL = 'sh mkdir sed grep chmod rm cp touch tee head find ls cmp cat stat'.split(' ');
const STUBBED =
  'apt-get apt-mark curl systemctl systemd-run journalctl modprobe sysctl swapoff sleep hostname mount umount sync fstrim ctr';
const SANDBOX = 'registry.example.test/pause:3.10';

/** Notes each call, fails those that match FAIL with the text SAYS, and imitates the programs whose effects matter. */
const STUB = `#!/bin/sh
call="\${0##*/} $*"
echo "$call" >>"$ROOT/calls"
case "$call" in
  $FAIL) echo "$SAYS" >&2; exit 1 ;;
  apt-get*install*)
    for word; do
      case "$word" in containerd | kube*) cp "$0" "$ROOT/bin/\${word%%=*}" ;; qemu-guest-agent) cp "$0" "$ROOT/bin/qemu-ga" ;; esac
    done ;;
  curl*) while [ "$1" != -o ]; do shift; done; echo key >"$2" ;;
  systemd-run*) while [ "$1" != sh ]; do shift; done; "$@" || : ;;
  "containerd config dump") echo '    sandbox_image = "${SANDBOX}"' ;;
  "ctr -n k8s.io images ls -q") echo "$STORED" ;;
  "kubeadm config images list"*) printf '%s\\n' example.test/etcd:3 example.test/coredns:1 ;;
esac
`;

const IDENTITY = [
  '/etc/ssh/ssh_host_ed25519_key',
  '/var/lib/cloud/instances/bake-uuid/user-data.txt',
  '/var/lib/cloud/data/instance-id',
  '/var/log/cloud-init.log',
  '/var/log/cloud-init-output.log',
  '/var/lib/systemd/random-seed',
  '/var/lib/dbus/machine-id',
  '/etc/netplan/50-cloud-init.yaml',
  '/etc/systemd/network/10-cloud-init-eth0.network',
];
const ISCSI = '/etc/iscsi/initiatorname.iscsi';
const OF_TEMPLATE = ['/etc/ssh/sshd_config', '/var/lib/cloud/scripts/per-boot/own.sh'];

const seedOf = ({ install = {}, forControlPlane = false, ...overrides } = {}) =>
  bakeSeed(seedInput({}, { install: installSettings.parse(install), ...overrides }), {
    software: { join: 'kubeadm', version: '1.33.7' },
    forControlPlane,
  });

/** Plays a seed in a temporary root, where only file tools are real and every path is moved. */
function bake(seed, { fail = 'nothing', says = '', stored = '', iscsiTime = new Date(0) } = {}) {
  const root = scratchFiles();
  const moved = (text) => text.replace(/(?<=[\s>='])\/(?=(?:etc|var|run|root)\b)/g, `${root}/`);
  const write = (path, content, mode = 0o644) => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content, { mode });
  };
  for (const name of STUBBED.split(' ')) write(`bin/${name}`, STUB, 0o755);
  for (const name of REAL)
    symlinkSync(['/usr/bin', '/bin'].map((bin) => join(bin, name)).find(existsSync), join(root, 'bin', name));
  for (const path of [...IDENTITY, ...OF_TEMPLATE, '/etc/machine-id']) write(path, 'before');
  write(ISCSI, 'before');
  utimesSync(join(root, ISCSI), iscsiTime, iscsiTime);
  for (const [name, text] of Object.entries(seed)) write(`/run/nodeyard/bake/seed/${name}`, moved(text));
  // These scripts remove what makes a machine itself, so none may keep a path of this one.
  for (const text of Object.values(seed))
    expect(moved(text).replaceAll(`${root}/`, 'ROOT')).not.toMatch(/(?<![\w/])\/(?:etc|var|root)\b/);

  const env = { PATH: join(root, 'bin'), ROOT: root, FAIL: fail, SAYS: says, STORED: stored };
  const command = moved(readYaml(seed['user-data']).runcmd.join('\n'));
  const { stdout } = spawnSync('/bin/sh', ['-c', command], { cwd: root, env, encoding: 'utf8' });
  const read = (path) => readFileSync(join(root, path), 'utf8').replaceAll(root, '');
  const calls = read('calls');
  const hostname = [...calls.matchAll(/^hostname (.+)$/gm)].at(-1)[1];
  return { stdout, calls, report: readBakeReport(hostname), read, has: (path) => existsSync(join(root, path)) };
}

test('a bake installs its exact version, pulls the sandbox image, and loses its identity before it says so', () => {
  const guest = bake(seedOf());
  expect(guest.report).toEqual({ state: 'done' });
  expect(guest.calls).toMatch(/install qemu-guest-agent\n/);
  expect(guest.calls).toContain('kubelet=1.33.7-* kubeadm=1.33.7-*');
  expect(guest.calls).toMatch(new RegExp(`ctr -n k8s.io images pull .* ${SANDBOX}\n`));
  expect(guest.calls).not.toMatch(/keepalived|images list|kubeadm join/);
  expect(guest.calls).toMatch(/sync \n(?:fstrim -a\n)?hostname nodeyard-baked\n$/);
  expect([IDENTITY.filter(guest.has), OF_TEMPLATE.filter(guest.has)]).toEqual([[], OF_TEMPLATE]);
  expect(guest.read('/etc/machine-id')).toBe('');
});

test("an iSCSI name that its boot has made goes, and the template's own stays", () => {
  expect([new Date(), new Date(0)].map((iscsiTime) => bake(seedOf(), { iscsiTime }).read(ISCSI))).toEqual([
    'GenerateName=yes\n',
    'before',
  ]);
});

test('an image that is there is not pulled', () => {
  const guest = bake(seedOf(), { stored: SANDBOX, fail: 'ctr*pull*' });
  expect([guest.report, guest.calls.includes('pull')]).toEqual([{ state: 'done' }, false]);
});

test("a control plane's bake adds keepalived, and goes without an image of kubeadm's that it cannot pull", () => {
  const install = { imageRepository: 'example.test' };
  const guest = bake(seedOf({ forControlPlane: true, install }), { fail: 'ctr*pull*etcd*' });
  expect(guest.report).toEqual({ state: 'done' });
  expect(guest.calls).toContain('install keepalived');
  expect(guest.calls).toContain('images list --kubernetes-version v1.33.7 --image-repository example.test');
  expect(guest.calls).toMatch(/pull .*coredns/);
  expect(guest.stdout).toContain('goes without example.test/etcd:3');
});

test.each([
  ['curl*', 'curl: (6) Could not resolve host: pkgs.k8s.io', /installing containerd/, /did not resolve/],
  ['curl*', 'curl: (7) Failed to connect to pkgs.k8s.io port 443', /installing containerd/, /not be reached/],
  ['curl*', 'curl: (60) SSL certificate problem: self-signed certificate', /installing/, /Add its CA/],
  ['curl*', 'curl: (22) The requested URL returned error: 401', /installing/, /refused access/],
  ['apt-get*kubelet*', "E: Version '1.33.7-*' for 'kubelet' was not found", /installing/, /Kubernetes version/],
  ['ctr*pull*', 'ctr: write blob: no space; No space left on device', /pulling images/, /disk is full/],
])('a failure of %s that says "%s" shows in the hostname, and leaves the log', (fail, says, doing, cause) => {
  const guest = bake(seedOf(), { fail, says });
  expect(guest.report).toEqual({
    state: 'failed',
    doing: expect.stringMatching(doing),
    cause: expect.stringMatching(cause),
  });
  expect([guest.stdout.includes(says), guest.has('/var/log/cloud-init-output.log')]).toEqual([true, true]);
  expect(guest.calls).not.toContain('poweroff');
});

test('a guest that cannot get its agent stops, and one that cannot be stripped is no bake', () => {
  expect(bake(seedOf(), { fail: 'apt-get*' }).calls).toContain('systemctl poweroff');
  expect(bake(seedOf(), { fail: 'sync*' }).report).toMatchObject({ state: 'failed', doing: 'removing its identity' });
});

test('no other hostname counts as done', () => {
  for (const name of ['default-bake-1', 'nodeyard-baked-x', 'nodeyard-baking-constructor', 'localhost', ''])
    expect(readBakeReport(name)).toEqual({ state: 'working', doing: 'waiting for cloud-init' });
});

test("the seed has nothing of a class's Secrets, and cloud-init gets no credential of a mirror", () => {
  const install = { kubernetesRepository: 'https://ada:hunter2@mirror.example.test/k8s' };
  const secrets = { templates: { 'user-data': 'SECRET' }, values: { a: 'SECRET' }, password: 'SECRET' };
  const seed = seedOf({ install, userData: 'SECRET', ...secrets });
  expect(JSON.stringify(seed)).not.toContain('SECRET');
  expect(seed['user-data'] + seed['meta-data'] + seed['network-config']).not.toContain('hunter2');
  expect(readYaml(seed['user-data']).users).toEqual([]);

  const failed = bake(seed, { fail: 'apt-get*kubelet*', says: `E: ${install.kubernetesRepository} failed` });
  expect(failed.stdout).toContain('E: https://mirror.example.test/k8s failed');
  expect(failed.calls).toMatch(/^mount --bind .* \/etc\/apt\/sources.list.d$/m);
  // No mount takes effect here, so the apt source does reach the disk.
  expect(bake(seed).report).toMatchObject({ state: 'failed', doing: 'removing its identity' });
});
