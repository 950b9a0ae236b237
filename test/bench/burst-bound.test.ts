import pLimit from 'p-limit';
import { expect, test } from 'vitest';
import { durationFactor, sandboxDurations } from '../../sandbox/proxmox/durations.ts';
import { setUp } from '../sandbox/proxmox/plain-client.ts';
import { burstBoundMs } from './burst-bound.ts';

const times = { taskStartup: 50, storageLockHold: 100, linkedClone: 2000, qmclone: 3000, qmstart: 2000 };
const even = {
  vms: 50,
  hosts: ['pve-1', 'pve-2', 'pve-3'],
  durations: { ...sandboxDurations, ...times, configWrite: 30 },
  variation: { seed: 1, spread: 0 },
  copiesAtFullSpeed: 1,
};
/** A clone's start-up, then the configuration and the start. */
const FIXED_MS = 50 + 30 + 50 + 2000;

test.each([
  ['linked', 1, 50, 17 * 200 + 2000],
  ['linked', 1, 25, 9 * 200 + 2000],
  ['full', 1, 50, 200 + 17 * 3000],
  ['full', 1, 25, 200 + 9 * 3000],
  ['full', 4, 50, 200 + (17 * 3000) / 4],
  ['full', Number.POSITIVE_INFINITY, 50, 17 * 200 + 3000],
])('%s clones, %d at full speed: %i of 50 wait for the lock or the bandwidth', (clone, speed, running, cloningMs) => {
  expect(burstBoundMs({ ...even, clone, copiesAtFullSpeed: speed }, running)).toBe(FIXED_MS + cloningMs);
});

test('a seed adds the time at the lock in which the cloud-init drive is freed', () => {
  expect(burstBoundMs({ ...even, clone: 'linked', seeds: true })).toBe(FIXED_MS + 17 * 200 + 2000 + 100);
});

test('a lone VM takes the drawn durations of the quickest host', () => {
  const variation = { seed: 7, spread: 0.3 };
  const drawn = (host) =>
    3000 * durationFactor(variation, host, 'qmclone', 0) + 2000 * durationFactor(variation, host, 'qmstart', 0);
  const bound = burstBoundMs({ ...even, clone: 'full', vms: 1, variation });
  expect(bound).toBeCloseTo(50 + 200 + 30 + 50 + Math.min(...even.hosts.map(drawn)));
});

test.each([
  ['linked', 9, 1],
  ['linked', 2, 2],
  ['full', 9, 3],
  ['full', 1, 4],
])('a client that makes %s clones %i at a time and never pauses does not beat it', async (clone, atOnce, seed) => {
  const durations = { taskStartup: 5, storageLockHold: 20, linkedClone: 150, qmclone: 150, qmstart: 150 };
  const load = { variation: { seed, spread: 0.3 }, copiesAtFullSpeed: 1 };
  const { sim, api } = await setUp({ ...load, durations, templates: [{ name: 'base' }] });
  const began = Date.now();
  const launches = even.hosts.flatMap((host, index) => {
    const limit = pLimit(atOnce);
    return [100, 200, 300].map(async (hundreds) => {
      const params = { newid: hundreds + index, full: Number(clone === 'full') };
      await limit(() => api.run('POST', `/nodes/${host}/qemu/${9000 + index}/clone`, params));
      await api.run('POST', `/nodes/${host}/qemu/${params.newid}/status/start`);
    });
  });
  await Promise.all(launches);
  const starts = sim.changes.filter(({ action }) => action === 'start');
  expect(starts).toHaveLength(9);
  const burst = { ...even, ...load, clone, vms: 9, durations: { ...even.durations, ...durations, configWrite: 0 } };
  // Each of a launch's timers may fire a millisecond early.
  for (const [index, { at }] of starts.entries())
    expect(at - began).toBeGreaterThan(burstBoundMs(burst, index + 1) - 10);
});
