import { describe, expect, test } from 'vitest';
import { causeChecker, IN_FLIGHT_MS, MIGRATION_IN_FLIGHT_MS } from './causes.ts';
import type { Action, Entry, RolloutAction, Spec } from './history.ts';

/** A number is a pause, in milliseconds. */
type Story = (Entry | number | Story)[];

function judge(...story: Story) {
  const checker = causeChecker();
  let at = 0;
  for (const step of story.flat(Number.POSITIVE_INFINITY)) {
    at += typeof step === 'number' ? step : 1;
    if (typeof step !== 'number') checker.take(step, at);
  }
  return checker;
}
const objections = (...story: Story) => judge(...story).objections();

const LATER = 2 * IN_FLIGHT_MS;
const yes = { type: 'answer', id: 'id', accepted: true } as const;
const apply = (machines: string[], spec: Partial<Spec> = {}): Story => [
  { type: 'apply', id: 'id', machines, spec: { joins: 'yes', className: 'default', revision: 'old', ...spec } },
  yes,
];
const pool = (members: string[], spec: Partial<Spec> = {}, update = {}) =>
  apply(members, { pool: { members, rolling: true, maxUnavailable: 1, ...update }, ...spec });
const asking = (machine: string, action: Action, now?: true): Entry => ({
  type: 'ask',
  id: 'id',
  machine,
  action,
  now,
});
const ask = (...args: Parameters<typeof asking>): Story => [asking(...args), yes];
const on = (machine: string, ...types): Story => types.map((type) => ({ type, machine }));
const at = (vmid: number, ...types): Story => types.map((type) => ({ type, vmid }));
const boot = (machine: string, vmid: number, revision = 'old'): Entry => ({
  type: 'start',
  machine,
  vmid,
  revision,
  host: 'pve-1',
});
const up = (...args: Parameters<typeof boot>): Story => [boot(...args), at(args[1], 'join')];
const destroy = (vmid: number) => at(vmid, 'stop', 'destroy');
const takeDown = (machine: string, vmid: number): Story => [on(machine, 'cordon'), destroy(vmid)];
const reboot = (machine: string, vmid: number): Story => [at(vmid, 'stop'), up(machine, vmid)];

const lone = [apply(['a']), up('a', 1)];
const pair = [pool(['a', 'b']), up('a', 1), up('b', 2)];
const roll = pool(['a', 'b'], { revision: 'new' });
const undo = pool(['a', 'b']);
const needless = (machine: string, vmid: number, ...steps: string[]) =>
  steps.map((step) => `${machine}: the ${step} (VM ${vmid}) had no cause`);

