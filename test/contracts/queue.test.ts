import { expect, onTestFinished, test } from 'vitest';
import { again } from '../../shared/queue/queue.ts';
import { describeBackends, openForTest } from '../support/backends.ts';

const HOUR = 3_600_000;

function gate() {
  let open: () => void;
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  onTestFinished(() => open());
  return { open, opened };
}

/** Works on Machines, and records the keys as their runs begin. */
function work(queue, concurrency, run = async (_key, _count) => undefined) {
  const stopping = new AbortController();
  const keys = [];
  const record = (key) => run(key, keys.push(key));
  const ended = queue.work('Machine', concurrency, record, stopping.signal);
  return {
    keys,
    stop() {
      stopping.abort();
      return ended;
    },
    /** With one slot, all that was due before has run once this has. */
    async drain() {
      const before = keys.length;
      await queue.wake('Machine/last');
      await expect.poll(() => keys.slice(before)).toContain('Machine/last');
      keys.splice(keys.indexOf('Machine/last'), 1);
    },
  };
}

describeBackends((settings) => {
  const open = async () => (await openForTest(settings())).queue;

  test('wakes that come before any worker are kept in order, once for each key, and apart by kind', async () => {
    const queue = await open();
    for (const key of ['Machine/b', 'Secret/ns/a', 'Machine/a:1/x', 'Machine/b', 'Machine/7']) await queue.wake(key);
    const worker = work(queue, 1);
    await worker.drain();
    expect(worker.keys).toEqual(['Machine/b', 'Machine/a:1/x', 'Machine/7']);
    expect((await queue.backlog('Secret')).depth).toBe(1);
  });

  test('concurrent wakes are kept in order too, once for each key', async () => {
    const queue = await open();
    await Promise.all(['Machine/b', 'Secret/ns/a', 'Machine/a', 'Machine/b'].map((key) => queue.wake(key)));
    const worker = work(queue, 1);
    await worker.drain();
    expect(worker.keys).toEqual(['Machine/b', 'Machine/a']);
    expect((await queue.backlog('Secret')).depth).toBe(1);
  });

  test('a burst of wakes from a process without workers is in the backlog, and each key runs once', async () => {
    const queue = await open();
    const keys = Array.from({ length: 120 }, (_, i) => `Machine/${i}`);
    await Promise.all(keys.map((key) => queue.wake(key)));
    expect((await queue.backlog('Machine')).depth).toBe(120);
    const worker = work(queue, 1);
    await expect.poll(() => worker.keys.length).toBeGreaterThanOrEqual(120);
    await worker.drain();
    expect(worker.keys.toSorted()).toEqual(keys.toSorted());
    expect((await queue.backlog('Machine')).depth).toBe(0);
  });

  test('wakes during a run give exactly one more, after it, even if the run asks for a long delay', async () => {
    const queue = await open();
    const { open: finish, opened } = gate();
    const worker = work(queue, 2, async (key) => {
      if (key !== 'Machine/a') return;
      await opened;
      return again(HOUR, 'waiting');
    });
    await queue.wake('Machine/a');
    await expect.poll(() => worker.keys).toHaveLength(1);
    for (let i = 0; i < 3; i++) await queue.wake('Machine/a');
    await worker.drain();
    expect(worker.keys).toHaveLength(1);
    finish();
    await expect.poll(() => worker.keys).toHaveLength(2);
    await worker.drain();
    await worker.stop();
    expect(worker.keys).toHaveLength(2);
    expect((await queue.backlog('Machine')).depth).toBe(0);
  });

  test('a key runs again after its delay, and not before', async () => {
    const queue = await open();
    const times = [];
    const worker = work(queue, 1, async () => (times.push(Date.now()) < 3 ? again(60.5, 'waiting') : undefined));
    await queue.wake('Machine/a');
    await expect.poll(() => worker.keys).toHaveLength(3);
    expect(Math.min(times[1] - times[0], times[2] - times[1])).toBeGreaterThanOrEqual(58);
  });

  test('a wake beats a pending delay, however long', async () => {
    const queue = await open();
    const worker = work(queue, 1, async () => again(1000 * HOUR, 'waiting'));
    await queue.wake('Machine/a');
    await worker.drain();
    await worker.drain();
    expect(worker.keys).toHaveLength(1);
    await queue.wake('Machine/a');
    await expect.poll(() => worker.keys).toHaveLength(2);
  });

  test('a delay that a wake has beaten gives no run of its own', async () => {
    const queue = await open();
    const runsOf = (name) => worker.keys.filter((key) => key === `Machine/${name}`).length;
    const worker = work(queue, 1, async (key) => {
      if (key === 'Machine/later') return runsOf('later') === 1 ? again(200, 'outlasts the other') : undefined;
      if (key !== 'Machine/a') return;
      const first = runsOf('a') === 1;
      await queue.wake(first ? 'Machine/a' : 'Machine/later');
      return first ? again(150, 'beaten') : undefined;
    });
    await queue.wake('Machine/a');
    await expect.poll(() => runsOf('later')).toBe(2);
    expect(runsOf('a')).toBe(2);
  });

  test('no more keys run at once than the concurrency, and the rest are the backlog', async () => {
    const queue = await open();
    expect(await queue.backlog('Machine')).toEqual({ depth: 0, oldestMs: 0 });
    const { open: finish, opened } = gate();
    const worker = work(queue, 3, () => opened);
    await Promise.all([1, 2, 3, 4, 5].map((n) => queue.wake(`Machine/${n}`)));
    await expect.poll(() => worker.keys).toHaveLength(3);
    await expect.poll(async () => (await queue.backlog('Machine')).oldestMs).toBeGreaterThan(50);
    expect((await queue.backlog('Machine')).depth).toBe(2);
    expect(worker.keys).toHaveLength(3);
    finish();
    await expect.poll(() => worker.keys).toHaveLength(5);
  });

  test('stopping waits for the runs under way, and leaves due and delayed keys to the next worker', async () => {
    const queue = await open();
    const { open: finish, opened } = gate();
    const order = [];
    const first = work(queue, 1, async () => {
      await opened;
      order.push('run ended');
      return again(10, 'waiting');
    });
    await queue.wake('Machine/a');
    await queue.wake('Machine/b');
    await expect.poll(() => first.keys).toHaveLength(1);
    const stopped = first.stop().then(() => order.push('work ended'));
    await expect.poll(async () => (await queue.backlog('Machine')).oldestMs).toBeGreaterThan(50);
    finish();
    await stopped;
    expect(order).toEqual(['run ended', 'work ended']);
    expect(first.keys).toEqual(['Machine/a']);
    await expect.poll(async () => (await queue.backlog('Machine')).depth).toBe(2);

    const second = work(queue, 1);
    await expect.poll(() => second.keys).toEqual(['Machine/b', 'Machine/a']);
  });

  test('work that is stopped beforehand runs nothing', async () => {
    const queue = await open();
    await queue.wake('Machine/a');
    await queue.work('Machine', 1, async () => undefined, AbortSignal.abort());
    expect((await queue.backlog('Machine')).depth).toBe(1);
  });

  test('a thousand keys all run, and leave the event loop its turns', async () => {
    const queue = await open();
    await Promise.all(Array.from({ length: 1000 }, (_, i) => queue.wake(`Machine/${i}`)));
    let runsAtNextTurn: number;
    const worker = work(queue, 10, async (_key, count) => {
      if (count === 1) setImmediate(() => (runsAtNextTurn = worker.keys.length));
    });
    await expect.poll(() => new Set(worker.keys).size).toBe(1000);
    expect(runsAtNextTurn).toBeLessThan(100);
  });
});
