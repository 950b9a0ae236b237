import { classOptions } from '../../../../events/class-options.ts';
import { allowedHosts } from '../../../../events/machine.ts';
import { hostname } from '../../../../events/names.ts';
import { type Connected, fixedAddresses, networksOf } from '../../../../events/network.ts';
import { MiB } from '../../../../events/quantity.ts';
import { hostnameOf, type Machine, type ProxmoxNodeClass } from '../../../../events/resources.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { type Size, sizeOf } from '../../../../shared/instance-types.ts';
import { uniqueVmid } from '../../../../shared/providers/proxmox.ts';
import { type Demand, demandOf, keepingStandbys, shortfall } from '../../../../shared/providers/proxmox-hosts.ts';
import type { NicIntent, VmIntent } from '../../../../shared/store/machine-state.ts';
import type { Row } from '../../../../shared/store/store.ts';
import { newLaunchId } from '../../placement.ts';
import { isWarm } from '../../run.ts';
import { canonicalAddress, contains, preferring, staticAddresses } from '../addresses.ts';
import { type Candidate, chooseHost, diskGiBOf } from '../capacity.ts';
import { cloneSource, mayUseImageOf } from '../class/bake-choice.ts';
import type { ClassPlan, Zone } from '../class/resolve-class.ts';
import type { Misfit } from '../class/standby-fit.ts';
import { isLikeFreshClone } from '../class/warm-pool.ts';
import type { HostFacts } from '../inventory.ts';
import { launchMac, launchUuid } from '../marker.ts';
import { withNetworks } from '../networks.ts';
import { hostTopology, type NodeSettingsFile, settingsFor, type Topology } from '../node-settings.ts';
import { hasPciFor, pciNeedsOf } from '../pci.ts';
import { nicsOf } from '../vm-config.ts';
import { nextVmid } from '../vmids.ts';
import { equippedZones, locateDisks } from './disks-and-networks.ts';
import { findAdoptee, findForgotten, type Placement } from './existing-vm.ts';
import { firstToGo, giveWay, MAKING_ROOM } from './give-way.ts';
import { hasAddressPool, planNics } from './nics.ts';
import { type Pinning, pinCpus, pinningOf, UNKNOWN_NODE } from './pinning.ts';
import type { RegionView, Round } from './round.ts';
import { emptiest, requiresSpread, takesShare } from './spread.ts';
import { type Offer, offerStandbys } from './standby-offer.ts';
import { explainNoRoom, explainSpread, type Rejection, tooLargeFor, Unplaceable } from './unplaceable.ts';

interface Option extends Candidate {
  zone: Zone;
  view: RegionView;
  warm: Row<'Machine'> | undefined;
  pinning: Pinning | undefined;
}

interface Request {
  row: Row<'Machine'>;
  machine: Machine;
  nodeClass: ProxmoxNodeClass;
  size: Size;
  demand: Demand;
  mustSpread: boolean;
  /** In words, the retained disk that leaves it only one host. */
  tie: string | undefined;
  /** The hosts whose part of the address pool is used up. */
  withoutAddress: Zone[];
  /** It is a warm VM that stays stopped, so it takes only disk space. */
  isStopped: boolean;
  /** It is a standby, for which no other gives way. */
  isStandby: boolean;
  standbys: Offer | undefined;
}

