import { setTimeout as sleep } from 'node:timers/promises';
import { MOVING, type PlannedMove, STOPPED_FOR_MAINTENANCE } from '../../events/move-plan.ts';
import type { Machine } from '../../events/resources.ts';
import { monotonicNow } from '../../shared/clock.ts';
import { conditionOf, holds } from '../../shared/conditions.ts';
import { describeDisk } from '../../shared/disks.ts';
import { type ApiClient, isTransient } from '../client/api-client.ts';
import { notify, oneLine } from '../output/terminal.ts';

const POLL_MS = 500;

export function describeMove({ machine, message, lostDisks = [] }: PlannedMove): string {
  const lost = lostDisks.map((disk) => `\n  loses ${oneLine(describeDisk(disk))}`);
  return `machine/${machine} ${oneLine(message)}${lost.join('')}`;
}

/** What a Machine still has to do, if anything. It throws for one that will never get there. */
type Outstanding = (machine: Machine) => string | undefined;

const progressOf = ({ status }: Machine): string | undefined =>
  (holds(status, MOVING) && status.phase !== 'Draining' ? conditionOf(status, MOVING)?.message : status.message) ||
  status.phase;

/** Shows each change of what the Machines wait for, until none does. */
async function waitForMachines(api: ApiClient, outstanding: Outstanding, timeoutMs: number): Promise<void> {
  const deadline = monotonicNow() + timeoutMs;
  const shown = new Map<string, string>();
  for (;;) {
    const machines = await api.list<Machine>('machines').catch((error: unknown) => {
      if (!isTransient(error) || monotonicNow() >= deadline) throw error;
    });
    const waiting = machines?.flatMap((machine) => {
      const text = outstanding(machine);
      return text ? { name: machine.metadata.name, line: `machine/${machine.metadata.name}: ${oneLine(text)}` } : [];
    });
    if (waiting?.length === 0) return;
    for (const { name, line } of waiting ?? []) {
      if (shown.get(name) !== line) notify(line);
      shown.set(name, line);
    }
    if (waiting && monotonicNow() >= deadline) {
      throw new Error(`timed out, and nodeyard keeps at it:\n${waiting.map(({ line }) => `  ${line}`).join('\n')}`);
    }
    await sleep(POLL_MS);
  }
}

/** A Machine that was taken out of service has yet to come back. One that was down before need not. */
function notBack(machine: Machine): string | undefined {
  const { phase, reason, message } = machine.status;
  if (phase === 'Failed') throw new Error(`machine/${machine.metadata.name} has failed: ${message}`);
  const isOut = holds(machine.status, MOVING) || holds(machine.status, 'Disrupting') || reason === 'Rebooting';
  return isOut || !['Ready', 'NotReady', 'Warm', 'Baked'].includes(phase ?? '')
    ? (progressOf(machine) ?? 'Pending')
    : undefined;
}

interface HostName {
  region: string;
  name: string;
}

/** A finished bake is a template, which nobody waits for. */
export const isOn = ({ region, name }: HostName, { status }: Machine): boolean =>
  status.region === region && status.zone === name && status.phase !== 'Baked';

/** Waits until no VM of ours runs on the host, and those that have left serve again. */
export async function waitUntilDrained(
  api: ApiClient,
  host: HostName,
  plan: PlannedMove[],
  timeoutMs: number,
): Promise<void> {
  const planned = new Map(plan.map((move) => [move.machine, move]));
  const staying = plan.filter(({ action }) => action === 'stay').map(({ machine }) => machine);
  await waitForMachines(
    api,
    (machine) => {
      const { name } = machine.metadata;
      if (staying.includes(name)) return undefined;
      if (!isOn(host, machine)) return planned.has(name) ? notBack(machine) : undefined;
      planned.set(name, planned.get(name) ?? { machine: name, action: 'wait', message: '' });
      const isStopped = [STOPPED_FOR_MAINTENANCE, 'AlreadyStopped'].includes(
        conditionOf(machine.status, MOVING)?.reason ?? '',
      );
      if (isStopped) return undefined;
      return machine.status.phase === 'Ready' && !holds(machine.status, MOVING)
        ? `it is still on ${host.name}`
        : (notBack(machine) ?? `it is still on ${host.name}`);
    },
    timeoutMs,
  );
  if (staying.length > 0)
    throw new Error(`host ${host.region}/${host.name} is not empty: it still has ${staying.join(', ')}`);
}

/** Waits until the host's Machines serve again. */
export const waitUntilResumed = (api: ApiClient, host: HostName, timeoutMs: number): Promise<void> =>
  waitForMachines(
    api,
    (machine) => (isOn(host, machine) && machine.status.phase !== 'Failed' ? notBack(machine) : undefined),
    timeoutMs,
  );

/** Waits until each planned move has ended, and fails if one was given up. */
export async function waitUntilMoved(api: ApiClient, plan: PlannedMove[], timeoutMs: number): Promise<void> {
  const moving = new Set(plan.filter(({ to }) => to).map(({ machine }) => machine));
  const givenUp = new Map<string, string>();
  await waitForMachines(
    api,
    (machine) => {
      if (!moving.has(machine.metadata.name)) return undefined;
      const condition = conditionOf(machine.status, MOVING);
      if (condition?.status === 'False') givenUp.set(machine.metadata.name, condition.message);
      return notBack(machine);
    },
    timeoutMs,
  );
  if (givenUp.size > 0) throw new Error([...givenUp].map(([name, why]) => `machine/${name}: ${why}`).join('\n'));
}
