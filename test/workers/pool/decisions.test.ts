import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import type { Row } from '../../../shared/store/store.ts';
import { type ObservedMember, stateOf } from '../../../workers/pool/member-state.ts';
import { decideRepairs } from '../../../workers/pool/repair.ts';
import { decideUpdates } from '../../../workers/pool/roll.ts';
import { spentExtras } from '../../../workers/pool/surge.ts';

const SIGNS = {
  ready: { phase: 'Ready' },
  drifted: { phase: 'Ready', Drifted: 'True' },
  stale: { phase: 'Ready', Drifted: 'True', generation: 2 },
  unseen: { phase: 'Ready', Drifted: 'True', Observed: 'False' },
  resized: { phase: 'Ready', RebootRequired: 'True' },
  rebooting: { phase: 'NotReady', reason: 'Rebooting', RebootRequired: 'True' },
  launching: { phase: 'Launching' },
  gone: { phase: 'Failed', reason: 'InstanceGone' },
  failed: { phase: 'Failed', reason: 'JoinTimeout' },
};
type Sign = keyof typeof SIGNS;

function member(sign: Sign, index: number, { protect = false, repairs = [] as number[] } = {}): ObservedMember {
  const { phase, reason, generation = 1, ...marks } = { reason: '', generation: 1, ...SIGNS[sign] };
  const conditions = Object.entries({ Ready: phase === 'Ready' ? 'True' : 'False', ...marks }).map(
    ([type, status]) => ({
      type,
      status,
      lastTransitionTime: new Date(0).toISOString(),
    }),
  );
  const name = `${sign}-${index}`;
  const status = { phase, reason, conditions, observedGeneration: 1 };
  const row = {
    resource: { metadata: { name, generation }, spec: { protect }, status },
    private: {},
  } as Row<'Machine'>;
  return { name, row, record: { name, repairs }, state: stateOf(row) };
}

const poolOf = (size: number, ...signs: Sign[]) =>
  Array.from({ length: size }, (_, i) => member(signs[i] ?? 'ready', i));
const repaired = (members: ObservedMember[], now = 5000) =>
  decideRepairs(members, now, 1000).filter(({ action }) => action);

describe('repair', () => {
  it.each<[number, Sign[], number]>([
    [1, ['gone'], 1],
    [5, ['gone', 'gone'], 0],
    [10, ['gone', 'gone'], 2],
    [10, ['gone', 'gone', 'failed'], 0],
    [5, ['gone', 'unseen'], 0],
    [5, ['gone', 'launching', 'rebooting'], 1],
    [5, ['failed'], 0],
  ])('in a pool of %i with %j replaces %i', (size, signs, count) => {
    expect(repaired(poolOf(size, ...signs))).toHaveLength(count);
  });

  it('lets a fresh loss rest, and counts a member under repair as unhealthy', () => {
    expect(repaired(poolOf(3, 'gone'), 500)).toEqual([]);
    expect(repaired([member('launching', 9, { repairs: [1] }), ...poolOf(2, 'gone')])).toEqual([]);
  });

  it('counts a member whose loss is still being cleaned up as unhealthy', () => {
    const lost = member('ready', 9);
    lost.row.private.failure = { reason: 'InstanceGone', message: 'its VM has gone' };
    expect(repaired([{ ...lost, state: stateOf(lost.row) }, ...poolOf(2, 'gone')])).toEqual([]);
  });

  it('leaves a protected member, and one that keeps vanishing, to a person', () => {
    for (const [options, why] of [
      [{ protect: true }, 'protected'],
      [{ repairs: [2, 3, 4] }, '3 times'],
    ] as const) {
      const note = expect.stringMatching(`${why}.*nodeyard retry gone-0`);
      expect(decideRepairs([member('gone', 0, options)], 5000, 1000)).toEqual([{ name: 'gone-0', note }]);
    }
  });
});

describe('a rolling update', () => {
  it('takes down exactly as many as maxUnavailable leaves, and none whose status is stale or unseen', () => {
    const signs = fc.array(fc.constantFrom(...(Object.keys(SIGNS) as Sign[])), { maxLength: 8 });
    const property = fc.property(signs, fc.integer({ min: 1, max: 4 }), (pool, maxUnavailable) => {
      const members = poolOf(pool.length, ...pool);
      const acted = decideUpdates(members, { strategy: 'Rolling', maxUnavailable }).filter(({ action }) => action);
      const due = pool.filter((sign) => sign === 'drifted' || sign === 'resized').length;
      const down = pool.filter((sign) => sign !== 'ready').length - due;
      expect(acted).toHaveLength(Math.min(due, Math.max(0, maxUnavailable - down)));
      for (const { name, action } of acted) expect(`${action} ${name}`).toMatch(/^(replace drifted|reboot resized)/);
      expect(decideUpdates(members, { strategy: 'OnDelete', maxUnavailable }).filter(({ action }) => action)).toEqual(
        [],
      );
    });
    fc.assert(property, { seed: 4, numRuns: 500 });
  });

  it('never leaves fewer in service than the pool has members, less maxUnavailable, whatever stands in', () => {
    const signs = (maxLength: number) =>
      fc.array(fc.constantFrom(...(Object.keys(SIGNS) as Sign[])), { minLength: 1, maxLength });
    const serving = (all: Sign[]) => all.filter((sign) => ['ready', 'drifted', 'resized'].includes(sign)).length;
    const property = fc.property(signs(6), signs(3), fc.nat(2), (pool, extra, maxUnavailable) => {
      const policy = { strategy: 'Rolling', maxUnavailable, maxSurge: 3 } as const;
      const [members, extras] = [poolOf(pool.length, ...pool), extra.map((sign, index) => member(sign, 10 + index))];
      const acted = decideUpdates(members, policy, extras).filter(({ action }) => action).length;
      const spent = spentExtras(members, extras, policy).filter(({ state }) => state === 'ready').length;
      const left = serving([...pool, ...extra]) - acted - spent;
      expect(left).toBeGreaterThanOrEqual(Math.min(pool.length - maxUnavailable, serving([...pool, ...extra])));
      expect(decideUpdates(members, { ...policy, hold: 'paused' }, extras).filter(({ action }) => action)).toEqual([]);
    });
    fc.assert(property, { seed: 5, numRuns: 2000 });
  });

  it.each([
    ['25%', 2],
    ['5%', 1],
    ['100%', 10],
  ])('takes %s of ten as %i', (maxUnavailable, count) => {
    const members = poolOf(10, ...Array<Sign>(10).fill('drifted'));
    expect(decideUpdates(members, { strategy: 'Rolling', maxUnavailable }).filter(({ action }) => action)).toHaveLength(
      count,
    );
  });
});
