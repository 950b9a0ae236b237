import { fixedAddresses } from '../../events/network.ts';
import type { Manifest, Resource } from '../../events/resources.ts';
import type { Ports } from '../commit.ts';
import type { InstanceType } from '../instance-types.ts';

/** The ports, and what the configuration offers a Machine. */
export interface AdmissionDeps extends Ports {
  /** Those that nodes may join. */
  clusters: string[];
  /** Those that may host pod-nodes; `clusters`, if absent. */
  hostClusters?: string[];
  /** Those with `objects: true`. */
  objectClusters?: string[];
  regions: string[];
  /** The profiles that a Device may name; any, if absent. */
  boardProfiles?: string[];
  instanceTypes: InstanceType[];
}

const PLACE = 'proxmox/';

const dependsOnRegions = (manifest: Manifest): boolean =>
  manifest.kind === 'MachinePool' ||
  manifest.kind === 'Cluster' ||
  (manifest.kind === 'Machine' &&
    Boolean(manifest.spec.region ?? manifest.spec.vmid ?? fixedAddresses(manifest.spec)[0]));

/** An API process reads no Proxmox credentials, so it takes the regions from what the workers last swept. */
export async function withRegions(deps: AdmissionDeps, ...manifests: Manifest[]): Promise<AdmissionDeps> {
  if (deps.regions.length > 0 || !manifests.some(dependsOnRegions)) return deps;
  const places = (await deps.store.names('Survey')).filter((place) => place.startsWith(PLACE));
  return { ...deps, regions: places.map((place) => place.slice(PLACE.length)) };
}

/** Adds the Clusters to those of the configuration. One that is being deleted takes nothing new. */
export async function withClusters(deps: AdmissionDeps, subject: Resource): Promise<AdmissionDeps> {
  // This spares most requests for a Machine a read.
  if (subject.kind === 'Machine' && (!subject.spec.cluster || deps.clusters.includes(subject.spec.cluster)))
    return deps;
  const names = (await deps.store.view('Cluster')).flatMap(({ resource: { metadata } }) =>
    metadata.deletionTimestamp ? [] : metadata.name,
  );
  const besides = (configured: string[]): string[] => [...new Set([...configured, ...names])];
  return { ...deps, clusters: besides(deps.clusters), hostClusters: besides(deps.hostClusters ?? deps.clusters) };
}
