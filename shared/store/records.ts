import { z } from 'zod';
import type { Knock } from '../../events/device.ts';
import type { LaunchLogs } from '../../events/launch-logs.ts';
import type { PublicKind, Resource } from '../../events/resources.ts';
import type { ClusterPrivate } from './cluster-state.ts';
import type { BoardLogPrivate, DevicePrivate } from './device-state.ts';
import type { Cause, MachinePrivate } from './machine-state.ts';
import type { SchedulingState } from './scheduling-state.ts';
import type { TemplatePrivate } from './template-state.ts';

/** A record that nodeyard keeps for itself. */
interface Internal<K extends string, Data> {
  kind: K;
  metadata: { name: string };
  data: Data;
}

/** Something in the outside world that carries this installation's id. */
export interface Trace {
  /** Unique, and readable enough for a command line: `vm/region/20001`. */
  id: string;
  type: 'vm' | 'disk' | 'iso' | 'pod' | 'secret' | 'token' | 'node' | 'template' | 'image';
  /** The uid of the Machine or ProxmoxTemplate that it was made for. */
  uid: string;
  launch: string;
  /** Where to find it, in words. */
  description: string;
}

export const hostReport = z.object({
  name: z.string(),
  online: z.boolean(),
  haState: z.enum(['maintenance', 'fence']).optional().describe('Set while Proxmox HA keeps guests off the host'),
  /** Overcommit does not raise it. */
  threads: z.number().optional().describe('The most vCPUs that one VM may have'),
  physicalMemory: z.number().optional().describe('Set where memory is overcommitted: the most that one VM may have'),
  /** What placement may give out: after reservations and overcommit. */
  cpu: z.number(),
  memory: z.number(),
  usedCpu: z.number(),
  usedMemory: z.number(),
  standbyCpu: z.number().optional().describe('The part of usedCpu that running standbys would give up'),
  standbyMemory: z.number().optional().describe('The part of usedMemory that running standbys would give up'),
  machines: z.int(),
  url: z.string().optional().describe("Of its region's web interface"),
});
export type HostReport = z.infer<typeof hostReport>;

export interface Tombstone {
  at: string;
  /** Everything was seen to be gone. A configured VM that turns up later is a restored backup, and is only reported. */
  complete?: boolean;
  /** The instance was handed back, so nothing of it may be removed. */
  kept?: boolean;
  /** It never ran, so it goes only if it still does not. */
  unused?: boolean;
  /** The launch that a Machine had when it was deleted. The deletion is no request to remove another. */
  launch?: string;
  cause?: Cause;
  /** What a forced deletion could not remove. */
  left?: string[];
}

/** A disk that outlives its VMs. */
export interface DiskRecord {
  /** The name of the Machine that gets it. */
  machine: string;
  requester?: string | undefined;
  createdAt: string;
  region: string;
  /** On a shared storage, only the host that last used it. */
  host: string;
  shared: boolean;
  volid: string;
  sizeGiB: number;
  /** The volume has been seen, so an empty one is never made in its place. */
  made?: boolean;
  /** The VM that was last known to have it, until that is seen to be gone. */
  vmid?: number | undefined;
  deletion?: { force?: boolean; message?: string };
}

/** What one Machine takes of its requester's quota. */
export interface QuotaEntry {
  name: string;
  cpuMillis: number;
  memoryMiB: number;
  /** Its data disks, each named `<machine>.<disk>`. */
  disks?: { name: string; sizeGiB: number }[] | undefined;
  /** It stands for retained disks alone, and is no Machine. */
  isRetained?: boolean;
  /** Set while it is only a reservation, made ahead of the Machine's write. */
  pending?: { id: string; uid: string; generation: number; at: number };
}

/** A callback that its destination has not taken yet. Times are in milliseconds since the epoch. */
export interface PendingCallback {
  event: { id: string; type: string; subject: string; time: string; [attribute: string]: unknown };
  attempts: number;
  dueAt: number;
  expiresAt: number;
}

/** What pruning knows of the time that has passed. Times are in milliseconds since the epoch. */
export interface Retention {
  /** When it was written. */
  at: number;
  /** The earliest time that the clock showed on each of the last days of running, today last. */
  days: number[];
  todayMs: number;
  sincePruningMs: number;
  /** When each place was last seen whole, or 0 if that is not known. */
  seenAt: Record<string, number>;
}

/** Something for an object's history. `type` is one word in CamelCase, and `message` holds no secret. */
export interface Note {
  type: string;
  message: string;
  actor?: string | undefined;
  requestId?: string | undefined;
}

export interface StoredEntry extends Note {
  time: string;
  /** It rises within one history, and orders entries of the same time. */
  number: number;
}

/** Whose a history is. No entry is older than `since`, and the newest is from `at`. */
interface HistoryHead {
  object: Key;
  uid?: string | undefined;
  requester?: string | undefined;
  since: string;
  at: string;
}

