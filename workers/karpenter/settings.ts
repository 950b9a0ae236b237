import { z } from 'zod';
import { duration, toMs } from '../../events/duration.ts';

/** The configuration's `karpenter`, in milliseconds. The names and defaults are Karpenter's. */
export const karpenterSettings = z
  .strictObject({
    /** A batch of pending pods ends once none has come for this long. */
    batchIdleDuration: duration.prefault('1s').transform(toMs),
    /** It ends this long after its first pod at the latest. */
    batchMaxDuration: duration.prefault('10s').transform(toMs),
  })
  .prefault({});

export type KarpenterSettings = z.infer<typeof karpenterSettings>;
