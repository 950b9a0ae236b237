// What a class does alike for the Machines that it makes ahead: its bakes and its warm VMs.

import { randomUUID } from 'node:crypto';
import type { MachineSpec, Stage } from '../../../../events/machine.ts';
import { type Machine, NODEYARD_API, type ProxmoxNodeClass } from '../../../../events/resources.ts';
import { withoutTrailing } from '../../../../events/text.ts';
import { doubled } from '../../../../shared/back-off.ts';
import { pauseLeftMs } from '../../../../shared/clock.ts';
import { amend, timestamp } from '../../../../shared/commit.ts';
import { isUnseen } from '../../../../shared/conditions.ts';
import type { Attempt } from '../../../../shared/store/machine-state.ts';
import type { Row } from '../../../../shared/store/store.ts';
import { type ProxmoxDeps, regionNamed } from '../deps.ts';
import { hasLeft } from '../hosts.ts';

type MachineRow = Row<'Machine'>;

export function ownMachine(
  deps: ProxmoxDeps,
  { kind, metadata }: ProxmoxNodeClass,
  { purpose, spec, labels }: { purpose: 'bake' | 'warm'; spec: MachineSpec; labels?: Record<string, string> },
): Machine {
  const [uid, at] = [randomUUID(), timestamp(deps)];
  const owner = { kind, name: metadata.name, uid: metadata.uid };
  const name = `${withoutTrailing(owner.name.slice(0, 40), '.-')}-${purpose}-${uid.slice(0, 8)}`;
  return {
    apiVersion: NODEYARD_API,
    kind: 'Machine',
    metadata: { name, uid, generation: 1, creationTimestamp: at, owner, labels },
    spec,
    status: { phase: 'Pending', timeline: [{ stage: 'queue', at }] },
  };
}

export async function remove(deps: ProxmoxDeps, row: MachineRow, force = false): Promise<void> {
  await amend(deps, row, ({ resource: { metadata } }) => {
    if (metadata.deletionTimestamp && (!force || metadata.deletion?.force)) return;
    metadata.deletionTimestamp ??= timestamp(deps);
    if (force) metadata.deletion = { ...metadata.deletion, force };
    metadata.generation++;
  });
}

/**
 * Whether the class has changed since this run read it. Finding the software that it wants reads the class again, so
 * the run would go partly by the old class and partly by the new.
 */
export async function hasChangedSince({ store }: ProxmoxDeps, { kind, metadata }: ProxmoxNodeClass): Promise<boolean> {
  return (await store.get(kind, metadata.name))?.resource.metadata.generation !== metadata.generation;
}

/** Whether its VM cannot be seen just now. */
export const isAway = ({ resource, private: { launch } }: MachineRow): boolean =>
  Boolean(launch?.vm) && isUnseen(resource.status);

/** Whether its host is seen to have left the cluster. */
export async function hasLostHost(deps: ProxmoxDeps, row: MachineRow): Promise<boolean> {
  const vm = row.private.launch?.vm;
  return Boolean(vm && isAway(row) && (await hasLeft(regionNamed(deps, vm.region), vm.host).catch(() => false)));
}

export const hasFailed = ({ resource }: MachineRow): boolean => resource.status.phase === 'Failed';

export const stageTime = ({ resource }: MachineRow, wanted: Stage): string | undefined =>
  resource.status.timeline?.findLast(({ stage }) => stage === wanted)?.at;

export interface BackOff {
  /** How many have failed in a row, this one included. */
  failures: number;
  /** When the next may be made, unless it may be now. */
  retryAt?: number;
}

export const NO_BACK_OFF: BackOff = { failures: 0 };

/**
 * One that has failed keeps its place, with its cause and its logs, so that its class does not hammer the storage. The
 * pause doubles with each failure in a row, and a change of the class ends it.
 */
export function backOffOf(
  deps: ProxmoxDeps,
  { metadata }: ProxmoxNodeClass,
  row: MachineRow,
  { failures, classGeneration, firstMs, longestMs }: Attempt & { firstMs: number; longestMs: number },
): BackOff {
  if (classGeneration !== metadata.generation) return NO_BACK_OFF;
  const pauseMs = doubled(firstMs, failures, longestMs);
  const retryAt = Date.parse(stageTime(row, 'failed') ?? '') + pauseMs;
  return { failures: failures + 1, ...(pauseLeftMs(retryAt, pauseMs, deps.now()) > 0 && { retryAt }) };
}
