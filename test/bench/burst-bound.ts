import { type Durations, durationFactor, type Variation } from '../../sandbox/proxmox/durations.ts';

export interface Burst {
  clone: 'linked' | 'full';
  /** Each VM gets a seed ISO in place of its cloud-init drive. */
  seeds?: boolean;
  vms: number;
  /** Each has its own storage, with a template on it. */
  hosts: string[];
  durations: Durations;
  variation: Variation;
  copiesAtFullSpeed: number;
}

const ascending = (values: number[]) => values.toSorted((a, b) => a - b);

/** The earliest times at which a host that gets `count` VMs can have finished one clone, two clones, and so on. */
function cloneEnds({ clone, durations, variation, copiesAtFullSpeed }: Burst, host: string, count: number) {
  const { taskStartup, storageLockHold, linkedClone, qmclone } = durations;
  const copies = Array.from(
    { length: count },
    (_, ordinal) => (clone === 'full' ? qmclone : linkedClone) * durationFactor(variation, host, 'qmclone', ordinal),
  );
  // A clone holds the storage lock twice before its copy begins, and the lock is granted in the order of asking.
  const copyBegins = (ordinal: number) => taskStartup + 2 * (ordinal + 1) * storageLockHold;
  const ends = ascending(copies.map((ms, ordinal) => copyBegins(ordinal) + ms));
  if (clone === 'linked') return ends;
  // No number of copies is done before the storage has moved that many of the shortest.
  let moved = 0;
  return ascending(copies).map((ms, index) => {
    moved += ms;
    return Math.max(ends[index], copyBegins(0) + moved / copiesAtFullSpeed);
  });
}

/** A host's nth start cannot begin before n clones have ended and been configured. A seed is uploaded meanwhile. */
function startEnds(burst: Burst, host: string, count: number) {
  const { taskStartup, storageLockHold, configWrite, qmconfig, qmstart } = burst.durations;
  const write = Math.min(configWrite, taskStartup + qmconfig * (1 - burst.variation.spread));
  // Freeing the cloud-init drive takes the storage lock once more.
  const configure = write + (burst.seeds ? storageLockHold : 0);
  return cloneEnds(burst, host, count).map(
    (cloned, ordinal) =>
      cloned + configure + taskStartup + qmstart * durationFactor(burst.variation, host, 'qmstart', ordinal),
  );
}

/** Every way to deal `vms` out to `hosts`. */
function splits(vms: number, hosts: number): number[][] {
  if (hosts === 1) return [[vms]];
  return Array.from({ length: vms + 1 }, (_, first) =>
    splits(vms - first, hosts - 1).map((rest) => [first, ...rest]),
  ).flat();
}

/**
 * The least time in which a client that clones and starts each VM once could have `running` of them running. It holds
 * even for one that knows every duration in advance, and so takes the best split among the hosts.
 */
export function burstBoundMs(burst: Burst, running = burst.vms) {
  const { hosts, vms } = burst;
  const ends = hosts.map((host) => Array.from({ length: vms + 1 }, (_, count) => startEnds(burst, host, count)));
  return Math.min(
    ...splits(vms, hosts.length).map(
      (counts) => ascending(counts.flatMap((count, host) => ends[host][count]))[running - 1],
    ),
  );
}
