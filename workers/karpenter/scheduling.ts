import { isDeepStrictEqual } from 'node:util';
import pLimit from 'p-limit';
import { monotonicNow } from '../../shared/clock.ts';
import { commit, wake } from '../../shared/commit.ts';
import { hasStatus } from '../../shared/kubernetes/client.ts';
import { messageOf } from '../../shared/logger.ts';
import { again, type Outcome } from '../../shared/queue/queue.ts';
import type { Key } from '../../shared/store/records.ts';
import type { SchedulingState } from '../../shared/store/scheduling-state.ts';
import type { Store } from '../../shared/store/store.ts';
import { pathOf } from '../mirror/objects.ts';
import type { Reconcilers } from '../runner.ts';
import type { KarpenterCluster } from './cluster/context.ts';
import { warningAbout } from './cluster/unsupported.ts';
import { trackActivity } from './disruption/candidates.ts';
import { disrupt } from './disruption/disrupt.ts';
import { type Patch, statusPatches, taintPatches } from './disruption/patches.ts';
import { reviewRemovals } from './disruption/removals.ts';
import type { ClaimManifest } from './provisioning/claim-manifest.ts';
import { clusterStateOf } from './provisioning/cluster-state.ts';
import { reviewLaunches } from './provisioning/launches.ts';
import { planForPods, provision, scaleUpStaticPools } from './provisioning/provision.ts';
import { afterGap, emptyState, type Round, scheduleRound } from './provisioning/round.ts';
import { observe, type Snapshot } from './provisioning/snapshot.ts';

/** Changes are gathered for this long, or for longer in a cluster so large that a round takes its time. */
const DEBOUNCE_MS = 250;
/** The search for underutilized nodes pauses at least this long, and ten times as long as it took. */
const REST_MS = 2000;
const EVENTS_AT_ONCE = 4;
const CLUSTERS_AT_ONCE = 8;

const keyFor = (cluster: string): Key => `Scheduling/${cluster}`;

/** Provisioning and disruption, under one key for each cluster. A cluster that is added leaves again at its `stop`. */
export function scheduling(clusters: KarpenterCluster[] = []) {
  const runs = new Map<string, () => Promise<Outcome>>();
  function add(karpenter: KarpenterCluster): void {
    runs.set(karpenter.cluster.name, scheduler(karpenter));
    karpenter.stop.addEventListener('abort', () => runs.delete(karpenter.cluster.name));
  }
  clusters.forEach(add);
  const reconcile = async (name: string): Promise<Outcome> => runs.get(name)?.();
  const reconcilers: Reconcilers = { Scheduling: { concurrency: CLUSTERS_AT_ONCE, reconcile } };
  return { reconcilers, add, keys: () => [...runs.keys()].map(keyFor) };
}

function scheduler(karpenter: KarpenterCluster): () => Promise<Outcome> {
  const { deps, cluster, stop } = karpenter;
  const sendEvent = pLimit(EVENTS_AT_ONCE);
  let waking: { at: number; timer: NodeJS.Timeout } | undefined;
  let restUntil = 0;
  let lastRoundMs = 0;
  const observer = observe(karpenter, ({ isRefusal }) => {
    // A pod's batch may end sooner than changes are gathered.
    const { batchIdleDuration, batchMaxDuration } = deps.batching;
    const gatherMs = isRefusal ? Math.min(DEBOUNCE_MS, batchIdleDuration, batchMaxDuration) : DEBOUNCE_MS;
    wakeWithin(Math.max(gatherMs, Math.min(3 * lastRoundMs, 3000)));
  });

  function wakeWithin(ms: number): void {
    const at = monotonicNow() + ms;
    if (waking && waking.at <= at) return;
    clearTimeout(waking?.timer);
    const timer = setTimeout(() => {
      waking = undefined;
      if (!stop.aborted) void wake(deps, [keyFor(cluster.name)]);
    }, ms);
    waking = { at, timer: timer.unref() };
  }
  stop.addEventListener('abort', () => sendEvent.clearQueue());

  /**
   * Decides from the caches first. They may lag, so a round that would change nodes is decided again from the server.
   */
  async function nextRound(before: SchedulingState): Promise<Round> {
    const snapshot = await observer.snapshot('caches');
    const began = monotonicNow();
    const withConsolidation = began >= restUntil;
    const trial = decide(snapshot, before, { withConsolidation });
    lastRoundMs = monotonicNow() - began;
    if (changesNodes(trial, before)) return decide(await observer.snapshot('server'), before, { withConsolidation });
    if (withConsolidation) restUntil = monotonicNow() + Math.max(REST_MS, 10 * lastRoundMs);
    else scheduleRound(trial, snapshot.now + restUntil - began, 'underused nodes have not been looked for');
    return trial;
  }

  return async () => {
    // The end of a pause wakes this key only in the process that saw it, so poll as well.
    const whyPaused = karpenter.whyPaused();
    if (whyPaused) return again(10_000, whyPaused);
    const unread = observer.unread();
    if (unread) return again(500, `${unread} is not yet read from ${cluster.kube.server}`);

    const row = await deps.store.get('Scheduling', cluster.name);
    // A deleted Cluster removes this record before its connection ends, and no round may make it again.
    if (!row && cluster.managed && (await isDeleted(deps.store, cluster.name))) return undefined;
    const before = row?.resource.data ?? emptyState();
    const round = await nextRound(afterGap(before, deps.now()));
    const data: SchedulingState = JSON.parse(JSON.stringify(round.state));
    // The write fails if another worker has decided meanwhile, and then nothing is done twice.
    if (!isDeepStrictEqual(data, before) || round.remove.length > 0) {
      await commit(deps, row, {
        resource: { kind: 'Scheduling', metadata: { name: cluster.name }, data },
        private: {},
      });
    }
    await carryOut(karpenter, round);
    // Thousands of Events must not hold up the next batch.
    for (const { about, type, reason, message } of round.events) {
      void sendEvent(() => karpenter.recordEvent(about, type, reason, message));
    }
    const { pools, claims } = round.cluster;
    if (!round.next || pools.length + claims.length === 0) return undefined;
    return again(Math.max(0, round.next.at - deps.now()), round.next.reason);
  };
}

