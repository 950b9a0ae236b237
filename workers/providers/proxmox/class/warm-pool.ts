import { isDeepStrictEqual } from 'node:util';
import { classOptions } from '../../../../events/class-options.ts';
import type { ProxmoxNodeClass } from '../../../../events/resources.ts';
import { fieldsWith } from '../../../../shared/changes.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { amend, commit, timestamp } from '../../../../shared/commit.ts';
import { conditionOf, dropCondition, holds, isUnseen, setCondition } from '../../../../shared/conditions.ts';
import { classChanges } from '../../../../shared/providers/proxmox.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { VmIntent } from '../../../../shared/store/machine-state.ts';
import { findIn, type Index, machinesByOwner, type Row } from '../../../../shared/store/store.ts';
import { isSameSoftware } from '../../../wanted-software.ts';
import type { ProxmoxDeps } from '../deps.ts';
import {
  type BackOff,
  backOffOf,
  hasChangedSince,
  hasFailed,
  hasLostHost,
  isAway,
  NO_BACK_OFF,
  ownMachine,
  remove,
  stageTime,
} from './own-machines.ts';
import type { ClassPlan, Zone } from './resolve-class.ts';
import { FROM_STANDBY, planWarm, STANDBYS_USABLE, type WarmPlan } from './standby-plan.ts';

type MachineRow = Row<'Machine'>;

const PAUSE_AFTER_FAILURE = { firstMs: 60_000, longestMs: 3_600_000 };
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

interface ClassContext extends Pick<ClassPlan, 'zones' | 'unread'> {
  deps: ProxmoxDeps;
  nodeClass: ProxmoxNodeClass;
  /** Undefined while the class is being deleted, or while it is not known what kind of warm VM it wants. */
  plan: WarmPlan | undefined;
  /** The zones that are not cordoned. */
  open: Zone[];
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
  const { annotations, deletion, deletionTimestamp } = nodeClass.metadata;
  const wanted = deletionTimestamp ? 0 : classOptions(annotations).warm;
  const owned = await findIn(deps.store, machinesByOwner, nodeClass.metadata.uid);
  const all = owned.filter((row) => !row.private.bake);
  const idle = all.filter(({ resource, private: state }) => !resource.metadata.deletionTimestamp && !state.takenBy);

  const present = idle.find((each) => each.private.standby)?.private.standby;
  const plan = deletionTimestamp ? undefined : await planWarm(deps, nodeClass, zones, present);
  if (await hasChangedSince(deps, nodeClass)) return { count: all.length, next: again(0, 'the class has changed') };
  const cordons = await deps.store.names('Cordon');
  const open = zones.filter(({ region, host }) => !cordons.includes(`${region}/${host}`));
  const context = { deps, nodeClass, zones, unread, plan, open };
  const usable: MachineRow[] = [];
  for (const row of idle) if (!(await isOutdated(context, row))) usable.push(row);
  const isReady = ({ resource }: MachineRow): number => Number(resource.status.phase === 'Warm');
  usable.sort((a, b) => isReady(b) - isReady(a));
  // One on a host that is away stays, but another is made in its place.
  const away = usable.filter((row) => isAway(row) || isCutOff(context, row)).slice(0, wanted);
  const kept = usable.filter((row) => !away.includes(row)).slice(0, wanted);

  const surplus = (deletion?.force ? all : idle).filter((row) => !kept.includes(row) && !away.includes(row));
  for (const row of surplus) await remove(deps, row, deletion?.force);
  if (plan) await showStandbys(deps, nodeClass, plan, kept);
  if (open.length > 0 && kept.length < wanted) {
    if (!plan || owned.some((row) => isWorthWaitingFor(row, plan, zones)) || (await isMachineJoining(deps, nodeClass)))
      return { count: all.length, next: again(deps.proxmox.inventoryAge, 'it is not yet time for another standby') };
    const failures = Math.max(0, ...idle.map((row) => warmBackOff(context, row).failures));
    for (let count = kept.length; count < wanted; count++) await beginWarm(context, plan, failures);
  }
  const pauses = kept
    .filter(hasFailed)
    .map((row) => Math.max(0, (warmBackOff(context, row).retryAt ?? 0) - deps.now()));
  const next = pauses.length > 0 ? again(Math.min(...pauses), 'a warm VM could not be made') : undefined;
  return { count: all.length, next };
}

