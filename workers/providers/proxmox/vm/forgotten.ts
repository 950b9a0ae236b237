// A Store that was restored from a backup has forgotten the launches since. Their VMs are found by name and marker.

import { messageOf } from '../../../../shared/logger.ts';
import { parseZone } from '../../../../shared/providers/proxmox-hosts.ts';
import { Held, Relaunch } from '../../errors.ts';
import { isProxmoxError } from '../client/errors.ts';
import type { GuestFacts } from '../inventory.ts';
import { vmOfMachine } from '../placement/existing-vm.ts';
import type { Region } from '../region.ts';
import { hasOurName } from './locate.ts';
import type { LaunchWork } from './vm-work.ts';

/** A region that does not answer must not hold up a launch in another. */
const OTHER_REGION_MS = 3000;

/** Ends this launch if one of the guests is another launch's VM for the same Machine. Placement then takes that up. */
export async function yieldToVmAmong(work: LaunchWork, region: Region, guests: Iterable<GuestFacts>): Promise<void> {
  const { deps, identity } = work;
  const namesakes = [...guests].filter(({ name }) => hasOurName(work, name));
  const found = await vmOfMachine(deps, region, namesakes, identity.uid);
  if (!found || found.owner.launch === identity.launch) return;
  const { vmid, host } = found.guest;
  throw new Relaunch(`another launch has made VM ${vmid} on ${region.name}/${host} for it`, { counts: false });
}

/**
 * A launch from a backup may have been given up since, and made again. To go on with it would make a second VM. This
 * uses the list of VMs that all Machines share, which placement has just read for an ordinary launch.
 */
export async function yieldToForgottenVm(work: LaunchWork): Promise<void> {
  const { region, vm, deps, run } = work;
  const isAboutToMakeVm = Boolean(vm.warm || (vm.slot && !vm.clone?.upid));
  const { guests } = await region
    .inventory(isAboutToMakeVm ? undefined : Number.POSITIVE_INFINITY)
    .catch((error: unknown) => {
      throw isProxmoxError(error) ? error : new Held('Unreachable', messageOf(error));
    });
  const others = [...guests.values()].filter(({ vmid }) => vmid !== vm.vmid);
  await yieldToVmAmong(work, region, others);
  if (!isAboutToMakeVm) return;

  const nodeClass = await deps.store.get('ProxmoxNodeClass', run.launch.spec.classRef.name);
  const ofClass = (nodeClass?.resource.status.selectedZones ?? []).map((zone) => parseZone(zone).region);
  for (const other of deps.regions.values()) {
    if (other.name === region.name || !ofClass.includes(other.name)) continue;
    // Only a Machine from before this process can come from a backup. Others do not wait for a region that lags.
    const mayBeRestored = Date.parse(run.machine.metadata.creationTimestamp) < other.openedAt;
    const inventory = await other.inventoryWithin(other.isLagging() && !mayBeRestored ? 1 : OTHER_REGION_MS);
    await yieldToVmAmong(work, other, inventory?.guests.values() ?? []);
  }
}
