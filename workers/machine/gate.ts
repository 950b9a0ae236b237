// Every drain, stop and destroy passes here. A provider needs a Permit for them, and only this file can make one.

import type { MachineStatus } from '../../events/machine.ts';
import { isBake } from '../../shared/bakes.ts';
import { ageMs, monotonicNow } from '../../shared/clock.ts';
import type { Ports } from '../../shared/commit.ts';
import { amend } from '../../shared/commit.ts';
import type { KubeClient } from '../../shared/kubernetes/client.ts';
import type { Logger } from '../../shared/logger.ts';
import { isSurge } from '../../shared/pool/turn.ts';
import type { Cause, Disruption } from '../../shared/store/machine-state.ts';
import type { Tombstone } from '../../shared/store/records.ts';
import type { Row } from '../../shared/store/store.ts';
import type { KubeNode } from '../cluster.ts';
import { nodePath } from '../cluster.ts';
import { type DrainProgress, drainStep } from '../kubernetes/drain.ts';
import type { DrainOptions } from '../kubernetes/drain-plan.ts';
import { Held } from '../providers/errors.ts';
import type { MarkedResource, Permit } from '../providers/provider.ts';
import { providerOf } from '../providers/provider.ts';
import type { MachineDraft } from '../providers/run.ts';
import { draftOf, isWarm, showCondition } from '../providers/run.ts';
import { hasExpired } from './expiry.ts';
import { isOurNode, readOurNode, requireSameCluster } from './node.ts';
import type { MachineRun, RunDeps } from './run.ts';
import { update } from './update.ts';

/** How often a long drain checks that its policy still has the budget and a successor. */
const RECHECK_MS = 30_000;
/** A look that is younger than this is not repeated right before the stop. */
const FRESH_MS = 1000;
/** A stop that was asked for may take this long. An instance that runs after that was not stopped. */
const STOPPING_MS = 5 * 60_000;

/** The cause of a drain, stop or destroy no longer holds, so the instance goes back into service. */
export class CalledOff extends Error {
  /** The instance was seen to have started, which the record may not know. */
  readonly hasRun: boolean;

  constructor(message: string, { hasRun = false }: { hasRun?: boolean } = {}) {
    super(message);
    this.hasRun = hasRun;
  }
}

export interface DrainPermit extends Permit {
  /** One round of evictions from a Node that the caller has cordoned. */
  drain(kube: KubeClient, nodeName: string, options: DrainOptions): Promise<DrainProgress>;
}

/** The one place where a Permit is made. */
function issue(cause: Cause, recheck = async (_isRunning: boolean): Promise<void> => {}): DrainPermit {
  const permit: Pick<DrainPermit, 'cause' | 'use' | 'drain'> = {
    cause,
    use: ({ isRunning }) => recheck(isRunning),
    drain: drainStep,
  };
  return permit as DrainPermit;
}

function describeCause(cause: Cause): string {
  switch (cause.type) {
    case 'Request':
      return `${cause.verb} was requested${cause.requestId ? ` (request ${cause.requestId})` : ''}`;
    case 'Policy':
      return `its owner's policy asks for it (${cause.policy})`;
    case 'FailedLaunch':
      return `its launch failed (${cause.reason})`;
  }
}

const BAKE: Cause = { type: 'Policy', policy: 'Bake' };

/** What a Machine's record gives as the cause. That is only a reason to look. */
function storedCause(run: MachineRun): Cause {
  const { machine, state, launch } = run;
  const { deletionTimestamp, requestId, owner } = machine.metadata;
  const recorded = launch.disruption?.cause;
  if (deletionTimestamp) {
    if (isWarm(machine)) return { type: 'Policy', policy: 'WarmPool' };
    if (isBake(machine)) return BAKE;
    if (!owner && hasExpired(run)) return { type: 'Policy', policy: 'Expiry' };
    if (isSurge(machine)) return { type: 'Policy', policy: 'Surge' };
    if (['NodeClaim', 'Cluster'].includes(owner?.kind ?? '') && recorded?.type === 'Policy') return recorded;
    return { type: 'Request', verb: 'delete', requestId };
  }
  if (state.failure) return { type: 'FailedLaunch', reason: state.failure.reason };
  if (recorded) return recorded;
  // A record of format 1 may have only the words.
  if (!launch.abandoned) return { type: 'Request', verb: 'reboot', requestId };
  const wasAsked = ['replacing the instance', 'trying again'].includes(launch.abandoned);
  return wasAsked ? { type: 'Request', verb: 'replace', requestId } : { type: 'FailedLaunch', reason: 'Relaunch' };
}

