import type { Durations, Variation } from './durations.ts';
import type { GuestFactory } from './guest-port.ts';

export interface HostOptions {
  name: string;
  /** Decides its address too. Default: its place in the list, from 1. */
  nodeid?: number;
  /** Threads, over all sockets. Default 64. */
  cpus?: number;
  /** In bytes. Default 256 GiB. */
  memory?: number;
  /** Default 2. */
  sockets?: number;
  cpuModel?: string;
}

type StorageType = 'dir' | 'nfs' | 'cephfs' | 'lvm' | 'lvmthin' | 'zfspool' | 'rbd';
export type Content = 'images' | 'rootdir' | 'iso' | 'import' | 'vztmpl' | 'snippets' | 'backup';

export interface StorageOptions {
  name: string;
  type: StorageType;
  content: Content[];
  shared?: boolean;
  /** Default: every host. */
  hosts?: string[];
  /** In bytes. Default 16 TiB. */
  size?: number;
  /** Of a storage that holds files. Default `/mnt/pve/NAME`, or `/var/lib/vz` for `local`. */
  path?: string;
}

export interface BridgeOptions {
  name: string;
  /** The bridge's network. The hosts take the addresses after the first, which is the gateway's. */
  cidr?: string;
  gateway?: string;
  /** Default 1500. */
  mtu?: number;
  /** Makes it an SDN vnet in this zone. Its addresses and MTU then show in no list of a host's interfaces. */
  zone?: string;
  vlanAware?: boolean;
  /** Default: every host. */
  hosts?: string[];
}

export interface PciMappingOptions {
  id: string;
  /** By host, the addresses of its devices, such as `0000:01:00.0`. */
  devices: Record<string, string[]>;
}

/** Overrides of a stock cloud image's config keys; `undefined` removes one. A disk may be `STORAGE:GiB`. */
export type ConfigOverrides = Record<string, string | number | undefined>;

interface TemplateOptions {
  name: string;
  /** Default: one copy on each host. */
  host?: string;
  /** Default: the next free one from 9000. */
  vmid?: number;
  tags?: string[];
  /** Where its disk and cloud-init drive are. Default: the host's first storage for images. */
  storage?: string;
  config?: ConfigOverrides;
}

export interface VmOptions extends Partial<TemplateOptions> {
  type?: 'qemu' | 'lxc';
  running?: boolean;
  template?: boolean;
  pool?: string;
  /** Default `root@pam`, as whom no client can log in before `allowRootLogin`. */
  createdBy?: string;
}

/** Privileges on everything, or by ACL path, such as `{'/pool/k8s': ['VM.Audit']}`. */
export type Privileges = readonly string[] | Record<string, readonly string[]>;

/** The datacenter's limits on tags. They do not bind whoever has `Sys.Modify` on `/`. */
export interface TagAccess {
  /** Default `free`. `existing` allows the list, and the tags on the VMs that the caller can see. */
  allow?: 'free' | 'existing' | 'list' | 'none';
  list?: string[];
  /** Refused whatever `allow` says. */
  registered?: string[];
}

/** What a host would find at a URL. */
export interface Download {
  /** Default 200. */
  status?: number;
  /** Default: the usual one for the status. */
  reason?: string;
  /** Default: the one that the file's name promises. */
  format?: 'qcow2' | 'raw' | 'vmdk';
  /** Default: the one that is asked for. */
  checksum?: string;
  /** Of the file, in bytes. Default: that of the disk. */
  size?: number;
  /** Of the disk in the file, in bytes. Default 3.5 GiB. */
  diskSize?: number;
}

export type Release = '8.2' | '9.1';

export interface SimulatorOptions {
  /** Default: any free one. */
  port?: number;
  region?: string;
  /** Default `9.1`. */
  release?: Release;
  /** A lone host that has joined no cluster. */
  standalone?: boolean;
  hosts?: HostOptions[];
  storages?: StorageOptions[];
  templates?: TemplateOptions[];
  bridges?: BridgeOptions[];
  pciMappings?: PciMappingOptions[];
  pools?: string[];
  securityGroups?: string[];
  tagAccess?: TagAccess;
  /** The hosts' own resolver, which a VM's cloud-init drive falls back to. Default: 192.0.2.1, and no search domain. */
  dns?: { servers: string[]; search?: string };
  /** Of the simulator's token and user. Default: all of them. */
  privileges?: Privileges;
  /** Overrides of `sandboxDurations`. */
  durations?: Partial<Durations>;
  /** Default: none. */
  variation?: Variation;
  /** A storage's bandwidth, as the number of full clones that it takes without slowing any. Default: no limit. */
  copiesAtFullSpeed?: number;
  guests?: GuestFactory;
  /** Keeps VMs, volumes, tasks, credentials and the certificate across restarts. */
  stateFile?: string;
  /** The request, change and task logs each keep at least this many of their latest entries. Default 20,000. */
  logLimit?: number;
}

export const defaultHosts: HostOptions[] = [{ name: 'pve-1' }, { name: 'pve-2' }, { name: 'pve-3' }];

export const defaultStorages: StorageOptions[] = [
  { name: 'local', type: 'dir', content: ['iso', 'import', 'vztmpl', 'backup'] },
  { name: 'local-lvm', type: 'lvmthin', content: ['images', 'rootdir'] },
  { name: 'ceph', type: 'rbd', content: ['images', 'rootdir'], shared: true },
];

export const defaultTemplates: TemplateOptions[] = [{ name: 'ubuntu-24.04' }, { name: 'cloud-init-template' }];

export const defaultBridges: BridgeOptions[] = [{ name: 'vmbr0', cidr: '192.0.2.0/24', gateway: '192.0.2.1' }];
