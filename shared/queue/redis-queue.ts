import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Job, Queue as JobQueue, Worker } from 'bullmq';
import pLimit from 'p-limit';
import { type Batcher, batched } from '../batch.ts';
import { type Logger, messageOf } from '../logger.ts';
import { REDIS_DEADLINE_MS, type RedisClient, type RedisServer } from '../redis/server.ts';
import { type Key, splitKey } from '../store/records.ts';
import type { Outcome, Queue } from './queue.ts';
import { makeDue, overdue, watchDelays } from './redis-delays.ts';

const DEFAULT_LOCK_MS = 15_000;
/** Thousands of jobs sent at once would spend their deadline waiting for each other. */
const JOBS_IN_FLIGHT = 100;
/** `makeDue` puts a whole batch into one command, to which Lua can pass fewer than 4,000 keys. */
const WAKES_PER_BATCH = 500;
/** For up to this many wakes at once, even a process without workers makes a job for each. */
const FEW_WAKES = 3;
/** After such a process has handed over a burst, it collects further wakes for this long. */
const BURST_GAP_MS = 25;

interface RedisQueueOptions {
  /** How long a worker may be silent before its keys go to another. */
  lockMs?: number | undefined;
  log: Logger;
}

/** The Queue that several machines share: a BullMQ queue for each kind, whose jobs are deduplicated by key. */
export async function openRedisQueue(server: RedisServer, options: RedisQueueOptions): Promise<Queue> {
  const { lockMs = DEFAULT_LOCK_MS, log } = options;
  const prefix = `${server.tag}:jobs`;
  const delaySet = (kind: string) => `${server.tag}:delays:${kind}`;
  const prompt = await server.connect();
  const patient = server.patientConnection();
  const queues = new Map<string, JobQueue<KeyJob['data']>>();
  const wakes = new Map<string, Batcher<Key, unknown>>();
  const shifts = new Map<AbortController, Promise<void>>();
  const inTurn = pLimit(JOBS_IN_FLIGHT);
  const unsent = new Set<Promise<unknown>>();
  let gap = Promise.resolve();

  function report(error: unknown): void {
    // The connection itself tells of an outage, once.
    const level = prompt.status === 'ready' ? 'warn' : 'debug';
    log[level]({ reason: messageOf(error) }, 'a queue operation failed');
  }

  function queueOf(kind: string): JobQueue<KeyJob['data']> {
    const known = queues.get(kind);
    if (known) return known;
    const queue = new JobQueue<KeyJob['data']>(kind, {
      connection: prompt,
      prefix,
      // Without these two, an `add` waits for as long as Redis is away.
      skipWaitingForReady: true,
      skipVersionCheck: true,
      defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
      streams: { events: { maxLen: 100 } },
    });
    // These only repeat the connection's, and BullMQ prints them if nobody listens.
    queue.on('error', () => {});
    queues.set(kind, queue);
    return queue;
  }

  /**
   * A job costs more than the write that calls for it. So in a burst, a process that only takes requests makes one job
   * and leaves the other keys as due. The worker that begins that job makes theirs.
   */
  async function send(kind: string, all: Key[]): Promise<undefined[]> {
    const keys = [...new Set(all)];
    const handsOver = shifts.size === 0 && keys.length > FEW_WAKES;
    if (handsOver) gap = sleep(BURST_GAP_MS);
    const marked = handsOver && makeDue(prompt, [delaySet(kind)], keys.slice(1));
    const jobs = (handsOver ? keys.slice(0, 1) : keys).map((key) =>
      inTurn(() => queueOf(kind).add('run', { key }, { deduplication: { id: key, keepLastIfActive: true } })),
    );
    await Promise.all([marked, ...jobs]);
    return all.map(() => undefined);
  }

  async function wake(key: Key): Promise<void> {
    const { kind } = splitKey(key);
    const batcher = wakes.get(kind) ?? batched((keys: Key[]) => send(kind, keys), WAKES_PER_BATCH);
    wakes.set(kind, batcher);
    const sent = gap.then(() => batcher.add(key));
    unsent.add(sent);
    try {
      await sent;
    } catch (error) {
      server.unavailable(error);
    } finally {
      unsent.delete(sent);
    }
  }

  return {
    wake,

    async work(kind, concurrency, run, stop) {
      if (stop.aborted) return;
      const ending = new AbortController();
      stop.addEventListener('abort', () => ending.abort(), { once: true });
      const shared = { connection: patient, prefix, lockMs, wake, report };
      const shift = workShift({ ...shared, kind, concurrency, run, stop: ending.signal, delaySet: delaySet(kind) });
      shifts.set(ending, shift);
      await shift.finally(() => shifts.delete(ending));
    },

    async backlog(kind) {
      const queue = queueOf(kind);
      const [waiting, [first], [late, lateMs]] = await Promise.all([
        queue.getWaitingCount(),
        queue.getWaiting(0, 0),
        overdue(prompt, [delaySet(kind)]),
      ]).catch(server.unavailable);
      return { depth: waiting + late, oldestMs: Math.max(first ? Date.now() - first.timestamp : 0, lateMs) };
    },

    async close() {
      for (const ending of shifts.keys()) ending.abort();
      await Promise.all(shifts.values());
      await Promise.allSettled(unsent);
      await Promise.all([...queues.values()].map((queue) => queue.close()));
      prompt.disconnect();
      patient.disconnect();
    },
  };
}

