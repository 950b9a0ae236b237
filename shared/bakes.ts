import type { Metadata } from '../events/metadata.ts';
import type { Machine } from '../events/resources.ts';

/** A bake or a warm Machine. It belongs to its class, and nobody waits for it. */
export const isMadeAhead = ({ metadata, spec }: Pick<Machine, 'metadata' | 'spec'>): boolean =>
  metadata.owner?.kind === spec.classRef.kind;

/** Its value is the Kubernetes version. */
export const BAKE_LABEL = 'nodeyard.dev/bake';

/** A bake is a Machine of a class's own. It boots once to install what a join needs, and then serves as an image. */
export const isBake = ({ metadata }: { metadata: Pick<Metadata, 'owner' | 'labels'> }): boolean =>
  metadata.owner?.kind === 'ProxmoxNodeClass' && metadata.labels?.[BAKE_LABEL] !== undefined;

/** Whether a bake is finished, and so a template. */
export const isBaked = ({ status }: { status: { phase?: string | undefined } }): boolean => status.phase === 'Baked';
