import ipaddr from 'ipaddr.js';
import { sandboxDurations } from '../durations.ts';
import { createFaults } from '../faults.ts';
import type { Guest } from '../guest-port.ts';
import {
  type Download,
  defaultBridges,
  defaultHosts,
  defaultStorages,
  type HostOptions,
  type SimulatorOptions,
} from '../options.ts';
import { shareBandwidth } from './bandwidth.ts';
import { builtInGuest } from './built-in-guest.ts';
import { createInventory } from './inventory.ts';
import { createLocks } from './locks.ts';
import type { Change, ClusterState } from './state.ts';

const longestTimer = 2 ** 31 - 1;

function createClock() {
  const sleepers = new Set<() => void>();
  let isFastForward = false;
  return {
    /** Ends early, without an error, when the signal fires. */
    async sleep(ms: number, signal?: AbortSignal) {
      if (ms <= 0 || isFastForward || signal?.aborted) return;
      await new Promise<void>((resolve) => {
        const wake = (): void => {
          clearTimeout(timer);
          sleepers.delete(wake);
          signal?.removeEventListener('abort', wake);
          resolve();
        };
        const timer = setTimeout(wake, Math.min(ms, longestTimer));
        sleepers.add(wake);
        signal?.addEventListener('abort', wake);
      });
    },
    /** Ends every sleep, now and later, so that running tasks finish before the simulator closes. */
    fastForward() {
      isFastForward = true;
      for (const wake of sleepers) wake();
    },
  };
}

export interface Host extends Required<HostOptions> {
  online: boolean;
  /** The reason in the 595 while it is offline. */
  outage?: string;
  inactiveStorages: Set<string>;
  /** Absent in a cluster that does not use HA. */
  haState?: 'online' | 'maintenance' | 'unknown' | 'fence' | 'gone';
}

export interface BootedGuest {
  guest: Guest;
  /** What `exec-status` answers, by pid. */
  commands: Map<number, Record<string, unknown>>;
}

/** The stored state, plus the state that is lost when the simulator stops. */
export type Cluster = ReturnType<typeof createCluster>;

export function createCluster(options: SimulatorOptions, state: ClusterState, routes: string[]) {
  const clock = createClock();
  const changes: Change[] = [];
  const durations = { ...sandboxDurations, ...options.durations };
  const hosts = (options.hosts ?? defaultHosts).map(
    (
      { name, cpus = 64, memory = 256 * 2 ** 30, sockets = 2, cpuModel = 'Simulated CPU', nodeid },
      index,
    ): [string, Host] => [
      name,
      { name, cpus, memory, sockets, cpuModel, nodeid: nodeid ?? index + 1, online: true, inactiveStorages: new Set() },
    ],
  );
  return {
    ...state,
    name: options.region ?? 'sandbox',
    release: options.release ?? '9.1',
    standalone: options.standalone ?? false,
    quorate: true,
    hosts: new Map(hosts),
    storages: new Map((options.storages ?? defaultStorages).map((storage) => [storage.name, storage])),
    bridges: options.bridges ?? defaultBridges,
    pciMappings: options.pciMappings ?? [],
    tagAccess: options.tagAccess ?? {},
    dns: options.dns ?? { servers: ['192.0.2.1'] },
    /** By URL. */
    downloads: new Map<string, Download>(),
    /** The VMs whose agents do not answer. */
    silentAgents: new Set<number | 'all'>(),
    durations,
    variation: options.variation,
    /** How many tasks have been started, by `<host>/<type>`. */
    taskCounts: new Map<string, number>(),
    copyTo: shareBandwidth(clock.sleep, options.copiesAtFullSpeed ?? Number.POSITIVE_INFINITY),
    clock,
    locks: createLocks(),
    faults: createFaults(routes, clock.sleep),
    inventory: createInventory(state.vms, durations),
    bootGuest: options.guests ?? builtInGuest,
    guests: new Map<number, BootedGuest>(),
    runningTasks: new Map<string, { abort(): void; ended: Promise<void> }>(),
    /** Bytes taken, by `volumeKey(host, storage)`. */
    usage: new Map<string, number>(),
    changes,
    logLimit: options.logLimit ?? 20_000,
    nextPid: 4096 + Math.max(0, [...state.tasks.values()].at(-1)?.pid ?? 0),
    /** Called after anything in the stored state changes. */
    changed() {},
  };
}

export function hostNamed(cluster: Cluster, name: string): Host {
  const host = cluster.hosts.get(name);
  if (!host) throw new Error(`no such cluster node '${name}'`);
  return host;
}

/** The host in a call's path. Proxmox does not look for it among the members, but asks the resolver for it. */
export function resolveHost(cluster: Cluster, name: string): Host {
  const host = cluster.hosts.get(name);
  if (host) return host;
  throw new Error(
    `hostname lookup '${name}' failed - failed to get address info for: ${name}: Temporary failure in name resolution`,
  );
}

/** Few calls check for quorum first. The others fail at their first write, with a different message. */
export function checkQuorum(cluster: Cluster): void {
  if (!cluster.quorate) throw new Error('cluster not ready - no quorum?');
}

/** A cluster-wide lock, such as `file-user_cfg`, cannot be had without quorum. */
export function checkClusterLock(cluster: Cluster, lock: string): void {
  if (!cluster.quorate) throw new Error(`cfs-lock '${lock}' error: no quorum!`);
}

/** The host that clients are connected to. */
export function entryHost(cluster: Cluster): string {
  const hosts = [...cluster.hosts.values()];
  return (hosts.find((host) => host.online) ?? hosts[0])?.name ?? '';
}

/** Whether a storage or bridge exists on a host. */
export function presentOn(host: string, thing: { hosts?: string[] }): boolean {
  return thing.hosts?.includes(host) ?? true;
}

/** A host's own address in an IPv4 network. */
export function hostAddress(host: Host, cidr: string): string {
  const network = Buffer.from(ipaddr.IPv4.networkAddressFromCIDR(cidr).toByteArray());
  network.writeUInt32BE(network.readUInt32BE() + 1 + host.nodeid);
  return network.join('.');
}

/** Appends to a log, dropping old entries in batches so that appending stays cheap. */
export function appendBounded<T>(log: T[], entry: T, limit: number): void {
  log.push(entry);
  if (log.length > limit * 1.25) log.splice(0, log.length - limit);
}

export function recordChange(cluster: Cluster, change: Omit<Change, 'at'>): void {
  appendBounded(cluster.changes, { at: Date.now(), ...change }, cluster.logLimit);
  cluster.changed();
}
