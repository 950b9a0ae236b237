import { isDeepStrictEqual } from 'node:util';
import { hostnameOf, isPublicKind, type PublicKind } from '../events/resources.ts';
import { statusNotes } from './history/notes.ts';
import { extendHistory } from './history/write.ts';
import type { Logger } from './logger.ts';
import { providerRules } from './providers/rules.ts';
import type { Queue } from './queue/queue.ts';
import { type Key, type Kind, keyOf, type Note, type Resources, type Tombstone } from './store/records.ts';
import { type Alongside, type Row, retryingConflicts, type Store } from './store/store.ts';
import { isMachineRow, uniqueNodeName, uniqueRequest } from './unique-names.ts';
import { whomToWake } from './wakes.ts';

/** The dependencies that functions and workers both have. */
export interface Ports {
  store: Store;
  queue: Queue;
  log: Logger;
  /** Milliseconds since the epoch. */
  now(): number;
}

export const timestamp = (ports: Pick<Ports, 'now'>): string => new Date(ports.now()).toISOString();

/** Wakes keys after a write. The write is already durable and the sweep makes up for a lost wake, so this never fails. */
export async function wake({ queue, log }: Ports, keys: Key[]): Promise<void> {
  const wakes = [...new Set(keys)].map((key) => queue.wake(key));
  await Promise.all(wakes).catch((error: unknown) => log.warn({ err: error, keys }, 'a wake was lost'));
}

/** A Machine's unique names follow from its content, so that no writer can forget one. */
export function uniqueNamesOf(row: Row): string[] {
  if (!isMachineRow(row)) return row.uniqueNames;
  const { launch, requestHash, classRegion } = row.private;
  const { metadata, spec } = row.resource;
  // Two vCluster projects may use one name, as their nodes join different clusters.
  const scope = spec.cluster ?? `-${metadata.vclusterClaim?.namespace ?? ''}`;
  const inRegion = classRegion && !spec.region ? { ...spec, region: classRegion } : spec;
  const needs = providerRules(spec).needs?.(inRegion, []) ?? [];
  const uniqueNames = [uniqueNodeName(scope, hostnameOf(row.resource)), ...needs.map(({ uniqueName }) => uniqueName)];
  if (requestHash) uniqueNames.push(uniqueRequest(metadata.uid));
  // A launch holds its own until its instance is gone, whatever the spec says by then.
  if (launch?.spec.cluster) uniqueNames.push(uniqueNodeName(launch.spec.cluster, launch.hostname));
  if (launch?.hasEtcdTurn) uniqueNames.push(`etcd:${metadata.owner?.uid}`);
  if (launch) uniqueNames.push(...(providerRules(launch.spec).uniqueNames?.(launch) ?? []));
  return [...new Set(uniqueNames)];
}

/** What goes into the same write as a change. */
export interface Extras extends Alongside {
  /** Entries for the object's history. Its creation, phases, causes and deletion get there by themselves. */
  history?: Note[];
}

const isObject = (row: Row): row is Row<PublicKind> => isPublicKind(row.resource.kind);

async function withHistory(ports: Ports, { resource }: Row<PublicKind>, notes: Note[], extras?: Extras) {
  const history = notes.length > 0 && (await extendHistory(ports, resource, notes));
  return history ? { ...extras, put: [...(extras?.put ?? []), history] } : extras;
}

/** Writes a row with its unique names and its history, at the version of `before`, and wakes whom it concerns. */
export async function commit<K extends Kind>(
  ports: Ports,
  before: Row<K> | undefined,
  after: Pick<Row<K>, 'resource' | 'private'> & { uniqueNames?: string[] },
  extras?: Extras,
): Promise<Row<K>> {
  const row: Row<K> = { uniqueNames: [], ...after, version: before?.version ?? 0 };
  let alongside: Alongside | undefined = extras;
  if (isObject(row)) {
    const was = before && isObject(before) ? before : row;
    const notes = [...(extras?.history ?? []), ...statusNotes(was.resource.status, row.resource.status)];
    // A history begins with the object's creation, which only the earlier metadata tells in full.
    alongside = await withHistory(ports, was, notes, extras);
  }
  const written = await ports.store.put({ ...row, uniqueNames: uniqueNamesOf(row) }, alongside);
  // The caller need not wait for the Queue: if the wake is lost, the next sweep wakes the key.
  void wake(ports, whomToWake(before, written));
  return written;
}

/** Writes only the accompanying rows, such as a receipt, for a request that changed nothing. */
export async function commitAlone({ store }: Ports, alongside: Alongside | undefined): Promise<void> {
  const [first, ...put] = alongside?.put ?? [];
  if (first) await store.put(first, { ...alongside, put });
}

/** Lets `change` edit a copy of a row, and commits the copy if it differs. `extras.put` is written either way. */
export async function amend<K extends Kind>(
  ports: Ports,
  row: Row<K>,
  change: (draft: Row<K>) => void,
  extras?: Extras,
): Promise<Row<K>> {
  // JSON copies faster than structuredClone, and drops undefined fields as the Store does.
  const before = JSON.stringify(row);
  const draft: Row<K> = JSON.parse(before);
  change(draft);
  const after = JSON.stringify(draft);
  const next: Row<K> = after === before ? row : JSON.parse(after);
  if (!isDeepStrictEqual(next, row)) return commit(ports, row, next, extras);
  await commitAlone(ports, extras);
  return row;
}

export async function erase(ports: Ports, row: Row, extras?: Extras): Promise<void> {
  const given = extras?.history ?? [];
  const notes = given.at(-1)?.type === 'Deleted' ? given : [...given, { type: 'Deleted', message: '' }];
  const alongside = isObject(row) ? await withHistory(ports, row, notes, extras) : extras;
  await ports.store.delete(keyOf(row.resource), row.version, alongside);
  void wake(ports, whomToWake(row, undefined));
}

type PlainKind = 'Tombstone' | 'Survey' | 'PartialClone' | 'Cordon' | 'VmidCursor';

/** Writes an internal record on which the last writer wins. */
export async function overwrite(ports: Ports, resource: Resources[PlainKind]): Promise<void> {
  await retryingConflicts(async () =>
    commit(ports, await ports.store.get(resource.kind, resource.metadata.name), { resource, private: {} }),
  );
}

/** Records that the thing with this name was deleted now. It replaces an earlier tombstone. */
export const writeTombstone = (ports: Ports, name: string, tombstone: Omit<Tombstone, 'at'> = {}): Promise<void> =>
  overwrite(ports, { kind: 'Tombstone', metadata: { name }, data: { at: timestamp(ports), ...tombstone } });
