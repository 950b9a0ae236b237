// The join method and Kubernetes version that Machines want, for whatever prepares an instance ahead of them.

import pTimeout from 'p-timeout';
import { classOptions } from '../events/class-options.ts';
import { compareVersions, skewFault } from '../events/kubernetes-version.ts';
import type { MachineSpec } from '../events/machine.ts';
import { effectiveJoin, type JoinFields, type JoinMode, joinInStore } from '../shared/join.ts';
import { writtenMembers } from '../shared/pool/members.ts';
import type { NodeSoftware } from '../shared/store/machine-state.ts';
import type { Store } from '../shared/store/store.ts';
import { parseVersion } from './bootstrap/join/method.ts';
import { methodOf } from './bootstrap/join/methods.ts';
import type { ClusterDeps } from './deps.ts';
import { MissingSecretError, readClassSecrets } from './secrets.ts';

type Fields = JoinFields & Pick<MachineSpec, 'kubernetesVersion'>;

interface Wisher extends Fields {
  isControlPlane?: boolean;
}

export const isSameSoftware = (a: NodeSoftware | undefined, b: NodeSoftware | undefined): boolean =>
  a?.join === b?.join && a?.version === b?.version;

/** A Cluster that has no API yet will have the version of its spec. */
async function versionOfCluster({ store, clusters }: ClusterDeps, name: string): Promise<string | undefined> {
  const cluster = clusters.get(name);
  const known = cluster?.managed?.settledVersion() ?? (cluster && (await cluster.joinDetails()).version);
  return known ?? (await store.get('Cluster', name))?.resource.spec.version;
}

/** A class in a cluster keeps its user-data there, where the Store cannot see that it turns the default join off. */
async function joinOf(deps: ClusterDeps, fields: JoinFields): Promise<JoinMode> {
  const { mode, byDefault } = await joinInStore(deps.store, fields);
  const nodeClass = (await deps.store.get(fields.classRef.kind, fields.classRef.name))?.resource;
  if (mode === 'none' || !byDefault || nodeClass?.kind !== 'ProxmoxNodeClass' || !nodeClass.metadata.home) return mode;
  const secrets = await readClassSecrets(deps, nodeClass).catch((error: unknown) => {
    if (error instanceof MissingSecretError) return undefined;
    throw error;
  });
  return effectiveJoin(fields, secrets?.templates['user-data']).mode;
}

/** What a launch would install now, if nodeyard joins it. It throws if the cluster cannot be asked. */
export async function softwareOf(deps: ClusterDeps, wisher: Wisher): Promise<NodeSoftware | undefined> {
  const { cluster, kubernetesVersion, isControlPlane } = wisher;
  if (isControlPlane) return kubernetesVersion ? { join: 'kubeadm', version: kubernetesVersion } : undefined;
  const mode = await joinOf(deps, wisher);
  const ofCluster = cluster && mode !== 'none' ? await versionOfCluster(deps, cluster) : undefined;
  if (!ofCluster) return undefined;
  return { join: methodOf(mode, ofCluster), version: parseVersion(kubernetesVersion ?? ofCluster).release };
}

/** An owner speaks for its Machines, whose own specs may be on their way out. */
async function usersOf(store: Store, classRef: Fields['classRef']): Promise<Wisher[]> {
  const users: Wisher[] = [];
  for (const { resource, private: state } of await store.view('Machine')) {
    if (!resource.metadata.owner && !resource.metadata.deletionTimestamp && !state.failure)
      users.push({ ...resource.spec, userData: state.userData });
  }
  for (const { resource, private: state } of await store.view('MachinePool')) {
    // A pool that is scaled to zero may grow at any time.
    const spec = { ...resource.spec, replicas: 1 };
    users.push(...writtenMembers({ ...resource, spec }, state).values());
  }
  for (const { resource } of await store.view('NodePool')) {
    const { kind, name } = resource.spec.template.spec.nodeClassRef;
    if (kind === classRef.kind) users.push({ classRef: { ...classRef, name }, cluster: resource.metadata.home });
  }
  for (const { resource } of await store.view('Cluster')) {
    const { controlPlane, version } = resource.spec;
    users.push({ classRef: controlPlane.template.classRef, kubernetesVersion: version, isControlPlane: true });
  }
  return users.filter((user) => user.classRef.kind === classRef.kind && user.classRef.name === classRef.name);
}

