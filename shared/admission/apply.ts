import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { Metadata } from '../../events/metadata.ts';
import { KARPENTER_API, type Manifest, type PublicKind, type Resource } from '../../events/resources.ts';
import { hasScope, type Principal } from '../access/principal.ts';
import { commit, commitAlone, timestamp } from '../commit.ts';
import { describeUpdate, requestNote } from '../history/notes.ts';
import { PROVIDER_RULES } from '../providers/rules.ts';
import { Refusal } from '../refusal.ts';
import { recordName, splitKey } from '../store/records.ts';
import { NameTakenError, type Row, retryingConflicts } from '../store/store.ts';
import type { AdmissionDeps } from './deps.ts';
import { refuseOthersDisks } from './disks.ts';
import { rulesFor } from './kind-rules.ts';
import { type Actor, checkAuthorship, titleOf } from './ownership.ts';
import { withinQuota } from './quota.ts';
import { ReservedError } from './reservations.ts';
import type { Draft } from './rules.ts';

export interface ApplyOptions extends Actor {
  /** The uid, should the object be new. */
  uid?: string | undefined;
  /** A digest of the request that `uid` was derived from. A new Machine keeps it. */
  requestHash?: string | undefined;
  vclusterClaim?: Metadata['vclusterClaim'];
  homeObject?: Metadata['homeObject'];
  eventTime?: string | undefined;
  /** Refuse if the name is taken. */
  createOnly?: boolean | undefined;
  /** Its name has just been drawn at random, so the first attempt to write does not look whether it is taken. */
  hasRandomName?: boolean | undefined;
  /** Give the row that would be written, at version 0. Quotas and unique names are not tried. */
  dryRun?: boolean;
}

export interface Applied {
  result: 'created' | 'configured' | 'unchanged';
  row: Row<PublicKind>;
}

const DELETION_RETRY_SECONDS = 5;

/** A copy without undefined fields, as the Store would give it back. */
const asStored = <T>(value: T): T => JSON.parse(JSON.stringify(value));

const unlessEmpty = <T extends object>(map: T | undefined): T | undefined =>
  map && Object.keys(map).length > 0 ? map : undefined;

function checkExisting(resource: Resource, options: ApplyOptions): void {
  checkAuthorship(options, resource);
  if (resource.metadata.deletionTimestamp) {
    const message = `${titleOf(resource)} is being deleted. Wait until it is gone, then apply it again.`;
    throw new Refusal(409, message).forNow(DELETION_RETRY_SECONDS);
  }
  const forAnotherClaim =
    options.vclusterClaim && !isDeepStrictEqual(asStored(options.vclusterClaim), resource.metadata.vclusterClaim);
  if (options.createOnly || forAnotherClaim) throw new Refusal(409, `${titleOf(resource)} exists already`);
}

function newMetadata(deps: AdmissionDeps, manifest: Manifest, options: ApplyOptions): Metadata {
  const { uid = randomUUID(), owner, home, principal, vclusterClaim } = options;
  const { name, namespace } = manifest.metadata;
  const creationTimestamp = timestamp(deps);
  return {
    name,
    namespace,
    uid,
    generation: 1,
    creationTimestamp,
    owner,
    home,
    requester: principal?.name,
    vclusterClaim,
  };
}

function draftOf(deps: AdmissionDeps, manifest: Manifest, before: Row<PublicKind> | undefined, options: ApplyOptions) {
  const old = before?.resource.metadata;
  const metadata = old ? { ...old } : newMetadata(deps, manifest, options);
  metadata.labels = unlessEmpty(manifest.metadata.labels);
  metadata.annotations = unlessEmpty(manifest.metadata.annotations);
  metadata.homeObject = options.homeObject ?? metadata.homeObject;
  const draft: Draft = rulesFor(manifest.kind).draft?.(manifest, metadata, before) ?? {
    // The status is of the manifest's kind, which the types lose across a union.
    resource: { ...manifest, metadata, status: before?.resource.status ?? {} } as Resource,
    private: before?.private ?? {},
    uniqueNames: before?.uniqueNames ?? [],
  };
  const maxTtl = options.principal?.grants.maxTtl;
  if (maxTtl && draft.resource.kind === 'Machine') {
    // A Machine from before the grant keeps its lack of a ttl, or an edit could end it at once.
    draft.resource.spec.ttl ??= before?.resource.kind === 'Machine' ? before.resource.spec.ttl : maxTtl;
  }
  if (!before && manifest.kind === 'Machine') Object.assign(draft.private, { requestHash: options.requestHash });
  // A new object is compared with nothing, and the Store drops its undefined fields.
  return before || options.dryRun ? asStored(draft) : draft;
}

