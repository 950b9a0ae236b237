// Makes, updates and deletes the Machines of a control plane.

import { kubernetesVersion } from '../../events/kubernetes-version.ts';
import { type ApplyOptions, applyManifest } from '../../shared/admission/apply.ts';
import type { Actor } from '../../shared/admission/ownership.ts';
import { type DeletionOptions, requestDeletion } from '../../shared/admission/remove.ts';
import { asOwner, controlPlaneMember, memberName, memberUid, numberInUid } from '../../shared/cluster/members.ts';
import type { Row } from '../../shared/store/store.ts';
import type { Cluster } from '../cluster.ts';
import { numberOf } from './members.ts';
import type { ClusterRun } from './run.ts';

const actorOf = ({ row: { resource } }: ClusterRun): Actor => ({
  owner: asOwner(resource.metadata),
  requestId: resource.metadata.requestId,
});

type Mode = Pick<ApplyOptions, 'createOnly' | 'dryRun'>;

async function applyMember(run: ClusterRun, number: number, version: string, mode: Mode): Promise<boolean> {
  const { resource, private: state } = run.row;
  const manifest = controlPlaneMember(resource, { number, version, userData: state.userData });
  const options = { ...actorOf(run), uid: memberUid(resource.metadata.uid, number), ...mode };
  const precondition = async (before: Row | undefined): Promise<void> => {
    if (!before && !mode.createOnly) throw new MemberGone();
  };
  try {
    return (await applyManifest(run.deps.admission, manifest, { ...options, precondition })).result !== 'unchanged';
  } catch (error) {
    if (error instanceof MemberGone) return true;
    throw error;
  }
}

class MemberGone extends Error {}

/** The number is spent before it is used, so two workers never make the same member, nor a crash a second one. */
export async function addMember(run: ClusterRun, version: string, why: string): Promise<void> {
  let number = (run.state.lastMember ?? 0) + 1;
  while (await run.deps.store.get('Machine', memberName(run.name, number))) number += 1;
  const note = { type: 'Adding', message: `${memberName(run.name, number)}: ${why}` };
  await run.intend((draft) => Object.assign(draft.private, { lastMember: number }), note);
  await applyMember(run, number, version, { createOnly: true });
}

/** Gives each member the template as it is now, and says whether any has changed. A member keeps its version. */
export async function updateMembers(run: ClusterRun, { dryRun = false } = {}): Promise<boolean> {
  let hasChanged = false;
  for (const row of run.members) {
    const { metadata, spec } = row.resource;
    if (metadata.deletionTimestamp || !spec.kubernetesVersion) continue;
    hasChanged = (await applyMember(run, numberOf(run.row, row), spec.kubernetesVersion, { dryRun })) || hasChanged;
  }
  return hasChanged;
}

/**
 * Makes records for the members that a restored Store has forgotten, and says whether there were any. The sweep has
 * listed their VMs as strays, and placement finds those again by the uid.
 */
export async function recallMembers(run: ClusterRun, api: Cluster): Promise<boolean> {
  const { store } = run.deps;
  const { metadata, spec } = run.row.resource;
  const strays = (await store.view('Survey')).flatMap(({ resource }) => resource.data.strays);
  const { lastMember: lastKnown = 0 } = run.state;
  let hasRecalled = false;
  for (const { type, uid } of strays) {
    const number = type === 'vm' && numberInUid(metadata.uid, uid);
    if (!number) continue;
    const name = memberName(run.name, number);
    // An earlier member without a Node was removed long ago, and this VM is somebody's restored backup of it.
    if (number < lastKnown && !api.nodes.get(name)) continue;
    if ((await store.get('Machine', name)) || (await store.get('Tombstone', uid))) continue;
    const reported = kubernetesVersion.safeParse(api.nodes.get(name)?.status?.nodeInfo?.kubeletVersion).data;
    const lastMember = Math.max(run.state.lastMember ?? 0, number);
    const note = { type: 'Adding', message: `${name}: its VM was found, and its record was not` };
    await run.intend((draft) => Object.assign(draft.private, { lastMember }), note);
    await applyMember(run, number, reported ?? run.state.joinVersion ?? spec.version, { createOnly: true });
    hasRecalled = true;
  }
  return hasRecalled;
}

/** Deletes a member, for a policy or along with its Cluster. The gate still decides when it may go. */
export async function retireMember(
  run: ClusterRun,
  row: Row<'Machine'>,
  cause?: DeletionOptions['cause'],
): Promise<void> {
  const { metadata } = row.resource;
  const { deletion } = run.row.resource.metadata;
  const isAsked = Object.entries(deletion ?? {}).every(([term, value]) => !value || term in (metadata.deletion ?? {}));
  if (metadata.deletionTimestamp && isAsked) return;
  await requestDeletion(run.deps, 'Machine', metadata.name, { ...actorOf(run), ...deletion, uid: metadata.uid, cause });
}
