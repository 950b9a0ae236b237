import { z } from 'zod';
import { milliseconds } from '../../settings.ts';

const vmid = z.int().min(100).max(999_999_999);
const vmidRange = (defaultFirst: number, defaultLast: number) =>
  z
    .strictObject({ first: vmid.default(defaultFirst), last: vmid.default(defaultLast) })
    .prefault({})
    .refine(({ first, last }) => first <= last, 'first must not be above last');

const concurrency = z.int().min(1).max(256);
/** Enough linked clones to keep a storage's lock busy, and too few to time out on it. */
const CLONES_AT_ONCE = 24;
/** Copies share a storage's bandwidth: more of them at once end no sooner, and the first end later. */
const FULL_CLONES_AT_ONCE = 6;

/** The configuration's `proxmox`. */
export const proxmoxSettings = z
  .strictObject({
    cloudConfig: z.string().optional(),
    instanceTypesFile: z.string().optional(),
    nodeSettingsFile: z.string().optional(),
    nodePolicy: z
      .enum(
        ['simple', 'static'],
        'must be simple or static. For simple-with-cpu-overcommit, use simple and set cpuOvercommit',
      )
      .default('simple'),
    cpuOvercommit: z.number().min(1).max(100).default(1),
    memoryOvercommit: z.number().min(1).max(10).default(1),
    storageConcurrency: concurrency.optional().meta({ default: CLONES_AT_ONCE }),
    /** Left out, it is `storageConcurrency` if that is set. */
    fullCloneConcurrency: concurrency.optional(),
    migrationConcurrency: z.int().min(1).max(16).default(2),
    vmids: vmidRange(20_000, 999_999),
    /** From where the Karpenter provider starts, to just below the Machines' default range. */
    templateVmids: vmidRange(1000, 19_999),
    /** Owns the volumes of retained disks, so no guest may ever have it. Proxmox's own choices end at a million. */
    diskVmid: vmid.default(999_999_999),
    /** How old a list of hosts and VMs may be before it is read again. */
    inventoryAge: milliseconds('5s'),
    /** The least time between two readings of a host's tasks. */
    taskPollInterval: milliseconds('500ms'),
  })
  .transform(({ storageConcurrency, fullCloneConcurrency, ...rest }) => ({
    ...rest,
    storageConcurrency: storageConcurrency ?? CLONES_AT_ONCE,
    fullCloneConcurrency: fullCloneConcurrency ?? storageConcurrency ?? FULL_CLONES_AT_ONCE,
  }))
  .prefault({});

export type ProxmoxSettings = z.infer<typeof proxmoxSettings>;
