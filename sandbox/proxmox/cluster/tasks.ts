import { CommandError, textOf } from '../api-error.ts';
import { durationFactor } from '../durations.ts';
import { type TaskFault, TaskKilled, type TaskStage, type TaskSubject } from '../faults.ts';
import type { Cluster } from './cluster.ts';
import { seconds, type Task } from './state.ts';
import { type Actor, vmLock } from './vms.ts';

export interface TaskRun {
  log(line: string): void;
  warn(text: string): void;
  /** Lets time pass. Aborts and injected faults take effect here. */
  work(ms: number, stage?: TaskStage | { drive: string }): Promise<void>;
  /** Like `work`, but slowed by the other copies to the storage, which is named by its `volumeKey`. */
  copy(ms: number, storage: string): Promise<void>;
}

export class TaskAborted extends Error {}

function outputOf(error: unknown): string[] {
  if (error instanceof CommandError) return error.output;
  return error instanceof Error ? outputOf(error.cause) : [];
}

const hex = (value: number): string => value.toString(16).toUpperCase().padStart(8, '0');

function forgetOldTasks({ tasks, logLimit }: Cluster): void {
  if (tasks.size <= logLimit * 1.25) return;
  for (const task of tasks.values()) {
    if (tasks.size <= logLimit) return;
    if (task.exitstatus) tasks.delete(task.upid);
  }
}

function isDue(fault: TaskFault, stage: TaskStage | { drive: string }): boolean {
  if (typeof stage === 'object') return fault.drive === stage.drive;
  return !fault.drive && (fault.stage === stage || (fault.stage === 'early' && stage === 'midway'));
}

function nextFactor({ variation, taskCounts }: Cluster, { host, type }: Task): number {
  const ordinal = taskCounts.get(`${host}/${type}`) ?? 0;
  taskCounts.set(`${host}/${type}`, ordinal + 1);
  return variation ? durationFactor(variation, host, type, ordinal) : 1;
}

async function execute(cluster: Cluster, task: Task, signal: AbortSignal, body: (run: TaskRun) => Promise<void>) {
  const { type, host, id, vmid } = task;
  let fault = cluster.faults.forTask({ type, host, id, vmid });
  let warnings = 0;
  const factor = nextFactor(cluster, task);
  const run: TaskRun = {
    log: (line) => void task.log.push(line),
    warn(text) {
      warnings += 1;
      task.log.push(`WARN: ${text}`);
    },
    async work(ms, stage = 'midway') {
      await cluster.clock.sleep(ms * factor, signal);
      if (fault && isDue(fault, stage)) {
        const { apply } = fault;
        fault = undefined;
        await apply(run);
      }
      if (signal.aborted) throw new TaskAborted('received interrupt');
    },
    async copy(ms, storage) {
      await cluster.copyTo(storage, ms * factor, signal);
      await run.work(0);
    },
  };
  try {
    await cluster.clock.sleep(cluster.durations.taskStartup);
    await body(run);
    task.exitstatus = warnings > 0 ? `WARNINGS: ${warnings}` : 'OK';
    task.log.push(`TASK ${task.exitstatus}`);
  } catch (error) {
    task.exitstatus = error instanceof TaskKilled ? 'unexpected status' : textOf(error);
    if (!(error instanceof TaskKilled)) task.log.push(...outputOf(error), `TASK ERROR: ${task.exitstatus}`);
  }
  task.endedAt = Date.now();
}

/** Starts a task and returns its UPID at once. */
export function startTask(
  { cluster, user }: Actor,
  subject: TaskSubject,
  body: (run: TaskRun) => Promise<void>,
): string {
  if (cluster.faults.failsToStart(subject)) throw new Error('got no worker upid - start worker failed');
  const pid = cluster.nextPid++;
  const startedAt = Date.now();
  const { host, type, id } = subject;
  const upid = `UPID:${host}:${hex(pid)}:${hex(pid * 7)}:${hex(seconds(startedAt))}:${type}:${id}:${user}:`;
  const task: Task = { ...subject, upid, pid, user, startedAt, log: [] };
  forgetOldTasks(cluster);
  cluster.tasks.set(upid, task);
  cluster.changed();

  const interrupt = new AbortController();
  const ended = execute(cluster, task, interrupt.signal, body).then(() => {
    cluster.runningTasks.delete(upid);
    cluster.changed();
  });
  cluster.runningTasks.set(upid, { abort: () => interrupt.abort(), ended });
  return upid;
}

export function startVmTask(
  call: Actor & { host: string; vmid: number },
  type: string,
  body: (run: TaskRun) => Promise<void>,
): string {
  return startTask(call, { type, host: call.host, id: String(call.vmid), vmid: call.vmid }, body);
}

/** A task that holds the VM's lock file from start to end. */
export const startLockedTask: typeof startVmTask = (call, type, body) =>
  startVmTask(call, type, (task) => call.cluster.locks.within(vmLock(call), () => body(task)));

/** For calls with a `delay`: null if the task succeeds within it, its error if it fails, else the UPID. */
export async function awaitTask(cluster: Cluster, upid: string, delay: string | undefined): Promise<string | null> {
  if (delay === undefined) return upid;
  const waited = new AbortController();
  await Promise.race([cluster.runningTasks.get(upid)?.ended, cluster.clock.sleep(Number(delay) * 1000, waited.signal)]);
  waited.abort();
  const exitstatus = cluster.tasks.get(upid)?.exitstatus;
  if (exitstatus === undefined) return upid;
  if (!/^(OK|WARNINGS: \d+)$/.test(exitstatus)) throw new Error(exitstatus);
  return null;
}
