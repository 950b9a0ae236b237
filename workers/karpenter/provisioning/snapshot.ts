import { isDeepStrictEqual } from 'node:util';
import type {
  V1DaemonSet,
  V1Namespace,
  V1PersistentVolume,
  V1PersistentVolumeClaim,
  V1PodDisruptionBudget,
  V1StorageClass,
} from '@kubernetes/client-node';
import type { NodeClassRef } from '../../../events/node-claim.ts';
import { nodePoolSpec } from '../../../events/node-pool.ts';
import { monotonicNow } from '../../../shared/clock.ts';
import type { Plain } from '../../../shared/kubernetes/client.ts';
import { type WatchCache, type WatchedObject, watchCollection } from '../../../shared/kubernetes/watch.ts';
import type { Labels } from '../../../shared/requirements.ts';
import type { KubeNode } from '../../cluster.ts';
import { isFinished, type Pod, unschedulableCondition } from '../../kubernetes/pod-traits.ts';
import { pathOf } from '../../mirror/objects.ts';
import type { Availability, Offering } from '../../providers/offerings.ts';
import type { KarpenterCluster, KarpenterDeps } from '../cluster/context.ts';
import { isOurClass, type KubeNodeClaim, type KubeNodePool } from '../cluster/objects.ts';
import { listUnsupported, type UnsupportedObject, warningAbout } from '../cluster/unsupported.ts';
import { chosenNodeOf, type Volumes } from '../packing/volumes.ts';
import type { KarpenterSettings } from '../settings.ts';

/** What a class can launch now, and where. */
export interface ClassOffer extends Availability {
  offerings: Offering[];
  /** Changes when the class does. */
  revision: string;
}

export const classKey = ({ kind, name }: NodeClassRef): string => `${kind}/${name}`;

/** All that provisioning and disruption decide from. */
export interface Snapshot {
  now: number;
  random(): number;
  batching: KarpenterSettings;
  /** When this process last saw the scheduler refuse a pod for the first time. */
  lastRefusalAt: number | undefined;
  /** Only the pools and claims of our classes. The pools' specs have their defaults filled in. */
  pools: KubeNodePool[];
  claims: KubeNodeClaim[];
  /** By `classKey`. */
  classes: ReadonlyMap<string, ClassOffer>;
  /** The claims whose VMs already count in their hosts' loads. */
  placedClaims: ReadonlySet<string>;
  nodes: KubeNode[];
  pods: Pod[];
  daemonSets: Plain<V1DaemonSet>[];
  podBudgets: Plain<V1PodDisruptionBudget>[];
  volumes: Volumes;
  namespaces: ReadonlyMap<string, Labels>;
  unsupported: UnsupportedObject[];
}

const PODS = '/api/v1/pods';
const UNSUPPORTED_AGE_MS = 10_000;
const POD_BUDGETS = '/apis/policy/v1/poddisruptionbudgets';

const podFields = (pod: Pod): unknown[] => {
  const { labels, annotations, deletionTimestamp } = pod.metadata ?? {};
  return [
    labels,
    annotations,
    deletionTimestamp,
    pod.spec?.nodeName,
    isFinished(pod),
    Boolean(unschedulableCondition(pod)),
  ];
};

