import { allowedHosts } from '../../../../events/machine.ts';
import type { Machine, ProxmoxNodeClass } from '../../../../events/resources.ts';
import { reservation } from '../../../../shared/admission/reservations.ts';
import { uniqueAddress } from '../../../../shared/providers/proxmox.ts';
import { demandOf, zonesIn } from '../../../../shared/providers/proxmox-hosts.ts';
import type { PciNeed } from '../../../../shared/store/machine-state.ts';
import type { Row } from '../../../../shared/store/store.ts';
import { isWarm } from '../../run.ts';
import { type Allocator, addressAllocator } from '../addresses.ts';
import { addLoad, addStandby, hostLoads } from '../capacity.ts';
import { type ClassPlan, resolveClass, type Zone } from '../class/resolve-class.ts';
import { type ProxmoxDeps, regionNamed } from '../deps.ts';
import type { GuestFacts } from '../inventory.ts';
import { pciShortfall } from '../pci.ts';
import type { Region } from '../region.ts';
import { pinningOf } from './pinning.ts';
import type { UnseenHost } from './region-reads.ts';
import { type Siblings, siblingCounter } from './spread.ts';
import { addressesInUse, type OtherVm, otherVms } from './used-addresses.ts';

/** A region as one round of placement sees it. */
export type RegionView = Awaited<ReturnType<typeof viewRegion>>;

/** What one round of placement knows. Each outside read is made once, and each decision counts for the next. */
export interface Round {
  deps: ProxmoxDeps;
  /** Where a class can launch, judged by its templates as they were last read. */
  classPlan(name: string): Promise<ClassPlan>;
  /** Whether the chosen zone's template is unchanged. If it is not, `classPlan` reads that class's templates again. */
  confirm(name: string, zone: Zone): Promise<boolean>;
  /** A host that could not be read and might take this Machine. While there is one, "no place" is not certain. */
  unseenHostFor(machine: Machine): Promise<(UnseenHost & { isFailedRead: boolean }) | undefined>;
  /** The names, VMIDs and addresses that Machines hold. */
  uniqueNames: Set<string>;
  /** Whether a Machine holds it, or a pool has reserved it for a member. */
  isTaken(uniqueName: string): boolean;
  /** The last VMID given out in this round, by region. */
  cursors: Map<string, number>;
  view(region: string): Promise<RegionView>;
  allocator(region: string): Promise<Allocator>;
  isCordoned(region: string, host: string): boolean;
  /** How many Machines of the same owner are on `<region>/<host>`. */
  siblings(machine: Machine, host: string): Siblings;
  /** Those of a class that are ready, and that no Machine has been given. */
  warmVmsOf(nodeClass: ProxmoxNodeClass): Row<'Machine'>[];
  /** The clusters that this round has waited for in vain. */
  silentClusters: Set<string | undefined>;
  /** All Machines, with this round's decisions. */
  machines: Row<'Machine'>[];
  /** Counts a Machine that has just got its turn to move. */
  reserve(row: Row<'Machine'>): Promise<void>;
  /** Counts a Machine that has just been placed. */
  add(row: Row<'Machine'>): Promise<void>;
}

