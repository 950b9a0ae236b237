import type { CloneSource } from '../../../../shared/store/machine-state.ts';
import { MachineFailure, Relaunch } from '../../errors.ts';
import type { Pending } from '../../provider.ts';
import { isProxmoxError, type ProxmoxError } from '../client/errors.ts';
import { isBeforeClone } from '../launch-state.ts';
import { withMarker } from '../marker.ts';
import { isVmidFree } from '../vmids.ts';
import { cloneResult, followClone, noteCloneError, whileCloning } from './clone-outcome.ts';
import { yieldToVmAmong } from './forgotten.ts';
import { hostLeft, locate } from './locate.ts';
import { isWholeClone } from './partial-clone.ts';
import type { LaunchWork } from './vm-work.ts';

// A second request names the same VMID, so it cannot make a second VM; the pause only spares Proxmox the race.
const RESEND_PATIENCE_MS = 2000;

// A longer clone is looked at by short runs, which notice a deletion and the deadline.
const FOLLOW_MS = 3000;

const LOST_VMIDS_KEPT = 1000;

/** For the end of a status message, so that a launch which runs out of time still says what kept failing. */
export function lastSetback({ run }: LaunchWork): string {
  const message = run.launch.setbacks?.message;
  return message ? `. The last attempt failed: ${message}` : '';
}

const cloningMessage = (work: LaunchWork): string =>
  `cloning template ${work.vm.source?.vmid} to VM ${work.vm.vmid} on ${work.vm.host}${lastSetback(work)}`;

const partialClone = ({ vm }: LaunchWork): Relaunch =>
  new Relaunch(`the clone to VM ${vm.vmid} ended before it had all of the template's disks`);

async function giveUpVmid(work: LaunchWork, cause: string): Promise<never> {
  const { vm, run, region } = work;
  const message = `VMID ${vm.vmid} ${cause}`;
  if (run.launch.spec.vmid) {
    await yieldToVmAmong(work, region, (await region.inventory()).guests.values());
    throw new MachineFailure('VmidTaken', `${message}. Set another spec.vmid, or leave it out.`);
  }
  const { lostVmids = [] } = run.state;
  const others = lostVmids.filter(({ vmid }) => vmid !== vm.vmid);
  await run.save(({ state }) => {
    state.lostVmids = [...others, { vmid: vm.vmid, at: run.now }].slice(-LOST_VMIDS_KEPT);
  });
  // Only going round the range for a second time can go on without end.
  throw new Relaunch(`${message}; taking another`, { counts: others.length < lostVmids.length });
}

/** Whether this launch was abandoned for its VMID, before it had asked for a clone. It then has no VM. */
export const gaveUpVmid = ({ vm, run }: LaunchWork): boolean =>
  isBeforeClone(vm) && Boolean(run.launch.abandoned) && run.state.lostVmids?.at(-1)?.vmid === vm.vmid;

/** Before the first request: the VMID must be free, and no disk may be named after it. */
export async function checkVmid(work: LaunchWork, source: CloneSource): Promise<void> {
  const { region, vm } = work;
  const [free, [orphan]] = await Promise.all([
    isVmidFree(region, vm.vmid),
    region.volumes(vm.host, source.storage, { content: 'images', vmid: vm.vmid }),
  ]);
  if (free && orphan) return giveUpVmid(work, `still has the disk ${orphan.volid}, which is not ours`);
  if (free) return;
  // A Store that was restored from a backup does not know how far this launch had come.
  const found = await locate(work);
  if (found.state !== 'ours') return giveUpVmid(work, 'is taken');
  if (found.config.lock) throw new Error(`VM ${vm.vmid} on ${vm.host} is locked (${found.config.lock})`);
  if (await isWholeClone(work, found.config)) return work.save({ cloned: true });
  await work.save({ clone: { at: work.deps.now(), uncertain: true } });
  throw partialClone(work);
}

/** Brings earlier requests to a conclusion. Afterwards the VM is ours, or the VMID is free for another request. */
export async function concludeClone(work: LaunchWork): Promise<Pending> {
  return afterClone(work, await followClone(work, 0));
}

async function afterClone(work: LaunchWork, error: ProxmoxError | undefined): Promise<Pending> {
  if (work.vm.cloned) return undefined;
  const running = whileCloning(work, cloningMessage(work));
  if (running) return { ...running, cause: 'Cloning' };
  const verdict = await cloneResult(work, Math.min(RESEND_PATIENCE_MS, work.deps.timeouts.lostCall));
  if (verdict === 'foreign') return giveUpVmid(work, 'was taken by somebody else');
  if (verdict === 'partial') throw partialClone(work);
  if (verdict === 'left') throw hostLeft(work);
  if (verdict === 'free' && error) throw error;
  return typeof verdict === 'string' ? undefined : verdict;
}

/** Asks for the clone, with the marker in its description, and follows it for a while. */
export async function clone(work: LaunchWork, source: CloneSource): Promise<Pending> {
  const { region, identity, run, deps } = work;
  const { vmid, clone: earlier, cloned } = work.vm;
  if (cloned) return undefined;
  const request = { at: deps.now(), uncertain: earlier && (earlier.uncertain || !earlier.failed) };
  const message = cloningMessage(work);
  await work.intend({ clone: request }, { phase: 'Launching', stage: 'clone', reason: 'Cloning', message });
  try {
    const upid = await region.client.api.nodes
      .$(source.host)
      .qemu.$(source.vmid)
      .clone.$post({
        newid: vmid,
        target: source.target,
        name: run.launch.hostname,
        description: withMarker('', identity, vmid),
        pool: work.vm.class.resourcePool,
        ...(source.linked ? { full: false } : { full: true, storage: source.storage }),
      });
    await work.save({ clone: { ...request, upid } });
  } catch (error) {
    if (!isProxmoxError(error)) throw error;
    await noteCloneError(work, error);
    return afterClone(work, error);
  }
  return afterClone(work, await followClone(work, FOLLOW_MS));
}
