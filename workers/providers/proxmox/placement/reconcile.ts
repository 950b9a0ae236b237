import { setImmediate } from 'node:timers/promises';
import { isMadeAhead } from '../../../../shared/bakes.ts';
import { monotonicNow } from '../../../../shared/clock.ts';
import { amend, overwrite, timestamp, wake } from '../../../../shared/commit.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import { keyOf } from '../../../../shared/store/records.ts';
import { ConflictError, findIn, type Index, type Row } from '../../../../shared/store/store.ts';
import { PLACEMENT } from '../../../../shared/wakes.ts';
import type { Reconciler } from '../../../runner.ts';
import { isWarm } from '../../run.ts';
import type { ProxmoxDeps } from '../deps.ts';
import { grantMoves, moveRequests } from './moves.ts';
import { isPastDeadline, placeOne, type TakeSlot } from './place-one.ts';
import { regionReads } from './region-reads.ts';
import { beginRound, type Round } from './round.ts';
import { lockName, slotLedger } from './slots.ts';

type MachineRow = Row<'Machine'>;

const RACE = again(10, 'a Machine changed meanwhile');

/** A round reads every Machine. The pause after it grows with the fleet, so that new Machines share the next round. */
const REST_MS_PER_MACHINE = 0.25;

const READ_TIMEOUT_MS = 1000;
/**
 * A Machine from before this process may come from a backup, and have a VM that its record has forgotten. So in its
 * first minute a process waits longer for a region's answer, before it places such a Machine elsewhere.
 */
const AFTER_START = { forMs: 60_000, timeoutMs: 10_000 };

const isLaunching = ({ resource, private: state }: MachineRow): boolean =>
  !resource.metadata.deletionTimestamp && !state.failure && !state.launch?.abandoned;

/** No storage's lock has this name. */
const UNPLACED = '';

/** The Machines that wait, in the order of their turns: for a place, or by storage for a slot. */
const queues: Index<'Machine'> = {
  kind: 'Machine',
  groupOf(row) {
    const { launch, awaitsPlacement } = row.private;
    if (!isLaunching(row)) return undefined;
    // Linked clones queue apart, since they may pass full clones that wait for other full clones.
    if (launch?.vm?.wantsSlot) return `${lockName(launch.vm)}/${launch.vm.source?.linked ? 'linked' : 'full'}`;
    return awaitsPlacement && !launch ? UNPLACED : undefined;
  },
  order: byPrecedence,
};

/** The Machines that hold a slot, or that have timed out on a storage's lock. */
const slotUsers: Index<'Machine'> = {
  kind: 'Machine',
  groupOf: ({ private: { launch } }) => (launch?.vm?.slot || launch?.vm?.throttledAt ? 'all' : undefined),
};

export function placementReconciler(deps: ProxmoxDeps, monotonic = monotonicNow): Reconciler {
  const beginReads = regionReads(deps.regions, () => void wake(deps, [PLACEMENT]));
  const started = { at: timestamp(deps), monotonic: monotonic() };
  const mayBeRestored = ({ resource }: MachineRow): boolean =>
    monotonic() - started.monotonic < AFTER_START.forMs && resource.metadata.creationTimestamp < started.at;
  let restsUntil = 0;

  async function runRound(unplaced: readonly MachineRow[], heads: MachineRow[], moves: MachineRow[]): Promise<Outcome> {
    const overdue = unplaced.filter((row) => isPastDeadline(deps, row));
    const lastDeadline = overdue.reduce((last, row) => Math.max(last, row.private.wait?.deadline ?? 0), 0);
    const { regions, failures } = beginReads({
      timeoutMs: unplaced.some(mayBeRestored) ? AFTER_START.timeoutMs : READ_TIMEOUT_MS,
      inventoryAge: deps.proxmox.inventoryAge,
      maxAgeMs: deps.now() - lastDeadline,
    });
    const machines = await deps.store.view('Machine');
    restsUntil = monotonic() + Math.floor(machines.length * REST_MS_PER_MACHINE);
    const round = await beginRound({ ...deps, regions }, machines, failures);
    const placing = await placeAll(deps, [...unplaced, ...heads], round, new Set(overdue));
    const moving = await grantMoves(round, moves);
    return placing && (!moving || placing.afterMs < moving.afterMs) ? placing : moving;
  }

  async function reconcile(): Promise<Outcome> {
    const groups = await deps.store.groups(queues);
    // One more than can get a slot, whose wait brings the next round.
    const heads = [...groups].flatMap(([name, rows]) =>
      name === UNPLACED ? [] : rows.slice(0, deps.proxmox.storageConcurrency + 1),
    );
    const unplaced = groups.get(UNPLACED) ?? [];
    const moves = await findIn(deps.store, moveRequests, 'all');
    if (unplaced.length + moves.length === 0) return heads.length > 0 ? placeAll(deps, heads) : undefined;
    const rest = restsUntil - monotonic();
    if (rest > 0) {
      await placeAll(deps, heads);
      return again(rest, 'more Machines may be about to arrive');
    }
    return runRound(unplaced, heads, moves);
  }
  return { concurrency: 1, reconcile };
}

/** Takes waiting Machines as one batch, oldest first, and gives out launch slots and, in a round, hosts. */
async function placeAll(
  deps: ProxmoxDeps,
  waiting: MachineRow[],
  round?: Round,
  overdue = new Set<MachineRow>(),
): Promise<Outcome> {
  const takeSlot = slotLedger(
    (await findIn(deps.store, slotUsers, 'all')).flatMap((row) => row.private.launch?.vm ?? []),
    deps.proxmox,
    deps.now(),
  );

  let next: Outcome;
  for (const row of waiting.sort(byPrecedence)) {
    // A Machine that stays as it is costs no I/O, and thousands of them would hold up every request.
    await setImmediate();
    try {
      const pending =
        round && !row.private.launch
          ? await placeOne(round, row, takeSlot, overdue.has(row))
          : await grantSlot(deps, row, takeSlot);
      next ??= pending;
    } catch (error) {
      if (!(error instanceof ConflictError)) throw error;
      next = RACE;
    }
  }
  for (const [name, last] of round?.cursors ?? [])
    await overwrite(deps, { kind: 'VmidCursor', metadata: { name }, data: { last } });
  return next;
}

/** A warm VM or a bake never holds up a Machine that somebody waits for. */
function byPrecedence({ resource: a }: MachineRow, { resource: b }: MachineRow): number {
  // Timestamps of one format sort as text.
  const [first, second] = [a.metadata.creationTimestamp, b.metadata.creationTimestamp];
  return Number(isMadeAhead(a)) - Number(isMadeAhead(b)) || Number(first > second) - Number(first < second);
}

async function grantSlot(deps: ProxmoxDeps, row: MachineRow, takeSlot: TakeSlot): Promise<Outcome> {
  const vm = row.private.launch?.vm;
  const slot = vm && takeSlot(vm, isWarm(row.resource));
  if (!slot) return again(deps.proxmox.inventoryAge, 'launches wait for a turn on their storage');
  await amend(deps, row, (draft) => Object.assign(draft.private.launch?.vm ?? {}, { slot, wantsSlot: undefined }));
  await wake(deps, [keyOf(row.resource)]);
  return undefined;
}
