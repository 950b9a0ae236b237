import { withoutTrailing } from '../../events/text.ts';
import { isBake } from '../../shared/bakes.ts';
import { holds } from '../../shared/conditions.ts';
import { hasStatus, KubeError } from '../../shared/kubernetes/client.ts';
import { messageOf } from '../../shared/logger.ts';
import { again, type Outcome } from '../../shared/queue/queue.ts';
import type { Row } from '../../shared/store/store.ts';
import type { Announce } from '../deps.ts';
import { isOverdue, pauseClock, runClock } from '../providers/deadline.ts';
import { Held, MachineFailure, Relaunch } from '../providers/errors.ts';
import { isWarm, type MachineDraft, showProgress } from '../providers/run.ts';
import { endsRun, type Reconciler, runPhases } from '../runner.ts';
import { callOff, takeAction } from './actions.ts';
import { awaitBakedGuest, sealBake, watchBake } from './bake.ts';
import { deleteMachine } from './deletion.ts';
import { expire } from './expiry.ts';
import { settleFailure } from './failure.ts';
import { CalledOff } from './gate.ts';
import { initialize } from './initialize.ts';
import { inspect } from './inspect.ts';
import { launch, launchTimeout, schedule } from './launch.ts';
import { move } from './move.ts';
import { sameCluster } from './node.ts';
import { reboot } from './reboot.ts';
import { register } from './register.ts';
import { beginRun, type ControlPlane, type MachineRun, type Owner, type RunDeps, waitUnseen } from './run.ts';
import { unseed } from './seed.ts';
import { standBy } from './stand-by.ts';
import { drainAndTerminate } from './terminate.ts';
import { update } from './update.ts';

const MAX_LAUNCHES = 5;

export interface MachineDeps extends RunDeps {
  announce: Announce;
}

export function machineReconciler(
  deps: MachineDeps,
  owner: Owner,
  controlPlaneOf: (row: Row<'Machine'>) => Promise<ControlPlane | undefined>,
): Reconciler {
  return {
    // Runs mostly wait for a provider, which bounds the load on its own hosts.
    concurrency: 256,
    async reconcile(name, stop) {
      const row = await deps.store.get('Machine', name);
      if (!row) return undefined;
      const run = beginRun(row, deps, stop, owner, await controlPlaneOf(row));
      run.later(await reconcileMachine(run, deps.announce).catch((error: unknown) => recover(run, error)));
      await announcePhase(run, deps.announce);
      return run.next;
    },
  };
}

async function reconcileMachine(run: MachineRun, announce: Announce): Promise<Outcome> {
  const held = await run.provider.hold?.(run);
  if (held) return held;
  if (run.machine.metadata.deletionTimestamp) return deleteMachine(run, announce);
  const expired = await expire(run, announce);
  if (expired) return expired;
  await takeAction(run);
  if (run.state.failure) return settleFailure(run, run.state.failure);
  if (run.state.launch?.abandoned) return runPhases([drainAndTerminate, startOver], run);
  if (isBake(run.machine)) return runPhases([schedule, launch, awaitBakedGuest, sealBake, watchBake], run);
  if (isWarm(run.machine)) return runPhases([schedule, launch, update, standBy], run);
  return runPhases(
    [
      schedule,
      sameCluster,
      launch,
      endTurn,
      move,
      reboot,
      inspect,
      awaitFounding,
      register,
      unseed,
      update,
      initialize,
      caughtUp,
    ],
    run,
  );
}

const endTurn = async (run: MachineRun): Promise<Outcome> => run.controlPlane?.endTurn(run);
const awaitFounding = async (run: MachineRun): Promise<Outcome> => run.controlPlane?.awaitFounding(run);

async function startOver(run: MachineRun): Promise<Outcome> {
  await run.save(showProgress({ phase: 'Pending', stage: 'queue', reason: 'Queued', message: 'launching again' }));
  return again(0, 'launching again');
}

async function caughtUp(run: MachineRun): Promise<Outcome> {
  if (holds(run.status, 'StaticPodsPending') || holds(run.status, 'DisksPending')) return undefined;
  await run.save(({ machine, status }) => Object.assign(status, { observedGeneration: machine.metadata.generation }));
  return undefined;
}