/** Decides a Machine's host, VMID and addresses, or throws Unplaceable. `whyCold` says why it gets no standby. */
export async function place(round: Round, row: Row<'Machine'>): Promise<Placement & { whyCold?: Misfit | undefined }> {
  const machine = row.resource;
  const plan = await round.classPlan(machine.spec.classRef.name);
  const { nodeClass } = plan;
  if (nodeClass && machine.spec.adopt && !row.private.adopted) return findAdoptee(round, row, nodeClass);
  if (!nodeClass || plan.problem) throw new Unplaceable('ClassNotReady', plan.problem?.message ?? '');
  const forgotten = await findForgotten(round, row, plan);
  if (forgotten) return forgotten;
  const tie = await locateDisks(round.deps, machine, plan.zones);

  const size = sizeOf(machine.spec, round.deps.instanceTypes);
  if (!size) throw new Unplaceable('UnknownInstanceType', `there is no instance type "${machine.spec.instanceType}"`);
  const isStandby = Boolean(row.private.standby);
  const isStopped = isWarm(machine) && !isStandby;
  const demand = isStopped ? { cpu: 0, memory: 0 } : demandOf(size);
  const mustSpread = !tie && (await requiresSpread(round.deps.store, machine));
  const standbys = await offerStandbys(round, row, nodeClass, plan.zones, size);
  const request = {
    row,
    machine,
    nodeClass,
    size,
    demand,
    mustSpread,
    tie,
    withoutAddress: [],
    isStopped,
    isStandby,
    standbys,
  };
  const identity = { installation: round.deps.installation, uid: machine.metadata.uid, launch: newLaunchId() };
  const { zone, view, warm, pinning, nics } = await chooseWithNics(round, request, plan, (nic) =>
    launchMac(identity, nic),
  );
  if (!(await round.confirm(nodeClass.metadata.name, zone))) return place(round, row);

  const warmLaunch = warm?.private.launch;
  const { template, templateHost, region, host, isoStorage, ...source } = zone;
  const stock = { ...source, host: templateHost, target: templateHost === host ? undefined : host };
  const vm = {
    region,
    host,
    vmid: warmLaunch?.vm?.vmid ?? vmidFor(round, row, view),
    source:
      warmLaunch?.vm?.source ?? (await cloneSource(round.deps.store, { row, nodeClass, zone }, stock, view.inventory)),
    class: { ...nodeClass.spec, ...(warmLaunch?.vm && { resourcePool: warmLaunch.vm.applied?.resourcePool }) },
    diskGiB: diskGiBOf(machine.spec, nodeClass.spec, size),
    nics,
    pinning,
    pci: pciNeedsOf(template),
    isoStorage,
    uuid: launchUuid(identity),
    warm: warm &&
      warmLaunch && { name: warm.resource.metadata.name, uid: warm.resource.metadata.uid, launch: warmLaunch.id },
  };
  const standby = standbyIn(warm);
  if (standby) return { id: identity.launch, size, vm: { ...vm, ...inheritedFrom(standby) } };
  return { id: identity.launch, size, vm, whyCold: standbys?.misfitOn(zone) };
}

const standbyIn = (warm: Row<'Machine'> | undefined): VmIntent | undefined =>
  warm?.private.standby && warm.private.launch?.vm;

/** What a launch keeps of its standby. The UUID of a running VM cannot change, and neither can its MACs. */
function inheritedFrom({ uuid, iso, nics, applied, refusedTags }: VmIntent): Partial<VmIntent> {
  const standby = iso && { iso: { volid: iso.volid, host: iso.host }, addresses: staticAddresses(nics) };
  return { uuid, standby, applied, refusedTags };
}

/** The best host that also has an address for the VM. Each host may have a part of an address pool to itself. */
async function chooseWithNics(
  round: Round,
  request: Request,
  plan: ClassPlan,
  macOf: (nic: string) => string,
): Promise<Option & { nics: NicIntent[] }> {
  const option = await choose(round, request, plan);
  try {
    return { ...option, nics: request.isStopped ? [] : await nicsFor(round, request, option, macOf) };
  } catch (error) {
    if (!(error instanceof Unplaceable) || error.reason !== 'AddressPoolFull') throw error;
    const withoutAddress = [...request.withoutAddress, option.zone];
    return chooseWithNics(round, { ...request, withoutAddress }, plan, macOf).catch(async (next: unknown) => {
      if (!(next instanceof Unplaceable) || next.reason === MAKING_ROOM) throw next;
      throw (await freeAddresses(round, request, option, macOf)) ?? error;
    });
  }
}