describe('the checker objects to', () => {
  test('a launch time-out from an old Store', () => {
    const story = [apply(['a'], { protect: true }), { type: 'backup' }, up('a', 1), { type: 'restore' }] as Story;
    expect(objections(story, destroy(1))).toEqual(needless('a', 1, 'stop', 'destroy'));
  });

  test('requested replacements that pass the budget, unless they say now', () => {
    const both = [on('a', 'cordon'), on('b', 'cordon')];
    expect(objections(pair, ask('a', 'replace'), ask('b', 'replace'), both)).toEqual([
      'b: taken down beside a, with maxUnavailable 1',
    ]);
    expect(objections(pair, ask('a', 'replace'), ask('b', 'replace', true), both)).toEqual([]);
  });

  test('a roll while the template is gone', () => {
    const template = (exists: boolean): Entry => ({ type: 'template', className: 'default', exists });
    expect(objections(pair, template(false), roll, on('a', 'cordon'))).toEqual(needless('a', 1, 'cordon'));
    expect(objections(pair, template(false), roll, template(true), takeDown('a', 1))).toEqual([]);
  });

  test('a blocked roll that goes on after it was undone, or leaves its Node cordoned', () => {
    const undone = [pair, on('a', 'guard'), roll, on('a', 'cordon', 'eviction'), undo, LATER];
    expect(objections(undone, destroy(1))).toEqual(needless('a', 1, 'stop', 'destroy'));
    expect(objections(undone, on('a', 'unguard'), destroy(1))).toEqual(needless('a', 1, 'stop', 'destroy'));
    expect(judge(undone).unfinished()).toEqual(['a is cordoned']);
    expect(judge(undone, on('a', 'uncordon')).unfinished()).toEqual([]);
  });

  test('a roll onto a seed that does not join', () => {
    const story = [pair, pool(['a', 'b'], { revision: 'new', joins: 'never' }), on('a', 'cordon')];
    expect(objections(story)).toEqual(needless('a', 1, 'cordon'));
  });

  test('one event that takes two launches, while its sender still tries', () => {
    const second = [destroy(1), up('a', 2), yes, destroy(2)];
    expect(objections(lone, asking('a', 'replace'), second)).toEqual(needless('a', 2, 'stop', 'destroy'));
    expect(objections(lone, asking('a', 'release'), second)).toEqual(needless('a', 2, 'stop', 'destroy'));
  });

  test('a request that is used on a later launch than it named, or was refused', () => {
    const twice = [lone, ask('a', 'replace'), ask('a', 'replace'), destroy(1), up('a', 2), at(2, 'stop')];
    expect(objections(twice)).toEqual(needless('a', 2, 'stop'));
    const refused = [lone, asking('a', 'release'), { ...yes, accepted: false }, at(1, 'stop')];
    expect(objections(refused)).toEqual(needless('a', 1, 'stop'));
  });

  test('a reboot that destroys, or is done twice', () => {
    expect(objections(lone, ask('a', 'reboot'), destroy(1))).toEqual(needless('a', 1, 'destroy'));
    expect(objections(lone, ask('a', 'reboot'), reboot('a', 1))).toEqual([]);
    expect(objections(lone, ask('a', 'reboot'), reboot('a', 1), reboot('a', 1))).toEqual(needless('a', 1, 'stop'));
  });

  test.each(['eviction', 'Node deletion'])('the %s of a working node', (step) => {
    expect(objections(lone, on('a', step))).toEqual(needless('a', 1, step));
  });

  test('a roll that overrides a PodDisruptionBudget with no drain time-out', () => {
    const forced = (spec) => [pair, on('a', 'guard'), pool(['a', 'b'], spec), on('a', 'cordon'), at(1, 'stop')];
    expect(objections(forced({ revision: 'new' }))).toEqual(['a: the stop (VM 1) overrode a PodDisruptionBudget']);
    expect(objections(forced({ revision: 'new', hasDrainTimeout: true }))).toEqual([]);
  });

  test('a roll under OnDelete, or of a protected member', () => {
    const onDelete = pool(['a', 'b'], { revision: 'new' }, { rolling: false });
    for (const change of [onDelete, pool(['a', 'b'], { revision: 'new', protect: true })]) {
      expect(objections(pair, change, on('a', 'cordon'))).toEqual(needless('a', 1, 'cordon'));
    }
  });

  test('the clean-up of a failed launch that is protected', () => {
    const failed = (protect: boolean) => [apply(['a'], { joins: 'never', protect }), boot('a', 1), at(1, 'stop')];
    expect(objections(failed(true))).toEqual(['a: the stop (VM 1) broke its protection']);
    expect(objections(failed(false))).toEqual([]);
  });

  test('the next step of a roll before the successor has joined', () => {
    const first = [pair, roll, takeDown('a', 1), boot('a', 3, 'new')];
    expect(objections(first, on('b', 'cordon'))).toEqual(['b: taken down beside a, with maxUnavailable 1']);
    expect(objections(first, at(3, 'join'), takeDown('b', 2))).toEqual([]);
  });

  test('an undone roll that a new process takes up, though not to a step that was under way', () => {
    expect(objections(pair, roll, undo, takeDown('a', 1))).toEqual([]);
    expect(objections(pair, roll, on('a', 'cordon'), undo, LATER, destroy(1))).toEqual([]);
    expect(objections(pair, roll, undo, { type: 'new process' }, on('a', 'cordon'))).toEqual(
      needless('a', 1, 'cordon'),
    );
  });
});

describe('in a rollout, the checker objects to', () => {
  const rollout = (action: RolloutAction): Story => [{ type: 'rollout', id: 'id', machines: ['a', 'b'], action }, yes];
  const surging = (revision: string) => pool(['a', 'b'], { revision }, { maxUnavailable: 0, extras: ['x'] });
  const rolling = [surging('old'), up('a', 1), up('b', 2), surging('new')];

  test('a member that goes down before the surge member has joined, or beside another', () => {
    expect(objections(rolling, boot('x', 3, 'new'), on('a', 'cordon'))).toEqual([
      'a: taken down beside no other, with maxUnavailable 0',
    ]);
    expect(objections(rolling, up('x', 3, 'new'), on('a', 'cordon'), on('b', 'cordon'))).toEqual([
      'b: taken down beside a, with maxUnavailable 0 and a surge of 1',
    ]);
  });

  test('a surge member that goes while it stands in, or stays after the roll', () => {
    const begun = [rolling, up('x', 3, 'new'), takeDown('a', 1)];
    expect(objections(begun, on('x', 'cordon'))).toEqual([
      'x: taken down beside a, with maxUnavailable 0 and a surge of 1',
    ]);
    const rolled = [begun, up('a', 4, 'new'), takeDown('b', 2), up('b', 5, 'new')];
    expect(judge(rolled).unfinished()).toEqual(['x is still there']);
    expect(objections(rolled, takeDown('x', 3))).toEqual([]);
  });

  test.each(['pause', 'cancel'] as const)('a roll that goes on after a %s, until it is resumed', (action) => {
    const held = [pair, roll, rollout(action), LATER];
    expect(objections(held, on('a', 'cordon'))).toEqual(needless('a', 1, 'cordon'));
    expect(objections(held, rollout('resume'), takeDown('a', 1))).toEqual([]);
  });

  test('a restart that passes a member over, takes one twice, or outlives its cancellation', () => {
    const first = [pair, rollout('restart'), takeDown('a', 1), up('a', 3)];
    expect([objections(first), judge(first).unfinished()]).toEqual([[], ['b has yet to restart']]);
    expect(objections(first, on('a', 'cordon'))).toEqual(needless('a', 3, 'cordon'));
    const cancelled = [first, rollout('cancel'), rollout('resume'), LATER];
    expect(judge(cancelled).unfinished()).toEqual([]);
    expect(objections(cancelled, on('b', 'cordon'))).toEqual(needless('b', 2, 'cordon'));
  });

  test('an expiry that passes the budget, or follows a renewal', () => {
    const expiring = [pair, pool(['a', 'b'], { expires: true })];
    expect(objections(expiring, on('a', 'cordon'), on('b', 'cordon'))).toEqual([
      'b: taken down beside a, with maxUnavailable 1',
    ]);
    expect(objections(expiring, undo, LATER, on('a', 'cordon'))).toEqual(needless('a', 1, 'cordon'));
  });
});

