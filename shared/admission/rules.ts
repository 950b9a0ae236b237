import type { Metadata } from '../../events/metadata.ts';
import type { Manifest, PublicKind, Resource } from '../../events/resources.ts';
import type { Row, Store } from '../store/store.ts';
import type { AdmissionDeps } from './deps.ts';

/** A row before it has a version. Unique names matter only for kinds that `uniqueNamesOf` does not derive them for. */
export type Draft<K extends PublicKind = PublicKind> = Pick<Row<K>, 'resource' | 'private'> & {
  uniqueNames?: string[];
};

/** What sets a kind's admission apart. */
export interface KindRules<K extends PublicKind> {
  /** The row that a manifest gives. By default its spec as it is, with the status and private part kept. */
  draft?(manifest: Manifest<K>, metadata: Metadata, before: Row<K> | undefined): Draft<K>;
  /**
   * Throws a `Refusal` for a change that is well-formed, but that the configuration or the Store rules out.
   * It also adds to the draft what its unique names depend on in the Store.
   */
  check?(deps: AdmissionDeps, draft: Draft<K>, before: Row<K> | undefined, hasRandomName?: boolean): Promise<void>;
  /** Throws a `Refusal` if the object must not be destroyed. */
  checkDeletion?(row: Row<K>): void;
  /** The same for what also holds if its instances are kept. */
  checkRemoval?(store: Store, row: Row<K>): Promise<void>;
  /** The object as a GET gives it, with what changes too often to be stored in it. */
  served?(store: Store, resource: Resource<K>): Promise<Resource<K>>;
  /** The kind has no reconciler: it is ready once stored, and erased once deleted. */
  inert?: boolean;
}
