import { sameIdentity } from '../../../../shared/identity.ts';
import { isProxmoxError } from '../client/errors.ts';
import { hasLeft } from '../hosts.ts';
import { clusterResources } from '../inventory.ts';
import { markerLine, markerOf } from '../marker.ts';
import { nicsOf, uuidOf, type VmConfig } from '../vm-config.ts';
import { isVmidFree } from '../vmids.ts';
import type { VmWork } from './vm-work.ts';

type Whereabouts =
  | { state: 'ours'; config: VmConfig }
  /** A clone has begun, and has not yet written the description that says whose it is. */
  | { state: 'stub'; isLocked: boolean }
  | { state: 'foreign'; config?: VmConfig }
  /** Taken by a guest that our credentials may not see. */
  | { state: 'hidden' }
  /** Still listed on a host that was removed from the cluster, where nothing can reach it. */
  | { state: 'left' }
  | { state: 'free' };

/** A VM that looks like ours, and whose marker somebody has removed or edited. */
export class LostMarkerError extends Error {}

/** Who has the VMID now. It follows a VM that has migrated, and throws where there is no telling. */
export async function locate(work: VmWork): Promise<Whereabouts> {
  const { region } = work;
  const { vmid, host } = work.vm;
  try {
    return judge(work, await region.config(host, vmid));
  } catch (error) {
    if (!isProxmoxError(error)) throw error;
    if (await isVmidFree(region, vmid)) return { state: 'free' };
    const rows = clusterResources.parse(await region.client.api.cluster.resources.$get({ type: 'vm' }));
    const row = rows.find((candidate) => candidate.vmid === vmid);
    if (!row) return (await isVmidFree(region, vmid)) ? { state: 'free' } : { state: 'hidden' };
    if (row.type !== 'qemu') return { state: 'foreign' };
    if (row.node === host && (await hasLeft(region, host))) return { state: 'left' };
    if (row.node === host && error.kind !== 'missing') throw error;
    const found = judge({ ...work, vm: { ...work.vm, host: row.node } }, await region.config(row.node, vmid));
    if (found.state === 'ours') await work.save({ host: row.node });
    return found;
  }
}

function judge(work: VmWork, config: VmConfig): Whereabouts {
  const { identity, vm } = work;
  const owner = markerOf(config.description, vm.vmid);
  if (sameIdentity(owner, identity)) return { state: 'ours', config };
  const isStub = config.lock === 'clone' || config.description?.includes('qmclone temporary file');
  if (isStub && !config.name) return { state: 'stub', isLocked: Boolean(config.lock) };
  if (config.lock === 'destroyed') {
    throw new Error(
      `VM ${vm.vmid} on ${vm.host} is being destroyed. If no such task runs, run "qm unlock ${vm.vmid} && qm destroy ${vm.vmid}" there.`,
    );
  }
  // A Store from a backup does not know that a warm VM has been taken over, and perhaps handed back since.
  if (work.isWarm && (owner?.installation === identity.installation || !hasOurName(work, config.name)))
    return { state: 'foreign', config };
  // Calling it gone would leak it, and calling it ours would go against whoever removed the marker.
  // A name alone counts only where no marker says whose the VM is.
  if (vm.cloned && (hasOurHardware(work, config) || (!owner && hasOurName(work, config.name)))) {
    throw new LostMarkerError(
      `VM ${vm.vmid} on ${vm.host} has lost its marker, so nodeyard leaves it alone. If it is another VM, rename it. Otherwise put this line back into its notes: ${markerLine(identity, vm.vmid)}`,
    );
  }
  return { state: 'foreign', config };
}

function hasOurHardware({ vm }: VmWork, config: VmConfig): boolean {
  const macs = nicsOf(config).map(({ mac }) => mac.toUpperCase());
  const hasOurMac = vm.nics?.some(({ mac }) => mac && macs.includes(mac.toUpperCase()));
  return hasOurMac || (Boolean(vm.uuid) && uuidOf(config) === vm.uuid);
}

/** The name may have a search domain added: see `vmName`. */
export const hasOurName = ({ hostname }: VmWork, name = ''): boolean =>
  hostname !== undefined && (name === hostname || name.startsWith(`${hostname}.`));

/** Thrown where a step needs our VM and its host is no longer in the cluster. */
export class HostLeftError extends Error {}

export const hostLeft = ({ vm }: VmWork): HostLeftError =>
  new HostLeftError(
    `host ${vm.host} has left the cluster with VM ${vm.vmid}. Move the VM to another host, or replace or delete the Machine.`,
  );

export const hiddenMessage = (vmid: number): string =>
  `VM ${vmid} exists, but nodeyard's credentials may not see it. Grant them VM.Audit on /vms/${vmid}.`;

/** Thrown where a step needs our VM and finds it gone. */
export class VmGoneError extends Error {}

/** The VM's config, read just now and seen to carry our marker. This comes before every change. */
export async function ourConfig(work: VmWork): Promise<VmConfig> {
  const found = await locate(work);
  if (found.state === 'ours') return found.config;
  if (found.state === 'hidden') throw new Error(hiddenMessage(work.vm.vmid));
  if (found.state === 'left') throw hostLeft(work);
  throw new VmGoneError(`VM ${work.vm.vmid} was removed from ${work.vm.host} by somebody else`);
}
