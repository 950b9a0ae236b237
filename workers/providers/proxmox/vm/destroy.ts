import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { Permit } from '../../provider.ts';
import { isProxmoxError } from '../client/errors.ts';
import { isAdopted } from '../launch-state.ts';
import { bootDisk, drivesOf, isCloudInitDrive, storageOf, type VmConfig } from '../vm-config.ts';
import { cloneResult, followClone, whileCloning } from './clone-outcome.ts';
import { hiddenMessage, locate } from './locate.ts';
import { stopVm } from './power.ts';
import { finish, type VmWork, vmApi } from './vm-work.ts';
import { freeOrphans } from './volumes.ts';

// Destroys that time out on the storage lock leave their disks behind.
const DESTROYS_PER_STORAGE = 4;

/** Why a VM of ours that has become a template must stay, if it must. */
export type TemplateObjection = (work: VmWork, config: VmConfig) => Promise<string | undefined>;

export const handMadeTemplate: TemplateObjection = async ({ vm }) =>
  `VM ${vm.vmid} was made a template. Delete with --keep-instance to leave it.`;

/** Stops and destroys the VM if it is ours, and verifies that it and its disks are gone. */
export async function destroyVm(work: VmWork, permit: Permit, objects = handMadeTemplate): Promise<Outcome> {
  if (!work.vm.cloned && !isAdopted(work.vm)) {
    if (!work.vm.clone) return undefined;
    await followClone(work, 0);
    // Proxmox kills a task 5 s after it was asked to stop, and a killed clone leaves a lock that no token can clear.
    const running = whileCloning(work, `waiting for the clone of VM ${work.vm.vmid} to end; stopping it is not safe`);
    if (running) return running;
    const verdict = work.vm.cloned ? 'ours' : await cloneResult(work, work.deps.timeouts.lostCall);
    if (typeof verdict !== 'string') return verdict;
    if (verdict === 'free' || verdict === 'foreign') return undefined;
  }
  await followDestroy(work);
  const found = await locate(work);
  if (found.state === 'hidden') return again(10_000, hiddenMessage(work.vm.vmid));
  if (found.state === 'ours')
    return (await remove(work, found.config, permit, objects)) ?? again(0, `checking that VM ${work.vm.vmid} is gone`);

  const { source, clone, startedAt, host, vmid } = work.vm;
  const volumes = [...(work.vm.volumes ?? []), ...(work.vm.allocated ?? [])];
  if (found.state === 'left') {
    work.deps.log.warn(
      { vmid, host },
      `host ${host} has left the cluster, so VM ${vmid} and its disks stay as they are`,
    );
    return undefined;
  }
  // A killed clone leaves a disk that no config names. No disk had this VMID before our first request.
  if (source && (clone?.uncertain || clone?.began) && !startedAt) await freeOrphans(work, source.storage, () => true);
  // The cloud-init drive that made way for the seed stays, with a mere warning, if its storage was busy then.
  const isOurs = (volid: string): boolean => volumes.includes(volid) || Boolean(source && isCloudInitDrive({ volid }));
  for (const storage of new Set(volumes.map(storageOf))) await freeOrphans(work, storage, isOurs);
  await freeCopies(work);
  work.region.forgetInventory();
  return undefined;
}

/** Frees what a killed migration has left on other hosts. One that is away must not hold up a replacement. */
async function freeCopies(work: VmWork): Promise<void> {
  const { vmid, move, leftCopies } = work.vm;
  const copies = { ...(move?.sent && { [move.sent.to]: move.sent.volumesThere }), ...leftCopies };
  for (const [host, volumesThere] of Object.entries(copies)) {
    const { hosts } = await work.region.inventory(0);
    if (!hosts.some(({ name, unseen }) => name === host && !unseen)) {
      work.deps.log.warn({ vmid, host }, `${host} does not answer, and may still have copies of VM ${vmid}'s disks`);
      continue;
    }
    for (const [storage, older] of Object.entries(volumesThere)) {
      await freeOrphans({ ...work, vm: { ...work.vm, host } }, storage, (volid) => !older.includes(volid));
    }
  }
}

async function remove(work: VmWork, config: VmConfig, permit: Permit, objects: TemplateObjection): Promise<Outcome> {
  const { vmid, host } = work.vm;
  // The lock is named first, since "qm set" refuses a locked VM.
  if (config.lock) {
    return again(
      2000,
      `VM ${vmid} is locked (${config.lock}). If no such task runs, run "qm unlock ${vmid}" on ${host}.`,
    );
  }
  if (config.protection === '1') {
    return again(
      10_000,
      `VM ${vmid} is protected in Proxmox. Run "qm set ${vmid} --protection 0" on ${host} to let it go.`,
    );
  }
  const objection = config.template === '1' && (await objects(work, config));
  if (objection) return again(60_000, objection);
  const stopping = await stopVm(work, permit);
  if (stopping) return stopping;
  const storage = storageOf(bootDisk(config)?.volid ?? '');
  await work.region.lane(
    `destroy/${host}/${storage}`,
    DESTROYS_PER_STORAGE,
  )(async () => {
    // Stopping and queueing take time, in which the VMID may have changed hands.
    const found = await locate(work);
    if (found.state !== 'ours') return;
    // A disk named after another VMID, such as a CSI volume, is attached here but not ours; Proxmox spares it too.
    const owned = drivesOf(found.config).filter(({ volid }) => new RegExp(`[:/](?:vm|base)-${vmid}-`).test(volid));
    await work.intend({ cloned: true, volumes: owned.map(({ volid }) => volid) });
    await work.save({ destroyUpid: await vmApi(work).$delete({ purge: true }) });
    await followDestroy(work);
  });
  return undefined;
}

async function followDestroy(work: VmWork): Promise<void> {
  if (!work.vm.destroyUpid) return;
  try {
    await finish(work, work.vm.destroyUpid);
  } catch (error) {
    // Whatever became of the task, the next run looks at the VM itself.
    if (isProxmoxError(error)) await work.save({ destroyUpid: undefined });
    throw error;
  }
  await work.save({ destroyUpid: undefined });
}
