// Keeps a class's bakes: one for each copy of its template and each Kubernetes version that its Machines want.

import { classOptions } from '../../../../events/class-options.ts';
import { compareVersions } from '../../../../events/kubernetes-version.ts';
import { machineSpec } from '../../../../events/machine.ts';
import type { ProxmoxNodeClass } from '../../../../events/resources.ts';
import { BAKE_LABEL, isBake, isBaked } from '../../../../shared/bakes.ts';
import { commit, timestamp } from '../../../../shared/commit.ts';
import { formatZone } from '../../../../shared/providers/proxmox-hosts.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { Resources } from '../../../../shared/store/records.ts';
import { findIn, machinesByOwner, type Row } from '../../../../shared/store/store.ts';
import {
  type ClassSoftware,
  isSameSoftware,
  softwareForWarm,
  softwareOfClass,
  type WantedSoftware,
} from '../../../wanted-software.ts';
import { isWarm } from '../../run.ts';
import type { ProxmoxDeps } from '../deps.ts';
import { bakeDiskGiB, bakesFor, baseOf, isCopyOf, newestFirst, standsFor } from './bake-choice.ts';
import { type BakeNeed, showBakes } from './bake-status.ts';
import {
  type BackOff,
  backOffOf,
  hasChangedSince,
  hasFailed,
  hasLostHost,
  NO_BACK_OFF,
  ownMachine,
  remove,
  stageTime,
} from './own-machines.ts';
import type { Zone } from './resolve-class.ts';

type MachineRow = Row<'Machine'>;

/** The most that are baked at a time, since anybody who may ask for a Machine can name a version. */
const MAX_VERSIONS = 4;
/** The pause after a failed bake is this many times `inventoryAge`, and doubles with each further failure. */
const FIRST_PAUSE_AGES = 12;
const LONGEST_PAUSE_MS = 6 * 3_600_000;

interface ClassContext {
  deps: ProxmoxDeps;
  nodeClass: ProxmoxNodeClass;
  zones: Zone[];
  /** By `region/host`. */
  cordons: Map<string, Resources['Cordon']['data']>;
}

/** Makes and retires bakes, and shows them on the class. `zones` is empty while the class cannot launch. */
export async function keepBakes(deps: ProxmoxDeps, nodeClass: ProxmoxNodeClass, zones: Zone[]): Promise<Outcome> {
  const { kind, metadata } = nodeClass;
  if (!classOptions(metadata.annotations).bake) {
    await removeBakes(deps, nodeClass);
    return showBakes(deps, nodeClass, undefined).then(() => undefined);
  }
  const software = await softwareOfClass(deps, { kind, name: metadata.name });
  if (await hasChangedSince(deps, nodeClass)) return again(0, 'the class has changed');
  const cordons = new Map(
    (await deps.store.list('Cordon')).map(({ resource }) => [resource.metadata.name, resource.data]),
  );
  const context = { deps, nodeClass, zones, cordons };
  const owned = await findIn(deps.store, machinesByOwner, metadata.uid);
  const live = owned.filter(({ resource }) => isBake(resource) && !resource.metadata.deletionTimestamp);
  const usable: MachineRow[] = [];
  for (const bake of live) if (!(await isOutdated(context, bake))) usable.push(bake);

  const wanted = software.wanted.filter(({ join }) => join === 'kubeadm').slice(0, MAX_VERSIONS);
  const needs: BakeNeed[] = [];
  const judged = new Set<MachineRow>();
  for (const want of wanted) {
    for (const served of byTemplateCopy(zones)) {
      const rivals = usable.filter(
        (bake) =>
          isSameSoftware(bake.private.bake?.software, want) && served.some((zone) => standsFor(bake, zone, nodeClass)),
      );
      for (const bake of rivals) judged.add(bake);
      needs.push(await meetNeed(context, want, served, rivals));
    }
  }
  const kept = [
    ...needs.flatMap(({ bake, standIn }) => [bake, standIn].flatMap((each) => each ?? [])),
    ...usable.filter((bake) => !judged.has(bake) && mayBeWanted(bake, usable, software)),
  ];
  const stale = owned.filter((row) => isWarm(row.resource) && isOnOtherImage(context, row, kept, software));
  for (const row of [...live.filter((bake) => !kept.includes(bake)), ...stale]) await remove(deps, row);

  const unbaked = software.wanted.filter(
    (each) => !wanted.includes(each) && !kept.some((bake) => isSameSoftware(bake.private.bake?.software, each)),
  );
  await showBakes(deps, nodeClass, { needs, unbaked, unasked: software.unasked, canLaunch: zones.length > 0 });
  const retryAt = Math.min(...needs.map((need) => need.retryAt ?? Number.POSITIVE_INFINITY));
  return Number.isFinite(retryAt) ? again(Math.max(0, retryAt - deps.now()), 'a bake has failed') : undefined;
}