/** Has the standbys give way whose addresses the Machine could use, if there are any. */
async function freeAddresses(
  round: Round,
  request: Request,
  option: Option,
  macOf: (nic: string) => string,
): Promise<Unplaceable | undefined> {
  if (request.isStandby) return undefined;
  const holders = new Map(
    firstToGo(round.machines).flatMap((row) => {
      const { region, nics = [] } = row.private.launch?.vm ?? {};
      return region === option.zone.region ? staticAddresses(nics).map((address) => [address, row] as const) : [];
    }),
  );
  const nics = await nicsFor(round, request, option, macOf, [...holders.keys()]).catch(() => []);
  const standbys = new Set(staticAddresses(nics).flatMap((address) => holders.get(address) ?? []));
  const message = `Machine "${request.machine.metadata.name}" needs its address`;
  for (const standby of standbys) await giveWay(round.deps, standby, message);
  return standbys.size > 0 ? new Unplaceable(MAKING_ROOM, 'waiting for a standby to give up its address') : undefined;
}

/** Where the hosts' bridges have different subnets, a Machine's own address works only on the hosts that have its. */
async function zonesForAddresses(round: Round, all: Zone[], spec: Connected): Promise<Zone[]> {
  let zones = all;
  for (const [index, { addresses = [] }] of networksOf(spec).entries()) {
    for (const address of addresses) {
      const isInside: (boolean | undefined)[] = [];
      for (const zone of zones) {
        const name = nicsOf(withNetworks(zone.template, spec.networks))[index]?.options.bridge;
        const bridges = await (await round.view(zone.region)).region.bridges(zone.host);
        const bridge = bridges.find(({ iface }) => iface === name);
        const subnet = address.includes(':') ? bridge?.cidr6 : bridge?.cidr;
        isInside.push(subnet ? contains(subnet, address) : undefined);
      }
      // A bridge without an address may be on any network.
      if (isInside.includes(true)) zones = zones.filter((_, place) => isInside[place] !== false);
    }
  }
  return zones;
}

async function choose(round: Round, request: Request, { zones, skipped, unserved }: ClassPlan): Promise<Option> {
  const { machine, nodeClass, demand } = request;
  const { region } = machine.spec;
  const allowedZones = allowedHosts(machine.spec);
  const isAllowed = (each: { region: string; host: string }): boolean =>
    (region ?? each.region) === each.region && (allowedZones?.includes(each.host) ?? true);
  const equipped = await equippedZones(round.deps, machine, zones.filter(isAllowed));
  const allowed = await zonesForAddresses(round, equipped, machine.spec);
  const unusedHosts = [...skipped, ...unserved.filter(isAllowed).map(({ message }) => message)];
  if (allowed.length === 0) {
    const usable = zones.map((each) => `${each.region}/${each.host}`).join(', ');
    const asked = [region, allowedZones?.join(' or ')].filter(Boolean).join('/');
    throw new Unplaceable(
      'NoSuchZone',
      [`class "${nodeClass.metadata.name}" cannot launch in ${asked} now (it can in: ${usable}).`, ...unusedHosts].join(
        ' ',
      ),
    );
  }
  const options: Option[] = [];
  const rejections: Rejection[] = [];
  for (const each of allowed) {
    const option = await consider(round, request, each);
    if ('objection' in option) rejections.push(option);
    else options.push(option);
  }
  const due = request.mustSpread ? await hostsDue(round, request, allowed, isAllowed) : undefined;
  const spread = options.filter(({ zone }) => due?.includes(`${zone.region}/${zone.host}`) ?? true);
  const chosen = chooseHost(spread, demand, nodeClass.spec.placementStrategy.zoneBalance, round.deps.random);
  if (chosen) return chosen;
  if (due && options.length > 0) throw new Unplaceable('SpreadRequired', explainSpread(due, rejections));
  const { instanceTypes, proxmox } = round.deps;
  const mayOvercommit = proxmox.nodePolicy !== 'static';
  const loads = rejections.map(({ load }) => load);
  const types = machine.spec.instanceType ? instanceTypes : [];
  const message = tooLargeFor(loads, demand, types) ?? explainNoRoom(rejections, demand, mayOvercommit);
  const others = unusedHosts.length > 0 ? ['That leaves out other hosts:', ...unusedHosts] : [];
  throw new Unplaceable('NoCapacity', [message, ...(request.tie ? [`Its ${request.tie}.`] : others)].join(' '));
}

