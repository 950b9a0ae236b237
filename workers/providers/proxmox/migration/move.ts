// Takes a VM off its host, for a host drain or a rebalance. The Machine finds its options and asks for a turn, placement
// answers with a host, and the Machine migrates. If that takes a stop, the life cycle drains and stops it first.

import { MOVING, STOPPED_FOR_MAINTENANCE } from '../../../../events/move-plan.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { wake } from '../../../../shared/commit.ts';
import { holds } from '../../../../shared/conditions.ts';
import { messageOf } from '../../../../shared/logger.ts';
import { isAlwaysReplaced } from '../../../../shared/providers/proxmox-drain.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { MoveOptions, MoveTurn, VmMove } from '../../../../shared/store/machine-state.ts';
import { endsRun } from '../../../runner.ts';
import type { MoveServices, Pending, Permit } from '../../provider.ts';
import { clearCondition, showCondition } from '../../run.ts';
import { makeRoom } from '../placement/give-way.ts';
import { configure } from '../vm/configure.ts';
import { ourConfig, VmGoneError } from '../vm/locate.ts';
import { shutDownVm } from '../vm/power.ts';
import type { LaunchWork } from '../vm/vm-work.ts';
import { followMigration, removeCopies, saveMove, sendMigration } from './migrate.ts';
import { readOptions } from './options.ts';

type Wait = NonNullable<Pending>;

/** A VM that waits for its turn asks Proxmox again after this many times `inventoryAge`. */
const OPTIONS_AGES = 12;
/** The same for one that Proxmox would not tell about. */
const BLOCKED_AGES = 4;
/** A rebalance is not worth a Node that stays cordoned for longer. */
const REBALANCE_DRAIN_MS = 30 * 60_000;

async function show({ run, deps }: LaunchWork, reason: string, message: string, afterMs?: number): Promise<Wait> {
  await run.save(showCondition({ type: MOVING, holds: true, reason, message }));
  return { ...again(afterMs ?? deps.proxmox.inventoryAge, message), cause: reason };
}

/** The move that is wanted now. It forgets one that is not, or that somebody has made by hand. */
async function wantedMove(work: LaunchWork): Promise<VmMove | undefined> {
  const { deps, vm, run } = work;
  const move = vm.move?.from === vm.host ? vm.move : undefined;
  const isEvacuated =
    !isAlwaysReplaced(run.machine) &&
    (await deps.store.get('Cordon', `${vm.region}/${vm.host}`))?.resource.data.migrate;
  const wanted = isEvacuated
    ? { ...move, from: vm.host, policy: 'HostDrain' as const }
    : move?.policy === 'Rebalance'
      ? move
      : undefined;
  if (wanted || vm.move) await work.save({ move: wanted });
  if (!wanted && holds(run.status, MOVING)) await run.save(clearCondition(MOVING));
  return wanted;
}

async function giveUpRebalance({ run, save }: LaunchWork, why: string): Promise<undefined> {
  const message = `the rebalance leaves it where it is: ${why}`;
  await run.record({ type: 'RebalanceGivenUp', message });
  await run.save(showCondition({ type: MOVING, holds: false, reason: 'GivenUp', message }));
  await save({ move: undefined });
  return undefined;
}

/** Ends the last migration. Copies that cannot be removed now hold nothing up, since their host may be away for long. */
async function settleMigration(work: LaunchWork): Promise<Wait | undefined> {
  const pending = await followSent(work);
  const trouble = pending ? undefined : await removeCopies(work);
  if (trouble) work.run.later(again(BLOCKED_AGES * work.deps.proxmox.inventoryAge, trouble));
  return pending;
}