async function isDeleted(store: Store, cluster: string): Promise<boolean> {
  const row = await store.get('Cluster', cluster);
  return !row || Boolean(row.resource.metadata.deletionTimestamp);
}

const changesNodes = (round: Round, before: SchedulingState): boolean =>
  round.remove.length + taintPatches(round).length > 0 ||
  JSON.stringify([round.state.launches, round.state.removals]) !== JSON.stringify([before.launches, before.removals]);

/** No watch event tells of a change in the hosts' room, or of a budget's schedule beginning. */
const POLL_MS = 10_000;

/**
 * Decides what to do next in a cluster, as a pure function. A round begins only one kind of change, and the next round
 * sees its effect. So provisioning and disruption never count on the same room.
 */
export function decide(snapshot: Snapshot, before: SchedulingState, options: { withConsolidation: boolean }): Round {
  const cluster = clusterStateOf(snapshot);
  const round: Round = { cluster, state: structuredClone(before), create: [], remove: [], events: [], next: undefined };
  for (const about of cluster.unsupported) {
    round.events.push({ about, type: 'Warning', reason: 'NotSupported', message: warningAbout(about) });
  }
  reviewLaunches(round);
  trackActivity(round);
  const plan = planForPods(round);
  const isBusy =
    reviewRemovals(round, plan) ||
    scaleUpStaticPools(round) ||
    provision(round, plan) ||
    round.remove.length > 0 ||
    disrupt(round, plan, options);
  scheduleRound(
    round,
    cluster.now + (isBusy ? 1000 : POLL_MS),
    isBusy ? 'nodes are changing' : 'pools are kept in step with pods',
  );
  return round;
}

const CALLS_AT_ONCE = 8;

/** Makes a round's changes in the cluster. Its state has been saved before, so a crash loses nothing. */
async function carryOut(
  { cluster: { kube, name: cluster }, deps, recordEvent }: KarpenterCluster,
  round: Round,
): Promise<void> {
  const limit = pLimit(CALLS_AT_ONCE);

  /** False if the object has changed or gone meanwhile. */
  const patch = ({ path, body }: Patch): Promise<boolean> =>
    kube.patch(path, body, 'merge').then(
      () => true,
      (error: unknown) => (hasStatus(error, 404, 409) ? false : Promise.reject(error)),
    );

  /** A claim that does not appear counts as a failed launch, so its pool backs off. */
  async function create(claim: ClaimManifest): Promise<void> {
    const { name, ownerReferences } = claim.metadata;
    try {
      await kube.create(pathOf('NodeClaim'), claim);
      deps.log.info({ cluster, claim: name, requests: claim.spec.resources.requests }, 'created a NodeClaim');
    } catch (error) {
      deps.log.warn({ cluster, claim: name, err: error }, 'cannot create a NodeClaim');
      for (const { apiVersion, kind, ...metadata } of ownerReferences) {
        await recordEvent({ apiVersion, kind, metadata }, 'Warning', 'ClaimRefused', messageOf(error));
      }
    }
  }

  const tainted = await limit.map(taintPatches(round), patch);
  await limit.map(round.create, create);
  // Drain only once every leaving node is tainted, or evicted pods could land on one. The next round tries again.
  const removed = tainted.every(Boolean) ? round.remove : round.remove.filter(({ initialized }) => !initialized);
  await limit.map(statusPatches(round), patch);
  await limit.map(removed, async ({ name, claim }) => {
    await kube.delete(pathOf('NodeClaim', name), { preconditions: { uid: claim.metadata.uid } });
    deps.log.info({ cluster, claim: name }, 'deleted a NodeClaim');
  });
}
