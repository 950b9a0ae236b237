import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { installSettings } from '../../../../workers/bootstrap/cloud-init/install.ts';
import { parseVersion } from '../../../../workers/bootstrap/join/method.ts';
import { standbySeed } from '../../../../workers/bootstrap/standby.ts';
import { scratchFiles } from '../../../support/scratch-files.ts';
import { classWith, cluster, readYaml, seedInput, userDataOf } from '../../../support/seed.ts';

const REAL = ['sh', 'mkdir', 'sed', 'grep', 'chmod', 'rm', 'mktemp', 'env', 'dirname', 'cp', 'ls', 'cmp', 'touch'];
const STOCK = ['apt-get', 'apt-mark', 'curl', 'systemctl', 'modprobe', 'sysctl', 'swapoff', 'sleep'];
const PREPARED = [...STOCK, 'containerd', 'kubelet', 'kubeadm', 'qemu-ga'];
const FSTAB = '/dev/vda / ext4 defaults 0 1\n/swap.img none swap sw 0 0\n';
const JOIN_FILE = '/run/nodeyard/kubeadm-join.yaml';

/** Notes each call, fails those that match FAIL, and imitates the programs whose effects matter. */
const STUB = `#!/bin/sh
call="\${0##*/} $*"
echo "$call" >>"$ROOT/calls"
case "$call" in
  $FAIL) exit 1 ;;
  apt-get*install*)
    for word; do
      case "$word" in containerd | curl | kube*) cp "$0" "$ROOT/bin/\${word%%=*}" ;; esac
    done ;;
  curl*)
    while [ "$1" != -o ]; do shift; done
    echo 'echo "downloaded $* $INSTALL_K3S_VERSION $INSTALL_K3S_ARTIFACT_URL" >>"$ROOT/calls"' >"$2"
    echo 'env | grep ^INSTALL_RKE2 >>"$ROOT/calls" || true' >>"$2"
    echo 'cp "$ROOT/bin/curl" "$ROOT/bin/kubeadm"' >>"$2" ;;
  "kubelet --version") echo Kubernetes v1.34.3 ;;
  "kubeadm version -o short") echo v1.34.3 ;;
  "containerd config default") printf '  SystemdCgroup = false\\n  sandbox_image = "pause"\\n  bin_dir = "/usr/lib/cni"\\n' ;;
esac
`;

/** Plays `write_files` and `runcmd` in a temporary root, where only file tools are real and every path is moved. */
function boot(userData, programs, { fail = 'nothing', files = {} } = {}) {
  const root = scratchFiles();
  const moved = (text) => text.replace(/(?<=[\s>=])\/(?!dev\/null)(?=[a-z]+\/)/g, `${root}/`);
  const write = (path, content, mode = 0o644) => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content, { mode });
  };

  for (const name of programs) write(`bin/${name}`, STUB, 0o755);
  for (const name of REAL)
    symlinkSync(['/usr/bin', '/bin'].map((bin) => join(bin, name)).find(existsSync), join(root, 'bin', name));
  for (const [path, content] of Object.entries({ '/etc/fstab': FSTAB, calls: '', ...files })) write(path, content);
  const config = readYaml(userData);
  for (const { path, content } of config.write_files) write(path, moved(content));

  const env = { PATH: join(root, 'bin'), ROOT: root, TMPDIR: root, FAIL: fail };
  const { status, stderr } = spawnSync('/bin/sh', ['-c', moved(config.runcmd.join('\n'))], {
    cwd: root,
    env,
    encoding: 'utf8',
  });
  const read = (path) => readFileSync(join(root, path), 'utf8').replaceAll(root, '');
  return { status, stderr, calls: read('calls'), read, has: (path) => existsSync(join(root, path)) };
}

const joining = (overrides, fields) => userDataOf({ cluster: 'prod', ...fields }, overrides);
const settings = (fields) => ({ install: installSettings.parse(fields) });