/** Follows the migration that was sent, if any. Once that has failed, the turn is given back. */
async function followSent(work: LaunchWork): Promise<Wait | undefined> {
  const { run, region } = work;
  const { move } = work.vm;
  if (!move?.sent) return undefined;
  const { from, sent, policy, failures = [] } = move;
  const result = await followMigration(work, from, sent);
  if (result.state === 'pending')
    return show(work, 'Migrating', result.message, Math.min(1000, work.deps.proxmox.inventoryAge));
  region.forgetInventory();
  if (result.state === 'arrived') {
    await run.record({
      type: 'Migrated',
      message: `${sent.wasRunning ? 'live' : 'offline'}, from ${from} to ${work.vm.host} (${policy})`,
    });
    await work.save({ move: undefined, movedFrom: from });
    // `get hosts` shows the last survey, and an operator reads it before rebooting the host.
    await wake(work.deps, [`Sweep/proxmox/${region.name}`]);
    return undefined;
  }
  if (result.state === 'failed') {
    run.log.warn({ from, to: sent.to }, `the migration failed: ${result.message}`);
    await run.record({ type: 'MigrationFailed', message: `from ${from} to ${sent.to}: ${result.message}` });
  }
  const failure =
    result.state === 'failed' ? [{ to: sent.to, wasRunning: sent.wasRunning, message: result.message }] : [];
  await saveMove(work, { sent: undefined, turn: undefined, request: undefined, failures: [...failures, ...failure] });
  return undefined;
}

async function targetTrouble({ deps, region }: LaunchWork, { to }: MoveTurn): Promise<string | undefined> {
  if (!to) return undefined;
  if (await deps.store.get('Cordon', `${region.name}/${to}`)) return `${to} has been cordoned`;
  const host = (await region.inventory()).hosts.find(({ name }) => name === to);
  return host ? host.unseen : `${to} has left the cluster`;
}

/** A turn may have waited, or come from a backup, so all that it rests on is read again. */
async function isStillPossible(work: LaunchWork, turn: MoveTurn, options: MoveOptions): Promise<boolean> {
  if (!turn.to) return Boolean(options.tie) && options.isRunning;
  const needsStop = !options.live.includes(turn.to);
  return options.hosts.includes(turn.to) && (turn.stops || !needsStop) && !(await targetTrouble(work, turn));
}

/** Asks placement for a turn and uses it. `stop` says that the VM has to be stopped first. */
async function takeTurn(
  work: LaunchWork,
  move: VmMove,
  objectsToStop: MoveServices['objectsToStop'],
): Promise<Wait | 'stop' | 'tied'> {
  const { deps } = work;
  const { turn, request } = move;
  const isRecent = request && !turn && ageMs(request.options.at, deps.now()) < OPTIONS_AGES * deps.proxmox.inventoryAge;
  const options = isRecent ? request.options : await readOptions(work, work.run.machine.spec);
  const mayNeedStop = options.isRunning && (Boolean(options.tie) || options.live.length < options.hosts.length);
  const objection = mayNeedStop ? await objectsToStop() : undefined;
  if (turn && !(turn.stops && objection) && (await isStillPossible(work, turn, options))) {
    if (!turn.to || (turn.stops && options.isRunning)) return 'stop';
    const crowded = await makeRoom(work, turn.to);
    if (crowded) return show(work, 'Waiting', `it is to leave ${move.from}, and is ${crowded.reason}`, crowded.afterMs);
    await sendMigration(work, move, turn.to, options.isRunning);
    return show(work, 'Migrating', `migrating from ${move.from} to ${turn.to}`, 0);
  }
  await work.save({
    pci: options.pci,
    move: { ...move, turn: undefined, request: { ...request, options, objection } },
  });
  if (options.tie && (!options.isRunning || move.policy === 'Rebalance')) return 'tied';
  return show(
    work,
    'Waiting',
    `it is to leave ${move.from}, and waits: ${request?.answer ?? 'placement has yet to choose a host'}`,
  );
}

/** Gives what is in the way of a rebalance for good, and undefined for a host drain, which never gives up. */
function endOfRebalance({ deps }: LaunchWork, { policy, request, turn, failures }: VmMove): string | undefined {
  if (policy !== 'Rebalance') return undefined;
  if (turn?.stops && ageMs(turn.at, deps.now()) > REBALANCE_DRAIN_MS)
    return 'its Node could not be drained in 30 minutes';
  const failure = failures?.find(({ wasRunning }) => !wasRunning);
  return failure?.message ?? request?.options.tie ?? (request?.isHopeless ? request.answer : undefined);
}

