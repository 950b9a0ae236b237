// One round of keeping a control plane that has been founded: look, decide, take one step, and show it.

import pTimeout from 'p-timeout';
import type { ClusterPhase, ClusterStatus } from '../../events/cluster.ts';
import { compareVersions } from '../../events/kubernetes-version.ts';
import { wake } from '../../shared/commit.ts';
import { holds } from '../../shared/conditions.ts';
import type { ClusterKeys } from '../../shared/pki.ts';
import { again, type Outcome } from '../../shared/queue/queue.ts';
import { type Key, keyOf } from '../../shared/store/records.ts';
import { findIn, machinesByOwner } from '../../shared/store/store.ts';
import { everyOf } from '../../shared/wakes.ts';
import type { Cluster } from '../cluster.ts';
import { applyAddons } from './addons.ts';
import { takeSnapshot, untilSnapshotMs } from './backup.ts';
import { beginRestore, restoreObjection } from './bring-up.ts';
import { type ControlPlaneFacts, decide, type MemberFacts, type Step } from './decide.ts';
import { removeMember } from './etcd.ts';
import { forgetFormerEtcdPods, forgetStaleNodes } from './former-members.ts';
import { addMember, recallMembers, retireMember, updateMembers } from './membership.ts';
import { observe } from './observe.ts';
import { type ClusterEdit, type ClusterRun, report, type Summary, showCondition } from './run.ts';
import { prepareUpgrade, upgradeAddons } from './upgrade-steps.ts';

/** A process that has just connected waits this long for its first list of Nodes. */
const FIRST_LIST_MS = 5000;

export async function keep(run: ClusterRun, api: Cluster, keys: ClusterKeys): Promise<Outcome> {
  await pTimeout(api.nodes.ready, { milliseconds: FIRST_LIST_MS, message: false });
  if ((await recallMembers(run, api)) || (await updateMembers(run))) return again(0, 'its members have changed');
  const { facts, histories } = await observe(run, api, keys);
  if (await hasMovedOn(run)) return again(0, 'its members have changed');
  await run.save(({ private: state }) => {
    const hasJoined = facts.members.some(({ name, state: now }) => now === 'up' && !state.members?.[name]?.hasServed);
    Object.assign(state, { members: histories }, hasJoined && { failedJoins: undefined });
  });
  const { wantsRestore } = run.state;
  if (wantsRestore) return beginRestore(run, wantsRestore, keys, await restoreObjection(run, facts));

  const step = decide(facts);
  const isAvailable = step.phase !== 'Unavailable';
  if (isAvailable) await forgetStaleNodes(run, api, facts);
  const held = await carryOut(run, { api, keys, facts }, step);
  // The network plug-in comes after the step, so that a slow download delays no repair.
  const addonFault = isAvailable ? await applyAddons(run, api.kube) : undefined;
  // The first snapshot waits until the cluster has been built.
  const isBuilt = step.phase !== 'Progressing' || run.row.resource.status.snapshots?.length;
  if (run.state.wantsSnapshot) await takeSnapshot(run, facts.view, keys, 'on request');
  else if (isAvailable && isBuilt && untilSnapshotMs(run) <= 0) await takeSnapshot(run, facts.view, keys, '');

  const summary = held ?? (step.action === 'settle' ? settledSummary(run, facts, addonFault) : step);
  const outcome = await report(run, { ...summary, phase: phaseOf(run, summary.phase) }, showFacts(run, facts, step));
  const dueInMs = untilSnapshotMs(run);
  return outcome && dueInMs > 0 && dueInMs < outcome.afterMs ? again(dueInMs, 'a snapshot is due') : outcome;
}

/** A look takes seconds, in which a member may have come or gone. Its etcd member would then pass for a stranger. */
async function hasMovedOn({ deps, row, members }: ClusterRun): Promise<boolean> {
  const milestones = (rows: typeof members): string =>
    JSON.stringify(
      rows.map(({ resource: { metadata }, private: { launch, failure } }) => [
        metadata.uid,
        metadata.generation,
        [launch?.id, launch?.startedAt, launch?.hasLeftEtcd, failure?.reason],
      ]),
    );
  return milestones(members) !== milestones(await findIn(deps.store, machinesByOwner, row.resource.metadata.uid));
}

