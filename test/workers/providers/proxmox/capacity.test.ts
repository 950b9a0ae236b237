import fc from 'fast-check';
import { expect, test } from 'vitest';
import { shortfall } from '../../../../shared/providers/proxmox-hosts.ts';
import { chooseHost } from '../../../../workers/providers/proxmox/capacity.ts';

const seeded = { seed: 20_000, numRuns: 300 };

test('a host is chosen whenever one fits, and never one that does not or that has more of the pool', () => {
  const amount = fc.integer({ min: 1, max: 32 });
  const load = fc.record({ cpu: amount, memory: amount, usedCpu: fc.nat(32), usedMemory: fc.nat(32) });
  const hosts = fc.array(fc.record({ load, siblings: fc.nat(2), hasWarmVm: fc.boolean() }));
  const strategy = fc.constantFrom('Balanced', 'BestFit', 'AvailabilityFirst');
  fc.assert(
    fc.property(hosts, fc.record({ cpu: amount, memory: amount }), strategy, (candidates, demand, how) => {
      const fitting = candidates.filter(
        ({ load }) => load.usedCpu + demand.cpu <= load.cpu && load.usedMemory + demand.memory <= load.memory,
      );
      const chosen = chooseHost(candidates, demand, how, () => 0.5);
      expect(chosen?.siblings).toBe(fitting.length > 0 ? Math.min(...fitting.map((host) => host.siblings)) : undefined);
      expect(candidates.filter(({ load }) => !shortfall(load, demand))).toEqual(fitting);
      if (chosen) expect(fitting).toContain(chosen);
    }),
    seeded,
  );
});

test('AvailabilityFirst takes any host that fits, however full', () => {
  const hosts = [0, 60].map((usedCpu) => ({
    load: { cpu: 64, memory: 9, usedCpu, usedMemory: 0 },
    siblings: 0,
    hasWarmVm: false,
  }));
  const rolling = (...rolls: number[]) =>
    chooseHost(hosts, { cpu: 2, memory: 1 }, 'AvailabilityFirst', () => rolls.shift());
  expect([rolling(0.1, 0.9), rolling(0.9, 0.1)]).toEqual(hosts);
});

test('the room of standbys counts as free, but a host that need not give any up is chosen first', () => {
  const idle = { cpu: 8, memory: 16, usedCpu: 8, usedMemory: 16, standbyCpu: 4, standbyMemory: 8 };
  const [crowded, empty] = [idle, { cpu: 8, memory: 16, usedCpu: 0, usedMemory: 0 }].map((load) => ({
    load,
    siblings: 0,
    hasWarmVm: false,
  }));
  const demand = { cpu: 4, memory: 8 };
  expect(chooseHost([crowded, empty], demand, 'BestFit', () => 0)).toBe(empty);
  expect(chooseHost([crowded], demand, 'BestFit', () => 0)).toBe(crowded);
  expect([shortfall(idle, { cpu: 5, memory: 8 }), shortfall(idle, { cpu: 4, memory: 9 })]).toEqual([
    expect.stringContaining('4 of its 8 vCPUs'),
    expect.stringContaining('memory free'),
  ]);
});
