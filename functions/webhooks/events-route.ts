import { z } from 'zod';
import { cloudEvent, eventKey } from '../../events/cloud-events.ts';
import type { Principal } from '../../shared/access/principal.ts';
import type { Principals } from '../../shared/access/principals.ts';
import { parseEvent } from '../../shared/admission/intent.ts';
import { joinWarningsAmong, withJoinAsWritten } from '../../shared/admission/join-warnings.ts';
import { type VettedEvent, vetEvent } from '../../shared/admission/vet-event.ts';
import { Refusal } from '../../shared/refusal.ts';
import { mediaTypeOf, readBody } from '../body.ts';
import type { Route, RouteContext } from '../route.ts';
import { bearerOf, type RouterDeps } from '../router.ts';
import { type Carried, readEvents } from './read-events.ts';

export interface WebhookDeps extends RouterDeps {
  /**
   * Resolves once the event is durable: with what `acceptVetted` gave, or with nothing if it was only queued.
   * A `Refusal` is passed on to the sender, and a `StoreUnavailableError` becomes a 503.
   */
  publish(vetted: VettedEvent): Promise<{ result: string; reason?: string } | undefined>;
  now?(): number;
}

export const acknowledgement = z.object({
  id: z.string(),
  key: z.string().describe('`Kind/name`, which tells a generated name.'),
  result: z.string().describe('`queued` at the edge; otherwise what became of the event.'),
  reason: z.string().optional(),
  warnings: z.array(z.string()).optional().describe('What is valid, but may not be what was meant.'),
});
type Acknowledgement = z.infer<typeof acknowledgement>;

/** The body, and who sent it: by bearer token, or else by Standard Webhooks signature. */
async function readAuthenticated(
  c: RouteContext,
  principals: Principals,
): Promise<{ body: Uint8Array; principal: Principal; signed: boolean }> {
  const signed = !c.req.header('authorization') && Boolean(c.req.header('webhook-signature'));
  const bearer = signed ? undefined : bearerOf(c, principals);
  const body = await readBody(c);
  const principal = bearer ?? principals.bySignature(body, c.req.header());
  c.set('principal', principal);
  return { body, principal, signed };
}

/** Makes every check that needs no Store, so that a sender hears of a fault even where events are only queued. */
export function vetInput(c: RouteContext, deps: Pick<WebhookDeps, 'now'>, input: unknown): VettedEvent {
  const event = { requestid: c.get('requestId'), ...parseEvent(input) };
  return vetEvent(event, c.get('principal'), deps.now?.() ?? Date.now());
}

export async function deliver(deps: WebhookDeps, vetted: VettedEvent): Promise<Acknowledgement> {
  const { event, intent } = vetted;
  const { result = 'queued', reason } = (await deps.publish(vetted)) ?? {};
  // The edge has no Store, so these are only what the event's own manifest shows.
  const warnings =
    intent.verb === 'apply' ? await joinWarningsAmong([withJoinAsWritten(intent.manifest, event.data)]) : [];
  return { id: event.id, key: eventKey(event), result, reason, ...(warnings.length > 0 && { warnings }) };
}

/** Maps the events of a batch in order. A refusal says which event it was, and what became of the others. */
async function eachOf<T, R>(events: T[], others: string, step: (event: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  try {
    for (const event of events) results.push(await step(event));
    return results;
  } catch (error) {
    if (error instanceof Refusal)
      error.message = `event ${results.length + 1} of the batch (${others}): ${error.message}`;
    throw error;
  }
}

/** Each event counts against the rate limit, and a body that cannot be read counts as one. */
function throttled({ principals }: WebhookDeps, principal: Principal, read: () => Carried): Carried {
  let carried: Carried | undefined;
  try {
    carried = read();
    return carried;
  } finally {
    principals.throttle(principal, carried?.events.length || 1);
  }
}

async function receive(c: RouteContext, deps: WebhookDeps): Promise<Response> {
  const { body, principal, signed } = await readAuthenticated(c, deps.principals);
  const headers = c.req.header();
  if (signed) {
    // `ce-*` headers are not signed. Were the id taken from them, a replay could pass for a new event.
    headers['ce-id'] = encodeURIComponent(headers['webhook-id'] ?? '');
    headers['ce-source'] = 'webhook-id';
  }
  const { mode, events } = throttled(deps, principal, () => readEvents(body, headers, mediaTypeOf(c)));
  if (mode !== 'batch') return c.json(await deliver(deps, vetInput(c, deps, events[0])), 202);

  const vetted = await eachOf(events, 'none was accepted', async (input) => vetInput(c, deps, input));
  const items = await eachOf(vetted, 'only those before it were accepted', (event) => deliver(deps, event));
  return c.json({ items }, 202);
}

export function eventsRoute(deps: WebhookDeps): Route {
  return {
    method: 'POST',
    path: '/v1/events',
    summary: 'Take CloudEvents (structured, binary or batch), under a bearer token or a Standard Webhooks signature',
    access: 'handler',
    headers: {
      'webhook-id': 'With webhook-timestamp and webhook-signature, it stands in for a bearer token.',
      'webhook-timestamp': 'Seconds since the epoch, within 5 minutes of now.',
      'webhook-signature': '`v1,` and the HMAC-SHA256 of `id.timestamp.body` in base64.',
    },
    body: { name: 'Events', schema: z.union([cloudEvent, z.array(cloudEvent)]) },
    replies: {
      202: {
        description: 'The events are durable.',
        body: {
          name: 'Acknowledgement',
          schema: z.union([acknowledgement, z.object({ items: z.array(acknowledgement) })]),
        },
      },
    },
    handle: (c) => receive(c, deps),
  };
}
