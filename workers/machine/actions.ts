import { wake } from '../../shared/commit.ts';
import { dropCondition } from '../../shared/conditions.ts';
import { awaitsTurn } from '../../shared/pool/turn.ts';
import { again, type Outcome } from '../../shared/queue/queue.ts';
import type { Cause } from '../../shared/store/machine-state.ts';
import { stopClock } from '../providers/deadline.ts';
import { type MachineDraft, showProgress } from '../providers/run.ts';
import { endsRun } from '../runner.ts';
import type { CalledOff } from './gate.ts';
import { inspect } from './inspect.ts';
import { markStarted } from './launch.ts';
import { awaitsMove } from './move.ts';
import { patchNode, readOurNode } from './node.ts';
import { beginReboot } from './reboot.ts';
import { forgetFailures, type MachineRun } from './run.ts';

function dropAction({ machine, state }: MachineDraft): void {
  machine.metadata.action = undefined;
  state.action = undefined;
}

/** Turns a `retry`, `replace` or `reboot` that is due into state that the phases act on. */
export async function takeAction(run: MachineRun): Promise<void> {
  const { action, requestId } = run.machine.metadata;
  const { launch, failure, action: terms } = run.state;
  if (!action || awaitsTurn(run.row) || awaitsMove(run)) return;
  // The action was meant for an earlier launch.
  if (launch && terms && terms.launch !== launch.id) return run.save(dropAction);
  if (action === 'replace' && launch?.initialized && !failure && run.machine.spec.protect) return run.save(dropAction);
  // A Cluster makes the new node first, and then deletes this one.
  if (action === 'replace' && run.controlPlane?.cluster && launch?.joined && !failure) return;
  if (terms?.hasTurn && !(await keepsTurn(run))) return;

  const cause: Cause = terms?.policy
    ? { type: 'Policy', policy: terms.policy }
    : { type: 'Request', verb: action, requestId: terms?.requestId ?? requestId };
  const begin = (draft: MachineDraft): void => {
    dropAction(draft);
    draft.launch.disruption = { ...draft.launch.disruption, cause, withdrawn: undefined };
  };
  if (action === 'reboot') {
    const isUp = launch?.startedAt && !launch.abandoned && !failure;
    const beginUnsettled = (draft: MachineDraft): void => {
      begin(draft);
      // The Machine caught up while it waited for its turn. Without its action, it would now seem to be done.
      if (terms?.hasTurn && !terms.policy) draft.status.observedGeneration = draft.machine.metadata.generation - 1;
    };
    const hasBegun = isUp && (await beginReboot(run, beginUnsettled).catch((error) => inspectAndThrow(run, error)));
    return hasBegun ? undefined : run.save(dropAction);
  }
  const resumes = action === 'retry' && launch && run.instance.isAdopted && !launch.removal;
  const message = action === 'retry' ? 'trying again' : 'replacing the instance';
  const queued = showProgress({ phase: 'Pending', reason: 'Queued', message });
  await run.save(queued, stopClock, (draft) => {
    draft.state.failure = undefined;
    forgetFailures(run, draft);
    if (!launch || resumes) return dropAction(draft);
    begin(draft);
    draft.launch.abandoned = message;
    if (launch.reboot?.step === 'drain') draft.launch.reboot = undefined;
  });
}

/** A reboot that cannot begin ends each run early. Its instance may be gone, moved or out of sight, and that must show. */
async function inspectAndThrow(run: MachineRun, error: unknown): Promise<never> {
  if (!endsRun(error, run.stop) && run.launch.initialized && !run.launch.reboot) await inspect(run);
  throw error;
}

/** The pool gave the turn by its members' records, perhaps long ago, so its budget is checked again. */
async function keepsTurn(run: MachineRun): Promise<boolean> {
  const { owner } = run.machine.metadata;
  if (!owner || !(await run.owner.objects(run))) return true;
  await run.save(({ state }) => Object.assign(state.action ?? {}, { hasTurn: undefined }));
  await wake(run.deps, [`${owner.kind}/${owner.name}`]);
  return false;
}

/** Puts an instance back into service whose replacement, reboot or removal has lost its cause. */
export async function callOff(run: MachineRun, { message, hasRun }: CalledOff): Promise<Outcome> {
  const node = run.launch.disruption?.cordoned ? await readOurNode(run) : undefined;
  if (node?.spec?.unschedulable) await patchNode(run, node, { spec: { unschedulable: null } });
  await run.save((draft) => {
    const { machine, state, launch, status } = draft;
    Object.assign(launch, { disruption: undefined, abandoned: undefined, removal: undefined });
    if (launch.reboot?.step === 'drain' || launch.reboot?.step === 'stop') launch.reboot = undefined;
    state.failure = undefined;
    if (hasRun && !launch.startedAt) markStarted(draft);
    stopClock(draft);
    dropCondition(status, 'Disrupting');
    const last = status.timeline?.findLastIndex(({ stage }) => !['drain', 'destroy', 'failed'].includes(stage)) ?? -1;
    status.timeline = status.timeline?.slice(0, last + 1);
    const phase = launch.initialized ? 'NotReady' : launch.startedAt ? 'Joining' : 'Launching';
    showProgress({ phase, reason: 'CalledOff', message: `the instance stays: ${message}` })(draft);
    // Its owner counts a reboot that it asked for by the generation, and may have to ask again.
    machine.metadata.generation += 1;
  });
  run.log.warn({ launch: run.launch.id }, `the instance stays: ${message}`);
  return again(0, message);
}