const note = (run: MachineRun, changes: Partial<Disruption>): Promise<void> =>
  run.save(({ launch }) => Object.assign(launch.disruption ?? {}, changes));

/** Whether the stop has been sent and has taken effect, or still may. From then on it is not called off. */
async function isPastStop(run: MachineRun): Promise<boolean> {
  const { stoppedAt } = run.launch.disruption ?? {};
  if (stoppedAt === undefined) return false;
  if (ageMs(stoppedAt, run.now) < STOPPING_MS) return true;
  const found = await run.provider.inspect(run, 'direct');
  if (found.state === 'unknown') throw new Held('Unreachable', found.message);
  if (found.state !== 'present' || found.problem) return true;
  return drainAgain(run);
}

/** Since it was drained, the Node has been back in service, so it may have pods again. */
async function drainAgain(run: MachineRun): Promise<never> {
  await run.save(({ launch }) => {
    Object.assign(launch.disruption ?? {}, { stoppedAt: undefined, reviewedAt: undefined });
    launch.removal = undefined;
    if (launch.reboot) launch.reboot.step = 'drain';
  });
  throw new Held('Draining', 'the instance still runs, so its removal starts again', 0);
}

/**
 * Asks the instance and its cluster whether the launch has really failed, and throws `CalledOff` if it has not. The
 * record may be old: nodeyard may have been stopped, frozen or restored since it was written.
 */
export async function confirmFailure(run: MachineRun, reason: string): Promise<void> {
  const found = await run.provider.inspect(run, 'direct');
  if (found.state === 'unknown') throw new Held('Unreachable', found.message);
  if (found.state !== 'present') return;

  const { joined, initialized, startedAt, hostname } = run.launch;
  const hasRun = { hasRun: true };
  if (joined || initialized) throw new CalledOff('its instance has worked, and is still there', hasRun);
  const node = await run.cluster?.kube.get<KubeNode>(nodePath(hostname));
  // Before the start, a Node with no evidence either way cannot be this launch's.
  if (node && (isOurNode(run, node) ?? Boolean(startedAt))) throw new CalledOff('its Node has registered', hasRun);
  if (reason === 'InstanceGone') throw new CalledOff('its instance is there after all');
  // A bake serves nobody while it runs.
  if (found.problem || isBake(run.machine)) return;
  if (reason === 'StandbyTimeout' && (await run.provider.askStandby?.(run, true)) !== 'waits') return;

  if (!startedAt || !['JoinTimeout', 'AgentTimeout'].includes(reason)) throw new CalledOff('its instance runs', hasRun);
  const answer = reason === 'AgentTimeout' ? await run.provider.askGuest?.(run) : 'silent';
  if (answer === 'unasked') throw new Held('WaitingForAgent', 'waiting to ask the guest agent once more', 1000);
  if (answer !== 'silent') throw new CalledOff('its guest agent answers');
}

async function checkPolicy(run: MachineRun, isFinal: boolean): Promise<void> {
  const { reviewedAt } = run.launch.disruption ?? {};
  const isDue = isFinal || reviewedAt === undefined || ageMs(reviewedAt, run.now) > RECHECK_MS;
  const found = isDue ? await run.provider.inspect(run, 'direct') : undefined;
  if (found?.state === 'absent' || found?.state === 'broken') return;
  if (found?.state === 'unknown') throw new CalledOff(found.message);
  await update(run);
  const wanter = (run.launch.reboot?.forMove && run.provider.move) || run.owner;
  const objection = (await wanter.withdraws(run)) ?? (isDue ? await run.owner.objects(run) : undefined);
  if (objection) throw new CalledOff(objection);
  if (isDue) await note(run, { reviewedAt: run.now });
}

