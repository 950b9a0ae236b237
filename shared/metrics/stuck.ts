import type { MachineStatus } from '../../events/machine.ts';
import { isUnseen } from '../conditions.ts';

const LONGEST_STAGE_MS = 10 * 60_000;
/** A worker acts on a deadline at once. If one has passed by more than this, no worker runs or none can help. */
const DEADLINE_GRACE_MS = 10_000;

const OBSTACLES = new Set([
  'Unreachable',
  'Retrying',
  'RemovalFailed',
  'HostClusterUnreachable',
  'ImagePullFailed',
  'PodNameTaken',
  'PodSecurity',
]);
/** Any other reason of a Pending Machine says why there is no place for it. */
const IN_LINE = new Set(['Queued', 'Conflict', 'Leftover', 'MakingRoom']);

/** Whether a Machine is unlikely to get on without help. The dashboard and the metrics agree on this. */
export function isStuck({ phase = 'Pending', reason, deadline, timeline }: MachineStatus, now: number): boolean {
  // Both last for as long as they take, and somebody has asked for them.
  if (reason === 'StoppedForMaintenance' || reason === 'Migrating') return false;
  // A standby is made only from room that is left over.
  if (reason === 'WaitingForRoom') return false;
  if (phase === 'Failed' || (phase === 'NotReady' && reason !== 'Rebooting')) return true;
  if (reason && (OBSTACLES.has(reason) || (phase === 'Pending' && !IN_LINE.has(reason)))) return true;
  if (phase === 'Ready' || phase === 'Warm' || phase === 'Baked') return false;
  if (deadline && now > Date.parse(deadline) + DEADLINE_GRACE_MS) return true;
  const last = timeline?.at(-1);
  // A long wait in the queue is normal. Without a deadline, though, no worker has seen the Machine.
  if (!last || (last.stage === 'queue' && deadline)) return false;
  return now - Date.parse(last.at) > LONGEST_STAGE_MS;
}

/** A Machine on a host that is offline keeps the phase Ready. Its pool does not count it, so no other total may. */
export function countedPhase(status: MachineStatus): string {
  const { phase = 'Pending' } = status;
  return phase === 'Ready' && isUnseen(status) ? 'Unseen' : phase;
}

/** Whether the phase of a Machine, pool or Cluster calls for attention. */
export const isTroubled = (phase: string): boolean => ['Failed', 'NotReady', 'Degraded', 'Unavailable'].includes(phase);