export async function beginRound(deps: ProxmoxDeps, rows: Row<'Machine'>[], failedReads: UnseenHost[]): Promise<Round> {
  const machines = [...rows];
  const cordons = new Set(await deps.store.names('Cordon'));
  const uniqueNames = new Set([...machines, ...(await deps.store.view('Cluster'))].flatMap((row) => row.uniqueNames));
  // No record holds a standby's addresses between the two last writes of its take-over.
  for (const { region, standby } of machines.flatMap((row) => row.private.launch?.vm ?? [])) {
    for (const address of standby?.addresses ?? []) uniqueNames.add(uniqueAddress(address, region));
  }
  const reserved = new Set((await deps.store.view('MachinePool')).flatMap((row) => row.uniqueNames));
  const isTaken = (uniqueName: string): boolean => uniqueNames.has(uniqueName) || reserved.has(reservation(uniqueName));
  const siblings = siblingCounter(machines);
  const view = once((name) => viewRegion(deps, regionNamed(deps, name), machines));
  const plans = classPlans(deps);
  const warmVms = machines.filter(
    ({ resource: { status, metadata }, private: { takenBy, failure } }) =>
      status.phase === 'Warm' && !metadata.deletionTimestamp && !takenBy && !failure,
  );
  const isCordoned = (region: string, host: string): boolean => cordons.has(`${region}/${host}`);

  return {
    deps,
    uniqueNames,
    isTaken,
    cursors: new Map(),
    view,
    ...plans,
    unseenHostFor: unseenHostFinder({ deps, isCordoned, ...plans }, failedReads),
    allocator: once(async (region) => {
      const users = await (await view(region)).addressUsers();
      return addressAllocator(
        (address) => users.has(address) || isTaken(uniqueAddress(address, region)) || isTaken(uniqueAddress(address)),
      );
    }),
    isCordoned,
    siblings: siblings.on,
    warmVmsOf: (nodeClass) =>
      warmVms.filter(
        ({ resource: { metadata } }) =>
          metadata.owner?.uid === nodeClass.metadata.uid && !uniqueNames.has(`warm:${metadata.uid}`),
      ),
    silentClusters: new Set(),
    machines,
    async reserve(row) {
      const { vm, size } = row.private.launch ?? {};
      const index = machines.findIndex(({ resource }) => resource.metadata.uid === row.resource.metadata.uid);
      const before = machines[index];
      if (!vm || !size || !before) return;
      const load = (await view(vm.region)).loads.find(({ name }) => name === vm.move?.turn?.to);
      addLoad(load, { ...demandOf(size), machines: 0 });
      siblings.add(before, -1);
      siblings.add(row);
      machines[index] = row;
    },
    async add(row) {
      const { vm, size } = row.private.launch ?? {};
      if (vm && size && (row.private.standby || !isWarm(row.resource))) {
        const load = (await view(vm.region)).loads.find(({ name }) => name === vm.host);
        if (vm.standby) addStandby(load, demandOf(size), -1);
        if (row.private.standby) addStandby(load, demandOf(size));
        // An adopted VM was counted already, as a running guest.
        else if (vm.source) addLoad(load, { ...demandOf(size), machines: 1 });
      }
      machines.push(row);
      siblings.add(row);
      for (const uniqueName of row.uniqueNames) uniqueNames.add(uniqueName);
    },
  };
}

async function viewRegion(deps: ProxmoxDeps, region: Region, machines: Row<'Machine'>[]) {
  const inventory = await region.inventory();
  const others = once<OtherVm[]>(() => otherVms(region, inventory, machines));
  const byName = new Map<string | undefined, GuestFacts[]>();
  for (const guest of inventory.guests.values()) {
    // A VM's name may have a search domain added.
    for (const name of new Set([guest.name, guest.name?.split('.')[0]]))
      byName.set(name, [...(byName.get(name) ?? []), guest]);
  }
  return {
    region,
    inventory,
    loads: hostLoads(region.name, inventory, machines, deps),
    /** The last VMID given out before this round. */
    cursor: (await deps.store.get('VmidCursor', region.name))?.resource.data.last,
    named: (name: string) => byName.get(name) ?? [],
    addressUsers: once(async () => addressesInUse(deps, region, inventory, await others())),
    pciShortfall: (host: string, needs: PciNeed[] | undefined) =>
      pciShortfall({ region, inventory, machines }, host, needs),
    async pinningsOn(host: string) {
      const ours = machines
        .map((row) => row.private.launch?.vm)
        .filter((vm) => vm?.region === region.name && vm.host === host);
      const theirs = (await others()).filter(({ guest }) => guest.host === host && guest.running);
      return [...ours.map((vm) => vm?.pinning), ...theirs.map(({ config }) => pinningOf(config))].flatMap(
        (pinning) => pinning ?? [],
      );
    },
  };
}

