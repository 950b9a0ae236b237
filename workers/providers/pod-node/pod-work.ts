import { INSTALLATION_LABEL, identityFromLabels, identityLabels, sameIdentity } from '../../../shared/identity.ts';
import type { KubeClient } from '../../../shared/kubernetes/client.ts';
import type { PodIntent, PodLaunchState, PodMachineState } from '../../../shared/store/machine-state.ts';
import { type ClusterDeps, clusterNamed } from '../../deps.ts';
import type { KubePod, PodWatch } from '../../kubernetes/pod-watches.ts';
import type { Timeouts } from '../../settings.ts';
import { currentMarks, requireMarks } from '../cluster-marks.ts';
import type { ProviderRun } from '../run.ts';
import { MACHINE_ANNOTATION } from './pod-manifest.ts';

export interface PodNodeDeps extends ClusterDeps {
  timeouts: Timeouts;
}

export interface PodState {
  machine: PodMachineState;
  launch: PodLaunchState;
}

export type PodRun = ProviderRun<PodState> & { deps: PodNodeDeps };

export type HostPlace = Pick<PodIntent, 'cluster' | 'namespace'>;

export interface Labelled {
  metadata?: KubePod['metadata'];
}

export function intentOf({ launch }: { launch: PodLaunchState }): PodIntent {
  if (!launch.pod) throw new Error('the launch has no pod');
  return launch.pod;
}

export const hostOf = (run: PodRun): KubeClient => clusterNamed(run.deps, intentOf(run).cluster).kube;

export const pathIn = ({ namespace }: Pick<HostPlace, 'namespace'>, plural: 'pods' | 'secrets'): string =>
  `/api/v1/namespaces/${namespace}/${plural}`;

export const podPath = (run: PodRun): string => `${pathIn(intentOf(run), 'pods')}/${intentOf(run).name}`;

export const describePod = ({ cluster, namespace, name }: PodIntent): string =>
  `pod ${namespace}/${name} in cluster "${cluster}"`;

export const isOurs = (run: PodRun, { metadata }: Labelled): boolean =>
  sameIdentity(identityFromLabels(metadata?.labels), run.identity);

/** The object as the host cluster has it now, if it carries this launch's labels. This comes before every change. */
export async function readOurs<T extends Labelled>(run: PodRun, path: string): Promise<T | undefined> {
  const found = await hostOf(run).get<T>(path);
  if (!found || isOurs(run, found)) return found;
  // Calling it gone would leak it, and calling it ours would go against whoever removed the labels.
  if (found.metadata?.uid === intentOf(run).uid && !run.machine.metadata.deletion?.keepInstance) {
    const labels = Object.entries(identityLabels(run.identity)).map((pair) => pair.join('='));
    throw new Error(
      `${describePod(intentOf(run))} has lost its labels, so nodeyard leaves it alone. Put them back: ${labels.join(' ')}`,
    );
  }
  return undefined;
}

/** The launch's pod. That it is missing counts only in the cluster that it was made in. */
export async function readOurPod(run: PodRun): Promise<KubePod | undefined> {
  const { cluster, clusterMarks } = intentOf(run);
  const pod = await readOurs<KubePod>(run, podPath(run));
  if (!pod) await requireMarks(clusterNamed(run.deps, cluster), clusterMarks);
  return pod;
}

/** Notes which cluster the pod is in. The caller has just seen it there. */
export async function noteHostCluster(run: PodRun): Promise<void> {
  const intent = intentOf(run);
  const clusterMarks = await currentMarks(clusterNamed(run.deps, intent.cluster), intent.clusterMarks);
  await run.save((draft) => Object.assign(intentOf(draft), { clusterMarks }));
}

/** The launch of a pod that was made for this Machine, and that a Store from a backup knows nothing of. */
export async function forgottenLaunch(deps: ClusterDeps, place: HostPlace, uid: string): Promise<string | undefined> {
  for (const { metadata } of (await watchHostPods(deps, place)).items()) {
    const owner = identityFromLabels(metadata?.labels);
    if (owner?.uid !== uid || metadata?.deletionTimestamp) continue;
    if (!(await deps.store.get('Tombstone', `${uid}/${owner.launch}`))) return owner.launch;
  }
  return undefined;
}

/** This installation's pods in one namespace. A change of one wakes its Machine. */
export function watchHostPods(deps: ClusterDeps, { cluster, namespace }: HostPlace): Promise<PodWatch> {
  return clusterNamed(deps, cluster).watchPods({
    namespace,
    labelSelector: `${INSTALLATION_LABEL}=${deps.installation}`,
    concerns({ metadata }) {
      const machine = metadata?.annotations?.[MACHINE_ANNOTATION];
      return machine ? `Machine/${machine}` : undefined;
    },
  });
}
