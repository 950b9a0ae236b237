// Removes what former members have left in the cluster's API: their Nodes, and the mirror pods of their static pods.

import type { V1Pod } from '@kubernetes/client-node';
import { numberInName } from '../../shared/cluster/members.ts';
import type { Cluster } from '../cluster.ts';
import type { ControlPlaneFacts } from './decide.ts';
import { isMemberNode } from './members.ts';
import type { ClusterRun } from './run.ts';

const SYSTEM_PODS = '/api/v1/namespaces/kube-system/pods';
const CONTROL_PLANE = 'tier=control-plane';

const isKnown = ({ members, view }: ControlPlaneFacts, name: string): boolean =>
  [...members, ...(view?.members ?? [])].some((member) => member.name === name);

/** Deletes the pods with these labels from the nodes that `isGone` names, and gives those nodes. */
async function deleteMirrorPods(
  { kube }: Cluster,
  labelSelector: string,
  isGone: (nodeName: string) => boolean,
): Promise<string[]> {
  const nodes: string[] = [];
  for (const { metadata, spec } of await kube.list<V1Pod>(SYSTEM_PODS, { labelSelector })) {
    if (!spec?.nodeName || !isGone(spec.nodeName)) continue;
    await kube.delete(`${SYSTEM_PODS}/${metadata?.name}`, { gracePeriodSeconds: 0 });
    nodes.push(spec.nodeName);
  }
  return nodes;
}

/** A restored snapshot holds the Nodes of the old control plane, and a forced deletion may leave one. */
export async function forgetStaleNodes(run: ClusterRun, api: Cluster, facts: ControlPlaneFacts): Promise<void> {
  for (const node of api.nodes.items()) {
    const name = node.metadata?.name ?? '';
    if (!isMemberNode(run.name, node) || isKnown(facts, name)) continue;
    await run.intend();
    await deleteMirrorPods(api, CONTROL_PLANE, (nodeName) => nodeName === name);
    await api.kube.delete(`/api/v1/nodes/${encodeURIComponent(name)}`);
  }
}

/**
 * A join finds etcd by its mirror pods. One outlasts its Node by a minute, and so may be in a snapshot. A join that
 * finds only that one waits for its etcd until it gives up.
 */
export async function forgetFormerEtcdPods(run: ClusterRun, api: Cluster, facts: ControlPlaneFacts): Promise<void> {
  const isFormer = (name: string): boolean =>
    numberInName(run.name, name) !== undefined && !isKnown(facts, name) && !api.nodes.get(name);
  await run.intend();
  const nodes = await deleteMirrorPods(api, `${CONTROL_PLANE},component=etcd`, isFormer);
  if (nodes.length > 0) run.log.info({ nodes }, 'removed the etcd mirror pods of former members');
}