/** Makes each read once, however many ask for it. */
function once<T>(read: (key: string) => Promise<T>): (key?: string) => Promise<T> {
  const reads = new Map<string, Promise<T>>();
  return (key = '') => {
    const value = reads.get(key) ?? read(key);
    reads.set(key, value);
    return value;
  };
}

function classPlans(deps: ProxmoxDeps): Pick<Round, 'classPlan' | 'confirm'> {
  const cached = once((name) => resolveClass(deps, name, Number.POSITIVE_INFINITY));
  const fresh = once((name) => resolveClass(deps, name));
  const outdated = new Set<string>();
  const confirmed = new Set<Zone>();
  return {
    async classPlan(name) {
      // Whatever kept a host out may have been fixed since.
      if ((await cached(name)).skipped.length > 0) outdated.add(name);
      return outdated.has(name) ? fresh(name) : cached(name);
    },
    async confirm(name, zone) {
      if (outdated.has(name) || confirmed.has(zone)) return true;
      const config = regionNamed(deps, zone.region).templateConfig(zone.templateHost, zone.vmid);
      const isSame = await config.then(({ digest }) => digest === zone.digest).catch(() => false);
      if (isSame) confirmed.add(zone);
      else outdated.add(name);
      return isSame;
    },
  };
}

function unseenHostFinder(
  { deps, classPlan, isCordoned }: Pick<Round, 'deps' | 'classPlan' | 'isCordoned'>,
  failedReads: UnseenHost[],
): Round['unseenHostFor'] {
  // A host that is away may have the template without our knowing, so every host of the class's regions counts.
  const regionsOf = once(async (className): Promise<string[]> => {
    const spec = (await classPlan(className)).nodeClass?.spec;
    if (!spec) return [];
    const template = await deps.store.get(spec.instanceTemplateRef.kind, spec.instanceTemplateRef.name);
    const region = spec.region ?? template?.resource.spec.region;
    return [...deps.regions.keys()].filter((name) => (region ?? name) === name);
  });
  const hostsAway = once(async (region): Promise<UnseenHost[]> => {
    // If this read fails, it is among `failedReads`.
    const inventory = await regionNamed(deps, region)
      .inventory()
      .catch(() => undefined);
    return (
      inventory?.hosts.flatMap(({ name, unseen }) => (unseen ? { region, host: name, message: unseen } : [])) ?? []
    );
  });

  return async ({ spec }) => {
    const regions = (await regionsOf(spec.classRef.name)).filter((name) => (spec.region ?? name) === name);
    const away = (await Promise.all(regions.map((region) => hostsAway(region)))).flat();
    const { zones, unserved, nodeClass } = await classPlan(spec.classRef.name);
    const ref = nodeClass?.spec.instanceTemplateRef;
    const template = ref?.kind === 'ProxmoxUnmanagedTemplate' ? await deps.store.get(ref.kind, ref.name) : undefined;
    // A host without a copy is neither a zone nor known to be unserved while the template's host cannot be read.
    const isUndecided = (name: string): boolean => ![...zones, ...unserved].some(({ host }) => host === name);
    const mayServeOthers = (region: string, host: string): boolean =>
      Boolean(allowedHosts(spec)?.some(isUndecided)) &&
      zonesIn(template?.resource.status.zones ?? [], region, host).length > 0;
    const couldServe = ({ region, host }: UnseenHost): boolean =>
      regions.includes(region) &&
      (!host ||
        Boolean(spec.adopt) ||
        mayServeOthers(region, host) ||
        ((allowedHosts(spec)?.includes(host) ?? true) && !isCordoned(region, host)));
    const failed = failedReads.find(couldServe);
    const unseen = failed ?? away.find(couldServe);
    return unseen && { ...unseen, isFailedRead: Boolean(failed) };
  };
}
