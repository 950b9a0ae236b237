import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { classOptions } from '../../../../events/class-options.ts';
import type { MachineSpec } from '../../../../events/machine.ts';
import { type Machine, NODEYARD_API, type ProxmoxNodeClass } from '../../../../events/resources.ts';
import { withoutTrailing } from '../../../../events/text.ts';
import { fieldsWith } from '../../../../shared/changes.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { amend, commit, timestamp } from '../../../../shared/commit.ts';
import { conditionOf, dropCondition, holds, setCondition } from '../../../../shared/conditions.ts';
import { classChanges } from '../../../../shared/providers/proxmox.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { VmIntent } from '../../../../shared/store/machine-state.ts';
import { findIn, type Index, machinesByOwner, type Row } from '../../../../shared/store/store.ts';
import { isSameSoftware } from '../../../wanted-software.ts';
import type { ProxmoxDeps } from '../deps.ts';
import type { Zone } from './resolve-class.ts';
import { FROM_STANDBY, planWarm, STANDBYS_USABLE, type WarmPlan } from './standby-plan.ts';

// A class whose clones fail must not hammer its storage.
const FAILED_PAUSE_MS = 60_000;
/** A Machine that takes longer than this from its standby to Ready waits for something other than its host. */
const JOINING_MS = 3 * 60_000;

/** By class, the Machines that got a standby and are not Ready yet. */
const joiningFromStandby: Index<'Machine'> = {
  kind: 'Machine',
  groupOf({ resource: { metadata, spec, status }, private: { launch, failure } }) {
    const isOver = launch?.initialized || launch?.abandoned || failure || metadata.deletionTimestamp;
    return holds(status, FROM_STANDBY) && !isOver ? spec.classRef.name : undefined;
  },
};

/** Whether a clone made in its zone now would be the same. The digest shows edits to the template that are no drift. */
export function isLikeFreshClone({ source, class: was }: VmIntent, zone: Zone, { spec }: ProxmoxNodeClass): boolean {
  // A backup locks the template, which gives it another digest for that time.
  const isUnedited = Boolean(zone.template.lock) || source?.digest === zone.digest;
  const isCurrent = source?.imageID === zone.imageID && isUnedited && source.linked === zone.linked;
  return isCurrent && fieldsWith(classChanges(was, spec), 'replace').length === 0;
}

/**
 * Keeps as many warm VMs as the class's annotation asks for, in the `zones` where it can launch. Returns how many
 * records there are, leaving ones too.
 */
export async function keepWarm(
  deps: ProxmoxDeps,
  nodeClass: ProxmoxNodeClass,
  zones: Zone[],
): Promise<{ count: number; next: Outcome }> {
  const { annotations, deletion, deletionTimestamp } = nodeClass.metadata;
  const wanted = deletionTimestamp ? 0 : classOptions(annotations).warm;
  const owned = await findIn(deps.store, machinesByOwner, nodeClass.metadata.uid);
  const all = owned.filter((row) => !row.private.bake);
  const idle = all.filter(({ resource, private: state }) => !resource.metadata.deletionTimestamp && !state.takenBy);

  const present = idle.find((each) => each.private.standby)?.private.standby;
  const plan = deletionTimestamp ? undefined : await planWarm(deps, nodeClass, zones, present);
  const cordons = new Set(await deps.store.names('Cordon'));
  const isCordoned = ({ region, host }: Zone): boolean => cordons.has(`${region}/${host}`);
  const canLaunch = !zones.every(isCordoned);
  function isUnusable(vm: VmIntent | undefined): boolean {
    const zone = zones.find(({ region, host }) => region === vm?.region && host === vm.host);
    return Boolean(vm && zone && ((canLaunch && isCordoned(zone)) || !isLikeFreshClone(vm, zone, nodeClass)));
  }
  const isStale = ({ resource: { spec, status }, private: { launch, standby } }: Row<'Machine'>): boolean =>
    (plan && !isAsPlanned({ spec, standby }, plan)) ||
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
  if (plan) await showStandbys(deps, nodeClass, plan, kept);
  if (canLaunch && kept.length < wanted) {
    if (!plan || owned.some((row) => isBaking(row, plan)) || (await isMachineJoining(deps, nodeClass)))
      return { count: all.length, next: again(deps.proxmox.inventoryAge, 'it is not yet time for another standby') };
    for (let count = kept.length; count < wanted; count++) {
      const resource = warmMachine(nodeClass, plan.spec, timestamp(deps));
      await commit<'Machine'>(deps, undefined, { resource, private: plan.standby ? { standby: plan.standby } : {} });
    }
  }
  const failed = kept.some(({ resource }) => resource.status.phase === 'Failed');
  return { count: all.length, next: failed ? again(FAILED_PAUSE_MS, 'a warm VM could not be made') : undefined };
}

