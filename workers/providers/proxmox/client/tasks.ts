import { setTimeout as sleep } from 'node:timers/promises';
import pTimeout from 'p-timeout';
import { z } from 'zod';
import { monotonicNow } from '../../../../shared/clock.ts';
import { classifyTask, type Failure, isProxmoxError, ProxmoxError } from './errors.ts';
import type { TaskWatch } from './task-watch.ts';
import type { Transport } from './transport.ts';

export interface TaskWait {
  timeoutMs: number;
  /** After this long, the next poll is the last. Unlike the time-out, it never cuts a slow reply short. */
  patienceMs?: number;
  /** The task is short and its end is waited for, so at first it is asked after by itself. */
  isUrgent?: boolean | undefined;
  signal?: AbortSignal;
}

export interface TaskResult {
  /** The task's log if it ended with warnings, such as a disk that could not be removed; otherwise empty. */
  warnings: string[];
}

/** The reason of a wait that ran out of patience with a task that is seen to run. */
export const STILL_RUNNING = 'still running';

const UPID = /^UPID:([^:]+):[0-9A-F]+:[0-9A-F]+:[0-9A-F]+:([^:]+):([^:]*):/i;
const NO_SUCH_TASK_GRACE_MS = 3_000;
const URGENT_PAUSES_MS = [0, 20, 30, 50, 50, 75, 100, 150];

const statusSchema = z.object({ status: z.literal('stopped'), exitstatus: z.string().default('unexpected status') });

/** Follows a task to its end. If the error has `taskEnded: false`, the task may still be running. */
export async function waitForTask(
  transport: Transport,
  watch: TaskWatch,
  upid: string,
  wait: TaskWait,
): Promise<TaskResult> {
  const [, host, type, id] = UPID.exec(upid) ?? [];
  const name = host ? `task ${`${type} ${id}`.trim()} on ${host}` : 'task';
  const fail = (failure: Omit<Failure, 'status'>) =>
    new ProxmoxError(transport.region, name, { ...failure, status: 0, upid });
  if (!host) throw fail({ kind: 'unknown-outcome', reason: `"${upid}" is not a task id` });

  const path = `/nodes/${encodeURIComponent(host)}/tasks/${encodeURIComponent(upid)}`;
  const pauses = wait.isUrgent ? [...URGENT_PAUSES_MS] : [];
  const ending = await pollUntilStopped(transport, wait, (signal) =>
    exitStatusOf(transport, pauses.length > 0 ? sleep(pauses.shift(), 'unlisted') : watch(upid), path, signal),
  );
  if ('unseen' in ending) throw fail({ kind: 'unavailable', reason: ending.unseen, taskEnded: false });

  const { exitStatus } = ending;
  if (exitStatus === 'OK') return { warnings: [] };
  const lines = await readTaskLog(transport, path);
  if (/^WARNINGS: \d+$/.test(exitStatus)) return { warnings: lines ?? [exitStatus] };
  const log = causeLines(lines ?? []);
  throw fail({ kind: classifyTask(exitStatus, log), reason: exitStatus, log, taskEnded: true });
}

/** Undefined while the task runs. */
async function exitStatusOf(
  transport: Transport,
  reading: ReturnType<TaskWatch>,
  path: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  // Other tasks share the reading, so the signal ends only the wait for it.
  const state = await pTimeout(reading, { milliseconds: Number.POSITIVE_INFINITY, signal });
  if (state !== 'unlisted') return state === 'running' ? undefined : state.exitStatus;
  const status = await transport.call({ method: 'GET', path: `${path}/status`, signal });
  return statusSchema.safeParse(status).data?.exitstatus;
}

