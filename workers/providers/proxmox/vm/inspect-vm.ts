import { agentWaitOf } from '../../../../events/machine.ts';
import { isBaked } from '../../../../shared/bakes.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { messageOf } from '../../../../shared/logger.ts';
import { again } from '../../../../shared/queue/queue.ts';
import { STANDBY_HOSTNAME } from '../../../bootstrap/standby.ts';
import { endsRun } from '../../../runner.ts';
import { isOverdue } from '../../deadline.ts';
import type { Freshness, Inspection, StandbyAnswer } from '../../provider.ts';
import { isStoppedWarm } from '../../run.ts';
import type { Urgency } from '../agent-queue.ts';
import { isProxmoxError } from '../client/errors.ts';
import { type Inventory, isPaused } from '../inventory.ts';
import { isAdopted, isBeforeClone } from '../launch-state.ts';
import { markerOf, TAG } from '../marker.ts';
import { bootDisk, type VmConfig } from '../vm-config.ts';
import { gaveUpVmid } from './clone.ts';
import { guestAgentOf, isSilence, MAY_NOT_ASK } from './guest-agent.ts';
import { hasOurName, hiddenMessage, hostLeft, locate } from './locate.ts';
import { isWholeClone } from './partial-clone.ts';
import { holdsStandbySeed } from './take-over-standby.ts';
import { type LaunchWork, reassuringAge, vmApi } from './vm-work.ts';

/** The shared inventory can only say that all is well. Anything else is asked of the VM itself. */
export async function inspectVm(work: LaunchWork, freshness?: Freshness): Promise<Inspection> {
  const { region, deps } = work;
  const { vmid, host, startedAt = 0 } = work.vm;
  if (gaveUpVmid(work)) return { state: 'absent', message: `no clone was sent to VMID ${vmid}` };
  const isDirect = freshness === 'direct';
  if (!isDirect && ageMs(startedAt, deps.now()) < deps.proxmox.inventoryAge) return { state: 'present' };
  try {
    if (isDirect) return await askVm(work);
    if (await looksWell(work, await region.inventory(freshness ? undefined : reassuringAge(work))))
      return { state: 'present' };
    const inventory = await region.inventory();
    const guest = inventory.guests.get(vmid);
    const unseen = inventory.hosts.find(({ name }) => name === (guest?.host ?? host))?.unseen;
    if (unseen && guest) return { state: 'unknown', message: unseen };
    return (await looksWell(work, inventory)) ? { state: 'present' } : await askVm(work);
  } catch (error) {
    if (endsRun(error, work.stop)) throw error;
    // A launch that has asked for no clone need not wait for its host.
    return { state: isBeforeClone(work.vm) ? 'absent' : 'unknown', message: messageOf(error) };
  }
}

/** A guest has a name only where its host has answered. */
async function looksWell(work: LaunchWork, { guests }: Inventory): Promise<boolean> {
  const { run, vm, region } = work;
  const guest = guests.get(vm.vmid);
  if (isBaked(run)) return guest?.host === vm.host && hasOurName(work, guest.name) && guest.template;
  const isAsExpected = guest?.host === vm.host && hasOurName(work, guest.name) && guest.tags.includes(TAG);
  if (!isAsExpected || !(isStoppedWarm(run) || (guest.running && !guest.paused))) return false;
  return !(guest.diskless && lacksBootDisk(work, await region.knownConfig(guest)));
}

/** An adopted VM may boot from anywhere. */
const lacksBootDisk = ({ vm }: LaunchWork, config: VmConfig): boolean => !isAdopted(vm) && !bootDisk(config);