/** Deletes a class's bakes, and the warm VMs made from them. Returns the bakes. */
export async function removeBakes(deps: ProxmoxDeps, { metadata }: ProxmoxNodeClass): Promise<MachineRow[]> {
  const owned = await findIn(deps.store, machinesByOwner, metadata.uid);
  const bakes = owned.filter(({ resource }) => isBake(resource));
  const warm = owned.filter(({ private: { launch, takenBy } }) => launch?.vm?.source?.bake && !takenBy);
  for (const row of bakes) await remove(deps, row, metadata.deletion?.force);
  // A class that is being deleted removes all of its warm VMs anyway.
  for (const row of metadata.deletionTimestamp ? [] : warm) await remove(deps, row);
  return bakes;
}

/** The zones that each copy of the template serves. One on shared storage may serve many, and so does its bake. */
function byTemplateCopy(zones: Zone[]): [Zone, ...Zone[]][] {
  const copies = new Map<string, [Zone, ...Zone[]]>();
  for (const zone of zones) {
    const key = `${zone.region}/${zone.vmid}`;
    copies.set(key, [zone, ...(copies.get(key) ?? [])]);
  }
  return [...copies.values()];
}

const imagesOf = ({ install }: ProxmoxDeps): string => [install.sandboxImage, install.imageRepository].join();

/** Picks the bake for one version and one copy of the template, and begins one if that is due. */
async function meetNeed(
  context: ClassContext,
  want: WantedSoftware,
  served: [Zone, ...Zone[]],
  rivals: MachineRow[],
): Promise<BakeNeed> {
  const { deps, cordons } = context;
  const rank = (row: MachineRow): number => (isBaked(row.resource) ? 0 : hasFailed(row) ? 2 : 1);
  const ranked = rivals.toSorted((a, b) => rank(a) - rank(b) || newestFirst(a, b));
  const bake = ranked.find(
    ({ private: state }) =>
      state.bakeOrder?.images === imagesOf(deps) && (state.bake?.forControlPlane || !want.forControlPlane),
  );
  // One that lacks only some images or keepalived serves until its successor does.
  const standIn = ranked.find(({ resource }) => isBaked(resource));
  const need = { version: want.version, zones: served, bake, standIn };
  if (bake && !hasFailed(bake)) return need;
  const { failures, retryAt } = bake ? bakeBackOff(context, bake) : NO_BACK_OFF;
  if (retryAt || served.every(({ region, host }) => cordons.has(`${region}/${host}`))) return { ...need, retryAt };
  return { ...need, bake: await beginBake(context, want, served, failures) };
}

/** A bake that was done, and has failed since, is made again at once. */
function bakeBackOff({ deps, nodeClass }: ClassContext, bake: MachineRow): BackOff {
  const { bakeOrder } = bake.private;
  if (!bakeOrder || stageTime(bake, 'baked')) return NO_BACK_OFF;
  const firstMs = deps.proxmox.inventoryAge * FIRST_PAUSE_AGES;
  return backOffOf(deps, nodeClass, bake, { ...bakeOrder, firstMs, longestMs: LONGEST_PAUSE_MS });
}

