import { ageMs } from '../../shared/clock.ts';
import { type ObservedMember, readinessChangedAt, type Verdict } from './member-state.ts';

const MAX_REPAIRS = 3;

/**
 * A member counts from the moment that its VM is seen to be gone until its new one is up. Otherwise a pool would repair
 * a disaster bit by bit.
 */
function isUnhealthy({ state, record, row }: ObservedMember): boolean {
  if (state !== 'busy') return state !== 'ready';
  const { failure, launch } = row?.private ?? {};
  return failure?.reason === 'InstanceGone' || (Boolean(record.repairs?.length) && !launch?.initialized);
}

/** Why repair has stopped, if it has. The fifth is rounded up, so that a small pool can lose one member. */
export function repairPause(members: ObservedMember[]): string | undefined {
  const unhealthy = members.filter(isUnhealthy).length;
  if (unhealthy <= Math.ceil(members.length / 5)) return undefined;
  return `repair has stopped, as ${unhealthy} of ${members.length} members look unhealthy, which is over a fifth`;
}

/** What to do about each member whose VM has gone. Repair waits for `settleMs`, to see whether more VMs have gone. */
export function decideRepairs(members: ObservedMember[], now: number, settleMs: number): Verdict[] {
  const pause = repairPause(members);
  return members.flatMap(({ name, row, record, state }): Verdict[] => {
    if (!row || state !== 'gone') return [];
    const { spec, metadata } = row.resource;
    const earlier = record.repairs?.filter((generation) => generation !== metadata.generation).length ?? 0;
    const objection =
      (spec.protect && 'it is protected') || pause || (earlier >= MAX_REPAIRS && `it was replaced ${earlier} times`);
    if (objection)
      return [{ name, note: `its instance has gone; ${objection}. For a new one: nodeyard retry ${name}` }];
    const note = 'its instance has gone, and is being replaced';
    return [
      ageMs(readinessChangedAt(row), now) < settleMs ? { name, note, waits: true } : { name, note, action: 'repair' },
    ];
  });
}