test.each(['vm', 'pod'])('a prepared %s joins without the network, and its join file goes', (platform) => {
  const guest = boot(joining({ platform }), PREPARED);
  expect(guest).toMatchObject({ status: 0, stderr: '' });
  expect(guest.calls).not.toMatch(/apt-|curl/);
  expect(guest.calls).toContain(`kubeadm join --config ${JOIN_FILE}`);
  expect(guest.has(JOIN_FILE)).toBe(false);
  expect(guest.has('/etc/containerd/config.toml')).toBe(false);
});

test("a stock image gets the agent, containerd and the cluster's own kubelet from the mirror", () => {
  const mirror = settings({
    kubernetesRepository: 'http://mirror.example.test/k8s/',
    sandboxImage: 'example.test/pause:3',
  });
  const guest = boot(joining(mirror), STOCK);
  expect(guest).toMatchObject({ status: 0, stderr: '' });
  expect(guest.calls).toMatch(/install qemu-guest-agent\n.*install containerd\n.*kubeadm join/s);
  expect(guest.calls).toContain('install kubelet=1.34.3-* kubeadm=1.34.3-*\napt-mark hold kubelet kubeadm\n');
  expect(guest.calls).toContain('http://mirror.example.test/k8s/v1.34/deb/Release.key');
  expect(guest.read('/etc/apt/sources.list.d/nodeyard-kubernetes.list')).toBe(
    'deb [signed-by=/etc/apt/keyrings/nodeyard-kubernetes.asc] http://mirror.example.test/k8s/v1.34/deb/ /\n',
  );
  expect(guest.read('/etc/containerd/config.toml')).toBe(
    '  SystemdCgroup = true\n  sandbox_image = "example.test/pause:3"\n  bin_dir = "/opt/cni/bin"\n',
  );
});

test.each([
  ['debian', 'bookworm', 'main'],
  ['ubuntu', 'noble', 'main universe'],
])("on %s, every install takes aptMirror in place of the image's sources", (id, codename, components) => {
  const files = { '/etc/os-release': `ID=${id}\nVERSION_CODENAME=${codename}\n` };
  const guest = boot(joining(settings({ aptMirror: 'http://mirror.example.test/archive/' })), STOCK, { files });
  expect(guest).toMatchObject({ status: 0, stderr: '' });
  const onlyOurs = 'apt-get -o Dir::Etc::SourceList=/var/lib/nodeyard/mirror.list -o Dir::Etc::SourceParts=- ';
  expect(guest.calls.match(/^apt-get.*/gm)).toEqual(Array(5).fill(expect.stringContaining(onlyOurs)));
  expect(guest.read('/var/lib/nodeyard/mirror.list')).toBe(
    `deb http://mirror.example.test/archive ${codename} ${components}\n` +
      `deb http://mirror.example.test/archive ${codename}-updates ${components}\n` +
      guest.read('/etc/apt/sources.list.d/nodeyard-kubernetes.list'),
  );
});

test("apt's lists are fetched once, and again only for a new source", () => {
  const verbs = (guest) => guest.calls.match(/(?<=^apt-get.* )(update|install [a-z]+)/gm);
  expect(verbs(boot(joining(), STOCK))).toEqual([
    'update',
    'install qemu',
    'install containerd',
    'update',
    'install kubelet',
  ]);
  const userData = '#cloud-config\nruncmd: [mkdir -p /etc/apt, echo deb >/etc/apt/own.list]';
  const guest = boot(joining({}, { userData, join: 'kubeadm' }), [...STOCK, 'kubelet', 'kubeadm']);
  expect(verbs(guest)).toEqual(['update', 'install qemu', 'update', 'install containerd']);
});

test('lists from which the agent could not be installed are fetched again', () => {
  const guest = boot(joining(), STOCK, { fail: 'apt-get*qemu-guest-agent' });
  expect(guest.calls).toMatch(/install qemu-guest-agent\n.* update\n[^\n]* install containerd\n/s);
});

test('the kubelet does not start until kubeadm has configured it', () => {
  expect(boot(joining(), PREPARED).read('/etc/systemd/system/kubelet.service.d/20-nodeyard.conf')).toBe(
    '[Unit]\nConditionPathExists=/var/lib/kubelet/config.yaml\n',
  );
});

