import type { CloudEvent } from '../events/cloud-events.ts';
import { isPublicKind, type PublicKind } from '../events/resources.ts';
import { claimMachineName } from '../events/vcluster.ts';
import { isAdmin, type Principal } from './access/principal.ts';
import { requestAction } from './admission/action.ts';
import { applyManifest } from './admission/apply.ts';
import { authorize } from './admission/authorize.ts';
import { type AdmissionDeps, withRegions } from './admission/deps.ts';
import { derivedUid, digest } from './admission/digest.ts';
import type { Intent } from './admission/intent.ts';
import { requestMove } from './admission/move.ts';
import type { Actor } from './admission/ownership.ts';
import { requestDeletion } from './admission/remove.ts';
import { receiptFor, SkippedRequest } from './admission/replay.ts';
import { requestRollout } from './admission/rollout.ts';
import { applyClaim, releaseClaim } from './admission/vcluster-claim.ts';
import { resourceWarnings } from './admission/vcluster-intent.ts';
import { type VettedEvent, vetEvent } from './admission/vet-event.ts';
import { wake } from './commit.ts';
import { type Key, keyOf } from './store/records.ts';
import type { Row } from './store/store.ts';
import { uniqueNodeName } from './unique-names.ts';
import { SWEEP } from './wakes.ts';

/** What became of a request. */
export interface Accepted {
  result:
    | ('created' | 'configured' | 'unchanged')
    | ('deleting' | 'deleted' | 'absent')
    | ('requested' | 'woken' | 'duplicate' | 'ignored');
  /** Why it was a duplicate or ignored. */
  reason?: string;
  row?: Row<PublicKind> | undefined;
}

/** How a request arrived. */
interface Delivery {
  principal: Principal;
  requestId?: string | undefined;
  /** The uid derived from an event's id or an Idempotency-Key. Without one, no request counts as a repeat. */
  uid?: string | undefined;
  /** The sender's time, by which events about one name are put in order. */
  time?: string | undefined;
  precondition?: Actor['precondition'];
}

/** An intent that writes to the Store. The others only wake reconcilers. */
type Change = Exclude<Intent, { verb: 'hint' | 'sweep' }>;

function targetOf(change: Change): Key {
  switch (change.verb) {
    case 'apply':
      return keyOf(change.manifest);
    case 'claim':
    case 'release':
      return `Machine/${claimMachineName(change.claim)}`;
    case 'act':
      return `Machine/${change.name}`;
    case 'move':
    case 'rollout':
    case 'delete':
      return `${change.kind}/${change.name}`;
  }
}

async function keysFor({ store }: AdmissionDeps, intent: Exclude<Intent, Change>): Promise<Key[]> {
  if (intent.verb === 'sweep') return [SWEEP];
  if (intent.about === 'Node') {
    const holder = await store.holder(uniqueNodeName(intent.cluster, intent.name));
    return holder ? [holder] : [];
  }
  // A NodeClaim and the Machine that it owns have one name.
  const rows = await Promise.all(
    ['NodeClaim', 'Machine'].filter(isPublicKind).map((kind) => store.get(kind, intent.name)),
  );
  return rows.flatMap((row) => (row ? [keyOf(row.resource)] : []));
}

/** Whether the uid of a vCluster claim is known, from which its Machine's then follows. */
const hasClaimUid = (intent: Intent): boolean => 'claim' in intent && Boolean(intent.claim.uid);

async function makeChange(deps: AdmissionDeps, change: Change, delivery: Delivery): Promise<Accepted> {
  const { principal, requestId, uid, time, precondition } = delivery;
  const once = uid ? { uid, requestHash: digest([uid, change]) } : undefined;
  const key = targetOf(change);
  const namesMachine = 'manifest' in change && change.manifest.kind === 'Machine' && !hasClaimUid(change);
  const actor: Actor = { principal, requestId, precondition };
  if (once) actor.receipt = (row) => receiptFor(deps, { ...once, key, principal, time, namesMachine }, row);
  const { createOnly = false, hasRandomName = false } = change.verb === 'apply' ? change : {};
  // The spreads come last, as Node 20 is slow to add a field after one.
  const applying = { eventTime: time, createOnly, hasRandomName, ...actor, ...once };
  // A deletion dated in the future would make others' events about the name count as late. Only an admin may do that.
  const at = time && (isAdmin(principal) || Date.parse(time) <= deps.now()) ? time : undefined;
  const deleting = { at, evenIfAbsent: Boolean(once), ...actor };
  switch (change.verb) {
    case 'apply':
      return applyManifest(await withRegions(deps, change.manifest), change.manifest, applying);
    case 'claim':
      return applyClaim(deps, change.claim, change.manifest, applying);
    case 'release':
      return releaseClaim(deps, change.claim, deleting);
    case 'act': {
      const { name, action, uid, now } = change;
      return { result: 'requested', row: await requestAction(deps, name, action, { ...actor, uid, now }) };
    }
    case 'rollout':
      return { result: 'requested', row: await requestRollout(deps, change, actor) };
    case 'move':
      return { result: 'configured', row: await requestMove(deps, change, actor) };
    case 'delete': {
      const { kind, name, uid, force, keepInstance } = change;
      return requestDeletion(deps, kind, name, { ...deleting, uid, force, keepInstance });
    }
  }
}

/** Records a request that is authorized, and wakes whom it concerns. REST routes and events end here. */
async function carryOut(deps: AdmissionDeps, intent: Intent, delivery: Delivery): Promise<Accepted> {
  if (intent.verb === 'hint' || intent.verb === 'sweep') {
    await wake(deps, await keysFor(deps, intent));
    return { result: 'woken' };
  }

  try {
    return await makeChange(deps, intent, delivery);
  } catch (error) {
    if (error instanceof SkippedRequest) return { result: error.result, reason: error.message, row: error.row };
    throw error;
  }
}

/** Admits a request, records it and wakes whom it concerns, or throws a `Refusal`. */
export async function acceptIntent(deps: AdmissionDeps, intent: Intent, delivery: Delivery): Promise<Accepted> {
  authorize(delivery.principal, intent);
  return carryOut(deps, intent, delivery);
}

/** Once this resolves the event is durable, and delivering it again does nothing. */
export async function acceptVetted(deps: AdmissionDeps, vetted: VettedEvent): Promise<Accepted> {
  const { event, principal, intent, uid } = vetted;
  const delivery = { principal, requestId: event.requestid };
  if (event.type === 'dev.nodeyard.vcluster.claim') {
    for (const warning of resourceWarnings(event.data.vcluster)) deps.log.warn({ claim: event.data.name }, warning);
  }
  // A release that gives the vCluster claim's UID can delete no other, so it is safe however late or often it comes.
  if (hasClaimUid(intent) && intent.verb === 'release') return carryOut(deps, intent, delivery);
  // The UID, not the event's time, puts a vCluster claim and its release in order. An update may reuse the event's id,
  // so the content is part of what makes a repeat.
  if (hasClaimUid(intent)) {
    return carryOut(deps, intent, { ...delivery, uid: derivedUid(uid, digest(intent)) });
  }
  return carryOut(deps, intent, { ...delivery, uid, time: event.time && new Date(event.time).toISOString() });
}

/** Vets and accepts an event from `parseEvent`. */
export async function accept(deps: AdmissionDeps, event: CloudEvent, principal: Principal): Promise<Accepted> {
  return acceptVetted(deps, vetEvent(event, principal, deps.now()));
}
