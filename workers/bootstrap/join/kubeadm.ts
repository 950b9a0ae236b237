import { shellWord } from '../../../shared/shell.ts';
import { type InstallSettings, installScript } from '../cloud-init/install.ts';
import type { SeedCluster, SeedInput } from '../cloud-init/seed-input.ts';
import { toYaml } from '../cloud-init/yaml-writer.ts';
import { kubeletConfigFile, kubeletFlags, kubeletLabels, nodeIps, registrationTaints, SWAP_OFF } from './kubelet.ts';
import { type ClusterVersion, INSTALL_SCRIPT, type JoinMethod, parseVersion } from './method.ts';

const JOIN_FILE = '/run/nodeyard/kubeadm-join.yaml';
const PATCHES = '/etc/nodeyard/kubeadm-patches';
const FIRST_MINOR_WITH_V1BETA4 = 31;

/** Preflight checks of the kernel. A pod-node shares its host's kernel, and skips them. */
const HOST_CHECKS = ['SystemVerification', 'Swap', 'FileContent--proc-sys-net-bridge-bridge-nf-call-iptables'];

/** Installs what is missing and joins with kubeadm. */
export const kubeadm: JoinMethod = {
  manifestFolder: '/etc/kubernetes/manifests',
  readsClusterInfo: true,
  bringsContainerd: false,
  cloudConfig(input, cluster) {
    const version = parseVersion(input.spec.kubernetesVersion ?? cluster.version);
    const content = toYaml(joinConfiguration(input, cluster, version));
    return {
      write_files: [...nodeFiles(input, version), { path: JOIN_FILE, permissions: '0600', content }],
      runcmd: [`sh ${INSTALL_SCRIPT} && kubeadm join --config ${JOIN_FILE} && rm -f ${JOIN_FILE}`],
    };
  },
};

/** The install script, with any further steps, and the kubelet's settings. */
export const nodeFiles = (input: SeedInput, version: ClusterVersion, ...steps: (string | false)[]) => [
  { path: INSTALL_SCRIPT, permissions: '0700', content: kubeadmInstallScript(input, version, steps) },
  { path: `${PATCHES}/kubeletconfiguration+merge.yaml`, permissions: '0600', content: kubeletConfigFile(input) },
];

export const V1BETA4 = 'kubeadm.k8s.io/v1beta4';

/** The API in which this version of kubeadm is configured. */
export const kubeadmApi = ({ minor }: ClusterVersion): string =>
  minor >= FIRST_MINOR_WITH_V1BETA4 ? V1BETA4 : 'kubeadm.k8s.io/v1beta3';

export function joinConfiguration(input: SeedInput, cluster: SeedCluster, version: ClusterVersion): object {
  return {
    apiVersion: kubeadmApi(version),
    kind: 'JoinConfiguration',
    discovery: {
      bootstrapToken: { apiServerEndpoint: cluster.endpoint, token: cluster.token, caCertHashes: cluster.caCertHashes },
    },
    ...nodeSettings(input, version),
  };
}

/** The fields that a `JoinConfiguration` and an `InitConfiguration` share. */
export function nodeSettings(input: SeedInput, version: ClusterVersion): object {
  const flags = kubeletFlags(input);
  const addresses = nodeIps(input);
  const labels = kubeletLabels(input.nodeLabels);
  if (addresses.length > 0) flags.push(['node-ip', addresses.join(',')]);
  if (labels.length > 0) flags.push(['node-labels', labels.join(',')]);

  const ignoredChecks = [
    ...(input.platform === 'pod' ? HOST_CHECKS : []),
    ...(input.spec.staticPods.length > 0 ? ['DirAvailable--etc-kubernetes-manifests'] : []),
    ...(input.controlPlane?.role === 'restore' ? ['DirAvailable--var-lib-etcd'] : []),
  ];
  return {
    nodeRegistration: {
      name: input.hostname,
      taints: registrationTaints(input),
      kubeletExtraArgs:
        kubeadmApi(version) === V1BETA4 ? flags.map(([name, value]) => ({ name, value })) : Object.fromEntries(flags),
      ignorePreflightErrors: ignoredChecks.length > 0 ? ignoredChecks : undefined,
    },
    patches: { directory: PATCHES },
  };
}

const KERNEL_SETTINGS = `mkdir -p /etc/modules-load.d /etc/sysctl.d
printf '%s\\n' overlay br_netfilter >/etc/modules-load.d/nodeyard.conf
modprobe -a overlay br_netfilter
printf '%s = 1\\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables net.bridge.bridge-nf-call-ip6tables \\
  >/etc/sysctl.d/90-nodeyard.conf
sysctl -q -e -p /etc/sysctl.d/90-nodeyard.conf`;

