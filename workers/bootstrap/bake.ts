// What a guest is told in order to become a bake, and how it answers. nodeyard may not run commands in it, so it
// reports by setting its transient hostname, which the guest agent tells to credentials that may only audit.

import { shellWord } from '../../shared/shell.ts';
import type { BakeRecipe } from '../../shared/store/machine-state.ts';
import { credentialsIn, FORGET_INSTANCE, type InstallSettings, installScript } from './cloud-init/install.ts';
import { mergeCloudConfig } from './cloud-init/merge.ts';
import { defaultNetworkConfig } from './cloud-init/network-config.ts';
import type { SeedFiles, SeedInput } from './cloud-init/seed-input.ts';
import { toYaml } from './cloud-init/yaml-writer.ts';
import { INSTALL_KEEPALIVED } from './join/keepalived.ts';
import { kubeadmInstallScript } from './join/kubeadm.ts';
import { parseVersion } from './join/method.ts';
import { START_AGENT } from './user-data.ts';

/** Each is a script in the seed. */
const STEPS = {
  agent: 'installing the guest agent',
  install: 'installing containerd, the kubelet and kubeadm',
  images: 'pulling images',
  strip: 'removing its identity',
};

const MIRRORS = 'or set mirrors under "install" in the configuration';

/** What a step's output may show, the most telling first. `sign` is a pattern for grep. */
const CAUSES = {
  space: { sign: 'No space left|not have enough free space', words: 'Its disk is full. Make the template larger.' },
  dns: {
    sign: 'failure resolving|Could not resolve|no such host|lookup .+ on ',
    words: `A name did not resolve. Check the template's name servers and gateway, ${MIRRORS}.`,
  },
  connection: {
    sign: 'Failed to connect|Could not connect|Unable to connect|Cannot initiate|dial tcp|timed out',
    words: `A server could not be reached. Check its gateway and any firewall on the way, ${MIRRORS}.`,
  },
  tls: {
    sign: 'SSL certificate|Certificate verification|x509:',
    words: "A server's certificate is not trusted. Add its CA to the template.",
  },
  denied: {
    sign: 'error: 40[13]|40[13] +(Unauthorized|Forbidden)|access denied',
    words: 'A server refused access. Check the credentials under "install" in the configuration.',
  },
  missing: {
    sign: 'error: 404|404 +Not Found|was not found|Unable to locate|failed to resolve reference',
    words: 'A package or image does not exist. Check the Kubernetes version, and that any mirror has it.',
  },
  apt: { sign: 'has no apt-get', words: 'The template has no apt-get. Use Debian or Ubuntu.' },
};

const DONE = 'nodeyard-baked';

/** What a guest's hostname says. `doing` is its step, and `cause` is in whole sentences. */
export type BakeReport =
  | { state: 'done' }
  | { state: 'working'; doing: string }
  | { state: 'failed'; doing: string; cause: string | undefined };

const entryOf = <T>(table: Record<string, T>, key = ''): T | undefined =>
  Object.hasOwn(table, key) ? table[key] : undefined;

export function readBakeReport(hostname: string): BakeReport {
  if (hostname === DONE) return { state: 'done' };
  const [, state, step, cause] = /^nodeyard-(baking|failed)-([a-z]+)(?:-([a-z]+))?$/.exec(hostname) ?? [];
  const doing = entryOf(STEPS, step) ?? 'waiting for cloud-init';
  return state === 'failed' ? { state, doing, cause: entryOf(CAUSES, cause)?.words } : { state: 'working', doing };
}

const WORK = '/run/nodeyard/bake';
const SEED = `${WORK}/seed`;

/** The folders into which the install writes its mirrors' addresses. */
const SOURCE_FOLDERS = '/etc/apt/sources.list.d /var/lib/nodeyard';

// A deleted file would still be in the disk's blocks, so these never get there.
const SOURCES_IN_MEMORY = `swapoff -a
for folder in ${SOURCE_FOLDERS}; do
  mkdir -p "$folder" ${WORK}"$folder" && cp -a "$folder"/. ${WORK}"$folder" && mount --bind ${WORK}"$folder" "$folder" ||
    fail install
done`;

const causeSigns = Object.entries(CAUSES).map(
  ([cause, { sign }]) => `  grep -qE ${shellWord(sign)} ${WORK}/output && fail "$1-${cause}"`,
);

const driver = (hasCredentials: boolean): string => `#!/bin/sh
fail() {
  hostname "nodeyard-failed-$1"
  # Without an agent, stopping is the only way to tell.
  command -v qemu-ga >/dev/null || systemctl poweroff --no-block
  exit 1
}
step() {
  hostname "nodeyard-baking-$1"
  { sh ${SEED}/bake-"$1" 2>&1 && touch ${WORK}/"$1".done; } | sed -uE 's|://[^/ ]*@|://|g' | tee ${WORK}/output
  [ -e ${WORK}/"$1".done ] && return
${causeSigns.join('\n')}
  fail "$1"
}
touch ${WORK}/began
${hasCredentials ? `${SOURCES_IN_MEMORY}\n` : ''}step agent
step install
step images
hostname nodeyard-baking-strip
# cloud-init writes its state until it has ended.
systemd-run --no-block --unit nodeyard-bake -p After=cloud-final.service sh ${SEED}/bake-strip || fail strip
`;

