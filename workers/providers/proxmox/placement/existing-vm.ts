import type { DataDisk } from '../../../../events/disk.ts';
import { GiB } from '../../../../events/quantity.ts';
import { hostnameOf, type ProxmoxNodeClass } from '../../../../events/resources.ts';
import { wake, writeTombstone } from '../../../../shared/commit.ts';
import { type Identity, sameIdentity } from '../../../../shared/identity.ts';
import { sizeOf } from '../../../../shared/instance-types.ts';
import type { Launch, VmIntent } from '../../../../shared/store/machine-state.ts';
import type { Row } from '../../../../shared/store/store.ts';
import { SWEEP } from '../../../../shared/wakes.ts';
import { newLaunchId } from '../../placement.ts';
import type { ClassPlan } from '../class/resolve-class.ts';
import { ignoreMissing } from '../client/errors.ts';
import type { ProxmoxDeps } from '../deps.ts';
import { driveOf, goesWithVm, matchDrives } from '../disks/listing.ts';
import type { GuestFacts } from '../inventory.ts';
import { isoOwner, markerOf, wasConfigured } from '../marker.ts';
import type { Region } from '../region.ts';
import { bootDisk, cpusOf, drivesOf, memoryMiBOf, nicsOf, uuidOf, type VmConfig } from '../vm-config.ts';
import { pinningOf } from './pinning.ts';
import type { RegionView, Round } from './round.ts';
import { Unplaceable } from './unplaceable.ts';

export type Placement = Pick<Launch, 'id' | 'size'> & { vm: VmIntent };

function describeVm(
  view: RegionView,
  guest: GuestFacts,
  config: VmConfig,
  nodeClass: ProxmoxNodeClass,
): Omit<Placement, 'id'> {
  const size = sizeOf({ resources: { cpu: cpusOf(config), memory: `${memoryMiBOf(config)}Mi` } }, []);
  if (!size) throw new Error(`VM ${guest.vmid} has no size`);
  const nics = nicsOf(config).map(({ name, mac, ipconfig: { ip, gw, ip6, gw6 } }) => ({ name, mac, ip, gw, ip6, gw6 }));
  const diskGiB = Math.floor((bootDisk(config)?.bytes ?? 0) / GiB);
  const where = { region: view.region.name, host: guest.host, vmid: guest.vmid };
  return {
    size,
    vm: { ...where, class: nodeClass.spec, diskGiB, nics, pinning: pinningOf(config), uuid: uuidOf(config) ?? '' },
  };
}

/** The seed that the Karpenter Proxmox provider had yet to remove, with its tag. Both then go as our own would. */
function providerSeed({ host, vmid }: GuestFacts, config: VmConfig): Partial<VmIntent> {
  const drive = drivesOf(config).find(({ volid }) => volid.endsWith(`:iso/user-data-${vmid}.iso`));
  return drive ? { iso: { volid: drive.volid, host, at: 0 }, applied: { tags: ['go-proxmox+cloud-init'] } } : {};
}

function adoptDisks(config: VmConfig, vmid: number, disks: DataDisk[] | undefined): VmIntent['adoptedDisks'] {
  const adoptedDisks = disks && matchDrives(config, vmid, disks);
  for (const { name, retain } of disks ?? []) {
    const drive = driveOf(config, { adoptedDisks }, name);
    if (!retain || !drive || !goesWithVm(drive.volid, vmid)) continue;
    throw new Unplaceable(
      'AdoptionRefused',
      `cannot adopt: disk "${name}" would be ${drive.slot}, which belongs to VM ${vmid} and cannot be retained. List it without retain. To keep its data, add a retained disk and copy it there.`,
    );
  }
  return adoptedDisks;
}