function containerdFromApt({ sandboxImage }: InstallSettings): string {
  // Debian's build looks for CNI plug-ins in /usr/lib/cni. The kubelet's package and network add-ons use /opt/cni/bin.
  const edits = ['s/SystemdCgroup = false/SystemdCgroup = true/', 's|/usr/lib/cni|/opt/cni/bin|'];
  // containerd 1 calls the setting sandbox_image, and containerd 2 sandbox.
  if (sandboxImage) edits.push(`s|^( *sandbox(_image)? = ).*|\\1"${sandboxImage}"|`);
  return `if ! has containerd && ! has crio; then
  apt_install containerd
  mkdir -p /etc/containerd
  containerd config default | sed -E ${edits.map((edit) => `-e ${shellWord(edit)}`).join(' ')} >/etc/containerd/config.toml
  systemctl restart containerd
fi`;
}

function kubeletFromApt(
  { series, release }: ClusterVersion,
  { install: { kubernetesRepository, kubernetesKey }, controlPlane, spec }: SeedInput,
): string {
  const repository = `${kubernetesRepository}/v${series}/deb/`;
  // Only a version that was asked for replaces the one in the image.
  const exact = Boolean(controlPlane ?? spec.kubernetesVersion);
  const findMissing = exact
    ? `kubelet --version 2>/dev/null | grep -qwF v${release} || missing=kubelet
kubeadm version -o short 2>/dev/null | grep -qwF v${release} || missing="$missing kubeadm"`
    : `for program in kubelet kubeadm; do
  has "$program" || missing="$missing $program"
done`;
  return `missing=
${findMissing}
if [ -n "$missing" ]; then
  repository=${shellWord(repository)}
  key=/etc/apt/keyrings/nodeyard-kubernetes.asc
  mkdir -p /etc/apt/keyrings /etc/apt/sources.list.d
  download ${shellWord(kubernetesKey ?? `${repository}Release.key`)} "$key"
  chmod 644 "$key"
  kubernetes_source="deb [signed-by=$key] $repository /"
  # apt refuses a repository that is listed twice with different keys.
  if ! grep -qrsF "$repository" /etc/apt/sources.list.d; then
    echo "$kubernetes_source" >/etc/apt/sources.list.d/nodeyard-kubernetes.list
  fi
  set --
  for program in $missing; do set -- "$@" "$program=${release}-*"; done
  apt_install ${exact ? '--allow-downgrades --allow-change-held-packages ' : ''}"$@"
  apt-mark hold $missing
fi`;
}

// init.sh picks ARM programs if it finds "arm" or "aarch" anywhere in `uname -a`, which has the hostname and the
// kernel's name in it. So it is shown only the system and the processor.
const RUN_INIT = `sh -c 'uname() { [ "$*" != -a ] || set -- -sm; command uname "$@"; }; . ./init.sh' init.sh`;

function podNodeInit({ release }: ClusterVersion, { podNodeScript, podNodeRepository }: InstallSettings): string {
  const source = podNodeRepository ? ` --repository-url ${shellWord(podNodeRepository)}` : '';
  return `if ! { has containerd && has kubelet && has kubeadm; }; then
  folder=$(mktemp -d)
  download ${shellWord(podNodeScript)} "$folder"/init.sh
  (cd "$folder" && ${RUN_INIT} --kubernetes-version v${release}${source})
  rm -rf "$folder"
fi`;
}

/** Until kubeadm has configured it, the kubelet would start and fail every ten seconds. */
const HOLD_KUBELET = `mkdir -p /etc/systemd/system/kubelet.service.d
printf '%s\\n' '[Unit]' ConditionPathExists=/var/lib/kubelet/config.yaml >/etc/systemd/system/kubelet.service.d/20-nodeyard.conf`;

// kubeadm makes systemd reload its units, which is slow.
const START_RUNTIME = `if has containerd; then systemctl enable --no-reload --now containerd; fi
systemctl enable --no-reload kubelet`;

/** A standby has this file until its next boot, once it is ready for kubeadm at exactly this version. */
export const readyFile = ({ release }: ClusterVersion): string => `/run/nodeyard/ready-for-${release}`;

/** Makes a machine ready for kubeadm. It uses the network only for a program that is missing. */
export function kubeadmInstallScript(input: SeedInput, version: ClusterVersion, steps: (string | false)[]): string {
  if (input.platform === 'pod') return installScript(input, podNodeInit(version, input.install), START_RUNTIME);
  return installScript(
    input,
    input.class?.kubeletConfiguration?.failSwapOn !== false && SWAP_OFF,
    !steps.some(Boolean) && `if [ -e ${readyFile(version)} ] && [ -e /run/containerd/containerd.sock ]; then exit; fi`,
    KERNEL_SETTINGS,
    HOLD_KUBELET,
    containerdFromApt(input.install),
    kubeletFromApt(version, input),
    ...steps,
    START_RUNTIME,
  );
}
