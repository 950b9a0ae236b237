// How the Machines of one owner lie across hosts. Hosts are named `<region>/<host>` here.

import type { Metadata } from '../../../../events/metadata.ts';
import { isBaked } from '../../../../shared/bakes.ts';
import { holds } from '../../../../shared/conditions.ts';
import { isSurge } from '../../../../shared/pool/turn.ts';
import { type Demand, largestVm } from '../../../../shared/providers/proxmox-hosts.ts';
import type { HostReport } from '../../../../shared/store/records.ts';
import type { Row, Store } from '../../../../shared/store/store.ts';

interface Owned {
  metadata: Pick<Metadata, 'owner' | 'labels'>;
}

export interface Siblings {
  all: number;
  /** Those that have not drifted, and so will outlast a rollout. */
  current: number;
}

/**
 * Counts each owner's Machines by the host that each is on, or on its way to. Surge members will leave again, so they
 * count only in placing another surge member.
 */
export function siblingCounter(machines: Row<'Machine'>[]) {
  const counts = new Map<string, Siblings>();
  const keyOf = ({ metadata }: Owned, host: string, withSurge: boolean): string =>
    `${metadata.owner?.uid}/${host}/${withSurge}`;
  const on = (machine: Owned, host: string, withSurge = isSurge(machine)): Siblings =>
    counts.get(keyOf(machine, host, withSurge)) ?? { all: 0, current: 0 };
  function add({ resource, private: { launch } }: Row<'Machine'>, count = 1): void {
    if (!resource.metadata.owner || !launch?.vm || resource.metadata.deletionTimestamp || isBaked(resource)) return;
    const host = `${launch.vm.region}/${launch.vm.move?.turn?.to ?? launch.vm.host}`;
    const isCurrent = !holds(resource.status, 'Drifted');
    for (const withSurge of isSurge(resource) ? [true] : [true, false]) {
      const { all, current } = on(resource, host, withSurge);
      counts.set(keyOf(resource, host, withSurge), { all: all + count, current: current + (isCurrent ? count : 0) });
    }
  }
  for (const row of machines) add(row);
  return { on, add };
}

/** A control plane is always spread, as one host must not take its quorum along. */
export async function requiresSpread(store: Store, { metadata: { owner } }: Owned): Promise<boolean> {
  if (owner?.kind !== 'MachinePool') return owner?.kind === 'Cluster';
  return (await store.get('MachinePool', owner.name))?.resource.spec.spread === 'Required';
}

/** Whether a host that is not cordoned must get its share. One that is full must, and one that is too small need not. */
export function takesShare({ metadata }: Owned, load: HostReport, demand: Demand): boolean {
  if (load.haState) return false;
  // A dead host is the usual reason why a control plane needs a new node, and etcd is at risk until it has one.
  if (!load.online) return metadata.owner?.kind !== 'Cluster';
  const { cpu, memory } = largestVm(load);
  return demand.cpu <= cpu && demand.memory <= memory;
}

/** The hosts on which one more member keeps the counts within one of each other. */
export function emptiest(hosts: string[], members: (host: string) => number): string[] {
  const fewest = Math.min(...hosts.map(members));
  return hosts.filter((host) => members(host) === fewest);
}
