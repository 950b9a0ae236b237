import { LUA_NOW, script } from '../redis/script.ts';
import type { RedisClient } from '../redis/server.ts';
import type { Key } from '../store/records.ts';

/** How soon a process notices the delays of one that has died. */
const POLL_MS = 1000;
/**
 * A key stays in the set while it is being woken, and is due again after this long should that fail. The half
 * millisecond tells it from a key that has got a new delay meanwhile.
 */
const REWAKE_MS = 5000.5;

const addDelay = script<number>(`${LUA_NOW}
return redis.call('ZADD', KEYS[1], 'LT', now + ARGV[2], ARGV[1])`);

/** Makes keys due now. A worker takes them up as its next run of that kind begins, or within POLL_MS. */
export const makeDue = script<number>(`${LUA_NOW}
local entries = {}
for i, key in ipairs(ARGV) do entries[2 * i - 1], entries[2 * i] = now, key end
return redis.call('ZADD', KEYS[1], 'LT', unpack(entries))`);

/** Gives how many other keys are due. */
const clearDelay = script<number>(`${LUA_NOW}
redis.call('ZREM', KEYS[1], ARGV[1])
return redis.call('ZCOUNT', KEYS[1], '-inf', now)`);

// ARGV[1] is the server's time at the last poll. If its clock has been set back since, no delay can be trusted.
const takeDue = script<[due: Key[], nextInMs: number, now: number]>(`${LUA_NOW}
if now < tonumber(ARGV[1]) then
  for _, key in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do redis.call('ZADD', KEYS[1], 'LT', now, key) end
end
local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now, 'LIMIT', 0, 500)
for _, key in ipairs(due) do redis.call('ZADD', KEYS[1], now + ${REWAKE_MS}, key) end
local first = redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2]
return {due, math.min(first and first - now or math.huge, ${POLL_MS}), now}`);

/** Takes the time of a `takeDue`, and the keys that it gave. */
const dropWoken = script<null>(`
for i = 2, #ARGV do
  if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[i])) == ARGV[1] + ${REWAKE_MS} then redis.call('ZREM', KEYS[1], ARGV[i]) end
end`);

/** How many keys of a set are due, and for how long the first has been. */
export const overdue = script<[count: number, oldestMs: number]>(`${LUA_NOW}
local first = redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2]
return {redis.call('ZCOUNT', KEYS[1], '-inf', now), math.max(now - (first or now), 0)}`);

/**
 * Keeps the delays of one kind in a sorted set, and wakes the keys that fall due. They cannot be BullMQ's delayed
 * jobs: one of those would swallow, as a duplicate, the wake that should beat it.
 */
export function watchDelays(
  client: RedisClient,
  set: string,
  wake: (key: Key) => Promise<void>,
  report: (error: unknown) => void,
) {
  let next: { at: number; timer: NodeJS.Timeout } | undefined;
  let stopped = false;
  let lookedAt = 0;

  function lookIn(ms: number): void {
    const at = performance.now() + ms;
    if (stopped || (next && next.at <= at)) return;
    clearTimeout(next?.timer);
    next = { at, timer: setTimeout(poll, Math.max(ms, 0)) };
  }

  async function poll(): Promise<void> {
    next = undefined;
    try {
      const [due, nextInMs, serverNow] = await takeDue(client, [set], [lookedAt]);
      lookedAt = serverNow;
      await Promise.all(due.map(wake));
      lookIn(nextInMs);
      if (due.length > 0) await dropWoken(client, [set], [serverNow, ...due]);
    } catch (error) {
      report(error);
      lookIn(POLL_MS);
    }
  }

  lookIn(0);
  return {
    async add(key: Key, afterMs: number) {
      await addDelay(client, [set], [key, Math.ceil(afterMs)]);
      lookIn(Math.min(afterMs, POLL_MS));
    },
    async clear(key: Key) {
      if ((await clearDelay(client, [set], [key])) > 0) lookIn(0);
    },
    stop() {
      stopped = true;
      clearTimeout(next?.timer);
    },
  };
}