function beginBake(
  { deps, nodeClass }: ClassContext,
  { join, version, forControlPlane }: WantedSoftware,
  served: [Zone, ...Zone[]],
  failures: number,
): Promise<MachineRow> {
  const [{ region, templateHost: host, vmid, imageID, digest, storage }] = served;
  const spec = machineSpec.parse({
    classRef: { name: nodeClass.metadata.name },
    region,
    allowedZones: served.map((zone) => zone.host).sort(),
    resources: { cpu: 2, memory: '2Gi', disk: `${bakeDiskGiB(nodeClass)}Gi` },
    startOnBoot: false,
    // This gives it a seed and a guest agent, whatever the template has.
    agentTimeout: `${Math.ceil(deps.timeouts.join / 1000)}s`,
  });
  const base = { region, host, vmid, imageID, digest, storage };
  return commit<'Machine'>(deps, undefined, {
    resource: ownMachine(deps, nodeClass, { purpose: 'bake', spec, labels: { [BAKE_LABEL]: version } }),
    private: {
      bake: { software: { join, version }, forControlPlane },
      bakeOrder: { base, images: imagesOf(deps), failures, classGeneration: nodeClass.metadata.generation },
    },
  });
}

/** Whether a bake is seen to be of no more use. A host or a template that cannot be read shows nothing. */
async function isOutdated({ deps, nodeClass, zones, cordons }: ClassContext, bake: MachineRow): Promise<boolean> {
  const { resource } = bake;
  const [base, vm] = [baseOf(bake), bake.private.launch?.vm];
  if (!base || (nodeClass.spec.region ?? base.region) !== base.region) return true;
  const cordonOf = (host: string) => cordons.get(`${base.region}/${host}`);
  const isShutOut = vm ? cordonOf(vm.host)?.drain : resource.spec.allowedZones?.every(cordonOf);
  if (isShutOut && !isBaked(resource) && !hasFailed(bake)) return true;
  if (await hasLostHost(deps, bake)) return true;

  const present = zones.filter(
    (zone) => isCopyOf(base, zone) || (zone.region === base.region && zone.host === base.host),
  );
  if (present.length > 0) return !present.some((zone) => standsFor(bake, zone, nodeClass));
  const { kind, name } = nodeClass.spec.instanceTemplateRef;
  const offered = (await deps.store.get(kind, name))?.resource.status.zones ?? [];
  return offered.length > 0 && !offered.includes(formatZone(base));
}

const versionOf = (bake: MachineRow): string => bake.private.bake?.software.version ?? '';

/**
 * A bake at a cluster's version stays although nothing uses the class just now, as the next Machine may well want it.
 * A cluster that cannot be asked may want any, so then the newest few stay.
 */
function mayBeWanted(bake: MachineRow, all: MachineRow[], { wanted, possible, unasked }: ClassSoftware): boolean {
  const software = bake.private.bake?.software;
  const newer = new Set(all.map(versionOf).filter((version) => compareVersions(version, versionOf(bake)) > 0));
  if (unasked.length + possible.unasked.length > 0 && newer.size < MAX_VERSIONS) return true;
  if (wanted.some((each) => isSameSoftware(each, software))) return true;
  return !hasFailed(bake) && possible.wanted.some((each) => isSameSoftware(each, software));
}

/** Whether a warm VM would be cloned from something else now. One that had the chance of the bake is not made again. */
function isOnOtherImage(
  { deps, nodeClass, zones }: ClassContext,
  { resource, private: { launch, takenBy, wantsBake, standby } }: MachineRow,
  kept: MachineRow[],
  ofClass: ClassSoftware,
): boolean {
  const vm = launch?.vm;
  const from = vm?.source?.bake;
  if (!vm || takenBy) return false;
  const software = standby ?? softwareForWarm(ofClass, from?.software ?? wantsBake);
  if (from)
    return !isSameSoftware(from.software, software) || !kept.some((bake) => bake.resource.metadata.uid === from.uid);
  const zone = zones.find(({ region, host }) => region === vm.region && host === vm.host);
  const [bake] = zone && software ? bakesFor(kept, software, zone, nodeClass) : [];
  if (!bake) return false;
  if (!isSameSoftware(wantsBake, software)) return true;
  const bakedAt = stageTime(bake, 'baked') ?? '';
  // A bake dated in the future shows that the clock was set back. Every new warm VM would seem older, and be remade.
  return resource.metadata.creationTimestamp < bakedAt && bakedAt <= timestamp(deps);
}