describe('in host maintenance, the checker objects to', () => {
  const drain = (host = 'pve-1'): Story => [{ type: 'host drain', id: 'id', host }, yes];
  const uncordon: Story = [{ type: 'host uncordon', id: 'id', host: 'pve-1' }, yes, 2 * MIGRATION_IN_FLIGHT_MS];
  const rebalance: Story = [{ type: 'rebalance', id: 'id', machines: ['a', 'b'] }, yes];
  const call = at(1, 'call to migrate');
  const migrate: Story = [call, { type: 'migration', vmid: 1, host: 'pve-2' }];
  const tied = [pool(['a', 'b'], { isTied: true }), up('a', 1), up('b', 2)];

  test('a migration from a host that is not being drained', () => {
    expect(objections(lone, drain(), migrate)).toEqual([]);
    for (const story of [[], drain('pve-2'), [drain(), uncordon], [drain(), migrate]]) {
      expect(objections(lone, story, call)).toEqual(needless('a', 1, 'migration'));
    }
  });

  test('a second migration for one rebalance', () => {
    expect(objections(pair, rebalance, call, migrate)).toEqual([]);
    expect(objections(pair, rebalance, migrate, call)).toEqual(needless('a', 1, 'migration'));
  });

  test('the stop of a VM that could move live, or that a restored drain finds moved', () => {
    expect(objections(lone, drain(), call, at(1, 'stop'))).toEqual(needless('a', 1, 'stop'));
    expect(objections(lone, drain(), call, call, at(1, 'stop'))).toEqual([]);
    const restored = [lone, drain(), call, call, { type: 'backup' }, migrate, uncordon, { type: 'restore' }] as Story;
    expect(objections(restored, at(1, 'stop'))).toEqual(needless('a', 1, 'stop'));
  });

  test('a second reboot for a request that had to wait for a move, though not to the first', () => {
    const moved = [lone, drain(), call, call, at(1, 'stop'), ask('a', 'reboot'), migrate, up('a', 1)];
    expect(objections(moved, reboot('a', 1))).toEqual([]);
    expect(objections(moved, reboot('a', 1), reboot('a', 1))).toEqual(needless('a', 1, 'stop'));
  });

  test('a tied member that is destroyed, stopped past the budget, or stopped for no drain', () => {
    expect(objections(tied, drain(), takeDown('a', 1))).toEqual(needless('a', 1, 'destroy'));
    expect(objections(tied, drain(), at(1, 'stop'), at(2, 'stop'))).toEqual([
      'b: taken down beside a, with maxUnavailable 1',
    ]);
    expect(objections(tied, drain(), uncordon, at(1, 'stop'))).toEqual(needless('a', 1, 'stop'));
    expect(objections(tied, rebalance, at(1, 'stop'))).toEqual(needless('a', 1, 'stop'));
  });
});

test('a run is unfinished while a launch has failed, or a request, a roll or a release is not carried out', () => {
  const unfinished = (...story: Story) => judge(...story).unfinished();
  expect(unfinished(apply(['a']))).toEqual(['a is not up']);
  expect(unfinished(apply(['a']), boot('a', 1))).toEqual(['a is not up']);
  expect(unfinished(lone, ask('a', 'reboot'))).toEqual(['a has yet to reboot']);
  expect(unfinished(apply(['a'], { expires: true }), up('a', 1))).toEqual(['a is still there']);
  expect(unfinished(lone, ask('a', 'release'))).toEqual(['a is still there']);
  expect(unfinished(pair, roll, takeDown('a', 1), up('a', 3, 'new'))).toEqual(['b has yet to roll']);
  expect(unfinished(lone, ask('a', 'replace'), takeDown('a', 1), up('a', 2))).toEqual([]);
});
