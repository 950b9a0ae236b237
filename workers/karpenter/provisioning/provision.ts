import { unschedulableCondition } from '../../kubernetes/pod-traits.ts';
import { clockTime } from '../cluster/objects.ts';
import { warningAbout } from '../cluster/unsupported.ts';
import type { NewNodeClaim, Plan } from '../packing/plan.ts';
import type { PodData } from '../packing/pod-data.ts';
import { launchNodes } from './launches.ts';
import { digestOf, isLeaving, nextNodeAt, nodesOf, type Round, scheduleRound, tellPod } from './round.ts';
import { planEmptyNodes, simulate } from './simulate.ts';

/** A round follows a change within this time, even in a large cluster. */
const ROUND_DELAY_MS = 5000;
/** A pod that seems to fit an existing node gets a warning if it is still unbound after this long. */
const UNBOUND_WARNING_MS = 60_000;
/** The most nodes that a static pool launches in one round. */
const MAX_AT_ONCE = 200;

/** Plans for the pods that the scheduler refused and those whose nodes are leaving. */
export function planForPods(round: Round): Plan {
  const { cluster, state } = round;
  const unschedulable = cluster.unschedulable.filter(({ uid }) => {
    const useless = state.uselessNodes[uid];
    if (!useless || nextNodeAt(useless) <= cluster.now) return true;
    const message = `${useless.count} nodes were made for this pod, and the scheduler used none. No more are made until ${clockTime(nextNodeAt(useless))}, or until a NodePool or class changes. The scheduler's own Event says what the pod lacks`;
    tellPod(round, uid, { type: 'Warning', reason: 'FailedScheduling', message });
    return false;
  });
  const moving = [...cluster.stateNodes.values()]
    .filter((stateNode) => isLeaving(round, stateNode))
    .flatMap(({ reschedulable }) => reschedulable);
  const plan = simulate(round, [...unschedulable, ...moving]);
  for (const pod of unschedulable) report(round, pod, plan);
  return plan;
}

function report(round: Round, pod: PodData, { unplaced, placed }: Plan): void {
  const { cluster } = round;
  const warn = (message: string): void =>
    tellPod(round, pod.uid, { type: 'Warning', reason: 'FailedScheduling', message });
  const reason = unplaced.get(pod);
  const overlay = cluster.unsupported.find(({ kind }) => kind === 'NodeOverlay');
  if (reason) warn(`No node is made for this pod: ${reason}${overlay ? `. ${warningAbout(overlay)}` : ''}`);
  const node = placed.get(pod);
  const refusal = unschedulableCondition(cluster.podByUid.get(pod.uid) ?? {});
  const isOverdue =
    node &&
    round.state.launches.length === 0 &&
    Date.parse(refusal?.lastTransitionTime ?? '') < cluster.now - UNBOUND_WARNING_MS;
  if (isOverdue) {
    const cause = refusal?.message ? `. The scheduler says: ${refusal.message}` : '';
    warn(`No node is made for this pod: by all that nodeyard models, it fits ${node}${cause}`);
  }
}

/** Launches the plan's new nodes once the batch is complete. True if there are any, now or soon. */
export function provision(round: Round, plan: Plan): boolean {
  const { cluster, state } = round;
  // A pod gets no second node while its first is on the way.
  const served = new Set(state.launches.flatMap(({ pods }) => pods));
  const isServed = ({ uid }: PodData): boolean => served.has(uid);
  const unserved = plan.newNodeClaims.some(({ pods }) => pods.some(isServed))
    ? replan(round, plan, isServed)
    : plan.newNodeClaims;
  if (unserved.length === 0) {
    state.batch = undefined;
    return false;
  }
  const pods = digestOf(unserved.flatMap((node) => node.pods.map(({ uid }) => uid)));
  if (state.batch?.pods !== pods) {
    const changedAt = batchChangedAt(round);
    state.batch = { pods, since: state.batch?.since ?? changedAt, changedAt };
  }
  const { batchIdleDuration, batchMaxDuration } = cluster.batching;
  const due = Math.min(state.batch.changedAt + batchIdleDuration, state.batch.since + batchMaxDuration);
  scheduleRound(round, due, 'more pods may come');
  if (cluster.now < due) return true;
  state.batch = undefined;
  launchNodes(round, unserved);
  noteUndoneConsolidation(round, unserved);
  return true;
}

/** If a new pod has changed the batch, the wait counts from that pod, and not from the round that found it. */
function batchChangedAt({ cluster: { lastRefusalAt = 0, now }, state }: Round): number {
  const isNew = lastRefusalAt > Math.max(state.batch?.changedAt ?? 0, now - ROUND_DELAY_MS);
  return isNew ? Math.min(lastRefusalAt, now) : now;
}

function replan(round: Round, { newNodeClaims, placed }: Plan, isServed: (pod: PodData) => boolean): NewNodeClaim[] {
  const rest = newNodeClaims.flatMap(({ pods }) => pods).filter((pod) => !isServed(pod));
  if (rest.length === 0) return [];
  return simulate(round, [...placed.keys(), ...rest]).newNodeClaims.filter(({ pods }) => !pods.every(isServed));
}

/** Workloads that need a new node right after their consolidation show that it failed, so the next one backs off. */
function noteUndoneConsolidation({ cluster, state }: Round, nodes: NewNodeClaim[]): void {
  const owners = state.moved?.owners ?? [];
  if (!nodes.some(({ pods }) => pods.some(({ owner }) => owner && owners.includes(owner)))) return;
  state.regret = { count: (state.regret?.count ?? 0) + 1, at: cluster.now };
  state.moved = undefined;
}

/** Launches nodes for the first static pool that has fewer than its `replicas`. True if it launched any. */
export function scaleUpStaticPools(round: Round): boolean {
  const { cluster, state } = round;
  return cluster.pools.some((pool) => {
    const staying = nodesOf(cluster, pool).filter((stateNode) => !isLeaving(round, stateNode));
    const unseen = state.launches.filter(
      (each) => each.pool === pool.metadata.name && !cluster.stateNodes.has(each.claim),
    );
    const missing = (pool.spec.replicas ?? 0) - staying.length - unseen.length;
    if (missing <= 0) return false;
    const { nodes, lack } = planEmptyNodes(round, pool, Math.min(missing, MAX_AT_ONCE));
    if (lack)
      round.events.push({
        about: pool,
        type: 'Warning',
        reason: 'ReplicasMissing',
        message: `Cannot reach ${pool.spec.replicas} replicas. ${lack}`,
      });
    return launchNodes(round, nodes).length > 0;
  });
}
