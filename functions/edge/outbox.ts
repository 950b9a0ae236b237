import { SendMessageCommand } from '@aws-sdk/client-sqs';
import { eventKey } from '../../events/cloud-events.ts';
import { digest } from '../../shared/admission/digest.ts';
import { type Letter, sealLetter } from '../../shared/edge/envelope.ts';
import { openRedisInbox, type RedisInbox } from '../../shared/edge/redis-inbox.ts';
import { type Logger, messageOf } from '../../shared/logger.ts';
import type { RedisSettings } from '../../shared/redis/address.ts';
import { reachRedis } from '../../shared/redis/server.ts';
import { Refusal } from '../../shared/refusal.ts';
import { connectSqs, type SqsAccess } from '../../shared/sqs/client.ts';
import type { Cipher } from '../../shared/store/cipher.ts';
import { StoreUnavailableError } from '../../shared/store/store.ts';

/** Where the edge leaves messages. It lasts for one request: a Worker may not use a connection in another. */
export interface Outbox {
  /** Resolves once the message is durable, or throws a `StoreUnavailableError`. */
  send(group: string, body: string): Promise<void>;
  close(): void;
}

const SQS_DEADLINE_MS = 5000;

export function sqsOutbox(access: SqsAccess): Outbox {
  const client = connectSqs(access);
  return {
    async send(group, body) {
      const command = new SendMessageCommand({
        QueueUrl: access.queueUrl,
        MessageBody: body,
        MessageGroupId: group,
        // Workers drop duplicates. Were SQS to do it, it would also drop an event that is sent again after a refusal.
        MessageDeduplicationId: crypto.randomUUID(),
      });
      await client.send(command, { abortSignal: AbortSignal.timeout(SQS_DEADLINE_MS) }).catch((error: unknown) => {
        throw new StoreUnavailableError(`SQS did not take a message for ${access.queueUrl}: ${messageOf(error)}`);
      });
    },
    close: () => client.destroy(),
  };
}

export function redisOutbox(settings: RedisSettings, log: Logger): Outbox {
  let inbox: RedisInbox | undefined;
  return {
    async send(group, body) {
      inbox ??= await openRedisInbox(await reachRedis(settings, log));
      await inbox.push(group, body);
    },
    close: () => inbox?.close(),
  };
}

/** Sealing adds a third. The result must fit SQS's 1 MiB, with room for the reason that a dead letter carries. */
const MAX_EVENT_KIB = 750;
const GROUP_ID = /^[!-~]{1,128}$/;

/** Leaves an event for the workers, behind the earlier ones about the same object. */
export async function publish(outbox: Outbox, cipher: Cipher, letter: Letter): Promise<undefined> {
  if (new TextEncoder().encode(JSON.stringify(letter.event)).length > MAX_EVENT_KIB * 1024) {
    throw new Refusal(413, `a queued event is limited to ${MAX_EVENT_KIB} KiB: send this one to nodeyard's own API`);
  }
  const key = eventKey(letter.event);
  await outbox.send(GROUP_ID.test(key) ? key : digest(key), sealLetter(cipher, letter));
}
