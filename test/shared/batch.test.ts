import { setImmediate } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { batched } from '../../shared/batch.ts';

test('the items of one turn go together, up to the limit, and each gets its own result', async () => {
  const run = vi.fn((numbers) => numbers.map((n) => (n === 2 ? new Error('two') : n * 10)));
  const { add } = batched(run, 3);
  const results = await Promise.allSettled([1, 2, 3, 4, 5].map(add));
  expect(results.map(({ value, reason }) => value ?? reason.message)).toEqual([10, 'two', 30, 40, 50]);
  expect(await add(6)).toBe(60);
  expect(run.mock.calls.flat()).toEqual([[1, 2, 3], [4, 5], [6]]);
});

test('no item is settled before its run ends, and a run that fails takes only its own items with it', async () => {
  let fail: (error: Error) => void;
  const stalled = new Promise((_resolve, reject) => {
    fail = reject;
  });
  const { add } = batched((items) => (items.includes('a') ? stalled : items), 2);
  const settled = [];
  const all = [...'abc'].map((item) => add(item).finally(() => settled.push(item)));
  expect(await all[2]).toBe('c');
  await setImmediate();
  expect(settled).toEqual(['c']);
  fail(new Error('lost'));
  expect((await Promise.allSettled(all)).map(({ status }) => status)).toEqual(['rejected', 'rejected', 'fulfilled']);
});
