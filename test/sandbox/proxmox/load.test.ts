import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { shareBandwidth } from '../../../sandbox/proxmox/cluster/bandwidth.ts';
import { durationFactor } from '../../../sandbox/proxmox/durations.ts';
import { setUp, template } from './plain-client.ts';

const clone = `${template}/clone`;
/** Timers and the clock count whole milliseconds. */
const ROUNDING_MS = 10;

describe('bandwidth', () => {
  const sleep = (ms, signal) =>
    new Promise((resolve) => {
      setTimeout(resolve, ms);
      signal.addEventListener('abort', resolve);
    });

  /** When each copy ends, on a fake clock. */
  async function endsOf(copiesAtFullSpeed, copies) {
    vi.useFakeTimers({ now: 0 });
    onTestFinished(() => vi.useRealTimers());
    const copyTo = shareBandwidth(sleep, copiesAtFullSpeed, () => Date.now());
    const ends = copies.map(async ({ ms, at = 0, to = 'a', abortAt }) => {
      const abort = new AbortController();
      if (abortAt) setTimeout(() => abort.abort(), abortAt);
      await new Promise((resolve) => setTimeout(resolve, at));
      await copyTo(to, ms, abort.signal);
      return Date.now();
    });
    await vi.runAllTimersAsync();
    return Promise.all(ends);
  }

  it.each([
    ['is shared equally, and passes to the copies that are left', 1, [{ ms: 100 }, { ms: 300 }], [200, 400]],
    ['is shared from the moment that a copy joins', 1, [{ ms: 300 }, { ms: 50, at: 100 }], [350, 200]],
    ['is freed by an abort', 1, [{ ms: 300 }, { ms: 300, abortAt: 100 }], [350, 100]],
    ['belongs to one storage', 1, [{ ms: 100 }, { ms: 100, to: 'b' }], [100, 100]],
    ['is not saved up while the storage is idle', 1, [{ ms: 100 }, { ms: 100, at: 500 }], [100, 600]],
    ['makes no copy faster than it is alone', 2, [{ ms: 100 }, { ms: 100 }, { ms: 200 }], [150, 150, 250]],
    ['may have no limit', Number.POSITIVE_INFINITY, [{ ms: 100 }, { ms: 100 }], [100, 100]],
  ])('%s', async (_name, copiesAtFullSpeed, copies, ends) => {
    expect(await endsOf(copiesAtFullSpeed, copies)).toEqual(ends);
  });

  it('of a shared storage is shared by the full clones of all hosts', async () => {
    const { api } = await setUp({ copiesAtFullSpeed: 1, durations: { qmclone: 150 }, templates: [{ name: 'base' }] });
    const began = Date.now();
    const outcomes = [0, 1, 2].map((index) =>
      api.run('POST', `/nodes/pve-${index + 1}/qemu/${9000 + index}/clone`, {
        newid: 100 + index,
        full: 1,
        storage: 'ceph',
      }),
    );
    expect(await Promise.all(outcomes)).toEqual(['OK', 'OK', 'OK']);
    expect(Date.now() - began).toBeGreaterThan(450 - ROUNDING_MS);
  });

  it('holds up neither a linked clone, nor an abort, nor the end of the simulator', async () => {
    const { sim, api } = await setUp({ copiesAtFullSpeed: 1e-9 });
    const aborted = await api.ok('POST', clone, { newid: 100, full: 1 });
    await api.ok('POST', clone, { newid: 101, full: 1 });
    await api.ok('POST', clone, { newid: 102, full: 1 });
    expect(await api.run('POST', clone, { newid: 103 })).toBe('OK');
    await api.ok('DELETE', api.taskPath(aborted));
    expect(await api.outcome(aborted)).toMatch(/interrupted by signal/);
    expect(sim.vm(101).config.lock).toBe('clone');
    await sim.close();
    expect([101, 102].map((vmid) => sim.vm(vmid).config.lock)).toEqual([undefined, undefined]);
  });
});

describe('variation', () => {
  const variation = { seed: 1, spread: 0.3 };

  it('spreads factors evenly, and draws anew for each seed, host, type and ordinal', () => {
    const factors = Array.from({ length: 1000 }, (_, ordinal) => durationFactor(variation, 'a', 'qmstart', ordinal));
    const sorted = factors.toSorted((a, b) => a - b);
    expect([0, 250, 500, 750, 999].map((rank) => sorted[rank])).toEqual(
      [0.7, 0.85, 1, 1.15, 1.3].map((factor) => expect.closeTo(factor, 1)),
    );
    expect(durationFactor(variation, 'a', 'qmstart', 0)).toBe(factors[0]);
    const others = [
      durationFactor({ ...variation, seed: 2 }, 'a', 'qmstart', 0),
      durationFactor(variation, 'b', 'qmstart', 0),
      durationFactor(variation, 'a', 'qmclone', 0),
    ];
    expect(others).not.toContain(factors[0]);
  });

  it("gives a host's nth task of a type the nth factor", async () => {
    // With so wide a spread, a task takes either no time at all or longer than any test.
    const wide = { seed: 1, spread: 1e12 };
    const { sim, api } = await setUp({ variation: wide });
    const isEndless = Array.from({ length: 12 }, (_, ordinal) => durationFactor(wide, 'pve-1', 'qmclone', ordinal) > 0);
    expect(new Set(isEndless).size).toBe(2);
    for (const ordinal of isEndless.keys()) await api.ok('POST', clone, { newid: 100 + ordinal, full: ordinal % 2 });
    await expect.poll(() => sim.tasks().map(({ exitstatus }) => !exitstatus)).toEqual(isEndless);
  });
});