// With only fixed addresses, older versions of systemd hold up a boot for some 13 s while they ask for an IPv6 router.
// A node that has joined waits as its template does.
const SKIP_ROUTER_WAIT = `mkdir -p /etc/systemd/system/systemd-networkd-wait-online.service.d
cat >/etc/systemd/system/systemd-networkd-wait-online.service.d/20-nodeyard.conf <<'UNIT'
[Service]
ExecCondition=/bin/sh -c 'test -e /etc/kubernetes/kubelet.conf || grep -qrsiE "^(DHCP=(yes|true|ipv)|IPv6AcceptRA=(yes|true))" /run/systemd/network /etc/systemd/network'
UNIT`;

// crictl goes through the mirrors and logins of containerd's configuration, which ctr does not read.
const PULL_SANDBOX_IMAGE = `has containerd || exit 0
pull() {
  if ctr -n k8s.io images ls -q | grep -qxF "$1"; then return; fi
  if has crictl; then
    crictl --runtime-endpoint unix:///run/containerd/containerd.sock pull "$1"
  else
    ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d "$1" >/dev/null
  fi
}
sandbox=$(containerd config dump | sed -nE "s/^ *sandbox(_image)? = ['\\"](.+)['\\"]$/\\2/p" | head -n 1)
retry pull "$sandbox"`;

/** kubeadm pulls what is missing, so a control plane can do without any of these. */
function pullControlPlaneImages(version: string, { imageRepository }: InstallSettings): string {
  const repository = imageRepository ? ` --image-repository ${shellWord(imageRepository)}` : '';
  return `for image in $(kubeadm config images list --kubernetes-version v${version}${repository}); do
  pull "$image" || echo "nodeyard: the bake goes without $image"
done`;
}

const refuseCredentials = (credentials: string[]): string => `umount ${SOURCE_FOLDERS}
holders=$(find /etc /root /var/cache/apt /var/lib/apt /var/lib/nodeyard /var/log -type f -newer ${WORK}/began \\
  -exec grep -lF ${credentials.map((each) => `-e ${shellWord(each)}`).join(' ')} {} + || :)
[ -z "$holders" ]`;

// systemd would save its random seed again at the shutdown, and the journal would go on growing.
// An iSCSI name that was made at this boot is made again at the next.
const STRIP = `if command -v apt-get >/dev/null; then apt-get clean; fi
systemctl stop systemd-random-seed || :
journalctl --relinquish-var || :
${FORGET_INSTANCE}
rm -rf /var/log/journal/* /var/lib/apt/lists/*_* /etc/ssh/ssh_host_* /var/lib/systemd/random-seed \\
  /var/lib/systemd/credential.secret /var/lib/containerd/io.containerd.grpc.v1.introspection/uuid \\
  /etc/netplan/50-cloud-init.yaml /etc/network/interfaces.d/50-cloud-init* /etc/systemd/network/10-cloud-init-* \\
  /etc/NetworkManager/system-connections/cloud-init-* /etc/udev/rules.d/70-persistent-net.rules \\
  /var/lib/dhcp/*.leases /var/lib/dhcpcd/*
[ -L /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
: >/etc/machine-id
iscsi=/etc/iscsi/initiatorname.iscsi
if [ -e $iscsi ] && [ "$(stat -c %Y $iscsi)" -ge "$(sed -n 's/^btime //p' /proc/stat)" ]; then
  echo GenerateName=yes >$iscsi
fi
sync
fstrim -a || :`;

const stripScript = (credentials: string[]): string => `#!/bin/sh
set -eu
trap 'hostname nodeyard-failed-strip' EXIT
${credentials.length > 0 ? `${refuseCredentials(credentials)}\n` : ''}${STRIP}
trap - EXIT
hostname ${DONE}
`;

/** It makes no user and leaves the name on the disk alone, since each launch would inherit them. */
const USER_DATA = {
  users: [],
  preserve_hostname: true,
  ssh_genkeytypes: ['ed25519'],
  runcmd: [`mkdir -p ${SEED} && mount -o ro LABEL=cidata ${SEED} && sh ${SEED}/bake`],
};

export type BakeInput = Pick<SeedInput, 'spec' | 'hostname' | 'size' | 'class' | 'instance' | 'network' | 'install'>;

/**
 * The seed of a bake, which takes nothing from the class's Secrets. Its scripts lie beside the user-data and not in it,
 * since they may hold a mirror's credentials, and cloud-init copies user-data to the disk.
 */
export function bakeSeed(asked: BakeInput, { software, forControlPlane }: BakeRecipe): SeedFiles {
  const { install, instance, network, spec } = asked;
  const version = parseVersion(software.version);
  const input: SeedInput = {
    ...asked,
    spec: { ...spec, kubernetesVersion: version.release },
    platform: 'vm',
    className: spec.classRef.name,
    templates: {},
    values: {},
    nodeLabels: {},
  };
  const credentials = credentialsIn(install);
  const controlPlaneImages = forControlPlane && pullControlPlaneImages(version.release, install);
  return {
    'user-data': mergeCloudConfig([USER_DATA]),
    'meta-data': toYaml({ 'instance-id': `bake-${instance.uuid}` }),
    'network-config': defaultNetworkConfig(network),
    bake: driver(credentials.length > 0),
    'bake-agent': installScript(input, START_AGENT),
    'bake-install': kubeadmInstallScript(input, version, [SKIP_ROUTER_WAIT, forControlPlane && INSTALL_KEEPALIVED]),
    'bake-images': installScript(input, PULL_SANDBOX_IMAGE, controlPlaneImages),
    'bake-strip': stripScript(credentials),
  };
}