interface InternalResources {
  /** Named `self`. */
  Installation: Internal<'Installation', { id: string; createdAt: string }>;
  /**
   * Proof that something was given up on purpose, which alone lets the sweep remove what remains of it.
   * Named `<uid>` for a Machine, `<uid>/<launch>` for one of its launches, and `<Kind>/<name>` for the last deletion
   * under a name, against which late events are checked.
   */
  Tombstone: Internal<'Tombstone', Tombstone>;
  /** What the last sweep saw in one place, named `proxmox/<region>` or `kubernetes/<cluster>`. */
  Survey: Internal<'Survey', { at: string; error?: string; hosts: HostReport[]; strays: Trace[] }>;
  /** The disks that a clone had made when it failed or was killed, for as long as any is left. Named `<uid>/<launch>`. */
  PartialClone: Internal<
    'PartialClone',
    { region: string; host: string; storage: string; vmid: number; volids: string[]; uid: string; launch: string }
  >;
  /** Named `<machine>.<disk>`. */
  Disk: Internal<'Disk', DiskRecord>;
  /** The boards that the device gateway turned away, named `all`. */
  Knocks: Internal<'Knocks', { items: Knock[] }>;
  /** What a board last measured and logged, named after the Device with this uid. */
  BoardMetrics: Internal<'BoardMetrics', { uid: string; values: Record<string, number> }>;
  BoardLog: Internal<'BoardLog', { uid: string }>;
  /** A host that takes no new machines, named `<region>/<host>`. */
  Cordon: Internal<'Cordon', { at: string; drain: boolean; migrate?: boolean | undefined }>;
  /** A question from an API process to a worker, for as long as its request lasts. */
  Inquiry: Internal<'Inquiry', { at: string; topic: string; isTaken?: boolean }>;
  /** The last VMID given out, named after its region. */
  VmidCursor: Internal<'VmidCursor', { last: number }>;
  /** Proof that a repeatable request has had its effect, named after the uid derived from its id. `key` and `uid` are its object's. */
  Receipt: Internal<'Receipt', { at: string; key: Key; uid?: string | undefined }>;
  /** Named `self`. */
  Retention: Internal<'Retention', Retention>;
  /** The launches and removals under way for a cluster's NodePools, named after the cluster. */
  Scheduling: Internal<'Scheduling', SchedulingState>;
  /** What a requester uses, named after it. */
  Quota: Internal<'Quota', { countedAt: number; entries: QuotaEntry[] }>;
  /** Named `<destination>/<event id>`. Once delivered, it leaves a Tombstone under its key. */
  Callback: Internal<'Callback', PendingCallback>;
  /** What happened to one object, named by `historyName`. */
  History: Internal<'History', HistoryHead>;
  /** What was saved of a Machine's last failed join, named as its history is. */
  LaunchLog: Internal<'LaunchLog', Omit<HistoryHead, 'since'>>;
}

export type Resources = { [K in PublicKind]: Resource<K> } & InternalResources;
export type Kind = keyof Resources;

interface PrivateParts {
  Machine: MachinePrivate;
  MachinePool: PoolPrivate;
  Cluster: ClusterPrivate;
  Device: DevicePrivate;
  BoardLog: BoardLogPrivate;
  ProxmoxTemplate: TemplatePrivate;
  Secret: { values: Record<string, string> };
  Receipt: { requestHash: string };
  Inquiry: { question: unknown; reply?: { answer?: unknown; error?: string } };
  /** `Store.view` leaves out these two. */
  History: { entries?: StoredEntry[] };
  LaunchLog: { saved?: LaunchLogs };
}

export type Private = { [K in Kind]: K extends keyof PrivateParts ? PrivateParts[K] : Record<string, never> };

const KINDS: Record<Exclude<Kind, PublicKind>, true> = {
  Installation: true,
  Tombstone: true,
  Survey: true,
  PartialClone: true,
  Disk: true,
  Knocks: true,
  BoardMetrics: true,
  BoardLog: true,
  Cordon: true,
  VmidCursor: true,
  Inquiry: true,
  Receipt: true,
  Retention: true,
  Scheduling: true,
  Quota: true,
  Callback: true,
  History: true,
  LaunchLog: true,
};

// Object.keys forgets the key type.
export const internalKinds = Object.keys(KINDS) as Kind[];

/** `Kind/name`. It names a row, and the job that reconciles it. */
export type Key = `${string}/${string}`;

export interface Named {
  kind: string;
  metadata: { name: string; namespace?: string | undefined };
}

/** The name that a row is stored under. Only Secrets have a namespace. */
export const recordName = ({ kind, metadata }: Named): string =>
  kind === 'Secret' ? `${metadata.namespace ?? 'default'}/${metadata.name}` : metadata.name;

export const keyOf = (resource: Named): Key => `${resource.kind}/${recordName(resource)}`;

export function splitKey(key: Key): { kind: string; name: string } {
  const slash = key.indexOf('/');
  return { kind: key.slice(0, slash), name: key.slice(slash + 1) };
}

/** What a pool remembers under one member's name, since it outlasts the Machine or must survive a restart. */
export interface MemberRecord {
  name: string;
  /** The Machine that has the name now. */
  uid?: string | undefined;
  /** The Machine that took over an existing VM. Its successors clone a new one. */
  adopted?: { uid: string; vmid: number } | undefined;
  /** Its instance was handed back, so the pool makes no other under this name. */
  released?: boolean | undefined;
  /** The Machine's generations at which it was repaired, since it was last Ready for long. */
  repairs?: number[] | undefined;
  /** The generation that the last reboot request gave it. If it still needs a reboot then, asking again is no use. */
  rebootedAt?: number | undefined;
}

export interface PoolPrivate {
  /** The one without `member` is the template's. */
  userData?: { member?: string | undefined; text: string }[] | undefined;
  members?: MemberRecord[] | undefined;
  /** The version of each Cluster that it names, which members without one of their own follow. */
  clusterVersions?: Record<string, string> | undefined;
  /** How many surge members it has now. */
  surge?: number | undefined;
}
