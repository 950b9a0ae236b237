import { z } from 'zod';
import { dnsLabel } from '../../events/names.ts';
import { kinds, type Manifest, type PublicKind, type Resource } from '../../events/resources.ts';
import { quoted } from '../../events/text.ts';
import { type Accepted, acceptIntent } from '../../shared/accept.ts';
import type { Scope } from '../../shared/access/config.ts';
import { maySee } from '../../shared/access/principal.ts';
import { derivedUid, digest } from '../../shared/admission/digest.ts';
import type { Intent } from '../../shared/admission/intent.ts';
import { withJoinAsWritten } from '../../shared/admission/join-warnings.ts';
import { rulesFor } from '../../shared/admission/kind-rules.ts';
import { notFound } from '../../shared/admission/ownership.ts';
import { parseManifestAs } from '../../shared/admission/parse-manifest.ts';
import { warningsIn } from '../../shared/admission/warnings.ts';
import { Refusal, refusalOf } from '../../shared/refusal.ts';
import { recordName } from '../../shared/store/records.ts';
import { readJson } from '../body.ts';
import { type ApiDeps, queryOf, type Route, type RouteContext } from '../route.ts';
import { listPage, listQuery } from './list.ts';
import { schemasOf } from './openapi.ts';
import { gone, replyWhenSettled, waitParameter } from './wait.ts';

const flag = z
  .enum(['true', 'false', '1', '0', ''], 'must be true or false')
  .transform((text) => text !== 'false' && text !== '0')
  .optional();

const namespace = dnsLabel.optional().describe('Only Secrets have one.');
const collectionQuery = listQuery.extend({ namespace });
const objectQuery = z.strictObject({ namespace, wait: waitParameter });
const deleteQuery = objectQuery.extend({
  force: flag.describe('Give up on what cannot be removed, and report it.'),
  keepInstance: flag.describe('Forget the Machine and leave its instance running.'),
});

/** Passes a route's request to admission, where events go too. */
export function submit(c: RouteContext, deps: ApiDeps, intent: Intent, uid?: string): Promise<Accepted> {
  return acceptIntent(deps, intent, { principal: c.get('principal'), requestId: c.get('requestId'), uid });
}

/** The uid that stands for the request's Idempotency-Key, if it has one. */
export function keyedUid(c: RouteContext, ...scope: string[]): string | undefined {
  // The IETF draft puts the key in quotes, and most clients do not.
  const key = c.req.header('idempotency-key')?.replace(/^"(.*)"$/, '$1');
  if (key === undefined) return undefined;
  if (key.length === 0 || key.length > 256) throw new Refusal(400, 'an Idempotency-Key has 1 to 256 bytes');
  return derivedUid('key', c.get('principal').name, key, ...scope);
}

export const REPEAT_HEADER = { 'Idempotency-Key': 'A repeat with the same key and URL does nothing.' };

/** The Idempotency-Key is combined with the request, so a client may reuse the key that created the Machine. */
export function submitOnce(c: RouteContext, deps: ApiDeps, intent: Intent): Promise<Accepted> {
  return submit(c, deps, intent, keyedUid(c, digest(intent)));
}

/** Adds `Warning` headers, as Kubernetes does. It never throws, since the request is already recorded. */
export async function addWarnings(c: RouteContext, { store }: ApiDeps, manifest: Manifest): Promise<void> {
  const warnings = await warningsIn(store, manifest).catch(() => []);
  for (const warning of warnings) c.header('Warning', `299 - "${warning}"`, { append: true });
}

const nameIn = (c: RouteContext, kind: PublicKind, query: { namespace?: string | undefined }): string =>
  recordName({ kind, metadata: { name: c.req.param('name') ?? '', namespace: query.namespace } });

const served = async ({ store }: ApiDeps, resource: Resource): Promise<Resource> =>
  rulesFor(resource.kind).served?.(store, resource) ?? resource;

async function getPage(c: RouteContext, deps: ApiDeps, kind: PublicKind): Promise<Response> {
  const page = await listPage(deps.store, kind, c.get('principal'), queryOf(c, collectionQuery));
  return c.json({ ...page, items: await Promise.all(page.items.map((item) => served(deps, item))) });
}

