import { setTimeout as sleep } from 'node:timers/promises';
import { isBake } from '../../shared/bakes.ts';
import { erase, writeTombstone } from '../../shared/commit.ts';
import { messageOf } from '../../shared/logger.ts';
import type { Outcome } from '../../shared/queue/queue.ts';
import type { Tombstone } from '../../shared/store/records.ts';
import type { Announce } from '../deps.ts';
import { Held } from '../providers/errors.ts';
import { isWarm } from '../providers/run.ts';
import { endsRun } from '../runner.ts';
import { announceExpiry } from './expiry.ts';
import { passGate } from './gate.ts';
import { releaseNode } from './node.ts';
import type { MachineRun } from './run.ts';
import { removeTokenAndSeed } from './seed.ts';
import { drainAndTerminate, type RemovalStep, removalSteps } from './terminate.ts';

const SHORT_WAIT_MS = 1000;
const SHORT_WAITS = 5;

/** Carries out a deletion. The record goes last, once everything else is seen to be gone. */
export async function deleteMachine(run: MachineRun, announce: Announce): Promise<Outcome> {
  const { force, keepInstance } = run.machine.metadata.deletion ?? {};
  const forget = (tombstone: Omit<Tombstone, 'at'>) => dropRecord(run, announce, tombstone);
  await announceExpiry(run, announce);
  if (!run.state.launch) return forget({ complete: true });
  if (!force && !keepInstance) {
    return (await drainAndTerminate(run)) ?? forget({ complete: true });
  }
  const kept = Boolean(keepInstance) && (await mayHaveRun(run));
  const steps = kept ? releaseSteps(run) : removalSteps(run, await passGate(run));
  // Force passes over a step that fails, but never over this one.
  if (!kept) await run.controlPlane?.standDown(run);
  const left: string[] = [];
  for (const { what, remove } of steps) {
    try {
      const pending = await (force ? withShortWaits(run, remove) : remove());
      if (pending && !force) return pending;
      if (pending) left.push(`${what}: ${pending.reason}`);
    } catch (error) {
      if (!force || endsRun(error, run.stop)) throw error;
      left.push(`${what}: ${messageOf(error)}`);
    }
  }
  const complete = left.length === 0 || run.launch.removal === 'destroyed';
  return forget({ kept, left, complete, launch: run.launch.id });
}

/** An instance that never ran is of no use to anybody. Only a look shows that, as the record may be from a backup. */
async function mayHaveRun(run: MachineRun): Promise<boolean> {
  const { startedAt, spec } = run.launch;
  if (startedAt || run.instance.isStartSent || spec.adopt) return true;
  const found = await run.provider.inspect(run, 'direct');
  if (found.state === 'unknown' && !run.machine.metadata.deletion?.force) throw new Held('Unreachable', found.message);
  return found.state === 'unknown' || (found.state === 'present' && !found.problem);
}

/** A step that goes well may still need a second look, and what it has just removed must not be reported as left. */
async function withShortWaits(run: MachineRun, remove: RemovalStep['remove']): Promise<Outcome> {
  for (let waits = 0; ; waits++) {
    const pending = await remove();
    if (!pending) return undefined;
    if (pending.afterMs > SHORT_WAIT_MS || waits === SHORT_WAITS) return pending;
    await sleep(pending.afterMs, undefined, { signal: run.stop });
  }
}

function releaseSteps(run: MachineRun): RemovalStep[] {
  const { hostname } = run.launch;
  return [
    { what: `the token and seed of ${hostname}`, remove: () => removeTokenAndSeed(run) },
    { what: `nodeyard's labels on Node "${hostname}"`, remove: () => releaseNode(run) },
    { what: `nodeyard's marker on ${hostname}`, remove: () => run.provider.release(run) },
  ];
}

async function dropRecord(run: MachineRun, announce: Announce, tombstone: Omit<Tombstone, 'at'>): Promise<Outcome> {
  const { machine, deps } = run;
  const { uid } = machine.metadata;
  await run.intend();
  await writeTombstone(run.deps, uid, tombstone);
  if (!isWarm(machine) && !isBake(machine)) await announce({ id: `${uid}-deleted`, type: 'deleted', machine });
  const remains = [...(tombstone.kept ? ['its instance'] : []), ...(tombstone.left ?? [])];
  const message = remains.length > 0 ? `it leaves ${remains.join('; ')}` : '';
  await erase(deps, run.row, { history: [{ type: 'Deleted', message }] });
  run.log.info({ left: tombstone.left }, 'the machine is deleted');
  return undefined;
}
