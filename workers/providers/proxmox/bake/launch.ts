// What bakes add to a launch: which one a Machine may get, and the way back to the stock image.

import { classOptions } from '../../../../events/class-options.ts';
import { toDiskGiB } from '../../../../events/quantity.ts';
import { isBake } from '../../../../shared/bakes.ts';
import { wake } from '../../../../shared/commit.ts';
import { conditionOf } from '../../../../shared/conditions.ts';
import { messageOf } from '../../../../shared/logger.ts';
import type { BakeSource, CloneSource, NodeSoftware } from '../../../../shared/store/machine-state.ts';
import { keyOf } from '../../../../shared/store/records.ts';
import { isSameSoftware, softwareForWarm, softwareOf, softwareOfClass } from '../../../wanted-software.ts';
import { MachineFailure, Relaunch } from '../../errors.ts';
import type { Pending } from '../../provider.ts';
import { isWarm } from '../../run.ts';
import { bakeDiskGiB } from '../class/bake-choice.ts';
import { isProxmoxError } from '../client/errors.ts';
import type { ProxmoxDeps } from '../deps.ts';
import { isBeforeClone, type ProxmoxRun } from '../launch-state.ts';
import { markerOf } from '../marker.ts';
import { ensureVm } from '../vm/ensure.ts';
import { locate } from '../vm/locate.ts';
import type { LaunchWork } from '../vm/vm-work.ts';
import { isBakedTemplate } from './removal.ts';

async function softwareOfRun(deps: ProxmoxDeps, { machine, state }: ProxmoxRun): Promise<NodeSoftware | undefined> {
  const isControlPlane = machine.metadata.owner?.kind === 'Cluster';
  return softwareOf(deps, { ...machine.spec, userData: state.userData, isControlPlane });
}

/** Notes what a bake must hold for this Machine. Placement goes by that, and so never waits for a cluster. */
export async function noteBakeWanted(deps: ProxmoxDeps, run: ProxmoxRun): Promise<void> {
  const { machine } = run;
  const { classRef, resources } = machine.spec;
  const nodeClass = (await deps.store.get('ProxmoxNodeClass', classRef.name))?.resource;
  let wanted: NodeSoftware | undefined;
  if (nodeClass && classOptions(nodeClass.metadata.annotations).bake && !isBake(machine)) {
    const hasRoom = !resources?.disk || toDiskGiB(resources.disk) >= bakeDiskGiB(nodeClass);
    if (isWarm(machine)) wanted = run.state.standby ?? softwareForWarm(await softwareOfClass(deps, classRef));
    else if (hasRoom) wanted = await softwareOfRun(deps, run);
  }
  if (isSameSoftware(wanted, run.state.wantsBake)) return;
  const wantsBake = wanted && { join: wanted.join, version: wanted.version };
  await run.save(({ state }) => Object.assign(state, { wantsBake }));
  const isNews = nodeClass && wanted && !conditionOf(nodeClass.status, 'Baked')?.message.includes(wanted.version);
  if (isNews) await wake(deps, [keyOf(nodeClass)]);
}

/** A clone that fails this often for an unknown cause, or on a lock such as a backup's, may be failing on the bake. */
const MAX_SETBACKS = 3;

/** `ensureVm`, for which a bake that cannot be cloned is no reason to fail. */
export async function ensureWithBakes(work: LaunchWork): Promise<Pending> {
  const { run, deps } = work;
  const { source, cloned } = work.vm;
  if (isBake(run.machine)) await refuseIfSealed(work);
  if (!source?.bake || cloned) return ensureVm(work);
  const { bake } = source;
  if (!isWarm(run.machine) && !isSameSoftware(await softwareOfRun(deps, run), bake.software))
    throw new Relaunch(`it no longer wants what bake "${bake.name}" holds`, { counts: false });
  if (isBeforeClone(work.vm) && !(await isStillThere(work, source, bake)))
    return useStockImage(work, bake, `template ${source.vmid} is gone, or is no longer ours`);
  try {
    return await ensureVm(work);
  } catch (error) {
    const isFinal = error instanceof MachineFailure && error.reason === 'LaunchFailed';
    const isStubborn = isProxmoxError(error, 'failed', 'vm-lock') && (run.launch.setbacks?.count ?? 0) >= MAX_SETBACKS;
    if (work.vm.cloned || !(isFinal || isStubborn)) throw error;
    return useStockImage(work, bake, messageOf(error));
  }
}

async function isStillThere({ region }: LaunchWork, { host, vmid }: CloneSource, bake: BakeSource): Promise<boolean> {
  try {
    const config = await region.templateConfig(host, vmid);
    return isBakedTemplate(config) && markerOf(config.description, vmid)?.uid === bake.uid;
  } catch (error) {
    if (isProxmoxError(error, 'missing', 'denied')) return false;
    const { hosts } = await region.inventory();
    if (hosts.some(({ name, unseen }) => name === host && !unseen)) throw error;
    throw new Relaunch(`host ${host}, which has its bake, went away before the launch began`, { counts: false });
  }
}

async function useStockImage({ run }: LaunchWork, bake: BakeSource, cause: string): Promise<never> {
  const message = `bake "${bake.name}" could not be cloned, so it launches from the stock image: ${cause}`;
  run.log.warn({}, message);
  await run.save(({ state }) => Object.assign(state, { skipsBakes: true }));
  throw new Relaunch(message, { counts: false });
}

/** A record from a backup may be about to seed and start what has long been a template. */
async function refuseIfSealed(work: LaunchWork): Promise<void> {
  const { guests } = await work.region.inventory();
  if (!guests.get(work.vm.vmid)?.template || (await locate(work)).state !== 'ours') return;
  await work.save({ cloned: true });
  throw new MachineFailure('BakeFailed', 'its record is from a backup, and has forgotten how it ended.');
}
