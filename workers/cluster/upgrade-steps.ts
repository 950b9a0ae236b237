import type { V1ConfigMap, V1DaemonSet, V1Deployment } from '@kubernetes/client-node';
import { parse } from 'yaml';
import type { KubeClient } from '../../shared/kubernetes/client.ts';
import { toYaml } from '../bootstrap/cloud-init/yaml-writer.ts';
import { kubeadmApi, V1BETA4 } from '../bootstrap/join/kubeadm.ts';
import { parseVersion } from '../bootstrap/join/method.ts';
import { applyManifests, type KubeObject } from './manifests.ts';

const KUBEADM_CONFIG = '/api/v1/namespaces/kube-system/configmaps/kubeadm-config';
const KUBE_PROXY = '/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy';
const CORE_DNS = '/apis/apps/v1/namespaces/kube-system/deployments/coredns';

/** The CoreDNS that kubeadm installs, by minor version, newest first. All of them read the Corefile of the oldest. */
const CORE_DNS_VERSIONS: [minor: number, tag: string][] = [
  [36, 'v1.14.2'],
  [35, 'v1.13.1'],
  [34, 'v1.12.1'],
  [33, 'v1.12.0'],
  [31, 'v1.11.3'],
];

const RBAC = 'rbac.authorization.k8s.io';
/** From 1.37 on, kubeadm gives the API server a certificate for kubelets that has no rights without this. */
const FIRST_MINOR_WITH_KUBELET_CLIENT_BINDING = 37;
const KUBELET_CLIENT_BINDING: KubeObject = {
  apiVersion: `${RBAC}/v1`,
  kind: 'ClusterRoleBinding',
  metadata: { name: 'kubeadm:apiserver-kubelet-client' },
  roleRef: { apiGroup: RBAC, kind: 'ClusterRole', name: 'system:kubelet-api-admin' },
  subjects: [{ apiGroup: RBAC, kind: 'User', name: 'kube-apiserver-kubelet-client' }],
};

/** Whether `kubeadm init` has run to its end, where it installs kube-proxy. Its Node appears well before that. */
export const initHasFinished = async (kube: KubeClient): Promise<boolean> => Boolean(await kube.get(KUBE_PROXY));

interface Component {
  extraArgs?: unknown;
  timeoutForControlPlane?: string | undefined;
}

interface ClusterConfiguration {
  apiVersion: string;
  kubernetesVersion: string;
  apiServer?: Component;
  controllerManager?: Component;
  scheduler?: Component;
  etcd?: { local?: Component };
}

/** Makes the control-plane nodes that join from now on run this version. What users have added to the settings stays. */
export async function prepareUpgrade(kube: KubeClient, version: string): Promise<void> {
  const target = parseVersion(version);
  if (target.minor >= FIRST_MINOR_WITH_KUBELET_CLIENT_BINDING) await applyManifests(kube, [KUBELET_CLIENT_BINDING]);

  const configMap = await kube.get<V1ConfigMap>(KUBEADM_CONFIG);
  const config: ClusterConfiguration | null = parse(configMap?.data?.ClusterConfiguration ?? '');
  if (!configMap || !config) {
    throw new Error('the cluster has no settings in the ConfigMap kube-system/kubeadm-config, which every join needs');
  }
  const kubernetesVersion = `v${target.release}`;
  if (config.kubernetesVersion === kubernetesVersion) return;
  if (kubeadmApi(target) === V1BETA4 && config.apiVersion !== V1BETA4) convertToV1beta4(config);
  const data = { ...configMap.data, ClusterConfiguration: toYaml({ ...config, kubernetesVersion }) };
  await kube.replace(KUBEADM_CONFIG, { ...configMap, data });
}

function convertToV1beta4(config: ClusterConfiguration): void {
  config.apiVersion = V1BETA4;
  for (const component of [config.apiServer, config.controllerManager, config.scheduler, config.etcd?.local]) {
    if (!component) continue;
    component.timeoutForControlPlane = undefined;
    component.extraArgs &&= Object.entries(component.extraArgs).map(([name, value]) => ({ name, value }));
  }
}

/** Raises kube-proxy and CoreDNS to what goes with this version. One that was removed, or is newer, is left alone. */
export async function upgradeAddons(kube: KubeClient, version: string): Promise<void> {
  const { minor, release } = parseVersion(version);
  await raiseImage(kube, KUBE_PROXY, 'kube-proxy', `v${release}`);
  const coreDns = CORE_DNS_VERSIONS.find(([since]) => minor >= since)?.[1];
  if (coreDns) await raiseImage(kube, CORE_DNS, 'coredns', coreDns);
}

async function raiseImage(kube: KubeClient, path: string, name: string, tag: string): Promise<void> {
  const workload = await kube.get<V1DaemonSet | V1Deployment>(path);
  const image = workload?.spec?.template.spec?.containers.find((container) => container.name === name)?.image;
  // An image that is pinned by its digest, or has a tag of another form, is its user's choice.
  const current = /:(v\d+\.\d+\.\d+)$/.exec(image ?? '')?.[1];
  if (!image || !current || current.localeCompare(tag, 'en', { numeric: true }) >= 0) return;
  const containers = [{ name, image: `${image.slice(0, -current.length)}${tag}` }];
  await kube.patch(path, { spec: { template: { spec: { containers } } } }, 'strategic');
}
