import { conditionOf, holds } from '../../shared/conditions.ts';
import type { Served } from './objects.ts';

/** False while the status still describes what was asked for before. */
export const isCurrent = ({ metadata, status }: Served): boolean =>
  (status.observedGeneration ?? 0) >= metadata.generation && !metadata.action;

export const isReady = (object: Served): boolean =>
  !object.metadata.deletionTimestamp &&
  (object.kind === 'Secret' || (isCurrent(object) && holds(object.status, 'Ready')));

export const hasFailed = (object: Served): boolean => isCurrent(object) && object.status.phase === 'Failed';

/** A pool can get no further once some of its members have failed and the rest are Ready. A Cluster tries again. */
export const isStuck = (pool: Served, members: Served[]): boolean =>
  pool.kind !== 'Cluster' &&
  isCurrent(pool) &&
  members.some(hasFailed) &&
  members.every((member) => hasFailed(member) || isReady(member));

/** One word for where an object stands, whether or not its kind has phases. */
export function phaseOf(object: Served): string {
  const { phase } = object.status;
  if (object.metadata.deletionTimestamp) return phase === 'Draining' ? phase : 'Terminating';
  // Until a change has been taken up, these two describe the past.
  if ((phase === 'Ready' || phase === 'Failed') && !isCurrent(object)) return 'Updating';
  if (phase) return phase;
  if (isReady(object)) return 'Ready';
  return isCurrent(object) ? 'NotReady' : 'Pending';
}

/** What an object waits for, or why it failed. */
export function explanationOf(object: Served): string {
  const { kind, metadata, status } = object;
  // Until a worker takes up the deletion, the status describes the Machine as it was before.
  if (kind === 'Machine' && metadata.deletionTimestamp && !isCurrent(object)) return 'the deletion is accepted';
  const unsynced = conditionOf(status, 'Synced')?.message;
  const unbaked = !holds(status, 'Baked') && conditionOf(status, 'Baked')?.message;
  return status.message || unsynced || conditionOf(status, 'Ready')?.message || unbaked || status.reason || '';
}
