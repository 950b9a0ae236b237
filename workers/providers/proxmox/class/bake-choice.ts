// Which of a class's bakes a launch is cloned from.

import { toDiskGiB } from '../../../../events/quantity.ts';
import type { ProxmoxNodeClass } from '../../../../events/resources.ts';
import { isBaked } from '../../../../shared/bakes.ts';
import { joinOfClass } from '../../../../shared/join.ts';
import type { BakeBase, CloneSource, NodeSoftware, VmIntent } from '../../../../shared/store/machine-state.ts';
import { findIn, machinesByOwner, type Row, type Store } from '../../../../shared/store/store.ts';
import { isSameSoftware } from '../../../wanted-software.ts';
import { isWarm } from '../../run.ts';
import { configuresItself } from '../inheritance.ts';
import type { Inventory } from '../inventory.ts';
import type { VmConfig } from '../vm-config.ts';
import type { Zone } from './resolve-class.ts';

type MachineRow = Row<'Machine'>;

/** A cloud image's own disk has no room for the install. No disk can shrink, so a bake's stays small. */
const BAKE_DISK_GIB = 8;

export const bakeDiskGiB = ({ spec }: ProxmoxNodeClass): number =>
  Math.min(BAKE_DISK_GIB, toDiskGiB(spec.bootDevice.size));

/** The template that a bake was cloned from, or is to be. */
export function baseOf({ private: { launch, bakeOrder } }: MachineRow): BakeBase | undefined {
  return launch?.vm?.source ? { ...launch.vm.source, region: launch.vm.region } : bakeOrder?.base;
}

export const isCopyOf = (base: BakeBase | undefined, { region, templateHost, vmid }: Zone): boolean =>
  base?.region === region && base.host === templateHost && base.vmid === vmid;

/** A backup locks a template, which gives it another digest for that time. */
export const wasEdited = (template: VmConfig, { digest }: Pick<BakeBase, 'digest'>): boolean =>
  !template.lock && template.digest !== digest;

/** Whether a clone of the bake would be a clone of the zone's template, but for what is installed. */
export function standsFor(bake: MachineRow, zone: Zone, nodeClass: ProxmoxNodeClass): boolean {
  const base = baseOf(bake);
  const isSame = base?.imageID === zone.imageID && !wasEdited(zone.template, base) && base.storage === zone.storage;
  if (!isSame || !isCopyOf(base, zone)) return false;
  const vm = bake.private.launch?.vm;
  if (!vm) return true;
  const { resourcePool, securityGroups, kubeletConfiguration } = nodeClass.spec;
  return (
    (vm.host === zone.host || zone.shared) &&
    vm.diskGiB <= bakeDiskGiB(nodeClass) &&
    vm.class.resourcePool === resourcePool &&
    // The install turns swap off, unless the class allows it.
    vm.class.kubeletConfiguration?.failSwapOn === kubeletConfiguration?.failSwapOn &&
    // Security groups have turned its firewall on, which a clone inherits.
    (!vm.class.securityGroups?.length || Boolean(securityGroups?.length))
  );
}

export const newestFirst = ({ resource: a }: MachineRow, { resource: b }: MachineRow): number =>
  b.metadata.creationTimestamp.localeCompare(a.metadata.creationTimestamp);

/** The finished bakes with this software that a zone can clone. */
export function bakesFor(owned: MachineRow[], software: NodeSoftware, zone: Zone, nodeClass: ProxmoxNodeClass) {
  const isOffered = ({ resource, private: { failure, launch } }: MachineRow): boolean =>
    isBaked(resource) && !resource.metadata.deletionTimestamp && !failure && !launch?.abandoned;
  return owned
    .filter((row) => isOffered(row) && isSameSoftware(row.private.bake?.software, software))
    .filter((row) => standsFor(row, zone, nodeClass))
    .sort(newestFirst);
}

/** A template with user-data of its own does the joining, unless somebody has asked nodeyard to. */
function wantedIn({ resource, private: state }: MachineRow, zone: Zone, nodeClass: ProxmoxNodeClass) {
  const isAskedFor = joinOfClass(nodeClass) ?? (!isWarm(resource) && resource.spec.join);
  return isAskedFor || !configuresItself(zone.template) ? state.wantsBake : undefined;
}

interface Launching {
  row: MachineRow;
  nodeClass: ProxmoxNodeClass;
  zone: Zone;
}

/** Whether a Machine may have a warm VM, as far as its image goes. */
export function mayUseImageOf({ source }: VmIntent, { row, nodeClass, zone }: Launching): boolean {
  return !source?.bake || isSameSoftware(source.bake.software, wantedIn(row, zone, nodeClass));
}

/** What a launch clones: a bake if there is one for it, and otherwise the zone's `stock` template. */
export async function cloneSource(
  store: Store,
  { row, nodeClass, zone }: Launching,
  stock: CloneSource,
  { hosts }: Inventory,
): Promise<CloneSource> {
  // A bake outlives its base, so it must not rest on its disks.
  if (row.private.bake) return { ...stock, linked: false };
  const software = row.private.skipsBakes ? undefined : wantedIn(row, zone, nodeClass);
  if (!software) return stock;
  const owned = await findIn(store, machinesByOwner, nodeClass.metadata.uid);
  for (const { resource, private: state } of bakesFor(owned, software, zone, nodeClass)) {
    const vm = state.launch?.vm;
    if (!vm || !hosts.some(({ name, unseen }) => name === vm.host && !unseen)) continue;
    const { name, uid } = resource.metadata;
    const bake = { name, uid, software, base: { host: stock.host, vmid: stock.vmid, target: stock.target } };
    return { ...stock, host: vm.host, vmid: vm.vmid, target: vm.host === zone.host ? undefined : zone.host, bake };
  }
  return stock;
}