/** The running VM that `spec.adopt` names. */
export async function findAdoptee(
  round: Round,
  { resource }: Row<'Machine'>,
  nodeClass: ProxmoxNodeClass,
): Promise<Placement> {
  const { vmid = 0, region = nodeClass.spec.region } = resource.spec;
  const name = hostnameOf(resource);
  let objection = `there is no VM ${vmid}`;
  for (const each of region ? [region] : round.deps.regions.keys()) {
    const view = await round.view(each);
    const guest = view.inventory.guests.get(vmid);
    if (guest?.type !== 'qemu') continue;
    // A NodeClaim's VM is taken even when stopped, or nothing could remove it.
    const isForNodeClaim = resource.metadata.owner?.kind === 'NodeClaim';
    if (guest.name === name && (guest.running || isForNodeClaim)) {
      const config = await view.region.config(guest.host, vmid);
      const { size, vm } = describeVm(view, guest, config, nodeClass);
      // A Store restored from a backup may have forgotten this very Machine's launch.
      const marker = markerOf(config.description, vmid);
      const isOwn = marker?.installation === round.deps.installation && marker.uid === resource.metadata.uid;
      return {
        id: isOwn ? marker.launch : newLaunchId(),
        size,
        vm: {
          ...vm,
          adoptedDisks: adoptDisks(config, vmid, resource.spec.disks),
          ...(isForNodeClaim && providerSeed(guest, config)),
        },
      };
    }
    if (!guest.name) objection = `host ${guest.host}, which has VM ${vmid}, does not answer`;
    else if (guest.name === name) objection = `VM ${vmid} is not running. Start it first`;
    else
      objection = `VM ${vmid} is named "${guest.name}", not "${name}". Check spec.vmid, or run "qm set ${vmid} --name ${name}" on ${guest.host}`;
  }
  throw new Unplaceable('AdoptionRefused', `cannot adopt: ${objection}.`);
}

interface MarkedVm {
  guest: GuestFacts;
  config: VmConfig;
  owner: Identity;
}

/** The first of these guests that was made for the Machine, by a launch that is not known to be over. */
export async function vmOfMachine(
  { installation, store }: ProxmoxDeps,
  region: Region,
  guests: GuestFacts[],
  uid: string,
): Promise<MarkedVm | undefined> {
  for (const guest of guests.filter(({ template }) => !template)) {
    const config = await region.knownConfig(guest).catch(ignoreMissing);
    const owner = markerOf(config?.description, guest.vmid);
    if (!config || owner?.installation !== installation || owner.uid !== uid) continue;
    if (!(await store.get('Tombstone', `${uid}/${owner.launch}`))?.resource.data.complete) {
      return { guest, config, owner };
    }
  }
  return undefined;
}

/**
 * A VM that was made for this very Machine, although its record knows of none: the Store was restored from a backup.
 * The launch that made it goes on, since another would make a second VM. Another record, such as a warm VM's, may still
 * hold the VMID. The Machine then waits until that one has found its VM gone.
 */
export async function findForgotten(
  round: Round,
  { resource }: Row<'Machine'>,
  { zones, nodeClass }: ClassPlan,
): Promise<Placement | undefined> {
  const { deps } = round;
  for (const region of new Set(zones.map((zone) => zone.region))) {
    const view = await round.view(region);
    const found = await vmOfMachine(deps, view.region, view.named(hostnameOf(resource)), resource.metadata.uid);
    if (!found || !nodeClass) continue;
    const { guest, config, owner } = found;
    const isBareClone = !guest.running && !resource.spec.adopt && !wasConfigured(config, owner, guest.vmid);
    if (isBareClone) await giveUpClone(deps, owner, guest);
    const { size, vm } = describeVm(view, guest, config, nodeClass);
    const seed = drivesOf(config).find(({ volid }) => sameIdentity(isoOwner(volid), owner));
    const iso = seed && { volid: seed.volid, host: guest.host, at: deps.now() };
    return { id: owner.launch, size, vm: { ...vm, iso, cloned: true } };
  }
  return undefined;
}

/** A clone that was never configured is of no use. The sweep removes it, and only then is another made. */
async function giveUpClone(deps: ProxmoxDeps, { uid, launch }: Identity, { vmid }: GuestFacts): Promise<never> {
  await writeTombstone(deps, `${uid}/${launch}`, { unused: true });
  await wake(deps, [SWEEP]);
  throw new Unplaceable('Leftover', `VM ${vmid}, which an unfinished launch of this Machine left, is being removed`);
}
