import { classOptions } from '../../../../events/class-options.ts';
import { hostname } from '../../../../events/names.ts';
import { fixedAddresses } from '../../../../events/network.ts';
import { hostnameOf } from '../../../../events/resources.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { sizeOf } from '../../../../shared/instance-types.ts';
import { uniqueVmid } from '../../../../shared/providers/proxmox.ts';
import { demandOf } from '../../../../shared/providers/proxmox-hosts.ts';
import type { NicIntent, VmIntent } from '../../../../shared/store/machine-state.ts';
import type { Row } from '../../../../shared/store/store.ts';
import { newLaunchId } from '../../placement.ts';
import { isWarm } from '../../run.ts';
import { canonicalAddress, preferring, staticAddresses } from '../addresses.ts';
import { diskGiBOf } from '../capacity.ts';
import { cloneSource } from '../class/bake-choice.ts';
import type { ClassPlan } from '../class/resolve-class.ts';
import type { Misfit } from '../class/standby-fit.ts';
import { launchMac, launchUuid } from '../marker.ts';
import { withNetworks } from '../networks.ts';
import { pciNeedsOf } from '../pci.ts';
import { nextVmid } from '../vmids.ts';
import { locateDisks } from './disks-and-networks.ts';
import { findAdoptee, findForgotten, type Placement } from './existing-vm.ts';
import { firstToGo, giveWay, MAKING_ROOM } from './give-way.ts';
import { choose, type Option, type Request } from './host-choice.ts';
import { hasAddressPool, planNics } from './nics.ts';
import type { RegionView, Round } from './round.ts';
import { requiresSpread } from './spread.ts';
import { offerStandbys } from './standby-offer.ts';
import { Unplaceable } from './unplaceable.ts';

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
  const { region } = option.zone;
  const holders = new Map(
    firstToGo(round.machines, region, (await round.view(region)).inventory).flatMap((row) =>
      staticAddresses(row.private.launch?.vm?.nics ?? []).map((address) => [address, row] as const),
    ),
  );
  const nics = await nicsFor(round, request, option, macOf, [...holders.keys()]).catch(() => []);
  const standbys = new Set(staticAddresses(nics).flatMap((address) => holders.get(address) ?? []));
  const message = `Machine "${request.machine.metadata.name}" needs its address`;
  for (const standby of standbys) await giveWay(round.deps, standby, message);
  return standbys.size > 0 ? new Unplaceable(MAKING_ROOM, 'waiting for a standby to give up its address') : undefined;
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
