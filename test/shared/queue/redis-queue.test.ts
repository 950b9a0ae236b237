import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { freshSettings, openForTest } from '../../support/backends.ts';
import { lacksProgram } from '../../support/programs.ts';
import { startQueueWorker } from '../../support/queue-worker.ts';
import { startRedis } from '../../support/redis.ts';

async function start(lockMs?: number) {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  const settings = freshSettings(redis, lockMs);
  return { redis, settings, queue: (await openForTest(settings)).queue };
}

const typesOf = (worker) => worker.events().map(({ type }) => type);

describe.skipIf(lacksProgram('redis-server'))('several processes on one queue', () => {
  test('never run a key twice at a time, and begin a run after its last wake', async () => {
    const { settings, queue } = await start();
    const workers = await Promise.all([1, 2, 3].map(() => startQueueWorker(settings, 5)));
    const lastWake = new Map();
    for (const n of fc.sample(fc.nat(19), { seed: 3, numRuns: 1000 })) {
      lastWake.set(`Machine/${n}`, process.hrtime.bigint());
      await queue.wake(`Machine/${n}`);
    }
    const eventsOf = (key) =>
      workers
        .flatMap((worker) => worker.events().filter((event) => event.key === key))
        .sort((a, b) => Number(a.at - b.at));
    const unserved = ([key, woken]) => !eventsOf(key).some(({ type, at }) => type === 'begin' && at > woken);
    await expect.poll(() => [...lastWake].filter(unserved)).toEqual([]);
    expect(await Promise.all(workers.map((worker) => worker.shutDown()))).toEqual([0, 0, 0]);

    for (const key of lastWake.keys())
      expect(
        eventsOf(key)
          .map(({ type }) => type)
          .join(''),
      ).toMatch(/^(beginend)+$/);
    expect(workers.filter((worker) => worker.events().length > 0).length).toBeGreaterThan(1);
  });

  test('make one job for a burst without workers, and the others once there is a worker', async () => {
    const { redis, settings, queue } = await start();
    const keys = Array.from({ length: 40 }, (_, i) => `Machine/${i}`);
    const sizeOf = async (command, name) =>
      Number(await redis.command(command, (await redis.command('keys', `*:${name}`)) || 'none'));
    const sizes = async () => [await sizeOf('llen', 'Machine:wait'), await sizeOf('zcard', 'delays:Machine')];
    await Promise.all(keys.map((key) => queue.wake(key)));
    expect(await sizes()).toEqual([1, 39]);

    const worker = await startQueueWorker(settings, 60_000);
    await expect.poll(async () => (await sizes())[1]).toBe(0);
    await expect.poll(async () => (await sizes())[0] + typesOf(worker).length).toBe(40);
  });

  test('lose no key of a burst that is too long for one command', async () => {
    const { queue } = await start();
    await Promise.all(Array.from({ length: 10_000 }, (_, i) => queue.wake(`Machine/${i}`)));
    expect((await queue.backlog('Machine')).depth).toBe(10_000);
  });

  test('send the wakes that nobody has waited for before they close', async () => {
    const { settings, queue } = await start();
    const keys = Array.from({ length: 300 }, (_, i) => `Machine/${i}`);
    await Promise.all(keys.slice(0, 10).map((key) => queue.wake(key)));
    const unawaited = Promise.all(keys.slice(10).map((key) => queue.wake(key)));
    await queue.close();
    await unawaited;
    expect((await (await openForTest(settings)).queue.backlog('Machine')).depth).toBe(300);
  });

  test('hand a key on each time its worker is killed or frozen past its lock', async () => {
    const { settings, queue } = await start(600);
    await queue.wake('Machine/a');
    for (const signal of ['SIGKILL', 'SIGKILL', 'SIGSTOP']) {
      const worker = await startQueueWorker(settings, 60_000);
      await expect.poll(() => typesOf(worker)).toContain('begin');
      worker.signal(signal);
    }
    const successor = await startQueueWorker(settings, 0);
    await expect.poll(() => typesOf(successor)).toEqual(['begin', 'end']);
  });

  test('finish their runs and exit while Redis is away', async () => {
    const { redis, settings, queue } = await start();
    const worker = await startQueueWorker(settings, 300);
    await queue.wake('Machine/a');
    await expect.poll(() => typesOf(worker)).toContain('begin');
    await redis.kill();
    expect(await worker.shutDown()).toBe(0);
    expect(typesOf(worker)).toEqual(['begin', 'end']);
  });
});