test('a standby goes straight to the join if it has this version and containerd runs', () => {
  const callsWith = (...paths) =>
    boot(joining(), PREPARED, { files: Object.fromEntries(paths.map((path) => [path, ''])) }).calls;
  const [ready, socket] = ['/run/nodeyard/ready-for-1.34.3', '/run/containerd/containerd.sock'];
  expect(callsWith(ready, socket)).not.toMatch(/modprobe|systemctl enable/);
  expect(callsWith(ready, socket)).toMatch(/swapoff -a\nkubeadm join/);
  for (const calls of [callsWith(ready), callsWith('/run/nodeyard/ready-for-1.33.7', socket)])
    expect(calls).toMatch(/modprobe.*systemctl enable.*kubeadm join/s);
});

test.each([
  ['1.34.3', true],
  ['1.34.30', false],
])('a standby whose image has 1.34.3 is ready for %s: %s', (version, isReady) => {
  const seed = standbySeed(seedInput(), parseVersion(version));
  const guest = boot(seed['user-data'], [...PREPARED, 'systemd-run', 'blkid']);
  expect(guest).toMatchObject({ status: 0, stderr: '' });
  expect(guest.has(`/run/nodeyard/ready-for-${version}`)).toBe(isReady);
});

test('only what is missing is installed, and a repository is not listed twice', () => {
  const files = { '/etc/apt/sources.list.d/k8s.list': 'deb https://pkgs.k8s.io/core:/stable:/v1.34/deb/ /\n' };
  const guest = boot(joining(), [...STOCK, 'qemu-ga', 'containerd', 'kubelet'], { files });
  expect(guest.calls.match(/ install .*/g)).toEqual([' install kubeadm=1.34.3-*']);
  expect(guest.has('/etc/apt/sources.list.d/nodeyard-kubernetes.list')).toBe(false);
});

test.each([
  ['1.34.3', null],
  ['1.34.30', ['kubelet=1.34.30-* kubeadm=1.34.30-*']],
  ['1.33.4', ['kubelet=1.33.4-* kubeadm=1.33.4-*']],
])("a Machine that asks for %s gets it, in place of the image's 1.34.3", (kubernetesVersion, installed) => {
  const guest = boot(joining({}, { kubernetesVersion }), PREPARED);
  expect(guest).toMatchObject({ status: 0, stderr: '' });
  expect(guest.calls.match(/(?<=install --allow-downgrades --allow-change-held-packages ).*/g)).toEqual(installed);
});

test('swap goes off for good, unless the class allows it', () => {
  expect(boot(joining(), PREPARED).read('/etc/fstab')).toBe(FSTAB.replace('/swap', '#/swap'));
  const guest = boot(joining({ class: classWith({ kubeletConfiguration: { failSwapOn: false } }) }), PREPARED);
  expect(guest.read('/etc/fstab')).toBe(FSTAB);
  expect(guest.calls).not.toContain('swapoff');
});

test('an install that keeps failing is tried five times, and no join follows', () => {
  const guest = boot(joining(), [...STOCK, 'qemu-ga', 'kubelet', 'kubeadm'], { fail: '*install containerd' });
  expect(guest.status).toBe(1);
  expect(guest.calls.match(/install containerd/g)).toHaveLength(5);
  expect(guest.calls).not.toContain('kubeadm join');
});

test('a guest agent that cannot be installed does not stop the join', () => {
  const guest = boot(joining(), [...STOCK, 'containerd', 'kubelet', 'kubeadm'], { fail: 'apt-get*' });
  expect(guest).toMatchObject({ status: 0, stderr: expect.stringContaining('guest agent') });
  expect(guest.calls).toContain('kubeadm join');
});

test('a failed join fails the boot', () => {
  expect(boot(joining(), PREPARED, { fail: 'kubeadm join*' }).status).toBe(1);
});

