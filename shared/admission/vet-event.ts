import type { CloudEvent } from '../../events/cloud-events.ts';
import type { Principal } from '../access/principal.ts';
import { refusalOf } from '../refusal.ts';
import { authorize } from './authorize.ts';
import { derivedUid } from './digest.ts';
import { generatedName, type Intent, intentOf } from './intent.ts';

/** An event that has passed `vetEvent` in this process. A queue carries only the event, which is vetted again. */
export interface VettedEvent {
  /** With the name of its Machine settled, so that `eventKey` gives the key that a release will have. */
  event: CloudEvent;
  principal: Principal;
  intent: Intent;
  /** It stands for the event, and for a Machine that the event creates. Senders cannot collide with each other. */
  uid: string;
}

const MAX_SKEW_MS = 5 * 60_000;

/** Refuses an event from the future, after which all others about its name would count as late. */
function checkEventTime({ time }: CloudEvent, now: number): void {
  if (!time || Date.parse(time) <= now + MAX_SKEW_MS) return;
  const message = "this is more than 5 minutes from now: check the sender's clock and time zone";
  throw refusalOf('event', [{ path: ['time'], message }]);
}

function withMachineName(event: CloudEvent, uid: string): CloudEvent {
  if (event.type !== 'dev.nodeyard.machine.request' || event.data.metadata?.name !== undefined) return event;
  const name = generatedName(event.data, uid);
  return { ...event, data: { ...event.data, metadata: { ...event.data.metadata, name } } };
}

/** Makes every check that needs no Store on an event from `parseEvent`, or throws a `Refusal`. */
export function vetEvent(parsed: CloudEvent, principal: Principal, now: number): VettedEvent {
  checkEventTime(parsed, now);
  const uid = derivedUid('event', principal.name, parsed.source, parsed.id);
  const event = withMachineName(parsed, uid);
  const intent = intentOf(event);
  authorize(principal, intent);
  return { event, principal, intent, uid };
}