/** A stopped clone has no size yet. */
function isAsPlanned({ spec, standby }: WarmPlan, plan: WarmPlan): boolean {
  if (!standby || !plan.standby) return standby === plan.standby;
  const isSameSize =
    spec.instanceType === plan.spec.instanceType && isDeepStrictEqual(spec.resources, plan.spec.resources);
  return isSameSize && isSameSoftware(standby, plan.standby) && standby.sandboxImage === plan.standby.sandboxImage;
}

/** A standby that was made now would be replaced as soon as this bake is done. */
const isBaking = ({ resource, private: { bake } }: Row<'Machine'>, { standby }: WarmPlan): boolean =>
  Boolean(bake) &&
  isSameSoftware(bake?.software, standby) &&
  ['Pending', 'Launching', 'Baking'].includes(resource.status.phase ?? '');

/** To clone and boot the next standby would slow down the Machine that has just taken one. */
async function isMachineJoining({ store, now }: ProxmoxDeps, { metadata }: ProxmoxNodeClass): Promise<boolean> {
  return (await findIn(store, joiningFromStandby, metadata.name)).some(({ resource }) => {
    const takenAt = Date.parse(conditionOf(resource.status, FROM_STANDBY)?.lastTransitionTime ?? '');
    return ageMs(takenAt, now()) < JOINING_MS;
  });
}

/** Owns the condition StandbysUsable. A failure shows until a standby has come up. */
async function showStandbys(deps: ProxmoxDeps, nodeClass: ProxmoxNodeClass, plan: WarmPlan, kept: Row<'Machine'>[]) {
  const row = await deps.store.get('ProxmoxNodeClass', nodeClass.metadata.name);
  const inPhase = (phase: string) => kept.find(({ resource }) => resource.status.phase === phase)?.resource.status;
  const shown = conditionOf(nodeClass.status, STANDBYS_USABLE);
  const failure = inPhase('Failed') ?? (shown?.reason === 'StandbyFailed' ? shown : undefined);
  const problem = plan.misfit
    ? { ...plan.misfit, message: `its warm VMs stay stopped, since ${plan.misfit.message}` }
    : failure && !inPhase('Warm') && { reason: 'StandbyFailed', message: failure.message ?? '' };
  const usable = { reason: STANDBYS_USABLE, message: `they run Kubernetes ${plan.standby?.version}` };
  const condition = { type: STANDBYS_USABLE, holds: !problem, ...(problem || usable) };
  if (!row) return;
  await amend(deps, row, ({ resource: { status } }) => {
    if (plan.standby || plan.misfit) setCondition(status, condition, timestamp(deps));
    else dropCondition(status, STANDBYS_USABLE);
  });
}

const namePrefix = ({ metadata }: ProxmoxNodeClass): string =>
  `${withoutTrailing(metadata.name.slice(0, 40), '.-')}-warm-`;

function warmMachine(nodeClass: ProxmoxNodeClass, spec: MachineSpec, at: string): Machine {
  const uid = randomUUID();
  const owner = { kind: nodeClass.kind, name: nodeClass.metadata.name, uid: nodeClass.metadata.uid };
  return {
    apiVersion: NODEYARD_API,
    kind: 'Machine',
    metadata: { name: namePrefix(nodeClass) + uid.slice(0, 8), uid, generation: 1, creationTimestamp: at, owner },
    spec,
    status: { phase: 'Pending', timeline: [{ stage: 'queue', at }] },
  };
}