/** Under `spread: Required`, the hosts whose turn it is. One that cannot be seen may be among them. */
async function hostsDue(
  round: Round,
  { machine, demand }: Request,
  zones: Zone[],
  isAllowed: (host: { region: string; host: string }) => boolean,
): Promise<string[]> {
  const hosts: string[] = [];
  for (const region of new Set(zones.map((zone) => zone.region))) {
    const view = await round.view(region);
    for (const load of view.loads) {
      const host = load.name;
      const zone = zones.find((each) => each.region === region && each.host === host);
      const isZone = load.online ? zone && (await hasPciFor(view.region, zone)) : isAllowed({ region, host });
      if (isZone && !round.isCordoned(region, host) && takesShare(machine, load, demand))
        hosts.push(`${region}/${host}`);
    }
  }
  return emptiest(hosts, (host) => round.siblings(machine, host).all);
}

/** A zone as an option for this Machine, or why it is none. */
async function consider(round: Round, request: Request, zone: Zone): Promise<Option | Rejection> {
  const { machine, size, demand } = request;
  const view = await round.view(zone.region);
  const report = view.loads.find(({ name }) => name === zone.host);
  const host = view.inventory.hosts.find(({ name }) => name === zone.host);
  if (!report || !host) throw new Unplaceable('Unreachable', `host ${zone.host} has just left the cluster`);
  const load = request.isStandby ? keepingStandbys(report) : report;
  const isCordoned = round.isCordoned(zone.region, zone.host);
  const reject = (objection: string): Rejection => ({ region: zone.region, load, isCordoned, objection });
  if (!load.online) return reject('does not answer');
  if (isCordoned) return reject('is cordoned');
  if (request.withoutAddress.includes(zone)) return reject('has no free address');
  const lack = shortfall(load, demand);
  if (lack) return reject(lack);
  const noDevice = isWarm(machine) ? undefined : await view.pciShortfall(zone.host, pciNeedsOf(zone.template));
  if (noDevice) return reject(noDevice);
  let pinning: Pinning | undefined;
  if (round.deps.proxmox.nodePolicy === 'static' && !isWarm(machine)) {
    pinning = pinCpus(await hostLayout(view, host, round.deps.nodeSettings), await view.pinningsOn(zone.host), size);
    if (!pinning) return reject('has too few unpinned CPUs or too little NUMA memory');
  }
  const warm = request.standbys?.on(zone) ?? warmVmFor(round, request, zone);
  const siblings = round.siblings(machine, `${zone.region}/${zone.host}`);
  return {
    zone,
    view,
    load,
    pinning,
    warm,
    hasWarmVm: Boolean(warm),
    // Among hosts with equal counts, a member that is launched ahead joins one that it will replace.
    siblings: request.mustSpread ? siblings.current : siblings.all,
  };
}

function warmVmFor(round: Round, { row, machine, nodeClass }: Request, zone: Zone): Row<'Machine'> | undefined {
  if (isWarm(machine) || row.private.bake || machine.spec.vmid) return undefined;
  return round.warmVmsOf(nodeClass).find(({ private: { launch, standby } }) => {
    const vm = launch?.vm;
    if (!vm || standby || !mayUseImageOf(vm, { row, nodeClass, zone })) return false;
    return vm.region === zone.region && vm.host === zone.host && isLikeFreshClone(vm, zone, nodeClass);
  });
}

/** A VMID that a Machine had to give up is tried again after this many times `inventoryAge`. */
const LOST_FOR_AGES = 60;

