// Which of its class's hosts a Machine goes to.

import { allowedHosts } from '../../../../events/machine.ts';
import { type Connected, networksOf } from '../../../../events/network.ts';
import { MiB } from '../../../../events/quantity.ts';
import type { Machine, ProxmoxNodeClass } from '../../../../events/resources.ts';
import type { Size } from '../../../../shared/instance-types.ts';
import { type Demand, keepingStandbys, shortfall } from '../../../../shared/providers/proxmox-hosts.ts';
import type { Row } from '../../../../shared/store/store.ts';
import { isWarm } from '../../run.ts';
import { contains } from '../addresses.ts';
import { type Candidate, chooseHost } from '../capacity.ts';
import { mayUseImageOf } from '../class/bake-choice.ts';
import type { ClassPlan, Zone } from '../class/resolve-class.ts';
import { isLikeFreshClone } from '../class/warm-pool.ts';
import type { HostFacts } from '../inventory.ts';
import { withNetworks } from '../networks.ts';
import { hostTopology, type NodeSettingsFile, settingsFor, type Topology } from '../node-settings.ts';
import { hasPciFor, pciNeedsOf } from '../pci.ts';
import { nicsOf } from '../vm-config.ts';
import { equippedZones } from './disks-and-networks.ts';
import { type Pinning, pinCpus, pinningOf, UNKNOWN_NODE } from './pinning.ts';
import type { RegionView, Round } from './round.ts';
import { emptiest, takesShare } from './spread.ts';
import type { Offer } from './standby-offer.ts';
import { explainNoRoom, explainSpread, type Rejection, tooLargeFor, Unplaceable } from './unplaceable.ts';

export interface Option extends Candidate {
  zone: Zone;
  view: RegionView;
  warm: Row<'Machine'> | undefined;
  pinning: Pinning | undefined;
}

export interface Request {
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

export async function choose(
  round: Round,
  request: Request,
  { zones, skipped, unserved, unread }: ClassPlan,
): Promise<Option> {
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
  const due = request.mustSpread ? await hostsDue(round, request, allowed, unread, isAllowed) : undefined;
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
  unread: string[],
  isAllowed: (host: { region: string; host: string }) => boolean,
): Promise<string[]> {
  const hosts: string[] = [];
  for (const region of new Set(zones.map((zone) => zone.region))) {
    const view = await round.view(region);
    for (const report of view.loads) {
      const host = report.name;
      // It may have come back since the class's zones were found.
      const load = unread.includes(`${region}/${host}`) ? { ...report, online: false } : report;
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
