import { z } from 'zod';
import type { Machine, Resource } from '../../events/resources.ts';
import { claimMachineName, claimRef } from '../../events/vcluster.ts';
import { acceptVetted } from '../../shared/accept.ts';
import { hasScope, maySee } from '../../shared/access/principal.ts';
import { requireNamespace } from '../../shared/admission/authorize.ts';
import { notFound } from '../../shared/admission/ownership.ts';
import { Refusal } from '../../shared/refusal.ts';
import { type ApiDeps, queryOf, type Route, type RouteContext } from '../route.ts';
import { CLAIM_PATH, claimBody, claimEvent, claimIn, releaseEvent, wantsText } from '../webhooks/vcluster-routes.ts';
import { schemasOf } from './openapi.ts';
import { gone, isSettled, replyWhenSettled, waitParameter } from './wait.ts';

const waitQuery = z.strictObject({ wait: waitParameter });
const deleteQuery = waitQuery.extend({ uid: claimRef.shape.uid });

type Gone = z.infer<typeof gone>;

function summaryOf(outcome: Machine | Gone): string {
  if ('deleted' in outcome) return ['Gone', ...outcome.left].join(': ');
  const { phase, reason, message } = outcome.status;
  // A phase from an earlier generation must not be reported as the outcome.
  const state = isSettled(outcome, outcome.metadata.generation) ? phase : 'Waiting';
  return [state, `Machine "${outcome.metadata.name}"`, message && `${message} (${reason})`].filter(Boolean).join(': ');
}

/** Turns a reply into one line for a caller that asked for text. */
async function negotiated(c: RouteContext, response: Response): Promise<Response> {
  if (!wantsText(c)) return response;
  // The routes here answer with nothing else.
  const line = summaryOf((await response.json()) as Machine | Gone).replace(/\s+/g, ' ');
  // Hono's type lists the statuses, and Response forgets them.
  return c.text(line, response.status as 200);
}

const show = async (c: RouteContext, deps: ApiDeps, machine: Resource, status: 200 | 201 | 202, wait?: string) =>
  negotiated(c, wait ? await replyWhenSettled(c, deps, machine, wait) : c.json(machine, status));

async function get(c: RouteContext, deps: ApiDeps): Promise<Response> {
  const { wait } = queryOf(c, waitQuery);
  const [claim, principal] = [claimIn(c), c.get('principal')];
  if (!hasScope(principal, 'read')) requireNamespace(principal, claim.namespace);
  const machine = (await deps.store.get('Machine', claimMachineName(claim)))?.resource;
  if (!machine?.metadata.vclusterClaim || !maySee(principal, machine)) {
    throw notFound('claim', `${claim.namespace}/${claim.name}`);
  }
  return show(c, deps, machine, 200, wait);
}

async function put(c: RouteContext, deps: ApiDeps): Promise<Response> {
  const { wait } = queryOf(c, waitQuery);
  const { result, reason, row } = await acceptVetted(deps, await claimEvent(c, deps));
  if (!row) throw new Refusal(409, reason ?? result);
  c.header('Nodeyard-Result', result);
  return show(c, deps, row.resource, result === 'created' ? 201 : 200, wait);
}

async function remove(c: RouteContext, deps: ApiDeps): Promise<Response> {
  const { wait, uid } = queryOf(c, deleteQuery);
  const { row } = await acceptVetted(deps, releaseEvent(c, deps, uid));
  return row ? show(c, deps, row.resource, 202, wait) : negotiated(c, c.json({ deleted: true, left: [] }));
}

/** The vCluster webhook of a process that has the Store. It answers with the Machine, and can wait for it. */
export function claimRoutes(deps: ApiDeps): Route[] {
  const { resource } = schemasOf('Machine');
  const common = { path: CLAIM_PATH, headers: { accept: '`text/plain` gives one line in place of JSON.' } };
  const unsettled = { description: 'The wait ran out.', body: resource };
  return [
    {
      ...common,
      method: 'GET',
      summary: 'Read the Machine of a vCluster claim',
      access: ['read', 'request'],
      query: waitQuery,
      replies: { 200: { description: 'The Machine.', body: resource }, 202: unsettled },
      handle: (c) => get(c, deps),
    },
    {
      ...common,
      method: 'PUT',
      summary: 'Give a vCluster claim its Machine',
      access: ['request'],
      query: waitQuery,
      body: claimBody,
      replies: {
        200: { description: 'Configured, unchanged or waited for: see the header Nodeyard-Result.', body: resource },
        201: { description: 'Created.', body: resource },
        202: unsettled,
      },
      handle: (c) => put(c, deps),
    },
    {
      ...common,
      method: 'DELETE',
      summary: 'Delete the Machine of a vCluster claim',
      access: ['request'],
      query: deleteQuery,
      replies: {
        200: { description: 'It is gone, or never was.', body: { name: 'Gone', schema: gone } },
        202: { description: 'It is being deleted.', body: resource },
      },
      handle: (c) => remove(c, deps),
    },
  ];
}
