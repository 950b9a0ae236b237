import { again, type Outcome } from '../../shared/queue/queue.ts';
import { isNodeReady } from '../cluster.ts';
import { isOverdue } from '../providers/deadline.ts';
import { MachineFailure } from '../providers/errors.ts';
import { clearCondition, showProgress } from '../providers/run.ts';
import { type MachineRun, waitFor, waitUnseen } from './run.ts';

/** Goes on only if the instance is seen to run. One that is gone fails the Machine; one that cannot be seen does not. */
export async function inspect(run: MachineRun): Promise<Outcome> {
  const found = await run.provider.inspect(run);
  if (found.state === 'absent') throw new MachineFailure('InstanceGone', found.message);
  if (found.state === 'broken' && !run.machine.spec.protect) return found.giveUp();
  if (found.state === 'unknown') {
    if (run.status.phase === 'Ready' && hasLostItsNode(run)) {
      await run.save(showProgress({ phase: 'NotReady', reason: 'Unreachable', message: found.message }));
    }
    return waitUnseen(run, found.message, found.reason);
  }
  if (run.cluster?.nodes.synced() !== false) await run.save(clearCondition('Observed'));

  const { problem } = found;
  if (!problem) return undefined;
  if (run.launch.joined || run.launch.initialized) {
    await run.save(showProgress({ phase: 'NotReady', ...problem }));
    return again(15_000, problem.message);
  }
  if (isOverdue(run, 'join')) throw new MachineFailure(problem.reason, problem.message);
  return waitFor(run, { name: 'join', timeoutMs: run.joinTimeoutMs, pollMs: 5000, ...problem });
}

function hasLostItsNode(run: MachineRun): boolean {
  const nodes = run.cluster?.nodes;
  const node = nodes?.get(run.launch.hostname);
  return Boolean(nodes?.synced()) && !(node && isNodeReady(node));
}
