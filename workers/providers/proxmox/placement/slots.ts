import { ageMs } from '../../../../shared/clock.ts';
import type { VmIntent } from '../../../../shared/store/machine-state.ts';
import { memo } from '../../../recent.ts';
import type { ProxmoxSettings } from '../settings.ts';

/** How long a lock time-out keeps a storage's concurrency down. */
const THROTTLE_MS = 120_000;

/** Proxmox locks a local storage per host, and a shared one across the cluster. */
export function lockName({ region, host, source }: VmIntent): string {
  return `${region}/${source?.shared ? '*' : host}/${source?.storage}`;
}

/**
 * Gives out the turns to clone on each storage, of which full clones get only some. Each launch that has lately timed
 * out on the storage's lock halves both numbers. A warm VM gets a turn only while half of them are free, so that a
 * Machine which comes later finds one.
 */
export function slotLedger(
  intents: VmIntent[],
  limits: Pick<ProxmoxSettings, 'storageConcurrency' | 'fullCloneConcurrency'>,
  now: number,
): (vm: VmIntent, isWarm?: boolean) => string | undefined {
  const storages = new Map<string, { slots: Set<string>; fullClones: number; timeouts: number }>();
  const storageOf = (vm: VmIntent) =>
    memo(storages, lockName(vm), () => ({ slots: new Set<string>(), fullClones: 0, timeouts: 0 }));
  function hold(vm: VmIntent, slot: string): string {
    storageOf(vm).slots.add(slot);
    if (!vm.source?.linked) storageOf(vm).fullClones++;
    return slot;
  }
  for (const vm of intents) {
    if (vm.slot) hold(vm, vm.slot);
    if (vm.throttledAt && ageMs(vm.throttledAt, now) < THROTTLE_MS) storageOf(vm).timeouts++;
  }
  return (vm, isWarm) => {
    const { slots, fullClones, timeouts } = storageOf(vm);
    const halvings = timeouts + (isWarm ? 1 : 0);
    const throttled = (limit: number): number => Math.max(1, Math.floor(limit / 2 ** halvings));
    if (slots.size >= throttled(limits.storageConcurrency)) return undefined;
    if (!vm.source?.linked && fullClones >= throttled(limits.fullCloneConcurrency)) return undefined;
    let index = 0;
    while (slots.has(`${lockName(vm)}/${index}`)) index++;
    return hold(vm, `${lockName(vm)}/${index}`);
  };
}
