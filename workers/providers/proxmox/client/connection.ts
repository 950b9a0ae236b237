import { createSecureContext } from 'node:tls';
import pLimit, { type LimitFunction } from 'p-limit';
import { buildConnector, Pool } from 'undici';
import { messageOf } from '../../../../shared/logger.ts';
import type { RegionCredentials } from './credentials.ts';
import type { Failure } from './errors.ts';
import type { Reply } from './reply.ts';

export type Method = 'GET' | 'POST' | 'PUT' | 'DELETE';

interface Exchange {
  method: Method;
  /** Below the API root, with its query. */
  target: string;
  headers: Record<string, string>;
  body?: Buffer;
  signal?: AbortSignal;
}

interface Lane {
  limit: LimitFunction;
  pool: Pool;
}

// Proxmox closes a connection that has been idle for 5 s. A write sent just then would have an unknown outcome.
const KEEP_ALIVE_MS = 2_500;
const CONNECT_TIMEOUT_MS = 10_000;
const MAX_REPLY_BYTES = 64 * 2 ** 20;
const WAITED_TOO_LONG: Failure = { kind: 'unavailable', status: 0, reason: 'not sent: earlier calls got no answer' };

/** The connections to one cluster. It knows whether a failed request can have been sent. */
export function openConnection(credentials: RegionCredentials, limits: { timeoutMs: number; concurrency: number }) {
  const url = new URL(credentials.url);
  const lanes = new Map<string, Lane>();
  let isClosed = false;
  const connectErrors = new WeakSet<Error>();
  const connect = buildConnector({
    // Given only the CA, Node would parse it anew for each connection.
    secureContext: createSecureContext({ ca: credentials.ca }),
    rejectUnauthorized: !credentials.insecure,
    timeout: Math.min(CONNECT_TIMEOUT_MS, limits.timeoutMs),
  });
  const openPool = () =>
    new Pool(url.origin, {
      connections: limits.concurrency,
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
      maxResponseSize: MAX_REPLY_BYTES,
      connect: (options, callback) =>
        connect(options, (...result) => {
          if (result[0]) connectErrors.add(result[0]);
          callback(...result);
        }),
    });

  async function sendNow(pool: Pool, { method, target, headers, body, signal }: Exchange): Promise<Reply | Failure> {
    if (isClosed || signal?.aborted) return { kind: 'unavailable', status: 0, reason: 'not sent: stopping' };
    const deadline = new AbortController();
    const timer = setTimeout(
      () => deadline.abort(new Error(`timed out after ${limits.timeoutMs / 1000} s`)),
      limits.timeoutMs,
    );
    try {
      const response = await pool.request({
        method,
        path: url.pathname + target,
        headers,
        body,
        signal: signal ? AbortSignal.any([signal, deadline.signal]) : deadline.signal,
      });
      return { status: response.statusCode, phrase: response.statusText, text: await response.body.text() };
    } catch (error) {
      if (error instanceof Error && connectErrors.has(error)) return connectFailure(url.host, error);
      const reason = `no whole reply from ${url.host} (${messageOf(error)})`;
      return { kind: method === 'GET' ? 'unavailable' : 'unknown-outcome', status: 0, reason };
    } finally {
      clearTimeout(timer);
    }
  }

  /** Each host has its own line, so that calls to one that hangs take no connection from the others. */
  function laneFor(target: string): Lane {
    const host = /^\/nodes\/([^/?]+)/.exec(target)?.[1] ?? '';
    const lane = lanes.get(host) ?? { limit: pLimit(limits.concurrency), pool: openPool() };
    lanes.set(host, lane);
    return lane;
  }

  return {
    /** Sends once. `seconds` leaves out the wait for a free connection. */
    send(exchange: Exchange) {
      const queued = performance.now();
      const { limit, pool } = laneFor(exchange.target);
      return limit(async () => {
        const started = performance.now();
        const outcome = started - queued > limits.timeoutMs ? WAITED_TOO_LONG : await sendNow(pool, exchange);
        return { outcome, seconds: (performance.now() - started) / 1000 };
      });
    },
    async close() {
      isClosed = true;
      await Promise.all([...lanes.values()].map(({ pool }) => pool.destroy()));
    },
  };
}

function connectFailure(host: string, error: NodeJS.ErrnoException): Failure {
  const reason = `could not connect to ${host} (${error.message.trim() || error.code})`;
  return { kind: 'unavailable', status: 0, reason, cure: tlsCure(error.code ?? '') };
}

function tlsCure(code: string): string | undefined {
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID') return "Use a name from the certificate in this region's url.";
  if (code === 'CERT_HAS_EXPIRED') return 'Renew it on the host, for instance with "pvecm updatecerts --force".';
  if (/CERT|UNABLE_TO_VERIFY/.test(code)) {
    return "Set this region's ca_file to a copy of /etc/pve/pve-root-ca.pem, or insecure: true to skip the check.";
  }
  return undefined;
}