async function askVm(work: LaunchWork): Promise<Inspection> {
  const found = await locate(work);
  const { vmid, host } = work.vm;
  // Until its clone is made, a launch has nothing that could work, whoever has the VMID.
  if (found.state === 'hidden' && (work.vm.cloned || isAdopted(work.vm)))
    return { state: 'unknown', message: hiddenMessage(vmid) };
  if (found.state === 'left')
    return { state: !isAdopted(work.vm) && !work.vm.startedAt ? 'absent' : 'unknown', message: hostLeft(work).message };
  if (found.state === 'foreign' && work.isWarm && markerOf(found.config?.description, vmid))
    return { state: 'absent', message: `VM ${vmid} on ${host} is another Machine's by now` };
  if (found.state !== 'ours') return { state: 'absent', message: `VM ${vmid} on ${host} was deleted outside nodeyard` };
  const { name } = work.run.machine.metadata;
  const problem = (reason: string, words: string): Inspection => ({
    state: 'present',
    problem: { reason, message: `VM ${vmid} on ${host} ${words}` },
  });
  const unprotect = work.run.machine.spec.protect ? 'set protect: false and ' : '';
  if (lacksBootDisk(work, found.config))
    return problem(
      'NoBootDisk',
      `has no boot disk. Attach it again, or ${unprotect}run "nodeyard replace machine ${name}".`,
    );
  if (isBaked(work.run) && found.config.template === '1') return { state: 'present' };
  const { status, qmpstatus } = await vmApi(work).status.current.$get();
  if (status !== 'running')
    return problem('InstanceStopped', `is stopped. Start it in Proxmox, or run "nodeyard reboot machine ${name}".`);
  if (work.vm.warm && work.vm.standby && (await holdsStandbySeed(work)))
    return problem('NotSeeded', 'is a standby that did not take its seed.');
  // A record from a backup may not know that its launch got this far.
  if (!work.vm.cloned && (await isWholeClone(work, found.config)))
    await work.save({ cloned: true, slot: undefined, wantsSlot: undefined });
  // A backup, a snapshot or a migration pauses a VM for a moment, and holds its lock meanwhile.
  if (isPaused(qmpstatus) && !found.config.lock) {
    // QEMU refuses to resume a guest that has crashed.
    const hasCrashed = qmpstatus === 'guest-panicked' || qmpstatus === 'internal-error';
    const cure = hasCrashed ? `qm stop ${vmid} && qm start ${vmid}` : `qm resume ${vmid}`;
    return problem('InstancePaused', `stands still (${qmpstatus}). Run "${cure}" there.`);
  }
  return { state: 'present' };
}

/** One that is known to wait is asked again only now and then. */
export async function askStandby(work: LaunchWork, isFinal: boolean): Promise<StandbyAnswer> {
  const { region, vm, run } = work;
  const urgency = isFinal ? 'final' : run.status.phase === 'Warm' ? 'routine' : 'background';
  try {
    const reply = await region.agents(vm.host)(vm.vmid, urgency, guestAgentOf(work).hostName);
    if (!reply.asked) return 'unasked';
    return reply.answer === STANDBY_HOSTNAME ? 'waits' : 'busy';
  } catch (error) {
    if (isProxmoxError(error, 'denied')) return { refusal: MAY_NOT_ASK };
    if (isSilence(error)) return 'silent';
    throw error;
  }
}

function urgencyOf({ run }: LaunchWork): Urgency {
  if (!agentWaitOf(run.machine.spec) || run.launch.initialized) return 'background';
  return isOverdue(run, 'agent') ? 'final' : 'prompt';
}

export async function askAgent(work: LaunchWork, isRoutine = false): Promise<string[] | 'silent' | 'unasked'> {
  const { region, vm, run } = work;
  try {
    const urgency = isRoutine ? 'routine' : urgencyOf(work);
    const reply = await region.agents(vm.host)(vm.vmid, urgency, guestAgentOf(work).addresses);
    if (!reply.asked) {
      if (reply.restMs && !isRoutine) run.later(again(reply.restMs, 'asking the guest agent for an address'));
      return 'unasked';
    }
    return reply.answer;
  } catch (error) {
    // Without the right to ask, only a Machine that waits for its agent is held up.
    if (!isProxmoxError(error) || (error.kind === 'denied' && agentWaitOf(run.machine.spec) && !isRoutine)) throw error;
    return isSilence(error) ? 'silent' : 'unasked';
  }
}
