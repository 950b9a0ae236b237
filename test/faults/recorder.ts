import { randomUUID } from 'node:crypto';
import type { SimulatedGuestOptions } from '../../sandbox/guest/simulated-guests.ts';
import type { Simulator } from '../../sandbox/proxmox/simulator.ts';
import { causeChecker } from './causes.ts';
import { diskChecker } from './disks.ts';
import type { Entry } from './history.ts';
import type { KubeHook } from './kube-proxy.ts';

/** A revision is an SSH user: changing it takes a replacement, and a VM's seed shows which it was given. */
export const newRevision = () => `rev${randomUUID().slice(0, 8)}`;
const revisionIn = (seed: Uint8Array = new Uint8Array()) =>
  /\brev[0-9a-f]{8}\b/.exec(Buffer.from(seed).toString('latin1'))?.[0];

/** A pod's name says where it runs. */
export const podOn = (machine: string) => `on-${machine}`;

/** Gives what has been added to a log since the last call. The log may drop its oldest entries. */
function follow<T>(log: readonly T[]) {
  let last: T | undefined;
  return () => {
    const fresh = log.slice(last ? log.lastIndexOf(last) + 1 : 0);
    last = log.at(-1);
    return fresh;
  };
}

/** The default of `proxmox.diskVmid`. */
const DISK_VMID = 999_999_999;

/** A size is the volume's own. After a resize without quorum, the config names the old one for good. */
function drivesOf(sim: Simulator, { vmid, host, config }: NonNullable<ReturnType<Simulator['vm']>>): Entry {
  const drives = Object.entries(config).flatMap(([key, value]) => {
    const [name, volid] = [/,serial=([^,]+)/.exec(value)?.[1], value.split(',')[0]];
    if (!name || key === 'smbios1') return [];
    const volume = sim.volumes().find((each) => each.volid === volid && (each.host ?? host) === host);
    return { name, volid, sizeGiB: (volume?.size ?? 0) / 2 ** 30 };
  });
  return { type: 'drives', vmid, machine: config.name, drives };
}

function callIn({ method, path }: Simulator['requests'][0]): Entry[] {
  const calls = /^POST .*\/qemu\/(\d+)\/(?:status\/(?:stop|shutdown|reboot|reset)|(migrate))$|^DELETE .*\/qemu\/(\d+)$/;
  const [, posted, migrates, destroyed] = calls.exec(`${method} ${path}`) ?? [];
  const type = migrates ? 'call to migrate' : 'call to stop';
  return posted || destroyed ? [{ type, vmid: Number(posted ?? destroyed) }] : [];
}

function changeIn(sim: Simulator, { action, vmid = 0, volid, by }: Simulator['changes'][0]): Entry[] {
  if (volid) {
    if (action === 'create') return [{ type: 'volume made', volid, isOwnerless: vmid === DISK_VMID }];
    return action === 'destroy' || action === 'overwrite' ? [{ type: 'volume lost', volid }] : [];
  }
  if (action === 'migrate') return [{ type: 'migration', vmid, host: sim.vm(vmid)?.host }];
  return action === 'stop' || action === 'destroy' ? [{ type: action, vmid, byTest: by !== sim.tokenId }] : [];
}

/** Keeps one history of what a test does and of what Proxmox, the guests and Kubernetes see, and has it judged. */
export function createRecorder() {
  const checkers = [causeChecker(), diskChecker()];
  const history: (Entry & { at: number })[] = [];
  let news = (): Entry[] => [];
  let frozenMs = 0;
  let frozenAt: number | undefined;

  function record(...entries: Entry[]) {
    for (const entry of [...news(), ...entries]) {
      const at = Math.max((frozenAt ?? performance.now()) - frozenMs, (history.at(-1)?.at ?? 0) + 0.001);
      history.push({ ...entry, at });
      for (const checker of checkers) checker.take(entry, at);
    }
  }

  const guests: SimulatedGuestOptions = {
    onBoot: ({ vmid, name, host, seedIso, memoryBytes }) =>
      record({
        type: 'start',
        vmid,
        machine: name,
        host,
        revision: revisionIn(seedIso),
        memoryMiB: memoryBytes / 2 ** 20,
      }),
    onStatus({ vmid }, { state, reason }) {
      if (state === 'joined' && !reason) record({ type: 'join', vmid });
    },
  };

  const onKubeCall: KubeHook = (when, { method, url, body, status = 500 }) => {
    if (when === 'before' || method === 'GET' || url.includes('dryRun')) return;
    const node = /^\/api\/v1\/nodes\/([^/?]+)/.exec(url)?.[1];
    const host = /\/pods\/on-([^/?]+)/.exec(url)?.[1];
    // An eviction that a budget refuses was still an attempt to drain.
    if (host) record({ type: 'eviction', machine: host });
    if (!node || status >= 300) return;
    if (method === 'DELETE') return record({ type: 'Node deletion', machine: node });
    const { unschedulable } = JSON.parse(body).spec ?? {};
    if (unschedulable !== undefined) record({ type: unschedulable ? 'cordon' : 'uncordon', machine: node });
  };

  function watch(sim: Simulator) {
    const [changes, requests] = [follow(sim.changes), follow(sim.requests)];
    news = () => {
      const fresh = changes();
      const grown = fresh.flatMap(({ action, volid }) => (action === 'resize' && volid ? `${volid},` : []));
      const users = grown.flatMap((drive) =>
        sim.vms().filter(({ config }) => Object.values(config).some((value) => value.startsWith(drive))),
      );
      const changed = [...new Set([...fresh, ...users].map(({ vmid }) => vmid))].flatMap((vmid) => sim.vm(vmid) ?? []);
      return [
        ...requests().flatMap(callIn),
        ...fresh.flatMap((change) => changeIn(sim, change)),
        ...changed.filter(({ createdBy }) => createdBy === sim.tokenId).map((vm) => drivesOf(sim, vm)),
      ];
    };
    sim.onRequest(() => record());
  }

  const caughtUp =
    <T>(read: () => T) =>
    () => {
      record();
      return read();
    };

  return {
    guests,
    onKubeCall,
    watch,
    record,
    history: caughtUp(() => history),
    /** How many entries there are of each type. */
    tally: caughtUp(() => {
      const counts: Record<string, number> = {};
      for (const { type } of history) counts[type] = (counts[type] ?? 0) + 1;
      return counts;
    }),
    objections: caughtUp(() => checkers.flatMap((checker) => checker.objections())),
    unfinished: caughtUp(() => checkers.flatMap((checker) => checker.unfinished())),
    /** The history's time stands still while a worker is frozen, since that worker goes on with what it had read. */
    setFrozen(isFrozen: boolean) {
      frozenMs += performance.now() - (frozenAt ?? performance.now());
      frozenAt = isFrozen ? performance.now() : undefined;
    },
  };
}

export type Recorder = ReturnType<typeof createRecorder>;
