import { expect, onTestFinished, test, vi } from 'vitest';
import { makeDue, watchDelays } from '../../../shared/queue/redis-delays.ts';
import { reachRedis } from '../../../shared/redis/server.ts';
import { silentLog } from '../../support/ports.ts';
import { lacksProgram } from '../../support/programs.ts';
import { startRedis } from '../../support/redis.ts';

const HOUR = 3_600_000;

const withRedis = test.skipIf(lacksProgram('redis-server'));

async function connect() {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  const client = await (await reachRedis({ url: redis.url, prefix: 'delays' }, silentLog)).connect();
  onTestFinished(() => client.disconnect());
  return client;
}

function watch(client, wake) {
  const delays = watchDelays(client, 'delays', wake, () => {});
  onTestFinished(delays.stop);
  return delays;
}

withRedis('a key leaves the set once it is woken, unless it has fallen due again meanwhile', async () => {
  const client = await connect();
  await makeDue(client, ['delays'], ['Machine/a', 'Machine/b']);
  const woken: string[] = [];
  watch(client, async (key) => {
    if (woken.push(key) === 1) await makeDue(client, ['delays'], [key]);
  });
  await expect.poll(() => client.zcard('delays')).toBe(0);
  expect(woken).toEqual(['Machine/a', 'Machine/b', 'Machine/a']);
});

withRedis('a key whose wake fails stays in the set', async () => {
  const client = await connect();
  await makeDue(client, ['delays'], ['Machine/a']);
  const tried: string[] = [];
  watch(client, async (key) => {
    if (tried.push(key) === 1) throw new Error('refused');
  });
  await expect.poll(() => tried).toEqual(['Machine/a', 'Machine/a']);
});

withRedis('the start of a run has due keys woken without waiting for the next poll', async () => {
  const client = await connect();
  // Only the poll with which it starts, and those that it asks for at once, are let through.
  const { setTimeout } = globalThis;
  const timers = vi
    .spyOn(globalThis, 'setTimeout')
    .mockImplementation((run, ms) => setTimeout(run, run.name === 'poll' && ms > 0 ? HOUR : ms));
  const clock = vi.spyOn(performance, 'now').mockReturnValue(0);
  onTestFinished(() => void [timers, clock].map((spy) => spy.mockRestore()));
  const woken: string[] = [];
  await makeDue(client, ['delays'], ['Machine/a']);
  const delays = watch(client, async (key) => void woken.push(key));
  await expect.poll(() => client.zcard('delays')).toBe(0);
  await makeDue(client, ['delays'], ['Machine/b']);
  await delays.clear('Machine/a');
  await expect.poll(() => woken).toEqual(['Machine/a', 'Machine/b']);
});

withRedis("delays end when the server's clock is set back", async () => {
  const client = await connect();
  // A test cannot set that clock. It adds an hour to one reading, after which the next is an hour earlier.
  let [aheadMs, looks] = [0, 0];
  async function call(...args) {
    const reply = await client.call(...args);
    if (!Array.isArray(reply)) return reply;
    looks++;
    reply[2] += aheadMs;
    aheadMs = 0;
    return reply;
  }
  const woken: string[] = [];
  const delays = watch({ call }, async (key) => void woken.push(key));
  await delays.add('Machine/a', HOUR);
  await expect.poll(() => looks).toBeGreaterThan(1);
  expect(woken).toEqual([]);
  aheadMs = HOUR;
  await expect.poll(() => woken).toEqual(['Machine/a']);
});
