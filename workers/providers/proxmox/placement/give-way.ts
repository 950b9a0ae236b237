// Machines are placed, moved and resized as if there were no standbys. Those in the way are deleted here.

import { amend, timestamp } from '../../../../shared/commit.ts';
import { demandOf } from '../../../../shared/providers/proxmox-hosts.ts';
import { again } from '../../../../shared/queue/queue.ts';
import { findIn, type Index, type Row } from '../../../../shared/store/store.ts';
import type { Pending } from '../../provider.ts';
import { addLoad, hostLoads, untakenStandbys } from '../capacity.ts';
import type { ProxmoxDeps } from '../deps.ts';
import type { Inventory } from '../inventory.ts';
import type { ProxmoxRun } from '../launch-state.ts';
import type { Region } from '../region.ts';

type MachineRow = Row<'Machine'>;

/** The reason of a Machine that waits for a standby to go. */
export const MAKING_ROOM = 'MakingRoom';

const POLL_MS = 500;

/** By `<region>/<host>`. */
const standbysByHost: Index<'Machine'> = {
  kind: 'Machine',
  groupOf: ({ private: { standby, launch } }) =>
    standby && launch?.vm && launch.removal !== 'destroyed' ? `${launch.vm.region}/${launch.vm.host}` : undefined,
};

const isLeaving = ({ resource, private: state }: MachineRow): boolean =>
  Boolean(resource.metadata.deletionTimestamp || state.failure || state.launch?.abandoned || state.takenBy);

/**
 * The standbys of a region that can give way. Those that are leaving anyway come first, and then those that are not up
 * yet. One that runs under a lock, as while Proxmox backs it up, cannot be stopped, and comes last.
 */
export function firstToGo(machines: MachineRow[], region: string, { guests }: Inventory): MachineRow[] {
  function rankOf(row: MachineRow): number {
    const listed = guests.get(row.private.launch?.vm?.vmid ?? 0);
    if (listed?.locked && listed.running) return isLeaving(row) ? 3 : 4;
    return isLeaving(row) ? 0 : row.resource.status.phase === 'Warm' ? 2 : 1;
  }
  const standbys = untakenStandbys(machines).filter((row) => row.private.launch?.vm?.region === region);
  return standbys.sort((a, b) => rankOf(a) - rankOf(b));
}

/** Deletes a standby. Its own life cycle then takes it through the gate, and its class makes another. */
export async function giveWay(deps: ProxmoxDeps, standby: MachineRow, message: string): Promise<void> {
  if (isLeaving(standby)) return;
  const edit = ({ resource: { metadata } }: MachineRow): void => {
    metadata.deletionTimestamp = timestamp(deps);
    metadata.generation++;
  };
  await amend(deps, standby, edit, { history: [{ type: 'GaveWay', message }] });
}

interface Arrival {
  deps: ProxmoxDeps;
  region: Region;
  run: ProxmoxRun;
  vm: { host: string };
}

/** Deletes the standbys for which a host has no room beside this Machine. Done once none of those still runs. */
export async function makeRoom({ deps, region, run, vm }: Arrival, host = vm.host): Promise<Pending> {
  if (run.state.standby || (await findIn(deps.store, standbysByHost, `${region.name}/${host}`)).length === 0)
    return undefined;
  const machines = await deps.store.view('Machine');
  async function look(maxAgeMs?: number) {
    const inventory = await region.inventory(maxAgeMs);
    const isHere = (row: MachineRow): boolean => standbysByHost.groupOf(row) === `${region.name}/${host}`;
    return {
      load: hostLoads(region.name, inventory, machines, deps).find(({ name }) => name === host),
      standbys: firstToGo(machines, region.name, inventory).filter(isHere),
    };
  }
  let { load, standbys } = await look();
  const isCrowded = (): boolean => Boolean(load && (load.usedMemory > load.memory || load.usedCpu > load.cpu));
  // An older list may show a VM that has gone since, and one more standby would go for it.
  if (isCrowded() && !standbys.every(isLeaving)) ({ load, standbys } = await look(0));

  const running: string[] = [];
  for (const standby of standbys) {
    const { launch } = standby.private;
    if (!launch || !isCrowded()) break;
    await giveWay(deps, standby, `Machine "${run.machine.metadata.name}" needs its room on ${host}`);
    const { cpu, memory } = demandOf(launch.size);
    addLoad(load, { cpu: -cpu, memory: -memory, machines: 0 });
    if (launch.vm?.startedAt) running.push(standby.resource.metadata.name);
  }
  if (running.length === 0) return undefined;
  const reason = `waiting for the standby ${running.join(', ')} to leave ${host}`;
  return { ...again(Math.min(POLL_MS, deps.proxmox.inventoryAge), reason), cause: MAKING_ROOM };
}