interface Scene {
  api: Cluster;
  keys: ClusterKeys;
  facts: ControlPlaneFacts;
}

/** Takes the step. Gives what to show in its place, if it has to wait. */
async function carryOut(run: ClusterRun, scene: Scene, step: Step): Promise<Summary | undefined> {
  const { api, keys, facts } = scene;
  switch (step.action) {
    case 'wait':
      return undefined;
    case 'add':
      if (await awaitsDriftMarks(run, facts)) return step;
      await forgetFormerEtcdPods(run, api, facts);
      return addMember(run, facts.joinVersion, step.message).then(() => undefined);
    case 'retire':
      return retire(run, facts, step.member, step).then(() => undefined);
    case 'evict':
      await run.intend(undefined, { type: 'Removing', message: step.message });
      return facts.view && removeMember(facts.view, step.entry.id, keys).then(() => undefined);
    case 'prepare':
      return prepare(run, scene);
    case 'settle':
      return finishUpgrade(run, api, facts).then(() => undefined);
  }
}

/** Placement spreads new members among those that have not drifted, so the outdated ones must show it first. */
async function awaitsDriftMarks(run: ClusterRun, { members }: ControlPlaneFacts): Promise<boolean> {
  const unmarked = run.members.filter(({ resource: { metadata, status } }) => {
    const member = members.find(({ name }) => name === metadata.name);
    const isMarked = holds(status, 'Drifted') || holds(status, 'RebootRequired');
    return (
      member?.outdated && member.state === 'up' && status.phase === 'Ready' && status.reason === 'Ready' && !isMarked
    );
  });
  await wake(
    run.deps,
    unmarked.map(({ resource }) => keyOf(resource)),
  );
  return unmarked.length > 0;
}

async function retire(
  run: ClusterRun,
  facts: ControlPlaneFacts,
  member: MemberFacts,
  step: { policy: string; message: string },
) {
  const row = run.members.find(({ resource }) => resource.metadata.name === member.name);
  if (!row) return;
  const { policy, message } = step;
  const isFailedJoin = policy === 'Repair' && !member.hasServed;
  const failedJoins = { count: facts.failedJoins + 1, generation: run.row.resource.metadata.generation };
  await run.intend((draft) => isFailedJoin && Object.assign(draft.private, { failedJoins }), {
    type: 'Removing',
    message,
  });
  run.log.info({ machine: member.name, policy }, message);
  // Without its etcd, a node's kubelet has no API server, so a drain could only wait.
  await retireMember(run, row, { policy, skipsDrain: policy === 'Repair' && !member.entry?.healthy });
}

async function prepare(run: ClusterRun, { api, keys, facts }: Scene): Promise<Summary | undefined> {
  const { version, joinVersion } = facts;
  // A snapshot for each new try would soon have pushed all older ones out.
  const needsSnapshot = compareVersions(version, joinVersion) > 0 && !facts.isPreparing;
  const fault = needsSnapshot && (await takeSnapshot(run, facts.view, keys, `before the upgrade to ${version}`));
  if (fault) return { phase: 'Progressing', reason: 'SnapshotFailed', message: `the upgrade waits, as ${fault}` };
  await run.intend((draft) => Object.assign(draft.private, { isPreparing: true }));
  await prepareUpgrade(api.kube, version);
  const note = { type: 'Upgrade', message: `from ${joinVersion} to ${version}` };
  await run.save((draft) => Object.assign(draft.private, { joinVersion: version, isPreparing: undefined }), note);
  return undefined;
}

/** Once the last old node is gone: the add-ons, and then the pools that follow `status.version`. */
async function finishUpgrade(
  run: ClusterRun,
  api: Cluster,
  { members, joinVersion }: ControlPlaneFacts,
): Promise<void> {
  const isThrough = members.every(({ state, version }) => state === 'left' || version === joinVersion);
  if (!isThrough || run.state.addonsVersion === joinVersion) return;
  await run.intend();
  await upgradeAddons(api.kube, joinVersion);
  await run.save(
    (draft) => {
      Object.assign(draft.private, { addonsVersion: joinVersion, applied: undefined });
      draft.resource.status.version = joinVersion;
    },
    { type: 'Upgrade', message: `the control plane and its add-ons are at ${joinVersion}` },
  );
  await run.deps.clusters.refresh();
  await wake(
    run.deps,
    ['MachinePool', 'Machine'].map((kind): Key => everyOf(kind)),
  );
}