async function beginWarm(
  { deps, nodeClass }: ClassContext,
  { spec, standby }: WarmPlan,
  failures: number,
): Promise<void> {
  await commit<'Machine'>(deps, undefined, {
    resource: ownMachine(deps, nodeClass, { purpose: 'warm', spec }),
    private: { standby, warmOrder: { failures, classGeneration: nodeClass.metadata.generation } },
  });
}

/** Whether a warm VM is seen to be of no more use. While the class has nowhere to launch, it keeps what it has. */
async function isOutdated(context: ClassContext, row: MachineRow): Promise<boolean> {
  const { deps, nodeClass, zones, unread, plan, open } = context;
  const { resource, private: state } = row;
  if (plan && !isAsPlanned({ spec: resource.spec, standby: state.standby }, plan)) return true;
  if (holds(resource.status, 'Drifted') || (hasFailed(row) && !warmBackOff(context, row).retryAt)) return true;
  const vm = state.launch?.vm;
  if (!vm) return false;
  if (await hasLostHost(deps, row)) return true;
  const zone = zones.find(({ region, host }) => region === vm.region && host === vm.host);
  if (zone) return (open.length > 0 && !open.includes(zone)) || !isLikeFreshClone(vm, zone, nodeClass);
  return open.length > 0 && !isAway(row) && !unread.includes(`${vm.region}/${vm.host}`);
}

/** Whether its launch waits for a host that cannot be read. */
function isCutOff({ unread }: ClassContext, { resource: { status } }: MachineRow): boolean {
  return status.reason === 'Unreachable' && unread.includes(`${status.region}/${status.zone}`);
}

/** One that had come up before it failed begins a new series of failures. */
function warmBackOff({ deps, nodeClass }: ClassContext, row: MachineRow): BackOff {
  if (!hasFailed(row)) return NO_BACK_OFF;
  const { failures = 0, classGeneration = nodeClass.metadata.generation } = row.private.warmOrder ?? {};
  const attempt = { failures: stageTime(row, 'warm') ? 0 : failures, classGeneration };
  return backOffOf(deps, nodeClass, row, { ...attempt, ...PAUSE_AFTER_FAILURE });
}

/** A stopped clone has no size yet. */
function isAsPlanned({ spec, standby }: WarmPlan, plan: WarmPlan): boolean {
  if (!standby || !plan.standby) return standby === plan.standby;
  const isSameSize =
    spec.instanceType === plan.spec.instanceType && isDeepStrictEqual(spec.resources, plan.spec.resources);
  return isSameSize && isSameSoftware(standby, plan.standby) && standby.sandboxImage === plan.standby.sandboxImage;
}

/**
 * Whether new standbys wait for this bake, which would outdate them. So that one host cannot hold up the others for
 * long, they wait only for its first attempt, and not while it lacks a place or its host is away.
 */
function isWorthWaitingFor(
  { resource: { status }, private: state }: MachineRow,
  plan: WarmPlan,
  zones: Zone[],
): boolean {
  if (!state.bake || !isSameSoftware(state.bake.software, plan.standby) || state.bakeOrder?.failures) return false;
  if (!state.launch) return status.phase === 'Pending' && (status.reason ?? 'Queued') === 'Queued';
  const isInZone = zones.some(({ region, host }) => region === status.region && host === status.zone);
  return isInZone && !isUnseen(status) && ['Pending', 'Launching', 'Baking'].includes(status.phase ?? '');
}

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
