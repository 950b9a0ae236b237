import { monotonicNow } from '../../../shared/clock.ts';

type Sleep = (ms: number, signal?: AbortSignal) => Promise<void>;

interface Copy {
  /** How long the rest of it would take alone. */
  leftMs: number;
  /** Ends its sleep, which was worked out for another number of copies. */
  replan: AbortController;
}

interface Storage {
  copies: Set<Copy>;
  /** Up to when each copy's `leftMs` is right. */
  countedAt: number;
}

/** The copies to one storage share its bandwidth equally, once they are more than `copiesAtFullSpeed`. */
export function shareBandwidth(sleep: Sleep, copiesAtFullSpeed: number, now = monotonicNow) {
  const storages = new Map<string, Storage>();
  const slowdown = ({ copies }: Storage): number => Math.max(1, copies.size / copiesAtFullSpeed);

  /** To be called before a copy joins or leaves. */
  function countProgress(storage: Storage): void {
    const at = now();
    for (const copy of storage.copies) {
      copy.leftMs -= (at - storage.countedAt) / slowdown(storage);
      copy.replan.abort();
    }
    storage.countedAt = at;
  }

  /** Lasts as long as a copy that would take `aloneMs` by itself. Like `sleep`, it ends early when `abort` fires. */
  return async function copyTo(name: string, aloneMs: number, abort: AbortSignal): Promise<void> {
    if (copiesAtFullSpeed === Number.POSITIVE_INFINITY) return sleep(aloneMs, abort);
    const storage = storages.get(name) ?? { copies: new Set(), countedAt: 0 };
    storages.set(name, storage);
    const copy = { leftMs: aloneMs, replan: new AbortController() };
    countProgress(storage);
    storage.copies.add(copy);
    do {
      copy.replan = new AbortController();
      await sleep(copy.leftMs * slowdown(storage), AbortSignal.any([abort, copy.replan.signal]));
    } while (copy.replan.signal.aborted && !abort.aborted);
    countProgress(storage);
    storage.copies.delete(copy);
  };
}