/** The parts whose change makes a new generation: everything but the object's own labels. */
function wanted({ resource: { metadata, status: _status, ...content }, private: hidden }: Draft): unknown[] {
  return [content, metadata.annotations, hidden];
}

function inWords(uniqueName: string): { what: string; field?: string } {
  const [, type = '', rest = ''] = /^(?:reserved:)?(\w+):(.*)$/.exec(uniqueName) ?? [];
  const last = rest.slice(rest.lastIndexOf('/') + 1);
  const noun = Object.values(PROVIDER_RULES).find(({ nouns }) => nouns?.[type])?.nouns?.[type];
  if (noun) return { what: `${noun} ${last}`, field: type };
  if (type === 'token' || type === 'clientCertificate') return { what: `this ${type}`, field: type };
  if (type === 'name') return { what: 'this name' };
  if (type === 'node') return { what: `the hostname ${last}`, field: 'hostname' };
  return { what: type === 'request' ? 'this event id or Idempotency-Key' : uniqueName };
}

/** The refusal for something that another object holds. A requester is not told which one. */
function refusalOfTaken(error: NameTakenError, resource: Resource, principal: Principal | undefined): Refusal {
  const { what, field } = inWords(error.uniqueName);
  // A Device has no spec.hostname: its name is its hostname.
  const path = field === 'hostname' && resource.kind === 'Device' ? ['metadata', 'name'] : field && ['spec', field];
  const { kind, name } = splitKey(error.holder);
  const title = error instanceof ReservedError ? error.member : `${kind} "${name}"`;
  const holder = !principal || hasScope(principal, 'read') ? title : `another ${kind}`;
  return new Refusal(
    error.uniqueName.startsWith('request:') ? 422 : 409,
    `${titleOf(resource)} cannot have ${what}: ${holder} has it. Choose another.`,
    path ? [{ path, message: `${titleOf(resource)} cannot have ${what}: ${holder} has it` }] : [],
  );
}

async function applyOnce(deps: AdmissionDeps, manifest: Manifest, options: ApplyOptions): Promise<Applied> {
  if (manifest.apiVersion === KARPENTER_API && !options.home) {
    throw new Refusal(409, `a ${manifest.kind} lives in a cluster: apply it there, with kubectl`);
  }
  const before = options.hasRandomName ? undefined : await deps.store.get(manifest.kind, recordName(manifest));
  const receipt = await options.receipt?.(before);
  await options.precondition?.(before);
  if (before) checkExisting(before.resource, options);

  const draft = draftOf(deps, manifest, before, options);
  const { resource } = draft;
  const { metadata } = resource;
  const respecified = !before || !isDeepStrictEqual(wanted(before), wanted(draft));
  const changed = respecified || !isDeepStrictEqual(before.resource.metadata.labels, metadata.labels);
  // An event's time and a cluster's generation are kept even if they change nothing, so that no earlier one can follow.
  const isSameEvent = (options.eventTime ?? metadata.eventTime) === metadata.eventTime;
  if (!changed && isSameEvent && isDeepStrictEqual(before.resource.metadata.homeObject, metadata.homeObject)) {
    await commitAlone(deps, receipt);
    return { result: 'unchanged', row: before };
  }
  if (before && respecified) metadata.generation += 1;
  if (changed) metadata.requestId = options.requestId;
  metadata.eventTime = options.eventTime ?? metadata.eventTime;

  const result = !before ? 'created' : changed ? 'configured' : 'unchanged';
  try {
    if (resource.kind === 'Machine') await refuseOthersDisks(deps.store, options.principal, resource);
    await rulesFor(manifest.kind).check?.(deps, draft, before, options.hasRandomName);
    if (options.dryRun) return { result, row: { uniqueNames: [], ...draft, version: 0 } };
    const history = before && changed ? [requestNote(options, 'Updated', describeUpdate(before, draft))] : [];
    const write = () => commit(deps, before, draft, { history, ...receipt });
    const counts = respecified && resource.kind === 'Machine';
    return { result, row: await (counts ? withinQuota(deps, options.principal, resource, write) : write()) };
  } catch (error) {
    throw error instanceof NameTakenError ? refusalOfTaken(error, resource, options.principal) : error;
  }
}

/** Creates or updates the object of a parsed manifest, or throws a `Refusal`. Scopes and grants are `authorize`'s. */
export function applyManifest(deps: AdmissionDeps, manifest: Manifest, options: ApplyOptions = {}): Promise<Applied> {
  let attempts = 0;
  return retryingConflicts(() =>
    applyOnce(deps, manifest, attempts++ ? { ...options, hasRandomName: false } : options),
  );
}