type KeyJob = Job<{ key: Key }>;

interface Shift {
  kind: string;
  concurrency: number;
  run(key: Key): Promise<Outcome>;
  stop: AbortSignal;
  /** One whose commands wait out an outage. */
  connection: RedisClient;
  prefix: string;
  delaySet: string;
  lockMs: number;
  wake(key: Key): Promise<void>;
  report(error: unknown): void;
}

/** Runs the jobs of one kind until `stop`, and ends once the runs under way have, whether or not Redis answers. */
async function workShift(shift: Shift): Promise<void> {
  const { connection, lockMs, stop, wake, report } = shift;
  if (stop.aborted) return;
  const delays = watchDelays(connection, shift.delaySet, wake, report);
  const runs = new Set<Promise<Outcome>>();
  const held = new Set<KeyJob>();

  async function handle({ data: { key } }: KeyJob): Promise<void> {
    await delays.clear(key);
    // Fetched as the stop came: another worker gets it.
    if (stop.aborted) return wake(key);
    const running = shift.run(key);
    runs.add(running);
    const outcome = await running.finally(() => runs.delete(running));
    if (outcome) await delays.add(key, outcome.afterMs);
  }

  const worker = new Worker(shift.kind, handle, {
    connection,
    prefix: shift.prefix,
    concurrency: shift.concurrency,
    lockDuration: lockMs,
    lockRenewTime: Math.ceil(lockMs / 3),
    stalledInterval: Math.ceil(lockMs / 3),
    // A key is never given up, however many workers die under it.
    maxStalledCount: Number.MAX_SAFE_INTEGER,
    drainDelay: 2,
    runRetryDelay: 500,
    skipVersionCheck: true,
  });
  worker.on('error', report);
  worker.on('active', (job) => held.add(job));
  worker.on('completed', (job) => held.delete(job));
  worker.on('failed', (job, error) => {
    if (job) held.delete(job);
    report(error);
    // Redis refused to keep the key's delay, so only another run can bring that back.
    if (job) wake(job.data.key).catch(report);
  });

  await once(stop, 'abort');
  delays.stop();
  await worker.pause(true);
  await Promise.allSettled(runs);
  await settle(connection, held);
  // A graceful close would wait for a Redis that is away. A job that is still held goes on once its lock runs out.
  await worker.close(true);
}

/** Gives jobs a moment to be reported as done. The ping is answered after any fetch that was under way. */
async function settle(connection: RedisClient, held: Set<KeyJob>): Promise<void> {
  if (connection.status === 'reconnecting') return;
  const deadline = AbortSignal.timeout(REDIS_DEADLINE_MS);
  await Promise.race([connection.ping().catch(() => {}), once(deadline, 'abort')]);
  do await sleep(5);
  while (held.size > 0 && !deadline.aborted);
}