/** The control plane needs nothing more. It is Ready once its add-ons are applied, and its Machines say so too. */
function settledSummary(run: ClusterRun, facts: ControlPlaneFacts, addonFault: string | undefined): Summary {
  if (addonFault) return { phase: 'Degraded', reason: 'AddonsNotApplied', message: addonFault };
  const hasNoNetwork = run.spec.network.cni === 'none' && run.spec.addons.length === 0;
  const rows = run.members.map(({ resource }) => resource);
  const late = rows.find(
    ({ metadata, status }) =>
      (metadata.deletionTimestamp
        ? status.reason !== 'Unreachable'
        : status.observedGeneration !== metadata.generation) ||
      (!metadata.deletionTimestamp && status.phase !== 'Ready' && !(hasNoNetwork && status.reason === 'NodeNotReady')),
  );
  if (late) {
    const message = `${late.metadata.name}: ${late.status.message || 'it is being brought up to date'}`;
    return { phase: 'Progressing', reason: late.metadata.deletionTimestamp ? 'Removing' : 'NodeNotReady', message };
  }
  if (facts.isPaused && !isUpToDate(run, facts)) {
    return {
      phase: 'Ready',
      reason: 'Paused',
      message: `its rollout is on hold: nodeyard rollout resume cluster/${run.name}`,
    };
  }
  const lacksNetwork = rows.some(({ status }) => status.reason === 'NodeNotReady');
  const message = lacksNetwork ? 'its Nodes stay NotReady until you install a network plug-in' : '';
  return { phase: 'Ready', reason: 'Ready', message };
}

const isUpToDate = ({ row }: ClusterRun, { members, version }: ControlPlaneFacts): boolean =>
  row.resource.status.version === version && !members.some(({ state, outdated }) => outdated && state !== 'left');

/** Progress goes by the name of what it is part of. */
function phaseOf({ row, spec }: ClusterRun, phase: ClusterPhase): ClusterPhase {
  const { phase: before, version } = row.resource.status;
  if (phase !== 'Progressing') return phase;
  if (before === 'Creating' || before === 'Restoring') return before;
  const target = spec.paused ? row.private.joinVersion : spec.version;
  return version === target ? phase : 'Upgrading';
}

function showFacts(run: ClusterRun, facts: ControlPlaneFacts, step: Step): ClusterEdit {
  const roleOf = ({ entry }: MemberFacts): NonNullable<ClusterStatus['members']>[number]['etcd'] =>
    entry &&
    (entry.learner ? 'Learner' : !entry.healthy ? 'Down' : entry.id === facts.view?.leader ? 'Leader' : 'Follower');
  const up = facts.members.filter(({ state }) => state === 'up');
  const expiries = up.flatMap(({ name }) => run.state.members?.[name]?.certificateExpiresAt ?? []);
  const isAvailable = step.phase !== 'Unavailable';
  const isCurrent = isUpToDate(run, facts);
  return (draft) => {
    Object.assign(draft.resource.status, {
      readyReplicas: up.length,
      updatedReplicas: up.filter(({ outdated, version }) => !outdated && version === facts.version).length,
      members: facts.members.map((member, index) => ({
        name: member.name,
        phase: run.members[index]?.resource.status.phase ?? 'Pending',
        note: member.problem ?? member.outdated?.message,
        version: member.version,
        etcd: roleOf(member),
      })),
      ...(expiries.length > 0 && { certificatesExpireAt: new Date(Math.min(...expiries)).toISOString() }),
    });
    showCondition(
      run,
      'Available',
      isAvailable,
      isAvailable ? 'Available' : step.reason,
      isAvailable ? '' : step.message,
    )(draft);
    showCondition(run, 'UpToDate', isCurrent, isCurrent ? 'UpToDate' : facts.isPaused ? 'Paused' : 'Outdated')(draft);
  };
}
