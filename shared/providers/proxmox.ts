import { isDeepStrictEqual } from 'node:util';
import ipaddr from 'ipaddr.js';
import { allowedHosts, type MachineSpec } from '../../events/machine.ts';
import { fixedAddresses } from '../../events/network.ts';
import type { ProxmoxNodeClassSpec } from '../../events/proxmox-node-class.ts';
import { toDiskGiB } from '../../events/quantity.ts';
import type { Change, Effect } from '../changes.ts';
import { conditionOf } from '../conditions.ts';
import { retainedName } from '../disks.ts';
import { sizeOf } from '../instance-types.ts';
import type { MachinePrivate } from '../store/machine-state.ts';
import type { Row } from '../store/store.ts';
import { disksEffect, networksEffect } from './proxmox-effects.ts';
import { demandOf, parseZone, shortfall } from './proxmox-hosts.ts';
import type { Need, ObstacleDeps, ProviderRules, Source } from './rules.ts';

export const uniqueVmid = (region: string, vmid: number): string => `vmid:${region}/${vmid}`;
/** Without a region, the unique name stands for all of them. Format version 1 stored every address that way. */
export const uniqueAddress = (address: string, region?: string): string =>
  `address:${region ? `${region}/` : ''}${ipaddr.parse(address.replace(/\/\d+$/, ''))}`;

export function addressNeed(address: string, region: string | undefined, regions: string[]): Need {
  const rivals = [undefined, ...(region ? [region] : regions)].map((place) => uniqueAddress(address, place));
  const what = `the address ${address.replace(/\/\d+$/, '')}`;
  return { field: 'address', what, uniqueName: uniqueAddress(address, region), rivals };
}

/** Region `*` stands for "not placed yet". A Machine without a region could land in any. */
function needs({ vmid, address, networks, region }: MachineSpec, regions: string[]): Need[] {
  const places = region ? [region] : regions;
  const found: Need[] = [];
  if (vmid) {
    const rivals = ['*', ...places].map((place) => uniqueVmid(place, vmid));
    found.push({ field: 'vmid', what: `VMID ${vmid}`, uniqueName: uniqueVmid(region ?? '*', vmid), rivals });
  }
  for (const each of fixedAddresses({ address, networks })) {
    found.push({ ...addressNeed(each, region, regions), field: networks ? 'networks' : 'address' });
  }
  return found;
}

/** What a change of each class field takes of the VMs made from it. `none` reaches new VMs only. */
export const CLASS_EFFECTS: Record<keyof ProxmoxNodeClassSpec, Effect | 'none'> = {
  tags: 'in-place',
  securityGroups: 'in-place',
  resourcePool: 'in-place',
  region: 'replace',
  placementStrategy: 'replace',
  instanceTemplateRef: 'replace',
  kubeletConfiguration: 'replace',
  bootDevice: 'replace',
  metadataOptions: 'none',
};

/** How a class differs from the one that a VM was made from. */
export function classChanges(was: ProxmoxNodeClassSpec, is: ProxmoxNodeClassSpec): Change[] {
  const disk = ({ bootDevice }: ProxmoxNodeClassSpec): string => `${bootDevice.storage}/${toDiskGiB(bootDevice.size)}`;
  // Object.keys forgets the key type.
  return (Object.keys(CLASS_EFFECTS) as (keyof ProxmoxNodeClassSpec)[]).flatMap((field) => {
    const effect = CLASS_EFFECTS[field];
    const isSame = field === 'bootDevice' ? disk(was) === disk(is) : isDeepStrictEqual(was[field], is[field]);
    return isSame || effect === 'none' ? [] : [{ field, effect }];
  });
}

async function obstacle({ store, instanceTypes }: ObstacleDeps, row: Row<'Machine'>, nodeClass: Source) {
  if (nodeClass.kind !== 'ProxmoxNodeClass') return undefined;
  const { spec, status } = row.resource;
  const cordons = new Map((await store.list('Cordon')).map(({ resource }) => [resource.metadata.name, resource.data]));
  const present = `${status.region}/${status.zone}`;
  const cordon = cordons.get(present);
  if (conditionOf(status, 'Drifted')?.reason === 'HostDraining' && (!cordon?.drain || cordon.migrate)) {
    return 'the drain has just ended';
  }
  const allowed = allowedHosts(spec);
  let open = (nodeClass.status.selectedZones ?? [])
    .map(parseZone)
    .filter(({ region, host }) => (spec.region ?? region) === region && (allowed?.includes(host) ?? true))
    .filter(({ region, host }) => !cordons.has(`${region}/${host}`));
  if (open.length === 0) {
    return allowed ? `it is pinned to ${allowed.join(' or ')}, where it cannot launch` : 'no host is open to it';
  }

  for (const disk of spec.disks ?? []) {
    const name = retainedName(row.resource.metadata.name, disk.name);
    const at = disk.retain ? (await store.get('Disk', name))?.resource.data : undefined;
    if (!at) continue;
    open = open.filter(({ region, host }) => region === at.region && (at.shared || host === at.host));
    if (open.length === 0)
      return `its disk "${name}" ties it to ${at.shared ? at.region : at.host}, where it cannot launch`;
  }

  const size = sizeOf(spec, instanceTypes);
  const freed = row.private.launch?.size;
  if (!size || !freed) return undefined;
  for (const { region, host } of open) {
    const load = (await store.get('Survey', `proxmox/${region}`))?.resource.data.hosts.find(
      ({ name }) => name === host,
    );
    const own = `${region}/${host}` === present ? freed : { cpu: 0, memoryMiB: 0 };
    if (!load || (load.online && !shortfall(load, demandOf(size), demandOf(own)))) return undefined;
  }
  return 'no host has room for its successor';
}

