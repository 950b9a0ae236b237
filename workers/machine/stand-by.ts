import { ageMs } from '../../shared/clock.ts';
import type { Outcome } from '../../shared/queue/queue.ts';
import { harmless, redact, secretsOfInstall } from '../bootstrap/redaction.ts';
import { isOverdue, stopClock } from '../providers/deadline.ts';
import { MachineFailure } from '../providers/errors.ts';
import { clearCondition, showProgress } from '../providers/run.ts';
import { SILENT_AGENT } from './diagnosis.ts';
import { type MachineRun, waitFor, waitUnseen } from './run.ts';

/** Keeps a warm Machine's status while its instance waits to be taken over. Only in the phase Warm is it offered. */
export async function standBy(run: MachineRun): Promise<Outcome> {
  const found = await run.provider.inspect(run);
  if (found.state === 'absent') throw new MachineFailure('InstanceGone', found.message);
  if (found.state === 'unknown') return waitUnseen(run, found.message);
  const { standby } = run.state;
  if (standby && found.problem) {
    throw new MachineFailure(found.problem.reason, `${run.instance.name} no longer runs, so another is made`);
  }
  const booting = standby && (await awaitGuest(run));
  if (booting) return booting;
  const message = `${standby ? `running with Kubernetes ${standby.version}` : 'cloned and stopped'}, for the next Machine of its class`;
  const shown = showProgress({ phase: 'Warm', stage: 'warm', reason: 'Warm', message });
  await run.save(stopClock, clearCondition('Observed'), shown);
  return undefined;
}

const LONGEST_POLL_MS = 15_000;

/** Done while the standby's guest says that it can be taken over. After a reboot it has its time again. */
async function awaitGuest(run: MachineRun): Promise<Outcome> {
  const { readAgeMs } = run.deps;
  const elapsed = ageMs(run.launch.startedAt ?? 0, run.now);
  const wasOverdue = isOverdue(run, 'standby');
  // A question that the guest does not answer is costly for its host, so none is put to one that has only just started.
  const answer = elapsed < readAgeMs ? 'unasked' : await run.provider.askStandby?.(run, wasOverdue);
  if (answer === 'waits' || (answer === 'unasked' && run.status.phase === 'Warm')) return undefined;
  const refusal = typeof answer === 'object' ? answer.refusal : undefined;
  if (wasOverdue && answer !== 'unasked') {
    const cause = refusal ?? (answer === 'silent' ? SILENT_AGENT : await lastWords(run));
    throw new MachineFailure('StandbyTimeout', `it did not come up in time. ${cause}`);
  }
  const pollMs = Math.min(Math.max(elapsed / 10, readAgeMs / 2), LONGEST_POLL_MS);
  const message = refusal ?? 'waiting for the standby to boot and start containerd';
  const progress = { phase: 'Launching', stage: 'boot', reason: 'Booting', message } as const;
  return waitFor(run, { name: 'standby', timeoutMs: run.joinTimeoutMs, pollMs, ...progress });
}

const LAST_LINES = 3;

async function lastWords(run: MachineRun): Promise<string> {
  const report = await run.provider.examine?.(run, { readsLogs: true }).catch(() => undefined);
  const secrets = secretsOfInstall(run.deps.install);
  const lines = redact(harmless(report?.cloudInitLog ?? ''), secrets).split('\n');
  const last = lines.filter((line) => line.trim()).slice(-LAST_LINES);
  if (last.length === 0) return report?.missing ?? 'Its agent answers, but its log is empty.';
  return `Its log ends: ${last.map((line) => line.slice(0, 200)).join(' | ')}`;
}
