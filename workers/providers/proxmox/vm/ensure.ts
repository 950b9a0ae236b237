import { doubled, jittered } from '../../../../shared/back-off.ts';
import { sameIdentity } from '../../../../shared/identity.ts';
import { joinOfClass } from '../../../../shared/join.ts';
import { messageOf } from '../../../../shared/logger.ts';
import type { CloneSource } from '../../../../shared/store/machine-state.ts';
import { endsRun } from '../../../runner.ts';
import { Held, MachineFailure, Relaunch } from '../../errors.ts';
import type { Pending } from '../../provider.ts';
import { clearCondition, isStoppedWarm, showCondition } from '../../run.ts';
import { isProxmoxError } from '../client/errors.ts';
import { DiskUnavailable } from '../disks/retained.ts';
import { failedAsHostLeft } from '../hosts.ts';
import { conflictsOf } from '../inheritance.ts';
import { isAdopted, isBeforeClone, originOf, stepOf } from '../launch-state.ts';
import { isoOwner } from '../marker.ts';
import { withNetworks } from '../networks.ts';
import { makeRoom } from '../placement/give-way.ts';
import { bootDisk, drivesOf, uuidOf, type VmConfig } from '../vm-config.ts';
import { checkVmid, clone, concludeClone, lastSetback } from './clone.ts';
import { configure, growDisk, start } from './configure.ts';
import { ensureDisk } from './data-disks.ts';
import { yieldToForgottenVm } from './forgotten.ts';
import { HostLeftError, ourConfig, VmGoneError } from './locate.ts';
import { buildSeedIso, uploadSeedIso } from './seed-iso.ts';
import { adopt, takeOverWarm } from './take-over.ts';
import { takeOverStandby } from './take-over-standby.ts';
import { applySecurityGroups } from './update.ts';
import { showDisks } from './update-disks.ts';
import { launchOptions } from './vm-options.ts';
import { isRunning, type LaunchWork } from './vm-work.ts';

const MAX_REFUSALS = 3;
const DISK_RECHECK_MS = 10_000;
const FIRST_RETRY_MS = 200;
const LAST_RETRY_MS = 30_000;

/** Takes a launch from its saved intent to a running VM, from wherever the last run left off. */
export async function ensureVm(work: LaunchWork): Promise<Pending> {
  try {
    return await bringUp(work);
  } catch (error) {
    if (endsRun(error, work.stop)) throw error;
    if (error instanceof DiskUnavailable) throw verdictOn(error);
    const { host, cloned, startedAt } = work.vm;
    const isMadeHere = !isAdopted(work.vm);
    if (isMadeHere && !cloned) await backOff(work, error);
    if (error instanceof VmGoneError) throw new Relaunch(error.message);
    if (
      isMadeHere &&
      !startedAt &&
      (error instanceof HostLeftError || (await failedAsHostLeft(work.region, host, error)))
    )
      throw new Relaunch(`host ${host} has left the cluster`, { counts: false });
    if (isProxmoxError(error, 'unavailable') && (await mayChangeHost(work)))
      throw new Relaunch(`host ${host} went away before the launch began`, { counts: false });
    if (isProxmoxError(error, 'refused')) throw new MachineFailure('LaunchFailed', error.message);
    // Proxmox also says these for a moment while its cluster file system restarts.
    if (isProxmoxError(error, 'invalid', 'denied', 'missing')) {
      await work.run.save(({ launch }) => Object.assign(launch, { errors: (launch.errors ?? 0) + 1 }));
      if ((work.run.launch.errors ?? 0) >= MAX_REFUSALS) throw new MachineFailure('LaunchFailed', error.message);
    }
    // Anything else may pass, and is tried again until the launch's deadline.
    throw error;
  }
}

/** What another VM or a silent host holds up may come free at any time, so no deadline runs meanwhile. */
function verdictOn({ reason, message }: DiskUnavailable): Error {
  if (reason === 'DiskInUse' || reason === 'Unreachable') return new Held(reason, message, DISK_RECHECK_MS);
  const isFinal = ['DiskConflict', 'DiskVmidTaken', 'DiskDenied'].includes(reason);
  return isFinal ? new MachineFailure(reason, message) : new Relaunch(message);
}

/**
 * Gives the turn on the storage to others. The pause is kept in the record, since the run that asks for the next turn
 * ends well, which resets the runner's own back-off.
 */
function backOff({ run, deps }: LaunchWork, error: unknown): Promise<void> {
  return run.save(({ launch }) => {
    const count = launch.setbacks?.count ?? 0;
    const pauseMs = jittered(doubled(FIRST_RETRY_MS, count, LAST_RETRY_MS), deps.random);
    launch.setbacks = { count: count + 1, retryAt: deps.now() + pauseMs, message: messageOf(error) };
    Object.assign(launch.vm ?? {}, { slot: undefined });
  });
}

/** Nothing was asked of a host that is now away, so the launch need not wait for it. */
async function mayChangeHost({ vm, run, region }: LaunchWork): Promise<boolean> {
  if (!isBeforeClone(vm) || vm.iso || run.launch.spec.zone) return false;
  const { hosts } = await region.inventory();
  return hosts.some(({ name, unseen }) => name === vm.host && unseen) && hosts.some(({ unseen }) => !unseen);
}

async function bringUp(work: LaunchWork): Promise<Pending> {
  const origin = originOf(work.vm);
  if (origin.type !== 'adopted') await yieldToForgottenVm(work);
  switch (origin.type) {
    case 'adopted':
      return adopt(work).then(() => undefined);
    case 'warm':
      await (work.vm.standby ? takeOverStandby(work, origin.warm, origin.source) : takeOverWarm(work, origin.warm));
      return cloneAndStart(work, origin.source);
    case 'clone':
      return cloneAndStart(work, origin.source);
  }
}

