import type { TaskSubject } from '../faults.ts';
import type { Content } from '../options.ts';

export type Settings = Record<string, string>;

export interface Firewall {
  options: Settings;
  rules: Settings[];
}

export interface Vm {
  vmid: number;
  type: 'qemu' | 'lxc';
  host: string;
  config: Settings;
  /** Changes that wait for the VM to stop; null removes the key. */
  pending: Record<string, string | null>;
  running: boolean;
  /** Running, but suspended in memory. */
  paused?: boolean;
  /** The state that HA is to keep it in, if HA manages it. */
  ha?: 'started' | 'stopped';
  startedAt?: number;
  bootCount: number;
  /** The SMBIOS UUID with which it last started. */
  ranAs?: string | undefined;
  /** The UUID that last ran on the disk from which it was cloned. */
  bakedFrom?: string | undefined;
  pool?: string;
  firewall: Firewall;
  createdBy: string;
}

export interface Volume {
  volid: string;
  /** Absent on shared storage. */
  host?: string;
  storage: string;
  content: Content;
  vmid?: number;
  size: number;
  /** Of the disk in a downloaded image, where that differs from `size`. */
  diskSize?: number;
  /** What it takes from the storage, which on thin storage is less than its size. */
  used: number;
  ctime: number;
  /** Of uploaded files. */
  bytes?: Uint8Array;
  createdBy: string;
}

export interface Task extends TaskSubject {
  upid: string;
  pid: number;
  user: string;
  startedAt: number;
  endedAt?: number;
  /** Absent while it runs. */
  exitstatus?: string;
  log: string[];
}

/** One change to a VM (no `volid`) or to a volume. */
export interface Change {
  at: number;
  /** The token id or user name; `root@pam` for what a test arranged. */
  by: string;
  action:
    | 'create'
    | 'configure'
    | 'resize'
    | 'start'
    | 'stop'
    | 'suspend'
    | 'resume'
    | 'migrate'
    | 'template'
    | 'firewall'
    | 'pool'
    | 'agent'
    | 'overwrite'
    | 'destroy';
  vmid?: number;
  volid?: string;
  host?: string;
  /** Who made the changed VM or volume. This tells apart the VMs that have had one VMID. */
  createdBy: string;
  /** The VM's description before the change. */
  description?: string;
}

/** Everything that outlives a restart. */
export interface ClusterState {
  vms: Map<number, Vm>;
  /** By `volumeKey`. */
  volumes: Map<string, Volume>;
  tasks: Map<string, Task>;
  pools: Map<string, { comment?: string }>;
  securityGroups: Map<string, { comment?: string; rules: Settings[] }>;
  firewall: Firewall;
}

export function emptyState(): ClusterState {
  return {
    vms: new Map(),
    volumes: new Map(),
    tasks: new Map(),
    pools: new Map(),
    securityGroups: new Map(),
    firewall: { options: {}, rules: [] },
  };
}

export function volumeKey(host: string | undefined, volid: string): string {
  return `${host ?? ''}/${volid}`;
}

/** Proxmox counts time in whole seconds. */
export function seconds(ms: number = Date.now()): number {
  return Math.floor(ms / 1000);
}