/** `protect` keeps an instance that has run. It does not forbid a reboot, which loses nothing. */
async function checkProtection(run: MachineRun): Promise<void> {
  const { machine, state, launch } = run;
  const isDestroyed = machine.metadata.deletionTimestamp || state.failure || launch.abandoned;
  if (!machine.spec.protect || !isDestroyed) return;
  const found = await run.provider.inspect(run, 'direct');
  if (found.state === 'unknown') throw new Held('Unreachable', found.message);
  if (found.state === 'absent' || (!launch.startedAt && (found.state === 'broken' || found.problem))) return;
  const message = 'it is protected. To let its instance go, apply it with protect: false.';
  throw machine.metadata.deletionTimestamp || state.failure ? new Held('Protected', message) : new CalledOff(message);
}

/** Throws unless the cause holds now. `isFinal` is the last look before the stop. */
async function check(run: MachineRun, cause: Cause, isFinal: boolean): Promise<void> {
  const { deletionTimestamp, deletion } = run.machine.metadata;
  if (!deletion?.force) await requireSameCluster(run);
  if (run.launch.removal === 'destroyed' || run.launch.hasLeftEtcd) return;
  if (!deletionTimestamp && (await isPastStop(run))) return;
  const { removal, reboot, disruption } = run.launch;
  const wasDrained = disruption?.cordoned && !disruption.stoppedAt && (removal || reboot?.step === 'stop');
  const node = wasDrained && !deletion?.force ? await readOurNode(run) : undefined;
  if (node && !node.spec?.unschedulable) await drainAgain(run);
  await checkCause(run, cause, isFinal);
}

/**
 * An instance runs although its stop was tried. Another try needs the cause as the first did. But the first may yet
 * take effect, so the instance goes back into service only once that can be ruled out.
 */
async function checkRepeatedStop(run: MachineRun, cause: Cause): Promise<void> {
  try {
    await checkCause(run, cause, false);
  } catch (error) {
    if (!(error instanceof CalledOff)) throw error;
    const minutes = STOPPING_MS / 60_000;
    throw new Held(
      'StopWithdrawn',
      `the instance stays, unless a stop that was already sent takes effect within ${minutes} minutes: ${error.message}`,
    );
  }
}

async function checkCause(run: MachineRun, cause: Cause, isFinal: boolean): Promise<void> {
  const { deletionTimestamp, deletion } = run.machine.metadata;
  if (cause.type === 'FailedLaunch') await confirmFailure(run, cause.reason);
  if (cause.type === 'Request' && !deletionTimestamp && run.launch.disruption?.withdrawn) {
    throw new CalledOff('the request was cancelled');
  }
  // A record from a backup may not know of the instance that the request is to remove.
  if (cause.type === 'Request' && !run.launch.startedAt && !deletion?.force) await run.provider.inspect(run, 'direct');
  if (!deletion?.force) await checkProtection(run);
  if (cause.type === 'Policy' && !deletionTimestamp) await checkPolicy(run, isFinal);
}

const isRecorded = ({ conditions }: MachineStatus, cause: Cause): boolean =>
  Boolean(conditions?.some(({ type, message }) => type === 'Disrupting' && message === describeCause(cause)));

function recordCause(cause: Cause, draft: MachineDraft): void {
  draft.launch.disruption = { ...draft.launch.disruption, cause };
  showCondition({ type: 'Disrupting', holds: true, reason: cause.type, message: describeCause(cause) })(draft);
}

const logCause = (log: Logger, cause: Cause, fields: object): void =>
  log.info({ ...fields, cause }, `the instance may be taken out of service: ${describeCause(cause)}`);

/**
 * Lets one run drain, stop or destroy its launch's instance. It throws `CalledOff` if the cause no longer holds, and
 * `Held` if there is no telling. A permit is never stored, so each run passes anew.
 */