async function get(c: RouteContext, deps: ApiDeps, kind: PublicKind): Promise<Response> {
  const query = queryOf(c, objectQuery);
  const name = nameIn(c, kind, query);
  const row = await deps.store.get(kind, name);
  if (!row || !maySee(c.get('principal'), row.resource)) throw notFound(kind, name);
  return query.wait ? replyWhenSettled(c, deps, row.resource, query.wait) : c.json(await served(deps, row.resource));
}

async function put(c: RouteContext, deps: ApiDeps, kind: PublicKind): Promise<Response> {
  const { wait, ...query } = queryOf(c, objectQuery);
  const inUrl = { name: c.req.param('name'), ...query };
  const body = await readJson(c);
  const manifest = parseManifestAs(kind, body, inUrl);
  for (const field of ['name', 'namespace'] as const) {
    const [wanted, given] = [inUrl[field], manifest.metadata[field]];
    if (!wanted || !given || wanted === given) continue;
    const message = `the URL says ${quoted(wanted, 253)} and the body "${given}": make them agree`;
    throw refusalOf(kind, [{ path: ['metadata', field], message }]);
  }
  const { result, row } = await submit(c, deps, { verb: 'apply', manifest });
  c.header('Nodeyard-Result', result);
  await addWarnings(c, deps, withJoinAsWritten(manifest, body));
  if (row && wait) return replyWhenSettled(c, deps, row.resource, wait);
  return c.json(row?.resource, result === 'created' ? 201 : 200);
}

async function remove(c: RouteContext, deps: ApiDeps, kind: PublicKind): Promise<Response> {
  const { wait, force, keepInstance, ...query } = queryOf(c, deleteQuery);
  const name = nameIn(c, kind, query);
  const { result, row } = await submitOnce(c, deps, { verb: 'delete', kind, name, force, keepInstance });
  if (!row) throw notFound(kind, name);
  if (result === 'deleted') return c.json({ deleted: true, left: [] });
  return wait ? replyWhenSettled(c, deps, row.resource, wait) : c.json(row.resource, 202);
}

/** List, read, apply and delete for one kind. */
export function resourceRoutes(deps: ApiDeps, kind: PublicKind): Route[] {
  const collection = `/v1/${kinds[kind].plural}`;
  const path = `${collection}/{name}`;
  const { manifest, resource, list } = schemasOf(kind);
  const readers: Scope[] = kind === 'Machine' ? ['read', 'request'] : ['read'];
  const writers: Scope[] = kind === 'Machine' ? ['request'] : ['admin'];
  const unsettled = { description: 'The wait ran out.', body: resource };
  return [
    {
      method: 'GET',
      path: collection,
      summary: `List ${kinds[kind].plural}`,
      access: readers,
      query: collectionQuery,
      replies: { 200: { description: 'One page, in name order.', body: list } },
      handle: (c) => getPage(c, deps, kind),
    },
    {
      method: 'GET',
      path,
      summary: `Read a ${kind}`,
      access: readers,
      query: objectQuery,
      replies: { 200: { description: 'The object.', body: resource }, 202: unsettled },
      handle: (c) => get(c, deps, kind),
    },
    {
      method: 'PUT',
      path,
      summary: `Create or update a ${kind}`,
      access: writers,
      query: objectQuery,
      body: manifest,
      replies: {
        200: { description: 'Configured, unchanged or waited for: see the header Nodeyard-Result.', body: resource },
        201: { description: 'Created.', body: resource },
        202: unsettled,
      },
      handle: (c) => put(c, deps, kind),
    },
    {
      method: 'DELETE',
      path,
      summary: `Delete a ${kind}`,
      access: writers,
      query: deleteQuery,
      headers: REPEAT_HEADER,
      replies: {
        200: { description: 'It is gone.', body: { name: 'Gone', schema: gone } },
        202: { description: 'It is being deleted.', body: resource },
      },
      handle: (c) => remove(c, deps, kind),
    },
  ];
}
