import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { classOptions } from '../../../../events/class-options.ts';
import type { MachineSpec } from '../../../../events/machine.ts';
import { type Machine, NODEYARD_API, type ProxmoxNodeClass } from '../../../../events/resources.ts';
import { withoutTrailing } from '../../../../events/text.ts';
import { doubled } from '../../../../shared/back-off.ts';
import { fieldsWith } from '../../../../shared/changes.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { amend, commit, timestamp } from '../../../../shared/commit.ts';
import { conditionOf, dropCondition, holds, isUnseen, setCondition } from '../../../../shared/conditions.ts';
import { classChanges } from '../../../../shared/providers/proxmox.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { VmIntent } from '../../../../shared/store/machine-state.ts';
import { findIn, type Index, machinesByOwner, type Row } from '../../../../shared/store/store.ts';
import { isSameSoftware } from '../../../wanted-software.ts';
import { type ProxmoxDeps, regionNamed } from '../deps.ts';
import { hasLeft } from '../hosts.ts';
import type { ClassPlan, Zone } from './resolve-class.ts';
import { FROM_STANDBY, planWarm, STANDBYS_USABLE, type WarmPlan } from './standby-plan.ts';

type MachineRow = Row<'Machine'>;

// A class whose clones fail must not hammer its storage.
const FIRST_PAUSE_MS = 60_000;
const LONGEST_PAUSE_MS = 3_600_000;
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
  { zones, unread }: Pick<ClassPlan, 'zones' | 'unread'>,
): Promise<{ count: number; next: Outcome }> {
  const { annotations, deletion, deletionTimestamp, generation } = nodeClass.metadata;
  const wanted = deletionTimestamp ? 0 : classOptions(annotations).warm;
  const owned = await findIn(deps.store, machinesByOwner, nodeClass.metadata.uid);
  const all = owned.filter((row) => !row.private.bake);
  const idle = all.filter(({ resource, private: state }) => !resource.metadata.deletionTimestamp && !state.takenBy);

  const present = idle.find((each) => each.private.standby)?.private.standby;
  const plan = deletionTimestamp ? undefined : await planWarm(deps, nodeClass, zones, present);
  const cordons = new Set(await deps.store.names('Cordon'));
  const isCordoned = ({ region, host }: Zone): boolean => cordons.has(`${region}/${host}`);
  const canLaunch = !zones.every(isCordoned);
  async function isUnusable(row: MachineRow): Promise<boolean> {
    const vm = row.private.launch?.vm;
    if (!vm) return false;
    if (isAway(row) && (await hasLeft(regionNamed(deps, vm.region), vm.host).catch(() => false))) return true;
    const zone = zones.find(({ region, host }) => region === vm.region && host === vm.host);
    if (zone) return (canLaunch && isCordoned(zone)) || !isLikeFreshClone(vm, zone, nodeClass);
    return canLaunch && !isAway(row) && !unread.includes(`${vm.region}/${vm.host}`);
  }
  const isStale = (row: MachineRow): boolean =>
    (plan && !isAsPlanned({ spec: row.resource.spec, standby: row.private.standby }, plan)) ||
    holds(row.resource.status, 'Drifted') ||
    setbackOf(deps, nodeClass, row)?.leftMs === 0;
  const usable: MachineRow[] = [];
  for (const row of idle) if (!isStale(row) && !(await isUnusable(row))) usable.push(row);
  const isReady = ({ resource }: MachineRow): number => Number(resource.status.phase === 'Warm');
  usable.sort((a, b) => isReady(b) - isReady(a));
  // One on a host that is away stays, but another is made in its place.
  const away = usable.filter(isAway).slice(0, wanted);
  const kept = usable.filter((row) => !away.includes(row)).slice(0, wanted);

  const going = deletion?.force ? all.filter(({ resource }) => !resource.metadata.deletion?.force) : idle;
  for (const surplus of going.filter((each) => !kept.includes(each) && !away.includes(each))) {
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
    const failures = Math.max(0, ...idle.map((row) => setbackOf(deps, nodeClass, row)?.failures ?? 0));
    const state = { standby: plan.standby, warmOrder: { failures, classGeneration: generation } };
    for (let count = kept.length; count < wanted; count++) {
      const resource = warmMachine(nodeClass, plan.spec, timestamp(deps));
      await commit<'Machine'>(deps, undefined, { resource, private: state });
    }
  }
  const pauses = kept.flatMap((row) => setbackOf(deps, nodeClass, row)?.leftMs ?? []);
  const next = pauses.length > 0 ? again(Math.min(...pauses), 'a warm VM could not be made') : undefined;
  return { count: all.length, next };
}

const isAway = ({ resource, private: { launch } }: MachineRow): boolean =>
  Boolean(launch?.vm) && isUnseen(resource.status);

/** A failed warm VM keeps its place for a pause, which doubles with each failure in a row. A change of the class ends it. */
function setbackOf({ now }: ProxmoxDeps, { metadata }: ProxmoxNodeClass, { resource, private: state }: MachineRow) {
  const { phase, timeline = [] } = resource.status;
  if (phase !== 'Failed') return undefined;
  const { failures = 0, classGeneration = metadata.generation } = state.warmOrder ?? {};
  if (classGeneration !== metadata.generation) return { failures: 0, leftMs: 0 };
  const earlier = timeline.some(({ stage }) => stage === 'warm') ? 0 : failures;
  const pauseMs = doubled(FIRST_PAUSE_MS, earlier, LONGEST_PAUSE_MS);
  const failedForMs = ageMs(Date.parse(timeline.at(-1)?.at ?? ''), now());
  return { failures: earlier + 1, leftMs: Math.max(0, pauseMs - failedForMs) };
}

/** A stopped clone has no size yet. */
function isAsPlanned({ spec, standby }: WarmPlan, plan: WarmPlan): boolean {
  if (!standby || !plan.standby) return standby === plan.standby;
  const isSameSize =
    spec.instanceType === plan.spec.instanceType && isDeepStrictEqual(spec.resources, plan.spec.resources);
  return isSameSize && isSameSoftware(standby, plan.standby) && standby.sandboxImage === plan.standby.sandboxImage;
}

/** A standby that was made now would be replaced as soon as this bake is done. */
const isBaking = ({ resource, private: { bake } }: MachineRow, { standby }: WarmPlan): boolean =>
  Boolean(bake) &&
  !isUnseen(resource.status) &&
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
async function showStandbys(deps: ProxmoxDeps, nodeClass: ProxmoxNodeClass, plan: WarmPlan, kept: MachineRow[]) {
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
