import type { Manifest, PublicKind } from '../../events/resources.ts';
import { type ClaimRef, claimMachineName } from '../../events/vcluster.ts';
import { mayChange } from '../access/principal.ts';
import { commit, type Ports, timestamp } from '../commit.ts';
import { Refusal } from '../refusal.ts';
import { ConflictError, NameTakenError, type Row } from '../store/store.ts';
import { uniqueRequest } from '../unique-names.ts';
import { type Applied, type ApplyOptions, applyManifest } from './apply.ts';
import type { AdmissionDeps } from './deps.ts';
import { derivedUid } from './digest.ts';
import { type Deletion, type DeletionOptions, requestDeletion } from './remove.ts';
import { SkippedRequest } from './replay.ts';
import { claimTitle } from './vcluster-intent.ts';

/** The uid of a claim's Machine, and so the name of the tombstone that keeps the claim deleted. */
const machineUidOf = ({ namespace, name, uid }: ClaimRef): string | undefined =>
  uid && derivedUid('vcluster', namespace, name, uid);

const alreadyDeleted = (claim: ClaimRef): SkippedRequest =>
  new SkippedRequest('ignored', `${claimTitle(claim)} has been deleted, and one with the same UID is never made again`);

function checkHolder(claim: ClaimRef, { resource: { metadata } }: Row<PublicKind>): void {
  const held = metadata.vclusterClaim;
  if (metadata.deletionTimestamp && claim.uid && held?.uid === claim.uid) throw alreadyDeleted(claim);
  if (metadata.deletionTimestamp || !held || held.uid === claim.uid) return;
  throw new Refusal(
    409,
    `${claimTitle(claim)} exists with another UID. If the Platform no longer has that one, ` +
      `run "nodeyard delete machine ${metadata.name}".`,
  );
}

/** Creates or updates the Machine of a claim. Throws `SkippedRequest` if the claim has been deleted. */
export async function applyClaim(
  deps: AdmissionDeps,
  claim: ClaimRef,
  manifest: Manifest,
  options: ApplyOptions,
): Promise<Applied> {
  const uid = machineUidOf(claim);
  async function checkNotDeleted(): Promise<void> {
    if (uid && (await deps.store.get('Tombstone', uid))) throw alreadyDeleted(claim);
  }
  try {
    return await applyManifest(deps, manifest, {
      ...options,
      ...(uid ? { uid, requestHash: uid } : {}),
      vclusterClaim: claim,
      async receipt(row) {
        await checkNotDeleted();
        const { put = [], unchanged = [] } = (await options.receipt?.(row)) ?? {};
        return { put, unchanged: uid ? [...unchanged, [`Tombstone/${uid}`, 0]] : unchanged };
      },
      async precondition(row) {
        await options.precondition?.(row);
        if (row) checkHolder(claim, row);
      },
    });
  } catch (error) {
    // A deletion may have come between the check and the write.
    if (error instanceof Refusal) await checkNotDeleted();
    throw error;
  }
}

/** False if the Machine was created first. It and the tombstone have the same unique key, so only one can be written. */
async function writeTombstoneFirst(ports: Ports, uid: string): Promise<boolean> {
  try {
    await commit<'Tombstone'>(ports, undefined, {
      resource: { kind: 'Tombstone', metadata: { name: uid }, data: { at: timestamp(ports) } },
      private: {},
      uniqueNames: [uniqueRequest(uid)],
    });
    return true;
  } catch (error) {
    if (error instanceof NameTakenError) return false;
    if (error instanceof ConflictError) return true;
    throw error;
  }
}

/** Deletes the Machine of a claim. With a UID it also stops a request for that claim which is still on its way. */
export async function releaseClaim(ports: Ports, claim: ClaimRef, options: DeletionOptions): Promise<Deletion> {
  const uid = machineUidOf(claim);
  async function precondition(row: Row<PublicKind> | undefined): Promise<void> {
    await options.precondition?.(row);
    if (!row || (uid && row.resource.metadata.uid !== uid)) return;
    if (!row.resource.metadata.vclusterClaim)
      throw new SkippedRequest('ignored', 'the Machine of that name is no claim');
    // Not the usual 404: the module would take that for success, and the instance would stay.
    if (!mayChange(options.principal, row.resource)) {
      throw new Refusal(403, `${claimTitle(claim)} was made with another token: delete it with that one`);
    }
  }
  const attempt = (): Promise<Deletion> =>
    requestDeletion(ports, 'Machine', claimMachineName(claim), { ...options, uid, precondition });

  const deletion = await attempt();
  return deletion.row || !uid || (await writeTombstoneFirst(ports, uid)) ? deletion : attempt();
}
