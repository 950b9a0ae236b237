import type { CloudEvent } from '../events/cloud-events.ts';
import type { Letter } from '../shared/edge/envelope.ts';
import { type Logger, messageOf } from '../shared/logger.ts';
import { type Edge, type Environment, readEnvironment } from './edge/environment.ts';
import { publish } from './edge/outbox.ts';
import { createWebhooks } from './webhooks/app.ts';

/** JSON lines on the console, without the debug level. */
function consoleLog(context: object = {}): Logger {
  const writer =
    (level: 'info' | 'warn' | 'error'): Logger['info'] =>
    (fields, msg) => {
      // The other properties of a library's error may hold the request that failed, with its credentials.
      const err = 'err' in fields ? { message: messageOf(fields.err) } : undefined;
      console[level](JSON.stringify({ level, ...context, ...fields, err, msg }));
    };
  return {
    debug() {},
    info: writer('info'),
    warn: writer('warn'),
    error: writer('error'),
    child: (fields) => consoleLog({ ...context, ...fields }),
  };
}

const log = consoleLog();

// It holds the counters of the rate limits, so it has to outlast a request.
const edges = new WeakMap<Environment, Edge>();

async function withEdge<T>(
  env: Environment,
  use: (edge: Edge, send: (letter: Letter) => Promise<undefined>) => T | Promise<T>,
): Promise<T> {
  const edge = edges.get(env) ?? readEnvironment(env, log);
  edges.set(env, edge);
  const outbox = edge.openOutbox();
  try {
    return await use(edge, (letter) => publish(outbox, edge.cipher, letter));
  } finally {
    outbox.close();
  }
}

function misconfigured(error: unknown): Response {
  log.error({ err: error }, 'the Worker is not set up');
  const detail = 'the Worker is not set up: its log names the variable at fault';
  return Response.json(
    { type: 'about:blank', title: 'Internal Server Error', status: 500, detail },
    { status: 500, headers: { 'Content-Type': 'application/problem+json' } },
  );
}

/** The Cloudflare Worker: the webhooks, and a sweep at each cron trigger. */
export default {
  fetch: (request: Request, env: Environment): Promise<Response> =>
    withEdge(env, ({ principals }, send) =>
      createWebhooks({
        principals,
        log,
        publish: ({ event, principal }) => send({ event, sender: principal.name }),
      }).fetch(request),
    ).catch(misconfigured),

  scheduled({ scheduledTime }: { scheduledTime: number }, env: Environment): Promise<void> {
    const event: CloudEvent = {
      specversion: '1.0',
      type: 'dev.nodeyard.sweep',
      source: 'cron',
      id: `${scheduledTime}`,
    };
    return withEdge(env, (_edge, send) => send({ event })).catch((error: unknown) => {
      log.error({ err: error }, 'the sweep could not be asked for');
      throw error;
    });
  },
};
