import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { labelValue } from '../../events/names.ts';
import { identityFromLabels, identityLabels, sameIdentity } from '../../shared/identity.ts';
import { haveSameTaints, taintId } from '../../shared/kubernetes/taints.ts';
import { type Cluster, type KubeNode, nodePath, patchNodeAsRead } from '../cluster.ts';
import { clusterNamed } from '../deps.ts';
import type { MachineRun } from './run.ts';

/** Remembers which labels and taints came from the spec, so that taking one out of the spec takes it off the Node. */
const MANAGED = 'nodeyard.dev/managed';
const managedKeys = z.object({ labels: z.array(z.string()), taints: z.array(z.string()) });

/** Templates written for Karpenter register with this taint, and expect it to go once the Node has its labels. */
const UNREGISTERED = 'karpenter.sh/unregistered:NoExecute';

export const clusterOf = (run: MachineRun): Cluster | undefined =>
  run.launch.spec.cluster ? clusterNamed(run.deps, run.launch.spec.cluster) : undefined;

/** Whether a Node is this launch's: true or false on evidence, undefined if there is none either way. */
export function isOurNode(run: MachineRun, node: KubeNode): boolean | undefined {
  const { nodeUid, vm } = run.launch;
  if (nodeUid && nodeUid === node.metadata?.uid) return true;
  const labelled = identityFromLabels(node.metadata?.labels);
  if (labelled) return sameIdentity(labelled, run.identity);
  if (!vm) return undefined;
  // Until the VM carries our marker, its Node is as foreign as it is.
  if (!vm.cloned) return false;
  const systemUUID = node.status?.nodeInfo?.systemUUID;
  if (systemUUID && vm.uuid) return systemUUID.toLowerCase() === vm.uuid.toLowerCase();
  const providerID = node.spec?.providerID;
  return providerID ? providerID === `proxmox://${vm.region}/${vm.vmid}` : undefined;
}

/** The launch's Node as the API server has it now, for changes that must not hit another's. */
export async function readOurNode(run: MachineRun): Promise<KubeNode | undefined> {
  const node = await clusterOf(run)?.kube.get<KubeNode>(nodePath(run.launch.hostname));
  return node && isOurNode(run, node) ? node : undefined;
}

export async function patchNode(
  run: MachineRun,
  node: KubeNode,
  patch: { metadata?: object; spec?: object },
): Promise<void> {
  const cluster = clusterOf(run);
  await run.intend();
  if (cluster) await patchNodeAsRead(cluster.kube, node, patch);
}

export function nodeLabels({ launch, machine, identity }: MachineRun): Record<string, string> {
  const { vm, size } = launch;
  const topology = vm && { 'topology.kubernetes.io/region': vm.region, 'topology.kubernetes.io/zone': vm.host };
  const derived = Object.entries({ ...topology, 'node.kubernetes.io/instance-type': size.type.name });
  return {
    ...Object.fromEntries(derived.filter(([, value]) => labelValue.safeParse(value).success)),
    ...machine.spec.labels,
    ...identityLabels(identity),
  };
}

function managedOn(node: KubeNode): z.infer<typeof managedKeys> {
  try {
    return managedKeys.parse(JSON.parse(node.metadata?.annotations?.[MANAGED] ?? ''));
  } catch {
    return { labels: [], taints: [] };
  }
}

/** Gives the Node the spec's labels and taints, and leaves those of others alone. */
export async function syncNode(run: MachineRun, node: KubeNode): Promise<void> {
  const { spec, metadata } = run.machine;
  const had = managedOn(node);
  const wanted = nodeLabels(run);
  const dropped = had.labels.filter((key) => !Object.hasOwn(wanted, key));

  // A NodeClaim's reconciler lifts Karpenter's taint itself, once the claim is Registered.
  const ours = [
    ...had.taints,
    ...spec.taints.map(taintId),
    ...(metadata.owner?.kind === 'NodeClaim' ? [] : [UNREGISTERED]),
  ];
  const present = node.spec?.taints ?? [];
  const taints = [...present.filter((taint) => !ours.includes(taintId(taint))), ...spec.taints];

  const managed = { labels: Object.keys(spec.labels).sort(), taints: spec.taints.map(taintId).sort() };
  const inStep =
    isDeepStrictEqual(had, managed) &&
    haveSameTaints(present, taints) &&
    Object.entries(wanted).every(([key, value]) => node.metadata?.labels?.[key] === value);
  if (inStep) return;
  const labels = { ...Object.fromEntries(dropped.map((key) => [key, null])), ...wanted };
  await patchNode(run, node, {
    metadata: { labels, annotations: { [MANAGED]: JSON.stringify(managed) } },
    spec: { taints },
  });
}

/** Takes our marks off a Node that is handed back. Its own labels and taints stay. */
export async function releaseNode(run: MachineRun): Promise<void> {
  const node = await readOurNode(run);
  if (!node) return;
  const labels = Object.fromEntries(Object.keys(identityLabels(run.identity)).map((key) => [key, null]));
  await patchNode(run, node, { metadata: { labels, annotations: { [MANAGED]: null } } });
}

export async function removeNode(run: MachineRun): Promise<void> {
  const node = await readOurNode(run);
  if (!node || node.metadata?.deletionTimestamp) return;
  await run.intend();
  await clusterOf(run)?.kube.delete(nodePath(run.launch.hostname), { preconditions: { uid: node.metadata?.uid } });
}
