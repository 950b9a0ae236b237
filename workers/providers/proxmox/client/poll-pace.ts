const QUICKEST_MS = 25;
const SLOWEST_MS = 1000;
/** However many tasks are followed, together they are polled about 250 times a second at most. */
const MS_PER_TASK = 4;
/** Long tasks share ten more polls a second, which lets a lone one be seen to end within a hundredth of its time. */
const MS_PER_LONG_TASK = 100;
/** A task that nobody has asked about for this long is no longer followed. */
const FORGET_MS = 5 * SLOWEST_MS;

/**
 * A twentieth of the time so far, so that short tasks are noticed at once and long ones cost few calls. It is less
 * while few tasks are followed, and around the time that the last task of this kind took.
 */
export function pollDelayMs(elapsedMs: number, expectedMs = Number.POSITIVE_INFINITY, followed = 1): number {
  const amongFew = Math.max(elapsedMs / 100, followed * MS_PER_LONG_TASK);
  const wanted = Math.min(elapsedMs / 20, amongFew, Math.abs(expectedMs - elapsedMs) / 5);
  return Math.min(SLOWEST_MS, Math.max(QUICKEST_MS, followed * MS_PER_TASK, wanted));
}

export interface PollPace {
  /** The pause before a task is polled again. Its time counts from the first question, over any number of waits. */
  delayFor(upid: string): number;
  ended(upid: string): void;
}

const kindOf = (upid: string): string | undefined => upid.split(':')[5];

/** Paces the polls of one client. */
export function pollPace(now: () => number = () => performance.now()): PollPace {
  const lastMs = new Map<string | undefined, number>();
  /** In the order in which they were last asked about. */
  const followed = new Map<string, { since: number; askedAt: number }>();

  function elapsedOf(upid: string): number {
    const askedAt = now();
    const since = followed.get(upid)?.since ?? askedAt;
    followed.delete(upid);
    followed.set(upid, { since, askedAt });
    for (const [other, task] of followed) {
      if (askedAt - task.askedAt < FORGET_MS) break;
      followed.delete(other);
    }
    return askedAt - since;
  }

  return {
    delayFor: (upid) => pollDelayMs(elapsedOf(upid), lastMs.get(kindOf(upid)), followed.size),
    ended(upid) {
      lastMs.set(kindOf(upid), elapsedOf(upid));
      followed.delete(upid);
    },
  };
}