export interface WantedSoftware extends NodeSoftware {
  /** A Cluster's control plane is among those that want it. */
  forControlPlane: boolean;
  /** It is a later patch than the cluster's own, and so may not exist. */
  isAhead: boolean;
}

/** A version that its cluster rules out is never launched, so the cluster's own stands in for it. */
async function wishOf(deps: ClusterDeps, wisher: Wisher): Promise<WantedSoftware | undefined> {
  const software = await softwareOf(deps, wisher);
  if (!software) return undefined;
  const ofCluster = (wisher.cluster && (await versionOfCluster(deps, wisher.cluster))) || software.version;
  const version = skewFault(software.version, ofCluster) ? parseVersion(ofCluster).release : software.version;
  const isAhead = compareVersions(version, ofCluster) > 0;
  return { join: software.join, version, isAhead, forControlPlane: Boolean(wisher.isControlPlane) };
}

interface Wishes {
  /** The newest is first. */
  wanted: WantedSoftware[];
  /** The clusters that could not be asked, and for which `wanted` may therefore lack something. */
  unasked: string[];
}

/** What a class's Machines, pools, NodePools and Clusters want, or `possible` if it has none. */
export interface ClassSoftware extends Wishes {
  /** What a plain Machine of the class would want in each cluster. */
  possible: Wishes;
}

/** One slow cluster must not hold up a class. Its answer is there for the next question. */
const PATIENCE = { milliseconds: 2000 };

/** The join methods and Kubernetes versions that a class's Machines want. */
export async function softwareOfClass(deps: ClusterDeps, classRef: Fields['classRef']): Promise<ClassSoftware> {
  async function distinct(wishers: Wisher[]): Promise<Wishes> {
    const unasked = new Set<string>();
    const keyOf = ({ cluster, join, kubernetesVersion, userData, isControlPlane }: Wisher): string =>
      [cluster, join, kubernetesVersion, Boolean(userData), isControlPlane].join();
    const found: WantedSoftware[] = [];
    const asks = [...new Map(wishers.map((wisher) => [keyOf(wisher), wisher])).values()].map(async (wisher) => {
      const software = await pTimeout(wishOf(deps, wisher), PATIENCE).catch(
        () => void unasked.add(wisher.cluster ?? ''),
      );
      if (!software) return;
      const known = found.find((each) => isSameSoftware(each, software));
      if (!known) return void found.push(software);
      known.forControlPlane ||= software.forControlPlane;
      known.isAhead &&= software.isAhead;
    });
    await Promise.all(asks);
    found.sort((a, b) => compareVersions(b.version, a.version) || a.join.localeCompare(b.join));
    return { wanted: found, unasked: [...unasked].sort() };
  }

  const connected = [...deps.clusters.values()].flatMap(({ name, settings }) => (settings.hostOnly ? [] : name));
  const clusters = [...connected, ...(await deps.store.names('Cluster'))];
  const users = await usersOf(deps.store, classRef);
  const [used, possible] = await Promise.all([
    distinct(users),
    distinct(clusters.map((cluster) => ({ classRef, cluster }))),
  ]);
  const { warm, warmState } = classOptions(
    (await deps.store.get(classRef.kind, classRef.name))?.resource.metadata.annotations,
  );
  // Standbys serve only Machines that join, so the class prepares for those although none of its present ones does.
  const awaitsJoins = warm > 0 && warmState === 'running' && used.wanted.length + used.unasked.length === 0;
  return { ...(users.length === 0 || awaitsJoins ? possible : used), possible };
}

/**
 * What a class's warm VMs are made for: the newest kubeadm that is wanted, and if possible one that is known to exist.
 * `present` is what they have now. A cluster that cannot be asked may still want that, so only a newer one replaces it.
 */
export function softwareForWarm({ wanted, unasked }: ClassSoftware, present?: NodeSoftware): NodeSoftware | undefined {
  const ofKubeadm = wanted.filter(({ join }) => join === 'kubeadm');
  const chosen = ofKubeadm.find(({ isAhead }) => !isAhead) ?? ofKubeadm[0] ?? wanted[0];
  const isNewer = present && chosen?.join === 'kubeadm' && compareVersions(chosen.version, present.version) > 0;
  return present && unasked.length > 0 && !isNewer ? present : chosen;
}