/** Differs whenever placement may now have another answer for this move, or for one that waits behind it. */
function moveStage(state: MachinePrivate | undefined): string | undefined {
  const move = state?.launch?.vm?.move;
  return move && [move.request?.options.at, move.request?.objection, move.turn?.at, state?.launch?.reboot?.step].join();
}

export const proxmoxRules: ProviderRules = {
  needs,
  nouns: { vmid: 'VMID', address: 'the address' },
  uniqueNames({ vm }) {
    if (!vm) return [];
    const addresses = vm.nics.flatMap(({ ip, ip6 }) => [ip, ip6]).flatMap((ip) => (ip?.includes('/') ? ip : []));
    const own = addresses.map((address) => uniqueAddress(address, vm.region));
    const inherited = (vm.standby?.addresses ?? []).map((address) => uniqueAddress(address, vm.region));
    return [
      // A warm VM's record holds the VMID, and a standby's its addresses, until the hand-over is complete.
      vm.warm ? `warm:${vm.warm.uid}` : uniqueVmid(vm.region, vm.vmid),
      ...(vm.warm ? own.filter((name) => !inherited.includes(name)) : [...own, ...inherited]),
      ...(vm.slot ? [`slot:${vm.slot}`] : []),
    ];
  },
  // A VM has whole vCPUs.
  cpuMillis: (size) => size.cpu * 1000,
  // Pinned CPUs were chosen for the old size.
  resizeEffect: ({ vm }) => (vm && !vm.pinning ? 'reboot' : 'replace'),
  diskEffect({ vm }, diskGiB) {
    if (!vm || diskGiB === vm.diskGiB) return undefined;
    // The guest grows its file system when it boots. No disk can shrink.
    return diskGiB > vm.diskGiB ? 'reboot' : 'replace';
  },
  effectOf({ vm, spec: was }, field, spec) {
    if (field === 'disks') return disksEffect(was.disks, spec.disks);
    const isOfNetwork = field === 'networks' || field === 'address' || field === 'gateway';
    return vm && isOfNetwork && spec.networks
      ? networksEffect(vm.nics, was, spec.networks, vm.compared?.links)
      : undefined;
  },
  // Pinning a VM to where it already is, or lifting a pin, asks nothing of it.
  satisfies({ vm }, field, spec) {
    if (!vm) return false;
    if (field === 'allowedZones') return spec.allowedZones?.includes(vm.host) ?? true;
    // To correct the entry of an adopted VM asks nothing of it either.
    if (field === 'address' || field === 'gateway') {
      const { ip, gw, ip6, gw6 } = vm.nics[0] ?? {};
      return Boolean(spec[field]) && (field === 'address' ? [ip, ip6] : [gw, gw6]).includes(spec[field]);
    }
    if (field === 'dns' || field === 'searchDomains')
      return !vm.source && Boolean(spec[field]) && isDeepStrictEqual(spec[field], vm.compared?.[field]);
    const now: Partial<MachineSpec> = { region: vm.region, zone: vm.host, vmid: vm.vmid };
    return field in now && (spec[field] === undefined || spec[field] === now[field]);
  },
  classChanges({ vm }, nodeClass) {
    if (!vm || nodeClass?.kind !== 'ProxmoxNodeClass') return [];
    const { tags, securityGroups, resourcePool } = vm.applied ?? vm.class;
    return classChanges({ ...vm.class, tags, securityGroups, resourcePool }, nodeClass.spec);
  },
  templateOf({ vm }) {
    const template = vm?.source && vm.class.instanceTemplateRef;
    return template && `${template.kind}/${template.name}`;
  },
  isAdopted: ({ vm }) => Boolean(vm && !vm.source),
  obstacle,
  // The Machine has asked for a host, a launch slot or a turn to move, or has given one back.
  wakesPlacement: (was, is, respecified) =>
    Boolean(
      (is?.awaitsPlacement && (!was?.awaitsPlacement || respecified)) ||
        (is?.launch?.vm?.wantsSlot && was?.launch && !was.launch.vm?.wantsSlot) ||
        (was?.launch?.vm?.slot && !is?.launch?.vm?.slot) ||
        (was?.launch?.vm && !is?.launch?.vm) ||
        moveStage(was) !== moveStage(is),
    ),
};
