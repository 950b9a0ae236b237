import { randomUUID } from 'node:crypto';
import { classOptions } from '../../../../events/class-options.ts';
import { machineSpec } from '../../../../events/machine.ts';
import { type Machine, NODEYARD_API, type ProxmoxNodeClass } from '../../../../events/resources.ts';
import { withoutTrailing } from '../../../../events/text.ts';
import { fieldsWith } from '../../../../shared/changes.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { amend, commit, timestamp } from '../../../../shared/commit.ts';
import { holds } from '../../../../shared/conditions.ts';
import { classChanges } from '../../../../shared/providers/proxmox.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { VmIntent } from '../../../../shared/store/machine-state.ts';
import { findIn, machinesByOwner, type Row } from '../../../../shared/store/store.ts';
import type { ClassDeps } from '../deps.ts';
import type { Zone } from './resolve-class.ts';

// A class whose clones fail must not hammer its storage.
const FAILED_PAUSE_MS = 60_000;

/** Whether a clone made in its zone now would be the same. The digest shows edits to the template that are no drift. */
export function isLikeFreshClone({ source, class: was }: VmIntent, zone: Zone, { spec }: ProxmoxNodeClass): boolean {
  const isCurrent = source?.imageID === zone.imageID && source.digest === zone.digest && source.linked === zone.linked;
  return isCurrent && fieldsWith(classChanges(was, spec), 'replace').length === 0;
}

/**
 * Keeps as many warm VMs as the class's annotation asks for, in the `zones` where it can launch. Returns how many
 * records there are, leaving ones too.
 */
export async function keepWarm(
  deps: ClassDeps,
  nodeClass: ProxmoxNodeClass,
  zones: Zone[],
): Promise<{ count: number; next: Outcome }> {
  const { annotations, deletion, deletionTimestamp } = nodeClass.metadata;
  const wanted = deletionTimestamp ? 0 : classOptions(annotations).warm;
  const all = (await findIn(deps.store, machinesByOwner, nodeClass.metadata.uid)).filter((row) => !row.private.bake);
  const idle = all.filter(({ resource, private: state }) => !resource.metadata.deletionTimestamp && !state.takenBy);

  const cordons = new Set(await deps.store.names('Cordon'));
  const isCordoned = ({ region, host }: Zone): boolean => cordons.has(`${region}/${host}`);
  const canLaunch = !zones.every(isCordoned);
  function isUnusable(vm: VmIntent | undefined): boolean {
    const zone = zones.find(({ region, host }) => region === vm?.region && host === vm.host);
    return Boolean(vm && zone && ((canLaunch && isCordoned(zone)) || !isLikeFreshClone(vm, zone, nodeClass)));
  }
  const isStale = ({ resource: { status }, private: { launch } }: Row<'Machine'>): boolean =>
    holds(status, 'Drifted') ||
    isUnusable(launch?.vm) ||
    (status.phase === 'Failed' && ageMs(Date.parse(status.timeline?.at(-1)?.at ?? ''), deps.now()) > FAILED_PAUSE_MS);
  const isReady = ({ resource }: Row<'Machine'>): number => Number(resource.status.phase === 'Warm');
  const kept = idle
    .filter((each) => !isStale(each))
    .sort((a, b) => isReady(b) - isReady(a))
    .slice(0, wanted);

  const going = deletion?.force ? all.filter(({ resource }) => !resource.metadata.deletion?.force) : idle;
  for (const surplus of going.filter((each) => !kept.includes(each))) {
    await amend(deps, surplus, ({ resource: { metadata } }) => {
      metadata.deletionTimestamp ??= timestamp(deps);
      if (deletion?.force) metadata.deletion = { force: true };
      metadata.generation++;
    });
  }
  for (let count = kept.length; canLaunch && count < wanted; count++) {
    await commit<'Machine'>(deps, undefined, { resource: warmMachine(nodeClass, timestamp(deps)), private: {} });
  }
  const failed = kept.some(({ resource }) => resource.status.phase === 'Failed');
  return { count: all.length, next: failed ? again(FAILED_PAUSE_MS, 'a warm VM could not be made') : undefined };
}

const namePrefix = ({ metadata }: ProxmoxNodeClass): string =>
  `${withoutTrailing(metadata.name.slice(0, 40), '.-')}-warm-`;

function warmMachine(nodeClass: ProxmoxNodeClass, at: string): Machine {
  const uid = randomUUID();
  const owner = { kind: nodeClass.kind, name: nodeClass.metadata.name, uid: nodeClass.metadata.uid };
  return {
    apiVersion: NODEYARD_API,
    kind: 'Machine',
    metadata: { name: namePrefix(nodeClass) + uid.slice(0, 8), uid, generation: 1, creationTimestamp: at, owner },
    // A stopped clone that started with its host would run unseeded.
    spec: machineSpec.parse({ classRef: { name: owner.name }, startOnBoot: false }),
    status: { phase: 'Pending', timeline: [{ stage: 'queue', at }] },
  };
}