test('an image without apt says what it lacks', () => {
  const guest = boot(joining(), ['systemctl', 'modprobe', 'sysctl', 'qemu-ga']);
  expect(guest).toMatchObject({ status: 1, stderr: expect.stringContaining('Add to it: containerd') });
});

test('a pod-node runs the pinned init script', () => {
  const guest = boot(joining({ platform: 'pod', ...settings({ podNodeRepository: 'http://example.test/r' }) }), STOCK);
  expect(guest).toMatchObject({ status: 0, stderr: '' });
  expect(guest.calls).toMatch(/init-node\/[0-9a-f]{40}\/init.sh/);
  expect(guest.calls).toMatch(
    /downloaded --kubernetes-version v1.34.3 --repository-url http:\/\/example.test\/r .*kubeadm join/s,
  );
});

test.each([
  ['build-farm-1', '6.8.0', 'x86_64'],
  ['aarch-ci', '6.8.0-armbian', 'x86_64'],
  ['worker', '6.8.0', 'aarch64'],
])("the init script of the pod-node %s sees only the processor in uname's answer", (hostname, kernel, processor) => {
  const files = {
    'bin/uname': `#!/bin/sh\ncase $1 in -a) echo Linux ${hostname} ${kernel} ${processor} ;; -sm) echo Linux ${processor} ;; -r) echo ${kernel} ;; esac`,
    'bin/curl': '#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\ncp "$ROOT/script" "$2"',
    script: 'echo "$(uname -a), $(uname -r)" >"$ROOT/seen"',
  };
  const guest = boot(joining({ platform: 'pod' }), [...STOCK, 'uname', 'kubeadm'], { files });
  expect(guest).toMatchObject({ status: 0, stderr: '' });
  expect(guest.read('seen')).toBe(`Linux ${processor}, ${kernel}\n`);
});

test("k3s is installed as an agent at the cluster's version, or only started where it exists", () => {
  const overrides = {
    cluster: { ...cluster, version: 'v1.33.5+k3s2' },
    ...settings({ k3sRepository: 'http://example.test' }),
  };
  const userData = joining(overrides, { join: 'k3s' });
  expect(boot(userData, STOCK).calls).toContain('downloaded agent v1.33.5+k3s2 http://example.test\n');
  const { calls } = boot(userData, [...STOCK, 'qemu-ga', 'k3s']);
  expect(calls).toContain('systemctl restart k3s-agent');
  expect(calls).not.toMatch(/apt-|curl/);
});

test("RKE2 is installed as an agent at the cluster's version, or only started where it exists", () => {
  const userData = joining({
    cluster: { ...cluster, version: 'v1.33.5+rke2r2' },
    ...settings({ rke2Repository: 'http://example.test' }),
  });
  const stock = boot(userData, STOCK, { fail: 'systemctl cat*' });
  expect(stock).toMatchObject({ status: 0, stderr: '' });
  expect(stock.calls.match(/^INSTALL_RKE2.*/gm).sort()).toEqual([
    'INSTALL_RKE2_ARTIFACT_URL=http://example.test',
    'INSTALL_RKE2_TYPE=agent',
    'INSTALL_RKE2_VERSION=v1.33.5+rke2r2',
  ]);
  expect(stock.calls).toMatch(/get\.rke2\.io.*systemctl enable rke2-agent\nsystemctl restart rke2-agent/s);
  const { calls } = boot(userData, [...STOCK, 'qemu-ga']);
  expect(calls).toContain('systemctl restart rke2-agent');
  expect(calls).not.toMatch(/apt-|curl/);
});

test("kubernetesKey is fetched in place of the series' own key", () => {
  const { calls } = boot(joining(settings({ kubernetesKey: 'http://example.test/v1.36/deb/Release.key' })), STOCK);
  expect(calls.match(/\S+Release\.key/g)).toEqual(['http://example.test/v1.36/deb/Release.key']);
});

test.each(['ftp://a', 'http://a b', "http://a'b", 'http://a/$(b)', 'http://a\ndeb b'])('%j is no mirror', (url) => {
  expect(installSettings.safeParse({ kubernetesRepository: url }).error?.message).toContain('http or https URL');
});
