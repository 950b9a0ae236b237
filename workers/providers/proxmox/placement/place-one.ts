import { ageMs } from '../../../../shared/clock.ts';
import { amend, wake } from '../../../../shared/commit.ts';
import type { ConditionUpdate } from '../../../../shared/conditions.ts';
import { messageOf } from '../../../../shared/logger.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import { keyOf } from '../../../../shared/store/records.ts';
import { NameTakenError, type Row } from '../../../../shared/store/store.ts';
import { endsRun } from '../../../runner.ts';
import { isOverdue, runClock } from '../../deadline.ts';
import { type Placement, recordPlacement } from '../../placement.ts';
import { draftOf, isWarm, showCondition, showProgress } from '../../run.ts';
import { staticAddresses } from '../addresses.ts';
import { FROM_STANDBY } from '../class/standby-plan.ts';
import type { ProxmoxDeps } from '../deps.ts';
import { originOf, type ProxmoxRun, type ProxmoxState, vmSizeStatus } from '../launch-state.ts';
import { place } from './place.ts';
import type { Round } from './round.ts';
import type { slotLedger } from './slots.ts';
import { Unplaceable } from './unplaceable.ts';

type MachineRow = Row<'Machine'>;
export type TakeSlot = ReturnType<typeof slotLedger>;

type NoPlace = Exclude<Placement, { state: 'placed' }> & { roomSince?: number };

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

/** A standby takes only what is left over, so for these it waits with no deadline. */
const NO_ROOM = new Set(['NoCapacity', 'AddressPoolFull', 'NoFreeVmid']);
const WAITING_FOR_ROOM = 'WaitingForRoom';
/** Room that comes free is often needed again at once, as in a roll. It has to last this many times `inventoryAge`. */
const ROOM_AGES = 12;
/** A standby may wait for good, so it asks for a round only once in this many times `inventoryAge`. */
const STANDBY_AGES = 6;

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
    const pauseMs = deps.proxmox.inventoryAge * (answer.reason === WAITING_FOR_ROOM ? STANDBY_AGES : 1);
    if (!saved.private.failure) return again(Math.min(pauseMs, LONGEST_PAUSE_MS), answer.message);
  }
  await wake(deps, [keyOf(row.resource)]);
  return undefined;
}

/** Writes the answer. A Machine that now has a launch, or has run out of time, leaves the queue. */
function record(
  deps: ProxmoxDeps,
  row: MachineRow,
  answer: Placement<ProxmoxState> & { roomSince?: number; origin?: ConditionUpdate | undefined },
  wasOverdue = false,
): Promise<MachineRow> {
  const { origin, roomSince } = answer;
  function edit(copy: MachineRow): void {
    const draft = draftOf(copy, deps.now());
    recordPlacement(answer, { timeoutMs: deps.timeouts.placement, wasOverdue })(draft);
    if (origin) showCondition(origin)(draft);
    copy.private.roomSince = roomSince;
    if (copy.private.launch || copy.private.failure) copy.private.awaitsPlacement = undefined;
  }
  const type = origin?.holds ? 'FromStandby' : 'ColdLaunch';
  return amend(deps, row, edit, origin && { history: [{ type, message: origin.message ?? '' }] });
}

/** Saves the Machine's launch, or says why it has no place. */
async function tryToPlace(round: Round, row: MachineRow, takeSlot: TakeSlot): Promise<NoPlace | undefined> {
  try {
    const placement = await place(round, row);
    const unsettled = awaitLastingRoom(round.deps, row);
    if (unsettled) return unsettled;
    const answer = { ...placed(row, placement, takeSlot), origin: standbyCondition(placement) };
    await round.add(await record(round.deps, row, answer));
    return undefined;
  } catch (error) {
    if (endsRun(error)) throw error;
    const message = messageOf(error);
    const reason =
      error instanceof Unplaceable ? error.reason : error instanceof NameTakenError ? 'Conflict' : 'Unreachable';
    if (row.private.standby && NO_ROOM.has(reason)) return { state: 'unknown', reason: WAITING_FOR_ROOM, message };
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

function awaitLastingRoom(
  { now, proxmox }: ProxmoxDeps,
  { resource, private: state }: MachineRow,
): NoPlace | undefined {
  const { roomSince = now() } = state;
  const hasLasted = ageMs(roomSince, now()) >= ROOM_AGES * proxmox.inventoryAge;
  if (resource.status.reason !== WAITING_FOR_ROOM || hasLasted) return undefined;
  const message = 'room has come free, and is left to Machines for a moment';
  return { state: 'unknown', reason: WAITING_FOR_ROOM, message, roomSince };
}

/** Where the class has standbys: whether this launch gets one, and if not, why. */
function standbyCondition({ vm, whyCold }: Awaited<ReturnType<typeof place>>): ConditionUpdate | undefined {
  const message = `it takes over the standby ${vm.warm?.name}`;
  if (vm.standby) return { type: FROM_STANDBY, holds: true, reason: 'TakenOver', message };
  return whyCold && { type: FROM_STANDBY, holds: false, ...whyCold, message: `it boots, since ${whyCold.message}` };
}

function placed(
  { resource }: MachineRow,
  { id, size, vm }: Awaited<ReturnType<typeof place>>,
  takeSlot: TakeSlot,
): Placement<ProxmoxState> {
  const needsClone = originOf(vm).type === 'clone';
  const slot = needsClone ? takeSlot(vm, isWarm(resource)) : undefined;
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