/** Typed errors steer the flow. Any other is shown on the Machine and left to the runner's back-off. */
async function recover(run: MachineRun, error: unknown): Promise<Outcome> {
  if (endsRun(error, run.stop)) throw error;
  if (hasStatus(error, 409)) return again(50, 'the Node changed meanwhile');
  if (error instanceof CalledOff) return callOff(run, error);
  if (error instanceof Held) {
    const outcome = await waitUnseen(run, error.message, error.reason);
    return error.afterMs === undefined ? outcome : again(error.afterMs, error.message);
  }
  const isRemoving = run.machine.metadata.deletionTimestamp || run.state.failure || run.state.launch?.abandoned;
  if (!isRemoving && (error instanceof MachineFailure || error instanceof Relaunch)) {
    await run.save((draft) => giveUpLaunch(run, draft, error));
    return again(0, error.message);
  }
  if (!isRemoving && !isUnreachable(run, error) && isOverdue(run, 'launch'))
    return recover(run, launchTimeout(messageOf(error)));
  if (run.status.phase !== 'Failed') await showTrouble(run, error);
  throw error;
}

/** Makes way for another launch, or fails the Machine. `attempts` is the life cycle's one count of failures. */
function giveUpLaunch(run: MachineRun, draft: MachineDraft, error: MachineFailure | Relaunch): void {
  const { state } = draft;
  const attempts = (state.attempts ?? 0) + (error instanceof Relaunch && error.counts ? 1 : 0);
  if (error instanceof Relaunch && state.launch && attempts < MAX_LAUNCHES) {
    state.launch.abandoned = error.message;
    state.launch.disruption = { cause: { type: 'FailedLaunch', reason: 'Relaunch' } };
    if (error.skipsDrain) state.launch.removal = 'drained';
    state.attempts = attempts;
    return;
  }
  state.failure = { reason: error instanceof MachineFailure ? error.reason : 'LaunchFailed', message: error.message };
  if (!state.launch) run.provider.unschedule?.(draft);
}

const isUnreachable = ({ provider }: MachineRun, error: unknown): boolean =>
  provider.isUnreachable?.(error) || (error instanceof KubeError && error.status === 0);

function showTrouble(run: MachineRun, error: unknown): Promise<void> {
  const unreachable = isUnreachable(run, error);
  // The clock of a removal stands still while something is unreachable, and does not start until the drain is over.
  const mayPass = !unreachable && run.state.wait?.name === 'removal' && !isOverdue(run, 'removal');
  const message =
    run.machine.metadata.deletionTimestamp && !mayPass
      ? `${withoutTrailing(messageOf(error), '.')}. If that cannot be mended, "nodeyard delete --force machine NAME" drops the record.`
      : messageOf(error);
  const shown = showProgress({ reason: unreachable ? 'Unreachable' : 'Retrying', message });
  return run.save(shown, (draft) => {
    if (unreachable) pauseClock(draft);
    else if (draft.state.wait) runClock(draft.state.wait.name, 0)(draft);
  });
}

/** Stores the callback for Ready or Failed after the status shows it, once for each time that it is reached anew. */
async function announcePhase(run: MachineRun, announce: Announce): Promise<void> {
  const { machine, state, status } = run;
  const type = status.phase === 'Ready' ? 'ready' : status.phase === 'Failed' ? 'failed' : undefined;
  if (!type || machine.metadata.deletionTimestamp || isWarm(machine) || isBake(machine)) return;
  // A reboot ends in Ready too, and is no news. After many of them, the launch has left the timeline.
  const timeline = status.timeline ?? [];
  const began = timeline.findLastIndex(({ stage }) => stage === 'queue' || stage === 'failed');
  if (began < 0 && state.announced?.includes(`-${type}-`)) return;
  const since = timeline.find(({ stage }, index) => index >= began && stage === type)?.at ?? '';
  const id = `${machine.metadata.uid}-${type}-${Date.parse(since)}`;
  if (state.announced === id) return;
  await announce({ id, type, machine });
  await run.save((draft) => Object.assign(draft.state, { announced: id }));
}