/** Watches everything that a snapshot holds, and calls `onChange` for a change that may need another round. */
export function observe(karpenter: KarpenterCluster, onChange: (change: { isRefusal: boolean }) => void) {
  const { deps, cluster, stop } = karpenter;
  const caches = new Map<string, WatchCache<WatchedObject>>();
  let lastRefusalAt: number | undefined;
  function watch<T extends WatchedObject>(
    path: string,
    relevantFields: (object: T) => unknown,
    isRefused?: (object: T) => boolean,
  ): WatchCache<T> {
    const cache = watchCollection<T>(cluster.kube, path, {
      stop,
      onError: (error) => deps.log.warn({ cluster: cluster.name, path, err: error }, 'cannot follow a kind'),
      onChange(type, object, previous) {
        if (type === 'MODIFIED' && previous && isDeepStrictEqual(relevantFields(object), relevantFields(previous)))
          return;
        const isRefusal = Boolean(isRefused?.(object) && !(previous && isRefused(previous)));
        if (isRefusal) lastRefusalAt = deps.now();
        onChange({ isRefusal });
      },
    });
    caches.set(path, cache);
    return cache;
  }
  const pods = watch<Pod>(PODS, podFields, (pod) => Boolean(unschedulableCondition(pod)));
  const podBudgets = watch<Plain<V1PodDisruptionBudget>>(POD_BUDGETS, ({ status }) => status?.disruptionsAllowed);
  const daemonSets = watch<Plain<V1DaemonSet>>('/apis/apps/v1/daemonsets', ({ metadata }) => metadata?.generation);
  const volumeClaims = watch<Plain<V1PersistentVolumeClaim>>('/api/v1/persistentvolumeclaims', (claim) => [
    claim.spec,
    chosenNodeOf(claim),
  ]);
  const volumes = watch<Plain<V1PersistentVolume>>('/api/v1/persistentvolumes', ({ spec }) => spec?.nodeAffinity);
  const storageClasses = watch<Plain<V1StorageClass>>('/apis/storage.k8s.io/v1/storageclasses', () => undefined);
  const namespaces = watch<Plain<V1Namespace>>('/api/v1/namespaces', ({ metadata }) => metadata?.labels);
  karpenter.subscribe(() => onChange({ isRefusal: false }));

  let unsupported: { at: number; objects: UnsupportedObject[] } = { at: -Infinity, objects: [] };
  async function readUnsupported(maxAgeMs: number): Promise<UnsupportedObject[]> {
    if (monotonicNow() - unsupported.at < maxAgeMs) return unsupported.objects;
    const known = new Set(unsupported.objects.map(({ metadata }) => metadata.uid));
    unsupported = { at: monotonicNow(), objects: await listUnsupported(cluster.kube) };
    for (const object of unsupported.objects) {
      if (!known.has(object.metadata.uid)) deps.log.warn({ cluster: cluster.name }, warningAbout(object));
    }
    return unsupported.objects;
  }

  return {
    /** What has not been read yet, if anything. */
    unread: () => [...caches].find(([, cache]) => !cache.synced())?.[0],
    /** `server` lists anew the kinds that our own writes change, where the caches may lag behind. */
    async snapshot(source: 'caches' | 'server'): Promise<Snapshot> {
      const read = async <T>(path: string, cache: WatchCache<T>): Promise<T[]> =>
        source === 'caches' ? cache.items() : cluster.kube.list<T>(path);
      const [others, pools] = await Promise.all([
        readUnsupported(source === 'caches' ? UNSUPPORTED_AGE_MS : 0),
        read(pathOf('NodePool'), karpenter.nodePools).then(ourPools),
      ]);
      // In this order, a claim that is Initialized has its Node, and a Node has the pods that were bound to it.
      const claims = ourClaims(await read(pathOf('NodeClaim'), karpenter.nodeClaims));
      const refs = [
        ...pools.map(({ spec }) => spec.template.spec.nodeClassRef),
        ...claims.map(({ spec }) => spec.nodeClassRef),
      ];
      return {
        pools,
        claims,
        ...(await readClasses(deps, refs, claims)),
        nodes: await read<KubeNode>('/api/v1/nodes', cluster.nodes),
        pods: await read(PODS, pods),
        podBudgets: await read(POD_BUDGETS, podBudgets),
        daemonSets: daemonSets.items(),
        volumes: { claim: volumeClaims.get, volume: volumes.get, storageClass: storageClasses.get },
        namespaces: new Map(namespaces.items().map(({ metadata }) => [metadata?.name ?? '', metadata?.labels ?? {}])),
        unsupported: others,
        now: deps.now(),
        random: deps.random,
        batching: deps.batching,
        lastRefusalAt,
      };
    },
  };
}

/** A pool that does not pass our schema says so in its status, and is not used. */
const ourPools = (pools: KubeNodePool[]): KubeNodePool[] =>
  pools
    .flatMap((pool) => {
      const spec = nodePoolSpec.safeParse(pool.spec).data;
      return spec && isOurClass(spec.template.spec.nodeClassRef) ? { ...pool, spec } : [];
    })
    .sort((a, b) => a.metadata.name.localeCompare(b.metadata.name));

const ourClaims = (claims: KubeNodeClaim[]): KubeNodeClaim[] =>
  claims.filter(({ spec }) => isOurClass(spec.nodeClassRef));

/** What the classes can launch, and which claims already count in the load of their zone. */
export async function readClasses(
  { store, cloudProviders }: KarpenterDeps,
  refs: NodeClassRef[],
  claims: KubeNodeClaim[],
): Promise<Pick<Snapshot, 'classes' | 'placedClaims'>> {
  const machines = await store.view('Machine');
  const distinct = new Map(refs.filter(isOurClass).map((ref) => [classKey(ref), ref]));
  const offers = [...distinct].map(async ([key, { kind, name }]): Promise<[string, ClassOffer]> => {
    const provider = cloudProviders[kind];
    const nodeClass = (await store.get(kind, name))?.resource;
    const offerings = nodeClass ? provider.offerings(nodeClass) : [];
    const revision = nodeClass ? `${nodeClass.metadata.uid}/${nodeClass.metadata.generation}` : '';
    return [key, { ...(await provider.availability(name, machines)), offerings, revision }];
  });
  const placed = machines.flatMap((row) => {
    const { metadata, spec } = row.resource;
    return metadata.owner?.kind === 'NodeClaim' && cloudProviders[spec.classRef.kind].isPlaced?.(row)
      ? metadata.name
      : [];
  });
  // A claim that Karpenter launched has a running VM before it has a Machine.
  const launched = claims.filter(({ status }) => status?.providerID).map(({ metadata }) => metadata.name);
  return { classes: new Map(await Promise.all(offers)), placedClaims: new Set([...placed, ...launched]) };
}
