// From nothing to a first node whose API answers: for a new Cluster, and for one that is restored.

import { claimAddress } from '../../shared/admission/cluster.ts';
import { controlPlaneMember } from '../../shared/cluster/members.ts';
import { wake } from '../../shared/commit.ts';
import { messageOf } from '../../shared/logger.ts';
import { type ClusterKeys, generateClusterKeys } from '../../shared/pki.ts';
import { again, type Outcome } from '../../shared/queue/queue.ts';
import { keyOf } from '../../shared/store/records.ts';
import { everyOf } from '../../shared/wakes.ts';
import { beginRun } from '../machine/run.ts';
import { MachineFailure } from '../providers/errors.ts';
import { endsRun } from '../runner.ts';
import type { ControlPlaneFacts } from './decide.ts';
import { askEndpoint } from './founding.ts';
import { addressOf, numberOf } from './members.ts';
import { addMember, retireMember, updateMembers } from './membership.ts';
import { type ClusterRun, report, showCondition, showMachines } from './run.ts';
import { sendSnapshot, verifySnapshot } from './snapshots.ts';

export async function ensureKeys(run: ClusterRun): Promise<ClusterKeys> {
  const keys = run.state.keys ?? (await generateClusterKeys(run.deps.now()));
  await run.save((draft) => Object.assign(draft.private, { keys }));
  return keys;
}

/** Checks the virtual address, or takes one from the class's pool. */
export async function ensureAddress(run: ClusterRun): Promise<Outcome> {
  const { endpoint, version } = run.spec;
  if (endpoint.host || run.state.address) return undefined;
  const { spec } = controlPlaneMember(run.row.resource, { number: 1, version });
  try {
    const address = await run.deps.virtualAddress(spec, endpoint.address);
    const uniqueNames = await claimAddress(run.deps.admission, run.row.resource, address);
    await run.save((draft) => Object.assign(draft, { uniqueNames, private: { ...draft.private, address } }));
    return undefined;
  } catch (error) {
    if (endsRun(error, run.stop)) throw error;
    const phase = error instanceof MachineFailure ? 'Failed' : 'Pending';
    return report(run, { phase, reason: 'NoAddress', message: messageOf(error) });
  }
}

/** Why the control plane does not count as lost. Its silence proves nothing: nodeyard may be cut off from it. */
export async function restoreObjection(run: ClusterRun, { view, hasReadyServer }: ControlPlaneFacts) {
  if (view?.hasQuorum || hasReadyServer) return 'etcd has quorum, and a control plane that works is not replaced';
  const started = run.members.filter(({ private: { launch } }) => launch?.startedAt && !launch.hasLeftEtcd);
  const running: string[] = [];
  for (const row of started) {
    const member = beginRun(row, run.deps, run.stop);
    const found = await member.provider.inspect(member, 'direct');
    if (found.state === 'present' && !found.problem) running.push(member.instance.name);
  }
  if (running.length === 0 || running.length < started.length / 2) return undefined;
  const cure = 'If it is really lost, stop them in Proxmox, and ask again';
  return `the control plane may work out of nodeyard's reach, as these still run: ${running.join(', ')}. ${cure}`;
}

/** Acts on a request to restore, if there is no objection and the snapshot is whole. */
export async function beginRestore(run: ClusterRun, snapshot: string, keys: ClusterKeys, objection?: string) {
  const found = objection ?? (await verifySnapshot(run.folder, snapshot, keys).catch(messageOf));
  const isRefused = typeof found === 'string';
  const message = isRefused ? `nothing was restored: ${found}` : `restoring ${snapshot}`;
  await run.intend(
    (draft) => {
      const { private: state } = draft;
      state.wantsRestore = undefined;
      showCondition(run, 'Restored', false, isRefused ? 'Refused' : 'Restoring', message)(draft);
      if (isRefused) return;
      // The snapshot may be newer than the Store. No new member can take the name of a Node in it.
      state.lastMember = Math.max(state.lastMember ?? 0, found.lastMember);
      state.restore = { snapshot, version: found.version, firstMember: state.lastMember + 1 };
    },
    { type: 'Restore', message },
  );
  return again(0, message);
}

