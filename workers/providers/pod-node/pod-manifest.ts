import type { PodNodeClassSpec } from '../../../events/pod-node-class.ts';
import { toUnits } from '../../../events/quantity.ts';
import { digest } from '../../../shared/admission/digest.ts';
import type { Launch } from '../../../shared/store/machine-state.ts';
import type { KubePod } from '../../kubernetes/pod-watches.ts';

export const CONTAINER = 'pod-node';
export const MACHINE_ANNOTATION = 'nodeyard.dev/machine';

/** A privileged pod sees its host's drives, and cloud-init would let a seed on one of those override the pod's own. */
const CLOUD_CONFIG = { annotation: 'nodeyard.dev/cloud-config', text: 'datasource: {NoCloud: {fs_label: null}}' };
const CLOUD_CONFIG_FILE = '99-nodeyard-pod.cfg';

const SCRATCH_FOLDERS = {
  run: '/run',
  containerd: '/var/lib/containerd',
  kubelet: '/var/lib/kubelet',
  vcluster: '/var/lib/vcluster',
};

/** In the only units that the image understands. */
export interface PodSize {
  cpuMillis: number;
  memoryKi: number;
  pods: number;
}

interface PodRequest {
  name: string;
  hostname: string;
  secret: string;
  size: PodSize;
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

/** A pod's memory is not rounded to whole MiB, as a VM's is, so that a quota of N nodes holds N nodes. */
export function podSizeOf({ spec, size }: Launch): PodSize {
  const memory = spec.resources?.memory ?? size.type.capacity.memory ?? `${size.memoryMiB}Mi`;
  return { cpuMillis: size.cpuMillis, memoryKi: Math.ceil(toUnits(memory) / 1024), pods: size.pods };
}

/** Covers all of a class that a running pod cannot take on. */
export const classHashOf = ({ hostCluster, namespace, image, pod }: PodNodeClassSpec): string =>
  digest({ hostCluster, namespace, image, pod });

/** The pod that the pod-node image needs, with the class's overrides. */
export function podManifest(nodeClass: PodNodeClassSpec, request: PodRequest): KubePod {
  const { labels, annotations, imagePullPolicy, ...overrides } = nodeClass.pod;
  const { name, hostname, size } = request;
  const resources = { cpu: `${size.cpuMillis}m`, memory: `${size.memoryKi}Ki` };
  const scratch = Object.entries(SCRATCH_FOLDERS);
  const fieldRef = { fieldPath: `metadata.annotations['${CLOUD_CONFIG.annotation}']` };
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name,
      labels: { ...labels, 'app.kubernetes.io/name': CONTAINER, ...request.labels },
      annotations: { ...annotations, ...request.annotations, [CLOUD_CONFIG.annotation]: CLOUD_CONFIG.text },
    },
    spec: {
      // The host cluster checks the parts that the class's schema leaves open.
      ...(overrides as Partial<KubePod['spec']>),
      hostname: name === hostname ? undefined : hostname.split('.')[0],
      terminationGracePeriodSeconds: 1,
      // The node's workloads belong to another cluster, and must find no way into this one.
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      containers: [
        {
          name: CONTAINER,
          image: nodeClass.image,
          imagePullPolicy,
          securityContext: { privileged: true },
          env: [
            { name: 'PODNODE_CPU', value: resources.cpu },
            { name: 'PODNODE_MEMORY', value: resources.memory },
            { name: 'PODNODE_PODS', value: String(size.pods) },
          ],
          resources: { requests: resources, limits: resources },
          volumeMounts: [
            ...scratch.map(([volume, mountPath]) => ({ name: volume, mountPath })),
            {
              name: 'cloud-config',
              mountPath: `/etc/cloud/cloud.cfg.d/${CLOUD_CONFIG_FILE}`,
              subPath: CLOUD_CONFIG_FILE,
              readOnly: true,
            },
            { name: 'seed', mountPath: '/var/lib/cloud/seed/nocloud', readOnly: true },
          ],
        },
      ],
      volumes: [
        ...scratch.map(([volume]) => ({ name: volume, emptyDir: {} })),
        { name: 'cloud-config', downwardAPI: { items: [{ path: CLOUD_CONFIG_FILE, fieldRef }] } },
        { name: 'seed', secret: { secretName: request.secret, defaultMode: 0o400 } },
      ],
    },
  };
}
