import { amend, commit, erase, timestamp, wake, writeTombstone } from '../../../../shared/commit.ts';
import { type Identity, sameIdentity } from '../../../../shared/identity.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { VmIntent } from '../../../../shared/store/machine-state.ts';
import { keyOf } from '../../../../shared/store/records.ts';
import { NameTakenError, type Row } from '../../../../shared/store/store.ts';
import { MachineFailure, Relaunch } from '../../errors.ts';
import { ignoreMissing } from '../client/errors.ts';
import type { ProxmoxDeps } from '../deps.ts';
import type { ProxmoxRun } from '../launch-state.ts';
import { markerOf, withMarker } from '../marker.ts';
import type { VmConfig } from '../vm-config.ts';
import { locate } from './locate.ts';
import { isRunning, type LaunchWork, vmApi } from './vm-work.ts';

async function writeMarker(work: LaunchWork, config: VmConfig, options: { onboot?: boolean } = {}): Promise<void> {
  await work.intend();
  const description = withMarker(config.description, work.identity, work.vm.vmid);
  await vmApi(work).config.$put({ ...options, description, digest: config.digest });
}

export const belongsTo = (vmid: number, owner: Identity): string =>
  `VM ${vmid} belongs to nodeyard installation ${owner.installation}. Release it there with "nodeyard delete --keep-instance machine NAME", or take the marker out of its notes.`;

/** Marks a running VM as ours, if it has the Machine's name and no other owner. Nothing else about it changes. */
export async function adopt(work: LaunchWork): Promise<void> {
  const { run } = work;
  const { vmid } = work.vm;
  const found = await locate(work);
  if (found.state !== 'ours') {
    const config = found.state === 'foreign' ? found.config : undefined;
    if (config?.name !== run.launch.hostname) {
      throw new MachineFailure('AdoptionRefused', `VM ${vmid} is no longer named "${run.launch.hostname}"`);
    }
    const owner = markerOf(config.description, vmid);
    if (owner) {
      throw new MachineFailure('AdoptionRefused', belongsTo(vmid, owner));
    }
    await writeMarker(work, config);
  }
  await work.save({ cloned: true });
  await run.save(({ state }) => Object.assign(state, { adopted: true }));
}

/** A clone inherits this, but a warm VM had it turned off. */
export async function templateOnboot({ region, vm: { source } }: LaunchWork): Promise<string | undefined> {
  return source && (await region.templateConfig(source.host, source.vmid).catch(ignoreMissing))?.onboot;
}

type Warm = NonNullable<VmIntent['warm']>;

export async function warmRecord({ deps }: LaunchWork, warm: Warm): Promise<Row<'Machine'> | undefined> {
  const row = await deps.store.get('Machine', warm.name);
  return row?.resource.metadata.uid === warm.uid ? row : undefined;
}

/**
 * Makes a warm VM this launch's. Its record is locked first, so that nothing destroys it meanwhile, and is dropped
 * only once the VM carries the new marker.
 */
export async function takeOverWarm(work: LaunchWork, warm: Warm): Promise<void> {
  const { deps, identity } = work;
  const { vmid } = work.vm;
  const row = await warmRecord(work, warm);
  const found = await locate(work);
  if (found.state !== 'ours') {
    const config = found.state === 'foreign' ? found.config : undefined;
    const isWarmVm = sameIdentity(markerOf(config?.description, vmid), {
      ...identity,
      uid: warm.uid,
      launch: warm.launch,
    });
    const isLeaving =
      row?.resource.metadata.deletionTimestamp || row?.private.failure || row?.private.launch?.abandoned;
    if (!config || !isWarmVm || !row || (isLeaving && row.private.takenBy !== identity.uid)) {
      throw new Relaunch(`the warm VM ${vmid} is no longer to be had`);
    }
    await commit(deps, row, { ...row, private: { ...row.private, takenBy: identity.uid } });
    if (await isRunning(work)) {
      // Its record, now locked, removes it once this launch lets go.
      await wake(deps, [keyOf(row.resource)]);
      throw new Relaunch(`somebody has started the warm VM ${vmid}, so it is no longer fresh`, { counts: false });
    }
    await writeMarker(work, config, { onboot: (await templateOnboot(work)) === '1' });
  }
  await completeTakeOver(work, warm);
}

/** Drops the record of a warm VM that has this launch's marker, and takes its VMID and addresses. */
export async function completeTakeOver(work: LaunchWork, warm: Warm): Promise<void> {
  const { deps, run, vm } = work;
  const row = await warmRecord(work, warm);
  // Should this launch be forgotten, the sweep removes the standby's own seed.
  if (vm.standby) await writeTombstone(deps, `${warm.uid}/${warm.launch}`, { complete: true });
  const message = `Machine "${run.machine.metadata.name}" has taken over its VM`;
  if (row) await erase(deps, row, { history: [{ type: 'Deleted', message }] });
  try {
    await work.save({ warm: undefined, cloned: true });
  } catch (error) {
    if (!(error instanceof NameTakenError) || !vm.standby) throw error;
    // Between the two writes, a Machine has asked for the standby's address by name. To hold on would block both.
    const nics = vm.nics.map(({ name, mac }) => ({ name, mac }));
    await work.save({ warm: undefined, cloned: true, nics, standby: { ...vm.standby, addresses: [] } });
    run.log.warn({ vmid: vm.vmid }, error.message);
  }
}

/** For a launch that ends in the middle of a take-over: the VM is ours to destroy only if it has our marker. */
export async function settleWarm(work: LaunchWork): Promise<void> {
  const { warm } = work.vm;
  if (warm && (await locate(work)).state === 'ours') await completeTakeOver(work, warm);
}

/** Nothing may touch a warm VM that a Machine is taking over. If that Machine gives up, the VM is deleted. */
export async function holdWhileTaken(deps: ProxmoxDeps, { machine, state }: ProxmoxRun): Promise<Outcome> {
  if (!state.takenBy) return undefined;
  const row = await deps.store.get('Machine', machine.metadata.name);
  if (await deps.store.holder(`warm:${machine.metadata.uid}`))
    return again(deps.proxmox.inventoryAge, 'a Machine is taking this VM over');
  if (row?.resource.metadata.uid !== machine.metadata.uid) return again(0, 'this VM has been taken over');
  await amend(deps, row, (copy) => {
    copy.private.takenBy = undefined;
    copy.resource.metadata.deletionTimestamp ??= timestamp(deps);
  });
  return again(0, 'the Machine that was taking this VM over gave up');
}
