import type { PodNodeClassSpec } from '../../../events/pod-node-class.ts';
import { amend, erase, timestamp } from '../../../shared/commit.ts';
import { setCondition } from '../../../shared/conditions.ts';
import { hasStatus } from '../../../shared/kubernetes/client.ts';
import { messageOf } from '../../../shared/logger.ts';
import { again, type Outcome } from '../../../shared/queue/queue.ts';
import { type ClusterDeps, clusterNamed } from '../../deps.ts';
import type { Reconciler } from '../../runner.ts';
import { newLaunchId, sizeStatus } from '../placement.ts';
import type { Provider } from '../provider.ts';
import { type ProviderRun, showCondition } from '../run.ts';
import { allocatableCondition } from './allocatable.ts';
import { destroyPod, releasePod } from './destroy.ts';
import { ensurePod } from './ensure.ts';
import { inspectPod } from './inspect.ts';
import { refusalIn } from './pod-health.ts';
import { classHashOf, podManifest, podSizeOf } from './pod-manifest.ts';
import {
  forgottenLaunch,
  intentOf,
  type PodNodeDeps,
  type PodRun,
  type PodState,
  pathIn,
  watchHostPods,
} from './pod-work.ts';
import { deleteSeedSecret, emptySeedSecret } from './seed-secret.ts';
import { hostPlaces } from './survey.ts';

/** A launch has no `pod` until its class has been found, and has made nothing until then. */
export function podNodeProvider(deps: PodNodeDeps): Provider<PodState> {
  // A copy of the run would not show its later writes, so this object inherits from it.
  const withDeps = (run: ProviderRun<PodState>): PodRun => Object.create(run, { deps: { value: deps } });
  return {
    // The host cluster's own scheduler places the pod.
    schedule: async ({ machine }, size) => ({
      state: 'placed',
      launch: { id: await launchIdFor(deps, machine), size },
      status: sizeStatus(size),
    }),
    ensure: (run) => ensurePod(withDeps(run)),
    describe: ({ hostname }) => ({ name: `the pod of ${hostname}`, seedName: `the seed of ${hostname}` }),
    inspect: (run, freshness) => inspectPod(withDeps(run), freshness),
    destroy: async (run, permit) => (run.launch.pod ? destroyPod(withDeps(run), permit) : undefined),
    release: (run) => releasePod(withDeps(run)),
    places: () => hostPlaces(deps),
    reconcilers: { PodNodeClass: podNodeClassReconciler(deps) },

    preview: {
      async isCurrent(run) {
        const nodeClass = (await deps.store.get('PodNodeClass', run.launch.spec.classRef.name))?.resource.spec;
        return nodeClass && classHashOf(nodeClass) === run.launch.pod?.classHash;
      },
    },

    async obstacle({ machine }) {
      const nodeClass = (await deps.store.get('PodNodeClass', machine.spec.classRef.name))?.resource.spec;
      if (!nodeClass) return `there is no PodNodeClass "${machine.spec.classRef.name}"`;
      const { hostCluster: cluster, namespace } = nodeClass;
      const trouble = await watchHostPods(deps, { cluster, namespace }).then((pods) => pods.trouble(), messageOf);
      return trouble && `its successor's host cluster cannot be used: ${trouble}`;
    },

    async update(run) {
      const { hostname, spec } = run.launch;
      const pod = intentOf(run);
      const allocatable = run.cachedNode?.status?.allocatable;
      await run.save(showCondition(allocatableCondition(allocatable, podSizeOf(run.launch), { hostname, pod })));

      const nodeClass = (await deps.store.get('PodNodeClass', spec.classRef.name))?.resource.spec;
      if (!nodeClass || classHashOf(nodeClass) === pod.classHash) return undefined;
      return { reason: 'NodeClassDrift', message: `class "${spec.classRef.name}" changed` };
    },

    async removeSeed(run) {
      const { pod } = run.launch;
      if (pod) await (pod.doomed ? deleteSeedSecret : emptySeedSecret)(withDeps(run));
      return undefined;
    },
  };
}

/** A launch that has made a pod for this Machine goes on, since another would only wait for that pod to go. */
async function launchIdFor(deps: ClusterDeps, { metadata, spec }: ProviderRun['machine']): Promise<string> {
  const nodeClass = (await deps.store.get('PodNodeClass', spec.classRef.name))?.resource.spec;
  if (!nodeClass || !deps.clusters.has(nodeClass.hostCluster)) return newLaunchId();
  const place = { cluster: nodeClass.hostCluster, namespace: nodeClass.namespace };
  return (await forgottenLaunch(deps, place, metadata.uid)) ?? newLaunchId();
}

const TRIAL = 'nodeyard-trial';
const TRIAL_SIZE = { cpuMillis: 1000, memoryKi: 1024 * 1024, pods: 110 };
/** These depend on a Machine's size, and say nothing about its class. */
const SIZE_REFUSALS = ['QuotaExceeded', 'OutsideLimitRange'];

function podNodeClassReconciler(deps: ClusterDeps): Reconciler {
  return { concurrency: 4, reconcile: (name) => reconcile(deps, name) };
}

/** Shows whether the host cluster would take the class's pods. Running Machines need nothing of their class. */
async function reconcile(deps: ClusterDeps, name: string): Promise<Outcome> {
  const row = await deps.store.get('PodNodeClass', name);
  if (!row) return undefined;
  const { generation: observedGeneration, deletionTimestamp } = row.resource.metadata;
  if (deletionTimestamp) return erase(deps, row).then(() => undefined);

  const problem = await tryOut(deps, row.resource.spec);
  await amend(deps, row, ({ resource: { status } }) => {
    status.observedGeneration = observedGeneration;
    const ready = { type: 'Ready', holds: !problem, reason: 'Ready', ...problem, observedGeneration };
    setCondition(status, ready, timestamp(deps));
  });
  return problem && again(5000, problem.message);
}

/** A dry run passes through authorization and every admission check, and stores nothing. */
async function tryOut(
  deps: ClusterDeps,
  spec: PodNodeClassSpec,
): Promise<{ reason: string; message: string } | undefined> {
  const request = { name: TRIAL, hostname: TRIAL, secret: TRIAL, size: TRIAL_SIZE, labels: {}, annotations: {} };
  try {
    const { kube } = clusterNamed(deps, spec.hostCluster);
    await kube.create(`${pathIn(spec, 'pods')}?dryRun=All`, podManifest(spec, request));
    return undefined;
  } catch (error) {
    // A name is found to be taken only after admission.
    if (hasStatus(error, 409)) return undefined;
    const refusal = refusalIn(error, spec.namespace);
    if (!refusal) return { reason: 'HostClusterUnreachable', message: messageOf(error) };
    if (SIZE_REFUSALS.includes(refusal.reason)) return undefined;
    return { reason: refusal.reason, message: `a trial pod in cluster "${spec.hostCluster}" ${refusal.message}.` };
  }
}