/** There is no pause here, because `poll` waits for the host's next task list. */
async function pollUntilStopped(
  transport: Transport,
  wait: TaskWait,
  poll: (signal: AbortSignal) => Promise<string | undefined>,
): Promise<{ exitStatus: string } | { unseen: string }> {
  const started = monotonicNow();
  const elapsed = () => monotonicNow() - started;
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), wait.timeoutMs);
  const signal = wait.signal ? AbortSignal.any([wait.signal, deadline.signal]) : deadline.signal;
  const isLastPoll = () => elapsed() >= (wait.patienceMs ?? Number.POSITIVE_INFINITY);
  let lastSeen = 'no answer';
  try {
    while (!signal.aborted && !transport.isClosed()) {
      try {
        const exitStatus = await poll(signal);
        if (exitStatus !== undefined) return { exitStatus };
        if (isLastPoll()) return { unseen: STILL_RUNNING };
        lastSeen = STILL_RUNNING;
      } catch (error) {
        if (signal.aborted) break;
        if (!isProxmoxError(error)) throw error;
        const unseen = `cannot be seen (${error.errors.upid ?? error.reason})`;
        if (!mayPass(error, elapsed(), isLastPoll())) return { unseen };
        lastSeen = unseen;
      }
    }
    return { unseen: deadline.signal.aborted ? `${lastSeen} after ${wait.timeoutMs / 1000} s` : 'stopped waiting' };
  } finally {
    clearTimeout(timer);
  }
}

function mayPass(error: ProxmoxError, elapsedMs: number, isLastPoll: boolean): boolean {
  // A task can be unknown for a moment after its id was handed out.
  if (error.kind === 'invalid') return elapsedMs < NO_SUCH_TASK_GRACE_MS;
  return !isLastPoll && error.kind !== 'denied' && error.kind !== 'missing';
}

const MAX_LOG_LINES = 5_000;
const CAUSE_LINES = 3;
const LINE_LENGTH = 300;

const logSchema = z.array(z.object({ t: z.string() })).min(1);

/** What tasks print when all goes well. Some of it repeats the call's parameters, which may be secret. */
const ROUTINE = [
  /^(?:TASK |update VM \d+:|generating cloud-init|create (?:full|linked) clone|Formatting '|transferred )/,
  /^(?:Logical volume "|Rounding up size|\w+: successfully created|Requesting HA |trying to acquire )/,
  // From downloads and uploads.
  /^(?:downloading |--\d{4}-|Resolving .*\.\.\. [\da-f.:]+(?:,|$)|Location: |Length: |Saving to: |\d+K |calculating checksum)/,
  /^(?:starting file import|target (?:node|file): |file size is: |command: )/,
  /(?:\.\.\. connected\.|awaiting response\.\.\. [23]\d\d .{0,40}| saved \[[\d/]{1,40}\])$/,
];

/** The log of the task at `path`, or undefined if it cannot be read: that must not change the task's outcome. */
async function readTaskLog(transport: Transport, path: string): Promise<string[] | undefined> {
  const params = { limit: MAX_LOG_LINES };
  const log = await transport.call({ method: 'GET', path: `${path}/log`, params }).catch(() => undefined);
  return logSchema.safeParse(log).data?.map((line) => line.t);
}

/** Keeps both ends: QEMU repeats a whole option before it says what is wrong with it. */
const shortened = (line: string): string =>
  line.length > LINE_LENGTH ? `${line.slice(0, LINE_LENGTH / 2)}…${line.slice(1 - LINE_LENGTH / 2)}` : line;

const MIGRATION_LINE = /^[\d-]{10} [\d:]{8} (?=ERROR: |can't migrate |\[)/;

/** A migration logs its clean-up after the error. Before it stands what the other host or the scan of disks said. */
function migrationCause(log: string[]): string[] | undefined {
  const lines = log.filter((line) => MIGRATION_LINE.test(line)).map((line) => line.replace(MIGRATION_LINE, ''));
  const first = lines.findIndex((line) => line.startsWith('ERROR: '));
  return first < 0 ? undefined : lines.slice(Math.max(0, first - 1), first + 1);
}

/** The lines of a failed task's log that name the cause. Its exit status often has only a program's exit code. */
export function causeLines(log: string[]): string[] {
  const lines = (migrationCause(log) ?? log)
    // The query of an image's URL may hold a signature.
    .map((line) => line.replace(/https?:\/\/\S*/g, (url) => url.split('?')[0] ?? ''))
    .map((line) => shortened(line.trim()).replace(/\p{Cc}/gu, ' '))
    .filter((line) => line && !ROUTINE.some((pattern) => pattern.test(line)));
  return [...new Set(lines)].slice(-CAUSE_LINES);
}