/** Clones, seeds, sizes and starts the VM. It leaves out the steps that have been taken. */
async function cloneAndStart(work: LaunchWork, source: CloneSource): Promise<Pending> {
  const { run } = work;
  const { vmid, host } = work.vm;
  if (stepOf(work.vm) === 'starting' && (await ourConfig(work)) && (await isRunning(work))) return undefined;
  const unsettled = stepOf(work.vm) === 'cloning' ? await concludeClone(work) : undefined;
  if (unsettled) return unsettled;
  if (!work.vm.cloned && !work.vm.slot) {
    await work.save({ wantsSlot: true });
    return {
      afterMs: 30_000,
      cause: 'WaitingForStorage',
      // A turn is given without a call, so this wait does not show that a host which was away is back.
      keepsPause: true,
      reason: `waiting for a turn on storage ${source.storage} of ${host}${lastSetback(work)}`,
    };
  }
  if (stepOf(work.vm) === 'placed') await checkVmid(work, source);
  if (work.vm.cloned) await freeSlot(work);
  if (work.vm.cloned && (await catchUp(work))) return undefined;
  const crowded = isStoppedWarm(run) ? undefined : await makeRoom(work);
  const seed = isStoppedWarm(run) ? undefined : await buildSeedIso(work, source);
  const [cloning] = await together(cloneAndFreeSlot(work, source), seed && uploadSeedIso(work, seed));
  if (cloning || crowded || isStoppedWarm(run)) return cloning ?? crowded;

  const progress = {
    phase: 'Launching',
    stage: 'seed',
    reason: 'Configuring',
    message: `sizing and seeding VM ${vmid}`,
  } as const;
  const configured = await configure(
    work,
    async (config) => {
      await reportConflicts(work, source, withBootDisk(work, config));
      return launchOptions(config, run.launch, work.vm, Boolean(run.state.standby));
    },
    { progress, isStopped: true },
  );
  await growDisk(work, work.vm.diskGiB, configured);
  for (const disk of run.launch.spec.disks ?? []) await ensureDisk(work, disk);
  if (run.launch.spec.disks?.length) await showDisks(work, await ourConfig(work));
  await applySecurityGroups(work, work.vm.class);
  const { tags, securityGroups, resourcePool } = work.vm.class;
  await work.save({ applied: { tags, securityGroups, resourcePool, startOnBoot: run.launch.spec.startOnBoot } });
  // The token of an earlier run may have expired since: an outage stops our deadlines, but not the cluster's clock.
  if (!seed) await run.renewToken();
  await start(work, { phase: 'Launching', stage: 'boot', reason: 'Starting', message: `starting VM ${vmid}` });
  return undefined;
}

/** A record from a backup may be behind its VM. Notes the seed that the VM really has, and says whether it runs. */
async function catchUp(work: LaunchWork): Promise<boolean> {
  const config = await ourConfig(work);
  if (uuidOf(config) !== work.vm.uuid) return false;
  const seed = drivesOf(config).find(({ volid }) => sameIdentity(isoOwner(volid), work.identity));
  const { host, iso, startedAt } = work.vm;
  const now = work.deps.now();
  // An ISO that is not attached may have been deleted, so it is looked for before it is used or removed.
  const known = seed
    ? { volid: seed.volid, host, at: now, ...iso, outcome: 'uploaded' as const }
    : iso && { ...iso, upid: undefined, outcome: undefined };
  const isUp = await isRunning(work);
  await work.save({ iso: known, startedAt: startedAt ?? (isUp ? now : undefined) });
  return isUp;
}

/** Owns the condition TemplateConflict. Only a clone that is not configured yet shows what it has inherited. */
async function reportConflicts({ run, vm, deps }: LaunchWork, source: CloneSource, config: VmConfig): Promise<void> {
  if (uuidOf(config) === vm.uuid) return;
  const { spec, size } = run.launch;
  const nodeClass = await deps.store.get('ProxmoxNodeClass', spec.classRef.name);
  const conflicts = conflictsOf(withNetworks(config, spec.networks), {
    ...size,
    spec: { ...spec, join: spec.join ?? joinOfClass(nodeClass?.resource) },
    diskGiB: vm.diskGiB,
    isPinned: Boolean(vm.pinning),
    isSeeded: Boolean(vm.iso),
    hasUserData: Boolean(run.state.userData) || vm.class.metadataOptions.type === 'cdrom',
  });
  const type = 'TemplateConflict';
  const message = `template ${source.vmid} on ${source.host}: ${conflicts.map((each) => each.message).join(' Also, ')}`;
  await run.save(
    conflicts.length > 0 ? showCondition({ type, holds: true, reason: 'Inherited', message }) : clearCondition(type),
  );
}

function withBootDisk({ vm }: LaunchWork, config: VmConfig): VmConfig {
  if (!bootDisk(config)) throw new Relaunch(`VM ${vm.vmid} has no boot disk`);
  return config;
}

const freeSlot = (work: LaunchWork): Promise<void> => work.save({ slot: undefined, wantsSlot: undefined });

async function cloneAndFreeSlot(work: LaunchWork, source: CloneSource): Promise<Pending> {
  const pending = await clone(work, source);
  if (work.vm.cloned) await freeSlot(work);
  return pending;
}

/** Like Promise.all, except that a failure waits for the other side, which must not write after the run has ended. */
async function together<A, B>(a: Promise<A>, b: Promise<B> | undefined): Promise<[A, B | undefined]> {
  await Promise.allSettled([a, b]);
  return [await a, await b];
}