/** The old nodes must be gone first: two of them that came back would be a second cluster at the same endpoint. */
export async function removeLostControlPlane(run: ClusterRun): Promise<Outcome> {
  const lost = run.members.filter((row) => numberOf(run.row, row) < (run.state.restore?.firstMember ?? 0));
  for (const row of lost) await retireMember(run, row, { policy: 'Restore', skipsDrain: true });
  if (!lost[0]) return undefined;
  const { metadata, status } = lost[0].resource;
  const message = `removing the lost nodes first. ${metadata.name}: ${status.message || 'it is being deleted'}`;
  return report(run, { phase: 'Restoring', reason: 'RemovingLostNodes', message }, showMachines(run));
}

/** Keeps exactly one Machine until the API answers. Whether that may found the cluster is decided when it is seeded. */
export async function found(run: ClusterRun, keys: ClusterKeys): Promise<Outcome> {
  const { restore, wantsRestore } = run.state;
  const phase = restore ? 'Restoring' : 'Creating';
  const version = restore?.version ?? run.spec.version;
  const [founder] = run.members.toSorted((a, b) => numberOf(run.row, a) - numberOf(run.row, b));
  const answer = await askEndpoint(run.row);
  if (answer.state === 'founded') return markFounded(run, founder?.resource.spec.kubernetesVersion ?? version);
  // A record from a backup may not know that the cluster was founded. If its nodes are lost since, it needs a restore.
  const [snapshot] = restore || answer.state === 'foreign' ? [] : (run.row.resource.status.snapshots ?? []);
  if (snapshot) return markFounded(run, snapshot.version);
  if (wantsRestore) return beginRestore(run, wantsRestore, keys);
  if (!founder) {
    await addMember(run, version, restore ? 'it is to restore the snapshot' : 'it is to found the cluster');
    return again(0, 'its first node has been asked for');
  }

  const { metadata, spec, status } = founder.resource;
  const { launch, failure } = founder.private;
  // A failed founder keeps its old spec, since only that shows the next run that it is still to be replaced.
  const hasChanged = await updateMembers(run, { dryRun: Boolean(failure) });
  const isOutdated = spec.kubernetesVersion !== version || (hasChanged && failure);
  if (isOutdated && (!launch || failure)) await retireMember(run, founder, { policy: 'SpecChanged' });
  else if (status.phase === 'Failed' && !metadata.action && !metadata.deletionTimestamp) {
    return report(
      run,
      { phase: 'Failed', reason: 'FoundingFailed', message: `${metadata.name}: ${status.message}` },
      showMachines(run),
    );
  }
  const address = launch?.startedAt && !failure ? addressOf(founder) : undefined;
  const trouble =
    restore && address
      ? await sendSnapshot(address, run.folder, restore.snapshot, keys, run.stop).then(() => undefined, messageOf)
      : undefined;
  const detail = trouble ?? (address && answer.state !== 'silent' ? answer.message : status.message);
  const message = `${metadata.name}: ${detail || 'it is being launched'}`;
  return report(run, { phase, reason: 'Founding', message }, showMachines(run));
}

async function markFounded(run: ClusterRun, version: string): Promise<Outcome> {
  const { restore } = run.state;
  await run.save(
    (draft) => {
      // A snapshot may be from the middle of an upgrade, and from before an add-on.
      const addonsVersion = restore ? undefined : version;
      Object.assign(draft.private, { isFounded: true, joinVersion: version, addonsVersion });
      Object.assign(draft.private, { restore: undefined, applied: undefined, failedJoins: undefined });
      draft.resource.status.version = version;
      if (restore) showCondition(run, 'Restored', true, 'Restored', restore.snapshot)(draft);
    },
    { type: restore ? 'Restore' : 'Founded', message: restore ? `restored ${restore.snapshot}` : `version ${version}` },
  );
  await run.deps.clusters.refresh();
  await wake(run.deps, [...run.members.map(({ resource }) => keyOf(resource)), everyOf('Machine'), everyOf('Device')]);
  return again(0, 'its API answers');
}
