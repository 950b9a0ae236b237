import { randomUUID } from 'node:crypto';
import { batched } from '../batch.ts';
import { messageOf } from '../logger.ts';
import { type Key, splitKey } from '../store/records.ts';
import { NoStoreError, NotEmptyError, newerFormatError, type SealedRow, type Storage } from '../store/storage.ts';
import { ConflictError, NameTakenError } from '../store/store.ts';
import type { Script } from './script.ts';
import type { RedisServer } from './server.ts';
import { packRow, scripts, storeKeys, unpackRow } from './store-scripts.ts';

/** A later format migrates on opening, and begins a new epoch so that processes of older releases stop. */
const FORMAT_VERSION = 1;
/** A long list is read in parts, so that it neither holds up the server nor outlasts the deadline of one command. */
const ROWS_PER_READ = 250;
const WRITES_PER_SCRIPT = 50;

export interface RedisStorageOptions {
  /** The key that a Store which does not exist yet is bound to. Without it, none is created. */
  newKeyId?: string;
  deadlineMs?: number;
  /** Called when the server has lost everything, once the Store is usable again. */
  onEmptied?(): Promise<unknown>;
}

export async function redisStoreExists(server: RedisServer): Promise<boolean> {
  const client = await server.connect();
  const found = scripts.exists(client, storeKeys(server.tag)).finally(() => client.disconnect());
  return (await found.catch(server.unavailable)) === 1;
}

/** The Storage that several machines share. Concurrent writes share a script, in which each is atomic. */
export async function openRedisStorage(server: RedisServer, options: RedisStorageOptions): Promise<Storage> {
  const { location, unavailable } = server;
  const keys = storeKeys(server.tag);
  const client = await server.connect(options.deadlineMs);

  async function bind(keyId: string, epoch: string): Promise<{ keyId: string; epoch: string }> {
    const [format, ...found] = await scripts.bind(client, keys, [FORMAT_VERSION, keyId, epoch]).catch(unavailable);
    if (!format) throw new NoStoreError(location);
    if (Number(format) > FORMAT_VERSION) throw newerFormatError(location, Number(format), FORMAT_VERSION);
    return { keyId: found[0], epoch: found[1] };
  }

  let bound = await bind(options.newKeyId ?? '', randomUUID()).catch((error: unknown) => {
    client.disconnect();
    throw error;
  });

  async function run<Reply>(script: Script<Reply>, args: (string | number)[]): Promise<Reply> {
    const attempt = () => script(client, keys, [bound.epoch, ...args]);
    const fail = (error: unknown) =>
      messageOf(error).startsWith('REPLACED')
        ? unavailable('its Store was restored or begun anew after this process started. Restart this process.')
        : unavailable(error);
    try {
      return await attempt();
    } catch (error) {
      if (!messageOf(error).startsWith('EMPTIED')) return fail(error);
      await bind(bound.keyId, bound.epoch);
      await options.onEmptied?.();
      return attempt().catch(fail);
    }
  }

  async function read(from: string, to: string, limit: number): Promise<SealedRow[]> {
    return (await run(scripts.list, [from, to, limit])).map(([key, packed]) => unpackRow(key, packed));
  }

  const packedRows = batched((rowKeys: string[]) => run(scripts.rows, rowKeys), ROWS_PER_READ);
  const holders = batched((uniqueNames: string[]) => run(scripts.holders, uniqueNames), ROWS_PER_READ);
  const writes = batched((all: (string | number)[][]) => run(scripts.write, all.flat()), WRITES_PER_SCRIPT);

  // "0" is the character after "/".
  const range = (kind: string, after = ''): [string, string] => [`(${kind}/${after}`, `(${kind}0`];

  return {
    location,
    keyId: bound.keyId,
    async get(kind, name) {
      const packed = await packedRows.add(`${kind}/${name}`);
      return packed === null ? undefined : unpackRow(`${kind}/${name}`, packed);
    },
    async list(kind, { after, limit = Number.POSITIVE_INFINITY }) {
      const rows: SealedRow[] = [];
      while (rows.length < limit) {
        const part = await read(
          ...range(kind, rows.at(-1)?.name ?? after),
          Math.min(limit - rows.length, ROWS_PER_READ),
        );
        rows.push(...part);
        if (part.length < ROWS_PER_READ) break;
      }
      return rows;
    },
    snapshot: () => read('-', '+', -1),
    names: async (kind) => (await run(scripts.keys, range(kind))).map((key) => splitKey(key).name),
    async versions(kind) {
      const found: [Key, string][] = JSON.parse(await run(scripts.versions, range(kind)));
      return found.map(([key, version]) => [splitKey(key).name, Number(version)]);
    },
    async changes(kind, since = '') {
      const [cursor, names] = await run(scripts.changes, [kind, since]);
      return { cursor, names };
    },
    async probe() {
      await run(scripts.probe, []);
    },
    holder: async (uniqueName) => (await holders.add(uniqueName)) ?? undefined,
    async write(transaction) {
      const steps = [
        ...transaction.put.map((row) => ['put', `${row.kind}/${row.name}`, row.version, packRow(row)]),
        ...transaction.delete.map(([key, version]) => ['delete', key, version, '']),
        ...transaction.unchanged.map(([key, version]) => ['check', key, version, '']),
      ];
      const reply = await writes.add([steps.length, ...steps.flat()]);
      if (reply[0] === 'conflict') throw new ConflictError(reply[1]);
      if (reply[0] === 'taken') throw new NameTakenError(reply[1], reply[2]);
      return reply[0] === 'failed' ? unavailable(reply[1]) : reply[1].map(Number);
    },
    async touch(key, at) {
      await run(scripts.touch, [key, at]);
    },
    async lastSeen(key) {
      const at = await run(scripts.lastSeen, [key]);
      return at === null ? undefined : Number(at);
    },
    async replace({ rows, keyId }, expendable) {
      const epoch = randomUUID();
      const bodies = rows.flatMap((row) => [`${row.kind}/${row.name}`, packRow(row)]);
      const kept = await run(scripts.replace, [epoch, keyId, JSON.stringify(expendable), ...bodies]);
      if (kept) throw new NotEmptyError(location, kept);
      bound = { keyId, epoch };
    },
    async close() {
      client.disconnect();
    },
  };
}
