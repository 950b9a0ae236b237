import { expect, it } from 'vitest';
import { pollDelayMs, pollPace } from '../../../../../workers/providers/proxmox/client/poll-pace.ts';

const task = (kind: string, vmid: number) => `UPID:pve-1:0000A:0000B:6000C:${kind}:${vmid}:root@pam:`;

function paceAtZero() {
  const clock = { now: 0 };
  return { clock, pace: pollPace(() => clock.now) };
}

it('polls a lone task every 25 ms at first, later at a hundredth of its time, and at least every second', () => {
  expect([0, 500, 1_000, 4_000, 20_000, 600_000].map((ms) => pollDelayMs(ms))).toEqual([25, 25, 50, 100, 200, 1_000]);
});

it('polls each of many tasks at a twentieth of its time, and all together at most 250 times a second', () => {
  expect([4_000, 10_000, 20_000].map((ms) => pollDelayMs(ms, undefined, 10))).toEqual([200, 500, 1_000]);
  expect([1, 50, 500].map((followed) => pollDelayMs(0, undefined, followed))).toEqual([25, 200, 1_000]);
});

it('polls quickly again around the time that the last such task took', () => {
  const delays = [10_000, 19_000, 20_000, 21_000, 40_000].map((ms) => pollDelayMs(ms, 20_000, 6));
  expect(delays).toEqual([500, 200, 25, 200, 600]);
});

it('learns how long a task took over all the waits for it, and only for tasks of its kind', () => {
  const { clock, pace } = paceAtZero();
  const followFor20s = (upid: string) => {
    for (const end = clock.now + 20_000; clock.now < end; clock.now += 1_000) pace.delayFor(upid);
    const last = pace.delayFor(upid);
    pace.ended(upid);
    return last;
  };
  const tasks = [task('qmclone', 1), task('qmclone', 2), task('qmshutdown', 2)];
  expect(tasks.map(followFor20s)).toEqual([200, 25, 200]);
});

it('counts the tasks that wait between two runs, until nobody asks about them any more', () => {
  const { clock, pace } = paceAtZero();
  for (let vmid = 1; vmid < 50; vmid++) pace.delayFor(task('qmclone', vmid));
  expect(pace.delayFor(task('qmstart', 50))).toBe(200);
  clock.now = 10_000;
  expect(pace.delayFor(task('qmstart', 51))).toBe(25);
});