function vmidFor({ isTaken, cursors, deps }: Round, row: Row<'Machine'>, view: RegionView): number {
  const { spec } = row.resource;
  const { region, inventory } = view;
  if (spec.vmid === deps.proxmox.diskVmid) {
    throw new Unplaceable('VmidTaken', `VMID ${spec.vmid} owns the retained disks. Set another spec.vmid.`);
  }
  if (spec.vmid) {
    const guest = inventory.guests.get(spec.vmid);
    if (!guest) return spec.vmid;
    const isAdoptable = guest.type === 'qemu' && guest.running && hostname.safeParse(guest.name).success;
    const naming = guest.name === hostnameOf(row.resource) ? '' : ` and spec.hostname: ${guest.name}`;
    const adoption = isAdoptable ? ` To take that VM over instead, set spec.adopt: true${naming}.` : '';
    throw new Unplaceable(
      'VmidTaken',
      `VMID ${spec.vmid} is taken by "${guest.name ?? 'a guest'}" on ${guest.host}. Set another spec.vmid.${adoption}`,
    );
  }
  const { vmids, inventoryAge } = deps.proxmox;
  const isRecent = (at: number): boolean => ageMs(at, deps.now()) < inventoryAge * LOST_FOR_AGES;
  const lost = new Set(row.private.lostVmids?.flatMap(({ vmid, at }) => (isRecent(at) ? vmid : [])));
  const isUsed = (vmid: number): boolean =>
    inventory.guests.has(vmid) ||
    lost.has(vmid) ||
    vmid === deps.proxmox.diskVmid ||
    isTaken(uniqueVmid(region.name, vmid)) ||
    isTaken(uniqueVmid('*', vmid));
  const vmid = nextVmid(vmids, cursors.get(region.name) ?? view.cursor, isUsed);
  if (!vmid) {
    const unlisted = lost.size > 0 ? `, ${lost.size} of them by leftover disks or VMs that the token cannot see` : '';
    throw new Unplaceable(
      'NoFreeVmid',
      `every VMID from ${vmids.first} to ${vmids.last} is taken${unlisted}. Widen proxmox.vmids.`,
    );
  }
  cursors.set(region.name, vmid);
  return vmid;
}

/** The pool addresses in `preferred` count as free, and come first. On a standby, those are its own. */
async function nicsFor(
  round: Round,
  { machine: { spec }, nodeClass }: Request,
  { zone, view, warm }: Pick<Option, 'zone' | 'view' | 'warm'>,
  macOf: (nic: string) => string,
  preferred = staticAddresses(standbyIn(warm)?.nics ?? []),
): Promise<NicIntent[]> {
  const template = withNetworks(zone.template, spec.networks);
  const fixed = fixedAddresses(spec);
  const isStatic = fixed.length > 0 || hasAddressPool(template);
  const users = isStatic ? await view.addressUsers() : new Map<string, string>();
  for (const address of fixed) {
    const user = users.get(canonicalAddress(address));
    const cure = `Set another ${spec.networks ? 'in spec.networks' : 'spec.address'}.`;
    if (user) throw new Unplaceable('AddressTaken', `${user} has the address ${address}. ${cure}`);
  }
  const otherHosts = isStatic ? view.inventory.hosts.filter(({ name, unseen }) => !unseen && name !== zone.host) : [];
  return planNics({
    template,
    bridges: isStatic ? await view.region.bridges(zone.host) : [],
    otherBridges: (await Promise.all(otherHosts.map(({ name }) => view.region.bridges(name)))).flat(),
    spec,
    options: classOptions(nodeClass.metadata.annotations),
    macOf: (nic) => standbyIn(warm)?.nics.find(({ name }) => name === nic)?.mac ?? macOf(nic),
    allocate: isStatic ? preferring(preferred, await round.allocator(zone.region)) : () => undefined,
  });
}

/**
 * The layout by which CPUs are pinned. Where the settings give none, it is that of the host's VM `node-capacity`, which
 * the Karpenter provider's scheduler makes as if it held the whole host.
 */
async function hostLayout(view: RegionView, host: HostFacts, file: NodeSettingsFile): Promise<Topology> {
  const settings = settingsFor(file, view.region.name, host.name);
  const model = view
    .named('node-capacity')
    .find((guest) => guest.host === host.name && guest.tags.includes('karpenter'));
  if (settings.nodes || !model) return hostTopology(settings, host);
  const shares = pinningOf(await view.region.knownConfig(model))?.nodes ?? [];
  const nodes = shares
    .filter(({ id, cpus }) => id !== UNKNOWN_NODE && cpus.length > 0)
    .map(({ id, cpus, memoryMiB }) => [id, { cpus: cpus.join(','), memsize: memoryMiB * MiB }]);
  return hostTopology({ ...settings, nodes: Object.fromEntries(nodes) }, host);
}
