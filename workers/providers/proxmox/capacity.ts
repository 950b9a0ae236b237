import type { MachineSpec } from '../../../events/machine.ts';
import type { ProxmoxNodeClassSpec } from '../../../events/proxmox-node-class.ts';
import { toDiskGiB } from '../../../events/quantity.ts';
import type { Size } from '../../../shared/instance-types.ts';
import { type Demand, demandOf, keepingStandbys, shortfall } from '../../../shared/providers/proxmox-hosts.ts';
import type { HostReport } from '../../../shared/store/records.ts';
import type { Row } from '../../../shared/store/store.ts';
import { isWarm } from '../run.ts';
import type { ProxmoxDeps } from './deps.ts';
import type { HostFacts, Inventory } from './inventory.ts';
import { hostTopology, settingsFor, type Topology } from './node-settings.ts';

type Policy = Pick<ProxmoxDeps, 'nodeSettings' | 'proxmox'>;

const topologyOf = (region: string, host: HostFacts, { nodeSettings }: Policy): Topology =>
  hostTopology(settingsFor(nodeSettings, region, host.name), host);

/** The standbys that have a VM or a place for one. One that a Machine is about to take over counts as that Machine. */
export function untakenStandbys(machines: Row<'Machine'>[]): Row<'Machine'>[] {
  const standbys = machines.filter(({ private: { standby, launch } }) => standby && launch);
  if (standbys.length === 0) return [];
  const taken = new Set(machines.map((row) => row.private.launch?.vm?.warm?.uid));
  return standbys.filter(({ resource }) => !taken.has(resource.metadata.uid));
}

/**
 * What each host of a region has, and what is in use: every running guest that is not ours, and every Machine
 * from the moment it is placed, so that a burst spreads before its first VM runs. One that is moving counts on both hosts.
 */
export function hostLoads(
  region: string,
  inventory: Inventory,
  machines: Row<'Machine'>[],
  policy: Policy,
): HostReport[] {
  const { nodePolicy, cpuOvercommit, memoryOvercommit } = policy.proxmox;
  const loads = new Map<string, HostReport>();
  for (const host of inventory.hosts) {
    const topology = host.cpus > 0 ? topologyOf(region, host, policy) : undefined;
    const threads = host.cpus - (topology?.reservedCpus.length ?? 0);
    const ram = topology?.hugePageBytes ?? Math.max(0, host.memoryBytes - (topology?.reservedMemoryBytes ?? 0));
    // Huge pages, and memory that is bound to a NUMA node, cannot be shared.
    const isOvercommitted = memoryOvercommit > 1 && nodePolicy !== 'static' && topology?.hugePageBytes === undefined;
    loads.set(host.name, {
      name: host.name,
      online: !host.unseen,
      haState: host.haState,
      threads: host.cpus,
      cpu: Math.floor(threads * (nodePolicy === 'static' ? 1 : cpuOvercommit)),
      ...(isOvercommitted && { physicalMemory: ram }),
      memory: isOvercommitted ? Math.floor(ram * memoryOvercommit) : ram,
      usedCpu: 0,
      usedMemory: 0,
      machines: 0,
    });
  }
  const counted = new Set<number>();
  for (const { resource, private: state } of machines) {
    const { vm, size, removal } = state.launch ?? {};
    if (vm?.region !== region || !size || removal === 'destroyed' || isWarm(resource)) continue;
    // A finished bake is a template, also while it is being removed.
    if (state.launch?.bakeStep === 'sealed') continue;
    // Until the clone is done, a guest with this VMID may be somebody else's.
    if (vm.cloned || vm.standby || !vm.source) counted.add(vm.vmid);
    const listed = vm.cloned && inventory.guests.get(vm.vmid)?.host;
    const host = listed && listed !== vm.movedFrom ? listed : vm.host;
    addLoad(loads.get(host), { ...demandOf(size), machines: 1 });
    const to = vm.move?.turn?.to;
    if (to && to !== host) addLoad(loads.get(to), { ...demandOf(size), machines: 0 });
  }
  for (const { private: state } of untakenStandbys(machines)) {
    const { vm, size, removal } = state.launch ?? {};
    if (vm?.region !== region || !size || removal === 'destroyed') continue;
    if (vm.cloned) counted.add(vm.vmid);
    addStandby(loads.get(vm.host), demandOf(size));
  }
  for (const { vmid, host, running, cpus, memoryBytes } of inventory.guests.values()) {
    if (running && !counted.has(vmid)) addLoad(loads.get(host), { cpu: cpus, memory: memoryBytes, machines: 0 });
  }
  return [...loads.values()];
}

export function addLoad(host: HostReport | undefined, load: { cpu: number; memory: number; machines: number }): void {
  if (!host) return;
  host.usedCpu += load.cpu;
  host.usedMemory += load.memory;
  host.machines += load.machines;
}

export function addStandby(host: HostReport | undefined, { cpu, memory }: Demand, count: 1 | -1 = 1): void {
  if (!host) return;
  addLoad(host, { cpu: count * cpu, memory: count * memory, machines: 0 });
  host.standbyCpu = (host.standbyCpu ?? 0) + count * cpu;
  host.standbyMemory = (host.standbyMemory ?? 0) + count * memory;
}

export interface Candidate {
  load: HostReport;
  /** Machines of the same pool that are on this host already. */
  siblings: number;
  hasWarmVm: boolean;
}

type Strategy = ProxmoxNodeClassSpec['placementStrategy']['zoneBalance'];

/** The share of a host's scarcer resource that would be left. */
function shareLeft({ cpu, memory, usedCpu, usedMemory }: HostReport, demand: Demand): number {
  return Math.min((cpu - usedCpu - demand.cpu) / cpu, (memory - usedMemory - demand.memory) / memory);
}

/**
 * The best of the hosts that fit. A pool's spread comes first, then a warm VM, then room that no standby has to give
 * up, then the class's strategy.
 */
export function chooseHost<C extends Candidate>(
  candidates: C[],
  demand: Demand,
  strategy: Strategy,
  random: () => number,
): C | undefined {
  const preference = {
    Balanced: (load: HostReport) => -shareLeft(load, demand),
    BestFit: (load: HostReport) => shareLeft(load, demand),
    AvailabilityFirst: random,
  }[strategy];
  const costsStandby = ({ load }: C): number =>
    Number(Boolean(load.standbyMemory && shortfall(keepingStandbys(load), demand)));
  const ranked = candidates
    .filter(({ load }) => !shortfall(load, demand))
    .map((candidate) => ({ candidate, rank: preference(candidate.load) }))
    .sort(
      ({ candidate: a, rank: aRank }, { candidate: b, rank: bRank }) =>
        a.siblings - b.siblings ||
        Number(b.hasWarmVm) - Number(a.hasWarmVm) ||
        costsStandby(a) - costsStandby(b) ||
        aRank - bRank,
    );
  return ranked[0]?.candidate;
}

/** The size of a Machine's boot disk. */
export function diskGiBOf(
  { resources, instanceType }: MachineSpec,
  nodeClass: ProxmoxNodeClassSpec,
  size: Size,
): number {
  if (resources?.disk) return toDiskGiB(resources.disk);
  const ofType = instanceType ? size.type.capacity['ephemeral-storage'] : undefined;
  return Math.max(toDiskGiB(nodeClass.bootDevice.size), toDiskGiB(ofType ?? 0));
}
