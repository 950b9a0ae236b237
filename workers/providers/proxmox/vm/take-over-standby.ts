// Makes a running standby a Machine's VM. One change gives it the Machine's marker, name and seed, so a VM that still
// has the standby's marker has never seen a seed.

import { ageMs } from '../../../../shared/clock.ts';
import { commit, wake } from '../../../../shared/commit.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { CloneSource, VmIntent } from '../../../../shared/store/machine-state.ts';
import { keyOf } from '../../../../shared/store/records.ts';
import { STANDBY_HOSTNAME } from '../../../bootstrap/standby.ts';
import { Relaunch } from '../../errors.ts';
import { isProxmoxError } from '../client/errors.ts';
import { syncSecurityGroups } from '../firewall.ts';
import { withMarker } from '../marker.ts';
import { difference, drivesOf, uuidOf, type VmConfig, vmConfig } from '../vm-config.ts';
import { growDisk } from './configure.ts';
import { guestAgentOf } from './guest-agent.ts';
import { locate, ourConfig, VmGoneError } from './locate.ts';
import { buildSeedIso, uploadSeedIso } from './seed-iso.ts';
import { completeTakeOver, templateOnboot, warmRecord } from './take-over.ts';
import { firewallComment } from './update.ts';
import { launchOptions } from './vm-options.ts';
import { type LaunchWork, vmApi, vmPath } from './vm-work.ts';

type Warm = NonNullable<VmIntent['warm']>;

/** Proxmox applies these to a running VM at once, like the medium of a CD drive. */
const LIVE_OPTIONS = /^(?:name|onboot|nameserver|searchdomain|cicustom|ipconfig\d+)$/;
/** Tags follow with the Machine's first update. The agent is on already, and the SMBIOS data differ only in a name. */
const KEPT_OPTIONS = ['tags', 'agent', 'smbios1'];

const unfit = ({ vm }: LaunchWork, why: string): Relaunch =>
  new Relaunch(`the standby VM ${vm.vmid} ${why}`, { counts: false });

/** Whether the standby's own seed is still in the drive. A change that failed shows as done unless `current` is asked. */
export async function holdsStandbySeed(work: LaunchWork): Promise<boolean> {
  const config = vmConfig.parse(await vmApi(work).config.$get({ current: true }));
  return drivesOf(config).some(({ volid }) => volid === work.vm.standby?.iso.volid);
}

/** Takes the steps that are left. The standby's record is dropped only once its VM has the new marker. */
export async function takeOverStandby(work: LaunchWork, warm: Warm, source: CloneSource): Promise<void> {
  if ((await locate(work)).state !== 'ours') await handOver(work, warm, source);
  else if (await holdsStandbySeed(work)) throw new Relaunch(`the standby VM ${work.vm.vmid} did not take its seed`);
  await claimRules(work, warm);
  await completeTakeOver(work, warm);
}

/** A launch that failed in the middle of a take-over goes on if its VM is found to run. This takes the last steps. */
export async function resumeTakeOver(work: LaunchWork): Promise<void> {
  const { warm, standby } = work.vm;
  if (!warm || !work.run.launch.startedAt || (await locate(work)).state !== 'ours') return;
  if (standby) await claimRules(work, warm);
  await completeTakeOver(work, warm);
}

/** The standby's firewall rules name its record, and would look hand-made to the Machine. */
async function claimRules(work: LaunchWork, warm: Warm): Promise<void> {
  const { applied, class: nodeClass } = work.vm;
  const { securityGroups = [] } = nodeClass;
  if (applied?.securityGroups?.length || securityGroups.length > 0) {
    await work.intend();
    await syncSecurityGroups(work.region.client, work.vm, securityGroups, {
      comment: firewallComment(work.identity.uid),
      formerComment: firewallComment(warm.uid),
    });
  }
  const { startOnBoot } = work.run.launch.spec;
  await work.save({ applied: { ...applied, securityGroups: nodeClass.securityGroups, startOnBoot } });
}

async function handOver(work: LaunchWork, warm: Warm, source: CloneSource): Promise<void> {
  const { deps, run, identity } = work;
  // The seed comes first, so that a Machine for which none can be made costs no standby.
  const seed = await buildSeedIso(work, source);
  await (seed ? uploadSeedIso(work, seed) : run.renewToken());

  const row = await warmRecord(work, warm);
  const isLeaving = row?.resource.metadata.deletionTimestamp || row?.private.failure || row?.private.launch?.abandoned;
  if (!row || (isLeaving && row.private.takenBy !== identity.uid)) throw unfit(work, 'is no longer to be had');
  // From here on its record deletes it, should this launch let go.
  await commit(deps, row, { ...row, private: { ...row.private, takenBy: identity.uid } });
  await wake(deps, [keyOf(row.resource)]);
  if (!work.vm.iso) throw unfit(work, 'is of no use to a Machine without a seed');

  const config = await checkAndGrow({ ...work, identity: { ...identity, uid: warm.uid, launch: warm.launch } });
  const changes = await changesOf(work, config);
  const message = `taking over the standby VM ${work.vm.vmid}`;
  await work.intend({ startedAt: deps.now() }, { phase: 'Launching', stage: 'boot', reason: 'TakingOver', message });
  // Not as a task, whose end would have to be polled for.
  await work.region.client.request('PUT', `${vmPath(work)}/config`, changes);
}

/** Sees that the guest waits now, and grows its boot disk. `work` has the standby's identity. Gives the VM's config. */
async function checkAndGrow(work: LaunchWork): Promise<VmConfig> {
  try {
    const { lock } = await ourConfig(work);
    if (lock) throw unfit(work, `is locked (${lock})`);
    // Not through the host's queue, where a silent agent may be ahead. This one has answered before.
    const hostname = await guestAgentOf(work)
      .hostName()
      .catch((error: unknown) => {
        if (!isProxmoxError(error)) throw error;
      });
    if (hostname !== STANDBY_HOSTNAME) throw unfit(work, 'is stopped, or no longer waits');
    await growDisk(work, work.vm.diskGiB);
    return await ourConfig(work);
  } catch (error) {
    throw error instanceof VmGoneError ? unfit(work, 'is gone') : error;
  }
}

/** What a cold launch would set. If any of that would wait for a restart, somebody has changed the standby. */
async function changesOf(work: LaunchWork, config: VmConfig) {
  const { run, vm, identity } = work;
  const slot = drivesOf(config).find(({ volid }) => volid === vm.standby?.iso.volid)?.slot;
  const wanted = Object.entries({ onboot: await templateOnboot(work), ...launchOptions(config, run.launch, vm) });
  const isLive = (key: string): boolean => key === slot || LIVE_OPTIONS.test(key);
  const fixed = wanted.filter(([key]) => !isLive(key) && !KEPT_OPTIONS.includes(key));
  if (!slot || uuidOf(config) !== vm.uuid || difference(config, Object.fromEntries(fixed))) {
    throw unfit(work, 'was changed by hand');
  }
  const description = withMarker(config.description, identity, vm.vmid);
  return difference(config, { ...Object.fromEntries(wanted.filter(([key]) => isLive(key))), description });
}

/** For a launch that ends: a change whose reply was lost may yet make the standby its VM. */
export function awaitLostTakeOver({ vm, deps }: LaunchWork): Outcome {
  const mayArrive = vm.warm && vm.startedAt && ageMs(vm.startedAt, deps.now()) < deps.timeouts.lostCall;
  return mayArrive ? again(500, 'a take-over whose reply was lost may still take effect') : undefined;
}