/** Moves a VM that is in service. Trouble shows in the condition Moving, and holds up nothing else. */
export async function moveInService(work: LaunchWork, services: MoveServices): Promise<VmMove['policy'] | undefined> {
  const { run } = work;
  try {
    const pending = await settleMigration(work);
    const move = pending ? undefined : await wantedMove(work);
    if (!move) return void run.later(pending);
    const end = endOfRebalance(work, move);
    if (end) return await giveUpRebalance(work, end);
    const unready = await services.prepare();
    if (unready)
      return void run.later(await show(work, 'Waiting', `it is to leave ${move.from}, and waits: ${unready}`));

    const next = await takeTurn(work, move, services.objectsToStop);
    if (next === 'stop') {
      const { tie, whyOffline } = move.request?.options ?? {};
      const purpose = move.turn?.to
        ? `to move to ${move.turn.to}, as ${whyOffline}`
        : `until ${move.from} is uncordoned, as ${tie}`;
      await show(work, 'Stopping', `it is drained and stopped ${purpose}`);
      return move.policy;
    }
    if (next !== 'tied') run.later(next);
    else if (move.policy === 'Rebalance') run.later(again(0, 'it cannot move'));
    else
      await show(
        work,
        'AlreadyStopped',
        `it stays on ${move.from}, where it is stopped already, as ${work.vm.move?.request?.options.tie}`,
      );
  } catch (error) {
    if (endsRun(error, work.stop)) throw error;
    // Nothing has been sent, so the turn is better used by another.
    if (!work.vm.move?.sent) await saveMove(work, { turn: undefined, request: undefined });
    if (!work.vm.move && !work.vm.leftCopies) throw error;
    if (work.vm.move && !(error instanceof VmGoneError))
      run.later(await show(work, 'Blocked', messageOf(error), BLOCKED_AGES * work.deps.proxmox.inventoryAge));
  }
  return undefined;
}

/** Why the stop that is under way is no longer wanted, if so. */
export async function stopWithdrawn(work: LaunchWork): Promise<string | undefined> {
  const move = await wantedMove(work);
  if (!move?.turn) return 'it no longer has to leave its host';
  return endOfRebalance(work, move) ?? targetTrouble(work, move.turn);
}

export async function stopForMove(work: LaunchWork, permit: Permit): Promise<Outcome> {
  await ourConfig(work);
  return shutDownVm(work, permit);
}

/** Moves a VM that was stopped for it, or keeps it stopped. Done once it may be started, wherever that is. */
export async function moveStopped(work: LaunchWork): Promise<Wait | undefined> {
  const pending = await settleMigration(work);
  if (pending) return pending;
  const move = await wantedMove(work);
  const end = move && endOfRebalance(work, move);
  if (end) await giveUpRebalance(work, end);
  if (!move || end) {
    if (work.vm.hadOnboot) await configure(work, () => ({ onboot: '1' }));
    return work.save({ hadOnboot: undefined }).then(() => undefined);
  }
  if (move.turn && !move.turn.to) return keepStopped(work, move);
  await holdOnboot(work);
  const next = await takeTurn(work, move, async () => undefined);
  if (typeof next !== 'string') return next;
  // It is tied after all, or somebody has started it again. Either way it stays until the drain ends.
  await saveMove(work, { turn: { at: work.deps.now(), stops: true } });
  return { ...again(0, 'it cannot move'), cause: 'Waiting' };
}

/** Otherwise Proxmox would start the VM each time that its host boots during the maintenance. */
async function holdOnboot(work: LaunchWork): Promise<void> {
  if (work.vm.move?.isOnbootOff) return;
  if ((await ourConfig(work)).onboot === '1') {
    await work.save({ hadOnboot: true });
    await configure(work, () => ({ onboot: '0' }));
  }
  await saveMove(work, { isOnbootOff: true });
}

/** It needs no call of its own, so the host may be away. */
async function keepStopped(work: LaunchWork, { from, request }: VmMove): Promise<Wait> {
  const { region, vm, deps } = work;
  const pollMs = OPTIONS_AGES * deps.proxmox.inventoryAge;
  if (!vm.move?.isOnbootOff) {
    await holdOnboot(work);
    region.forgetInventory();
  }
  const uncordon = `"nodeyard host uncordon ${region.name}/${from}"`;
  const isRunning = (await region.inventory().catch(() => undefined))?.guests.get(vm.vmid)?.running;
  if (isRunning) {
    return show(
      work,
      'StartedByHand',
      `somebody has started VM ${vm.vmid} on ${from}. Its Node stays cordoned until ${uncordon}`,
    );
  }
  const why = request?.options.tie ? `, as ${request.options.tie}` : '';
  return show(work, STOPPED_FOR_MAINTENANCE, `it is stopped until ${uncordon}${why}`, pollMs);
}
