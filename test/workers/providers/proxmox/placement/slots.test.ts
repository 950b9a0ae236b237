import fc from 'fast-check';
import { expect, test } from 'vitest';
import { slotLedger } from '../../../../../workers/providers/proxmox/placement/slots.ts';
import { proxmoxSettings } from '../../../../../workers/providers/proxmox/settings.ts';

const limitsOf = (settings: object) => proxmoxSettings.parse(settings);
const seeded = { seed: 20_000, numRuns: 300 };

const intent = (host: string, storage: string, more = {}) => ({
  region: 'r',
  host,
  source: { storage, shared: storage === 'ceph' },
  ...more,
});

test('a slot is never held twice, and a storage never has more than its share, across rounds', () => {
  const request = fc.tuple(fc.constantFrom('a', 'b'), fc.constantFrom('lvm', 'ceph'), fc.boolean());
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 5 }), fc.array(fc.array(request)), (limit, rounds) => {
      let held = [];
      for (const round of rounds) {
        const take = slotLedger(held, limitsOf({ storageConcurrency: limit }), 0);
        for (const [host, storage, finishes] of round) {
          const rivals = held.filter((vm) => vm.source.storage === storage && (storage === 'ceph' || vm.host === host));
          const slot = take(intent(host, storage));
          expect(Boolean(slot)).toBe(rivals.length < limit);
          expect(held.map((vm) => vm.slot)).not.toContain(slot);
          if (slot) held.push(intent(host, storage, { slot, finishes }));
        }
        held = held.filter(({ finishes }) => !finishes);
      }
    }),
    seeded,
  );
});

test('each recent lock time-out halves the slots of its storage, down to one', () => {
  function slotsAfter(timeouts: number, now: number) {
    const take = slotLedger(
      Array(timeouts).fill(intent('a', 'lvm', { throttledAt: 1 })),
      limitsOf({ storageConcurrency: 8 }),
      now,
    );
    return Array.from({ length: 9 }, () => take(intent('a', 'lvm'))).filter(Boolean).length;
  }
  expect([slotsAfter(1, 2), slotsAfter(2, 2), slotsAfter(9, 2), slotsAfter(9, 600_000)]).toEqual([4, 2, 1, 8]);
});

test.each([
  [{}, 6, 18],
  [{ storageConcurrency: 24 }, 24, 0],
  [{ storageConcurrency: 2 }, 2, 0],
  [{ fullCloneConcurrency: 2 }, 2, 22],
  [{ storageConcurrency: 10, fullCloneConcurrency: 3 }, 3, 7],
  [{ storageConcurrency: 3, fullCloneConcurrency: 10 }, 3, 0],
])('with %j, a storage takes %i full clones, and %i linked ones beside them', (settings, full, linked) => {
  const held = [];
  for (const isLinked of [false, true]) {
    for (let round = 0; round < 20; round++) {
      const take = slotLedger(held, limitsOf(settings), 0);
      const vm = intent('a', 'lvm', { source: { storage: 'lvm', linked: isLinked } });
      held.push(...[take(vm), take(vm), take(vm), take(vm)].filter(Boolean).map((slot) => ({ ...vm, slot })));
    }
  }
  expect(held.map(({ source }) => source.linked)).toEqual([...Array(full).fill(false), ...Array(linked).fill(true)]);
});

test.each([
  [{}, 3, 3],
  [{ storageConcurrency: 1 }, 1, 0],
])('with %j, warm VMs take %i full clones, and leave %i to Machines', (settings, ahead, left) => {
  const take = slotLedger([], limitsOf(settings), 0);
  const granted = (isWarm) => Array.from({ length: 9 }, () => take(intent('a', 'lvm'), isWarm)).filter(Boolean);
  expect([granted(true).length, granted(false).length]).toEqual([ahead, left]);
});
