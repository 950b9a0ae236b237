import { LABELS } from '../../../shared/requirements.ts';
import { clockTime } from '../objects.ts';
import type { Demand } from '../packing/demand.ts';
import type { NewNode } from '../packing/problem.ts';
import { nextConsolidationAt } from '../provisioning/back-off.ts';
import type { Member } from '../provisioning/members.ts';
import type { Round } from '../provisioning/round.ts';
import { simulate } from '../provisioning/simulate.ts';
import { isConsolidatable } from './activity.ts';
import { candidatesAmong, tellBlocked } from './candidates.ts';
import { beginRemoval } from './removals.ts';
import { someOf } from './replace.ts';

const MAX_TOGETHER = 100;
const ROUNDING = 1e-9;
/** A drain that a pod holds up for longer no longer keeps other nodes from being consolidated. */
const PATIENCE_MS = 30 * 60_000;

/** The pools whose pods may still be on the move: a node is launching, or a consolidation is under way. */
function unsettledPools({ world, state }: Round): Set<string | undefined> {
  const consolidated = state.removals
    .filter(({ reason, at }) => reason === 'Underutilized' && world.now < at + PATIENCE_MS)
    .flatMap(({ claims }) => claims.map((name) => world.members.get(name)?.pool?.metadata.name));
  return new Set([...state.launches.map(({ pool }) => pool), ...consolidated]);
}

export function removeEmpty(round: Round, members: Member[]): boolean {
  const empty = members.filter((member) => member.movable.length === 0 && isConsolidatable(round, member));
  const { together } = candidatesAmong(round, empty, 'Empty');
  return together.length > 0 && beginRemoval(round, 'Empty', together);
}

/** Removes nodes whose pods fit on the others and at most one cheaper node. Each step lowers the price, so the steps end. */
export function consolidate(round: Round, members: Member[], waiting: Demand[]): boolean {
  const { world, state } = round;
  const unsettled = unsettledPools(round);
  const used = members
    .filter((member) => member.movable.length > 0 && isConsolidatable(round, member))
    .filter(
      ({ pool }) => pool?.spec.disruption.consolidationPolicy !== 'WhenEmpty' && !unsettled.has(pool?.metadata.name),
    )
    .sort((a, b) => a.movable.length - b.movable.length);
  const resumeAt = state.regret ? nextConsolidationAt(state.regret) : 0;
  if (world.now < resumeAt) {
    const cause = `the last consolidation did not hold, so the next waits until ${clockTime(resumeAt)}`;
    for (const member of used) tellBlocked(round, member, cause);
    return false;
  }

  const { each, together } = candidatesAmong(round, used, 'Underutilized');
  const sets: Member[][] = [];
  for (let count = Math.min(together.length, MAX_TOGETHER); count > 1; count = Math.floor(count * 0.7)) {
    sets.push(together.slice(0, count));
  }
  return [...sets, ...someOf(each, world.random).map((member) => [member])].some((set) => {
    const nodes = cheaperWithout(round, set, waiting);
    return nodes && beginRemoval(round, 'Underutilized', set, nodes);
  });
}

const isTwinOf = ({ pool, offering }: NewNode, member: Member): boolean =>
  pool.name === member.pool?.metadata.name && offering.name === member.claim.metadata.labels?.[LABELS.instanceType];

function cheaperWithout(round: Round, members: Member[], waiting: Demand[]): NewNode[] | undefined {
  const moving = members.flatMap(({ movable }) => movable);
  const { newNodes, placed, unplaced } = simulate(round, [...waiting, ...moving], members);
  // The room on a node that is still starting is not to be counted on.
  if (moving.some((pod) => round.world.members.get(placed.get(pod) ?? '')?.ready === false)) return undefined;
  // The saving would all be the other nodes', so this one need not be disturbed.
  if (newNodes.some((node) => members.some((member) => isTwinOf(node, member)))) return undefined;
  const saved = members.reduce((sum, { price }) => sum + price, 0) - (newNodes[0]?.offering.price ?? 0);
  return unplaced.size === 0 && newNodes.length <= 1 && saved > ROUNDING ? newNodes : undefined;
}
