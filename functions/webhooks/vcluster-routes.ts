import { z } from 'zod';
import type { CloudEvent } from '../../events/cloud-events.ts';
import { duration } from '../../events/duration.ts';
import { type ClaimRef, claimRef, vclusterVariable } from '../../events/vcluster.ts';
import { claimTitle, resourceWarnings } from '../../shared/admission/vcluster-intent.ts';
import type { VettedEvent } from '../../shared/admission/vet-event.ts';
import { parseInput } from '../../shared/input/parse-input.ts';
import { readJson } from '../body.ts';
import { queryOf, type Route, type RouteContext } from '../route.ts';
import { acknowledgement, deliver, vetInput, type WebhookDeps } from './events-route.ts';

export const CLAIM_PATH = '/v1/vcluster/claims/{namespace}/{name}';
export const claimBody = { name: 'VclusterVariable', schema: vclusterVariable };

const putQuery = z.strictObject({ wait: duration.optional().describe('Has no effect where claims are only queued.') });
const deleteQuery = putQuery.extend({ uid: claimRef.shape.uid });

export const claimIn = (c: RouteContext): ClaimRef => parseInput(claimRef, c.req.param(), 'the URL');

/** For shell scripts, which get one line such as `Failed: JoinTimeout: …` and need not parse JSON. */
export const wantsText = (c: RouteContext): boolean => c.req.header('accept') === 'text/plain';

type Clock = Pick<WebhookDeps, 'now'>;

const eventOf = (c: RouteContext, clock: Clock, type: CloudEvent['type'], data: object): VettedEvent =>
  vetInput(c, clock, { specversion: '1.0', type, source: '/v1/vcluster/claims', id: crypto.randomUUID(), data });

/** The event that a PUT stands for. It carries only what nodeyard reads of the body. */
export async function claimEvent(c: RouteContext, clock: Clock): Promise<VettedEvent> {
  const claim = claimIn(c);
  const vcluster = parseInput(vclusterVariable, await readJson(c), claimTitle(claim));
  for (const warning of resourceWarnings(vcluster)) c.header('Warning', `299 - "${warning}"`);
  return eventOf(c, clock, 'dev.nodeyard.vcluster.claim', { ...claim, vcluster });
}

export const releaseEvent = (c: RouteContext, clock: Clock, uid: string | undefined): VettedEvent =>
  eventOf(c, clock, 'dev.nodeyard.vcluster.release', { ...claimIn(c), uid });

/** The vCluster webhook at the edge. It queues the event, and cannot wait for the outcome. */
export function queuedClaimRoutes(deps: WebhookDeps): Route[] {
  async function publish(c: RouteContext, event: VettedEvent): Promise<Response> {
    const answer = await deliver(deps, event);
    if (wantsText(c)) return c.text(`Queued: this address cannot wait; the outcome shows on ${answer.key}`, 202);
    return c.json(answer, 202);
  }
  const replies = { 202: { description: 'It is queued.', body: { name: 'QueuedClaim', schema: acknowledgement } } };
  return [
    {
      method: 'PUT',
      path: CLAIM_PATH,
      summary: 'Queue a vCluster claim',
      access: ['request'],
      query: putQuery,
      body: claimBody,
      replies,
      async handle(c) {
        queryOf(c, putQuery);
        return publish(c, await claimEvent(c, deps));
      },
    },
    {
      method: 'DELETE',
      path: CLAIM_PATH,
      summary: 'Queue the deletion of a vCluster claim',
      access: ['request'],
      query: deleteQuery,
      replies,
      handle: async (c) => publish(c, releaseEvent(c, deps, queryOf(c, deleteQuery).uid)),
    },
  ];
}
