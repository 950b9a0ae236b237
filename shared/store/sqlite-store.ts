import Database from 'libsql';
import { batched } from '../batch.ts';
import type { Key } from './records.ts';
import { inTransaction, openDatabase, query } from './sqlite-database.ts';
import { sqliteTables } from './sqlite-tables.ts';
import type { Storage, Transaction } from './storage.ts';
import { ConflictError, NameTakenError, StoreUnavailableError } from './store.ts';

/** Makes a write, and gives the new versions. */
type Change = () => number[];

/** A write that is refused has changed nothing, so the others of its batch go on. */
function attempt(change: Change): number[] | Error {
  try {
    return change();
  } catch (error) {
    if (error instanceof ConflictError || error instanceof NameTakenError) return error;
    throw error;
  }
}

/**
 * The embedded Storage, in a file or in `:memory:`. A write is on the disk before its promise resolves.
 * A file that does not exist yet is bound to `newKeyId`. Without that, none is created.
 */
export function openSqliteStorage(path: string, newKeyId?: string): Storage {
  const db = openDatabase(path, newKeyId);
  const tables = sqliteTables(db, path);
  // The writes of a batch share a transaction, and so one wait for the disk.
  const writes = batched((changes: Change[]) => inTransaction(db, () => changes.map(attempt)));
  const heartbeats = batchHeartbeats(db, tables.touch);

  async function guarded<T>(operation: () => T | Promise<T>): Promise<T> {
    if (!db.open) throw new StoreUnavailableError(`${path} is closed`);
    try {
      return await operation();
    } catch (error) {
      if (!(error instanceof Database.SqliteError)) throw error;
      throw new StoreUnavailableError(`${path}: ${error.message}`, { cause: error });
    }
  }

  function write(transaction: Transaction): number[] {
    const versions = tables.write(transaction);
    for (const [key] of transaction.delete) heartbeats.unsaved.delete(key);
    return versions;
  }

  function probe(): number[] {
    tables.probe();
    return [];
  }

  return {
    location: path,
    keyId: query<[string]>(db, 'SELECT key_id FROM meta').one()?.[0] ?? '',
    get: (kind, name) => guarded(() => tables.get(kind, name)),
    list: (kind, page) => guarded(() => tables.list(kind, page)),
    names: (kind) => guarded(() => tables.names(kind)),
    versions: (kind) => guarded(() => tables.versions(kind)),
    changes: (kind, cursor) => guarded(() => tables.changes(kind, cursor)),
    async probe() {
      await guarded(() => writes.add(probe));
    },
    holder: (claim) => guarded(() => tables.holder(claim)),
    lastSeen: (key) => guarded(() => heartbeats.unsaved.get(key) ?? tables.lastSeen(key)),
    snapshot: () => guarded(tables.snapshot),
    touch: (key, at) => guarded(() => heartbeats.add(key, at)),
    write: (transaction) => guarded(() => writes.add(() => write(transaction))),
    replace: (content, expendable) =>
      guarded(() => {
        heartbeats.flush();
        inTransaction(db, () => tables.replace(content, expendable));
      }),
    async close() {
      if (!db.open) return;
      writes.flush();
      heartbeats.flush();
      // libsql keeps the file open until its statements are collected, so SQLite's own last checkpoint may never come.
      db.exec('PRAGMA wal_checkpoint(TRUNCATE)');
      db.close();
    },
  };
}

const HEARTBEAT_FLUSH_MS = 250;

/** Heartbeats are saved together, and without a wait for the disk. One that a crash takes is replaced by the next. */
function batchHeartbeats(db: Database.Database, save: (key: Key, at: number) => void) {
  const unsaved = new Map<Key, number>();
  let timer: NodeJS.Timeout | undefined;

  function flush(): void {
    clearTimeout(timer);
    timer = undefined;
    if (unsaved.size === 0) return;
    db.exec('PRAGMA synchronous = NORMAL');
    try {
      inTransaction(db, () => {
        for (const [key, at] of unsaved) save(key, at);
      });
      unsaved.clear();
    } catch (error) {
      // They can still be read, and the next flush tries again.
      if (!(error instanceof Database.SqliteError)) throw error;
    } finally {
      db.exec('PRAGMA synchronous = FULL');
    }
  }

  function add(key: Key, at: number): void {
    unsaved.set(key, at);
    timer ??= setTimeout(flush, HEARTBEAT_FLUSH_MS).unref();
  }

  return { unsaved, add, flush };
}
