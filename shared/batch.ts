import { setImmediate } from 'node:timers/promises';

/** Does the work for several items, and gives a result for each, in order. An Error among them fails only its item. */
type Run<Item, Result> = (items: Item[]) => (Result | Error)[] | Promise<(Result | Error)[]>;

export interface Batcher<Item, Result> {
  add(item: Item): Promise<Result>;
  /** Starts on the waiting items now. */
  flush(): void;
}

/** Collects the items of one turn of the event loop for one call of `run`. A batch that has `limit` goes at once. */
export function batched<Item, Result>(run: Run<Item, Result>, limit = Number.POSITIVE_INFINITY): Batcher<Item, Result> {
  const waiting: { item: Item; resolve(result: Result): void; reject(error: unknown): void }[] = [];

  async function flush(): Promise<void> {
    const batch = waiting.splice(0);
    if (batch.length === 0) return;
    try {
      for (const [index, result] of (await run(batch.map(({ item }) => item))).entries()) {
        if (result instanceof Error) batch[index]?.reject(result);
        else batch[index]?.resolve(result);
      }
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
  }

  return {
    flush,
    add: (item) =>
      new Promise((resolve, reject) => {
        const count = waiting.push({ item, resolve, reject });
        if (count >= limit) void flush();
        else if (count === 1) void setImmediate().then(flush);
      }),
  };
}
