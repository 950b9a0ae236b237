import { amend, wake } from '../../../../shared/commit.ts';
import { messageOf } from '../../../../shared/logger.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import { keyOf } from '../../../../shared/store/records.ts';
import { NameTakenError, type Row } from '../../../../shared/store/store.ts';
import { endsRun } from '../../../runner.ts';
import { isOverdue, runClock } from '../../deadline.ts';
import { type Placement, recordPlacement } from '../../placement.ts';
import { draftOf, showProgress } from '../../run.ts';
import { staticAddresses } from '../addresses.ts';
import type { ProxmoxDeps } from '../deps.ts';
import { originOf, type ProxmoxRun, type ProxmoxState, vmSizeStatus } from '../launch-state.ts';
import { place } from './place.ts';
import type { Round } from './round.ts';
import type { slotLedger } from './slots.ts';
import { Unplaceable } from './unplaceable.ts';

type MachineRow = Row<'Machine'>;
export type TakeSlot = ReturnType<typeof slotLedger>;

type NoPlace = Exclude<Placement, { state: 'placed' }>;

/** The reasons that no other host could change. */
const ANY_HOST = new Set([
  'UnknownInstanceType',
  'VmidTaken',
  'NoFreeVmid',
  'AddressTaken',
  'Conflict',
  'DiskTerminating',
]);
/** A deadline counts only while it is checked at least this often. */
const LONGEST_PAUSE_MS = 30_000;

export const isPastDeadline = (deps: ProxmoxDeps, row: MachineRow): boolean =>
  isOverdue(draftOf(row, deps.now()), 'placement');

/** Puts a Machine into the queue for the next round. From then on, placement keeps its status and clock, and wakes it. */
export async function queueForPlacement({ timeouts }: ProxmoxDeps, run: ProxmoxRun): Promise<'queued'> {
  if (run.state.awaitsPlacement) return 'queued';
  await run.save(
    ({ state }) => Object.assign(state, { awaitsPlacement: true }),
    runClock('placement', timeouts.placement),
    showProgress({ phase: 'Pending', stage: 'queue', reason: 'Queued', message: 'waiting for a host' }),
  );
  return 'queued';
}

/** Gives a Machine its launch, or shows why not. `wasOverdue`: its deadline had passed before the round read anything. */
export async function placeOne(
  round: Round,
  row: MachineRow,
  takeSlot: TakeSlot,
  wasOverdue: boolean,
): Promise<Outcome> {
  const { deps } = round;
  const answer = await tryToPlace(round, row, takeSlot);
  if (answer) {
    const saved = await record(deps, row, answer, wasOverdue);
    if (!saved.private.failure) return again(Math.min(deps.proxmox.inventoryAge, LONGEST_PAUSE_MS), answer.message);
  }
  await wake(deps, [keyOf(row.resource)]);
  return undefined;
}

/** Writes the answer. A Machine that now has a launch, or has run out of time, leaves the queue. */
function record(
  deps: ProxmoxDeps,
  row: MachineRow,
  answer: Placement<ProxmoxState>,
  wasOverdue = false,
): Promise<MachineRow> {
  return amend(deps, row, (copy) => {
    recordPlacement(answer, { timeoutMs: deps.timeouts.placement, wasOverdue })(draftOf(copy, deps.now()));
    if (copy.private.launch || copy.private.failure) copy.private.awaitsPlacement = undefined;
  });
}

/** Saves the Machine's launch, or says why it has no place. */
async function tryToPlace(round: Round, row: MachineRow, takeSlot: TakeSlot): Promise<NoPlace | undefined> {
  try {
    const placement = await place(round, row);
    await round.add(await record(round.deps, row, placed(row, placement, takeSlot)));
    return undefined;
  } catch (error) {
    if (endsRun(error)) throw error;
    const message = messageOf(error);
    const reason =
      error instanceof Unplaceable ? error.reason : error instanceof NameTakenError ? 'Conflict' : 'Unreachable';
    if (reason === 'Unreachable') return { state: 'unknown', reason, message };
    const unseen = ANY_HOST.has(reason) ? undefined : await round.unseenHostFor(row.resource);
    if (!unseen) return { state: 'waiting', reason, message };
    // Beside a host that is known to be away, "no room" stays the reason: a NodeClaim then tries elsewhere.
    const isUnreachable = unseen.isFailedRead || (reason === 'ClassNotReady' && message.includes(unseen.message));
    return {
      state: 'unknown',
      reason: isUnreachable ? 'Unreachable' : reason,
      message: message.includes(unseen.message) ? message : `${message} Not all hosts can be seen: ${unseen.message}.`,
    };
  }
}

function placed(
  { resource }: MachineRow,
  { id, size, vm }: Awaited<ReturnType<typeof place>>,
  takeSlot: TakeSlot,
): Placement<ProxmoxState> {
  const needsClone = originOf(vm).type === 'clone';
  const slot = needsClone ? takeSlot(vm) : undefined;
  const addresses = staticAddresses(vm.nics).map((address) => ({ type: 'InternalIP' as const, address }));
  return {
    state: 'placed',
    launch: { id, size, vm: { ...vm, slot, wantsSlot: needsClone && !slot ? true : undefined } },
    status: {
      ...vmSizeStatus(size, vm.diskGiB),
      region: vm.region,
      zone: vm.host,
      vmid: vm.vmid,
      imageID: vm.source?.imageID,
      bake: vm.source?.bake?.name,
      // vCluster's own cloud controller sets the providerID of its nodes.
      providerID: resource.metadata.vclusterClaim ? undefined : `proxmox://${vm.region}/${vm.vmid}`,
      addresses: addresses.length > 0 ? addresses : undefined,
    },
  };
}
