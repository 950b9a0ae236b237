import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import { type MachineAction, machineAction } from '../../events/cloud-events.ts';
import { machineSpec } from '../../events/machine.ts';
import { metadataInput } from '../../events/metadata.ts';
import { kinds } from '../../events/resources.ts';
import { generatedName } from '../../shared/admission/intent.ts';
import { withJoinAsWritten } from '../../shared/admission/join-warnings.ts';
import { notFound } from '../../shared/admission/ownership.ts';
import { parseManifestAs } from '../../shared/admission/parse-manifest.ts';
import { compiledOnce } from '../../shared/input/parse-input.ts';
import { Refusal } from '../../shared/refusal.ts';
import { readJson } from '../body.ts';
import { type ApiDeps, queryOf, type Route, type RouteContext } from '../route.ts';
import { schemasOf } from './openapi.ts';
import { addWarnings, keyedUid, REPEAT_HEADER, submit, submitOnce } from './resource-routes.ts';
import { replyWhenSettled, waitParameter } from './wait.ts';

const query = z.strictObject({ wait: waitParameter });
const actionQuery = query.extend({
  now: z.stringbool().optional().describe("Do not wait for a turn within the budget of the Machine's pool."),
});

const machineRequest = z.object({
  metadata: metadataInput.extend({ generateName: z.string() }).partial().optional(),
  spec: machineSpec,
});

const ACTIONS: Record<MachineAction, string> = {
  retry: 'Launch a Failed Machine again',
  replace: 'Give a Machine a new instance',
  reboot: 'Drain and restart a Machine',
};

async function create(c: RouteContext, deps: ApiDeps): Promise<Response> {
  const { wait } = queryOf(c, query);
  const uid = keyedUid(c);
  const body = await readJson(c);
  const name = generatedName(body, uid ?? randomUUID());
  const manifest = parseManifestAs('Machine', body, { name });
  // Left out where there is a key, since the digest of such a request is stored.
  const hasRandomName = uid ? undefined : manifest.metadata.name === name;
  const { result, row } = await submit(c, deps, { verb: 'apply', manifest, createOnly: true, hasRandomName }, uid);
  if (!row) throw new Refusal(409, 'the Machine of this Idempotency-Key has been deleted: use a new key for a new one');
  c.header('Nodeyard-Result', result === 'created' ? result : 'unchanged');
  await addWarnings(c, deps, withJoinAsWritten(manifest, body));
  c.header('Location', `/v1/machines/${manifest.metadata.name}`);
  return wait ? replyWhenSettled(c, deps, row.resource, wait) : c.json(row.resource, result === 'created' ? 201 : 200);
}

async function act(c: RouteContext, deps: ApiDeps, action: MachineAction): Promise<Response> {
  const { wait, now } = queryOf(c, actionQuery);
  const name = c.req.param('name') ?? '';
  const { row } = await submitOnce(c, deps, { verb: 'act', name, action, now: now || undefined });
  if (!row) throw notFound('Machine', name);
  return wait ? replyWhenSettled(c, deps, row.resource, wait) : c.json(row.resource, 202);
}

/** What only Machines have: creation under a generated name, and actions. */
export function machineRoutes(deps: ApiDeps): Route[] {
  const { resource } = schemasOf('Machine');
  // Compiling the schema takes tens of milliseconds, for which every request of the first burst would wait.
  compiledOnce(kinds.Machine.manifest);
  const creation: Route = {
    method: 'POST',
    path: '/v1/machines',
    summary: 'Create a Machine, under a generated name unless it has one',
    access: ['request'],
    query,
    headers: { 'Idempotency-Key': 'A repeat with the same key and body gives the same Machine.' },
    body: { name: 'MachineRequest', schema: machineRequest },
    replies: {
      200: { description: 'A repeat, or waited for.', body: resource },
      201: { description: 'Created.', body: resource },
      202: { description: 'The wait ran out.', body: resource },
    },
    handle: (c) => create(c, deps),
  };
  const actions = machineAction.options.map(
    (action): Route => ({
      method: 'POST',
      path: `/v1/machines/{name}/${action}`,
      summary: ACTIONS[action],
      access: ['request'],
      query: actionQuery,
      headers: REPEAT_HEADER,
      replies: {
        200: { description: 'Waited for.', body: resource },
        202: { description: 'Asked for.', body: resource },
      },
      handle: (c) => act(c, deps, action),
    }),
  );
  return [creation, ...actions];
}
