import type { InstanceType } from '../../../shared/instance-types.ts';
import type { Cluster } from '../../cluster.ts';
import { KARPENTER_KINDS } from '../../mirror/objects.ts';
import { type MirrorDeps, openMirror } from '../../mirror/watch.ts';
import type { CloudProviders } from '../../providers/offerings.ts';
import type { Providers } from '../../providers/provider.ts';
import type { KarpenterSettings } from '../settings.ts';
import { LEASE_NAMES, watchLeaderLease } from './leader-lease.ts';
import type { KubeNodeClaim, KubeNodePool } from './objects.ts';

export interface KarpenterDeps extends MirrorDeps {
  /** In [0, 1). */
  random(): number;
  batching: KarpenterSettings;
  instanceTypes: InstanceType[];
  cloudProviders: CloudProviders;
  /** They tell which Node is a Machine's. */
  providers: Providers;
}

/** A cluster in which nodeyard takes Karpenter's place. */
export type KarpenterCluster = ReturnType<typeof openKarpenterCluster>;

export function openKarpenterCluster(deps: KarpenterDeps, cluster: Cluster, stop: AbortSignal) {
  const onError = (err: unknown): void =>
    deps.log.warn({ cluster: cluster.name, err }, "cannot follow Karpenter's Lease");
  const leases = LEASE_NAMES.map((name) => watchLeaderLease(cluster.kube, name, { now: deps.now, onError, stop }));
  const mirror = openMirror(deps, cluster, {
    title: 'Karpenter objects',
    kinds: KARPENTER_KINDS,
    essential: ['NodePool', 'NodeClaim'],
    obstacle: () =>
      cluster.nodes.synced()
        ? leases.map((objects) => objects()).find(Boolean)
        : `Its objects are not yet read from ${cluster.kube.server}`,
    stop,
  });

  return {
    ...mirror,
    deps,
    /** Every pool and claim, other providers' too. */
    nodePools: mirror.cache<KubeNodePool>('NodePool'),
    nodeClaims: mirror.cache<KubeNodeClaim>('NodeClaim'),
    stop,
    recordEvent: cluster.recordEvent,
    /** When this process last reconciled each claim. */
    lastReconciledAt: new Map<string, number>(),
  };
}