export async function passGate(run: MachineRun): Promise<DrainPermit> {
  const cause = storedCause(run);
  const checkedAt = monotonicNow();
  const { reviewedAt } = run.launch.disruption ?? {};
  await check(run, cause, false);
  if (!isRecorded(run.status, cause)) {
    await run.controlPlane?.checkQuorum(run);
    await run.save((draft) => recordCause(cause, draft));
    logCause(run.log, cause, { launch: run.launch.id });
  }
  const wasThorough = cause.type !== 'Policy' || run.launch.disruption?.reviewedAt !== reviewedAt;

  return issue(cause, async (isRunning) => {
    if (isRunning && run.launch.disruption?.stoppedAt !== undefined) await checkRepeatedStop(run, cause);
    const isFresh = wasThorough && monotonicNow() - checkedAt < FRESH_MS;
    // An instance whose launch failed before its start was not expected to run.
    if (!isFresh || (isRunning && !run.launch.startedAt)) await check(run, cause, true);
    await run.controlPlane?.standDown(run);
    await note(run, { stoppedAt: run.launch.disruption?.stoppedAt ?? run.now });
  });
}

/** Lets a bake be shut down. The cause is its guest's own report, which the run has just read. */
export function passGateForBake(run: MachineRun): Permit {
  if (!isBake(run.machine) || run.launch.bakeStep !== 'reported') throw new Error('it is no bake that is done');
  return issue(BAKE);
}

/** Lets a NodeClaim drain its Node. The cause is the claim's deletion, which Kubernetes cannot take back. */
export async function passGateForClaim(
  ports: Ports,
  cause: Cause,
  machine: Row<'Machine'> | undefined,
): Promise<{ permit: DrainPermit; machine: Row<'Machine'> | undefined }> {
  const launch = machine?.private.launch;
  if (!launch || machine.resource.metadata.deletionTimestamp || isRecorded(machine.resource.status, cause)) {
    return { permit: issue(cause), machine };
  }
  const saved = await amend(ports, machine, (copy) => recordCause(cause, draftOf(copy, ports.now())));
  logCause(ports.log, cause, { machine: machine.resource.metadata.name, launch: launch.id });
  return { permit: issue(cause), machine: saved };
}

/** A Node may report for this long after its instance was destroyed, by a request that was already under way. */
const LATE_REPORT_MS = 60_000;

/**
 * What the sweep does about something that carries our installation id. A missing record proves nothing, so only a
 * tombstone, or a launch that is known to be done with its seed, lets anything be removed.
 */
export function passGateForLeftover(
  resource: Pick<MarkedResource, 'id' | 'type' | 'launch' | 'isConfigured' | 'reportedAt'>,
  { machine, tombstones }: { machine: Row<'Machine'> | undefined; tombstones: Tombstone[] },
  { log, providers }: Pick<RunDeps, 'log' | 'providers'>,
): Permit | 'keep' | 'stray' {
  const neverRan = issue({ type: 'FailedLaunch', reason: 'Leftover' }, async (isRunning) => {
    if (isRunning) throw new Error('it is running, and nobody asked for its removal');
  });
  const launch = machine?.private.launch;
  if (machine && launch?.id === resource.launch) {
    // A launch that was found again after a restore counts as adopted, and its seed may still be attached.
    const { isAdopted } = providerOf(providers, machine).describe(launch);
    const isLateSeed = resource.type === 'token' || (resource.type === 'iso' && !isAdopted);
    return launch.unseeded && isLateSeed ? neverRan : 'keep';
  }
  if (tombstones.some(({ kept }) => kept)) return 'stray';
  const isRequested = ({ complete, unused, launch: named = resource.launch }: Tombstone): boolean =>
    !complete && !unused && named === resource.launch;
  const isLeftover = ({ at, unused }: Tombstone): boolean =>
    unused || !(resource.isConfigured || (resource.reportedAt ?? 0) > Date.parse(at) + LATE_REPORT_MS);
  const permit = tombstones.some(isRequested)
    ? issue({ type: 'Request', verb: 'delete' })
    : tombstones.some(isLeftover) && neverRan;
  if (!permit) return 'stray';
  log.info({ id: resource.id, cause: permit.cause }, `a leftover may be removed: ${describeCause(permit.cause)}`);
  return permit;
}
