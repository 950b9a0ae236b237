import type { V1Pod, V1Toleration } from '@kubernetes/client-node';
import type { Plain } from '../../shared/kubernetes/client.ts';

export type Pod = Plain<V1Pod>;

export interface NodeTaint {
  key: string;
  value?: string | undefined;
  effect: string;
}

export const DISRUPTED_TAINT = { key: 'karpenter.sh/disrupted', effect: 'NoSchedule' } as const;
export const DO_NOT_DISRUPT = 'karpenter.sh/do-not-disrupt';
export const MIRROR = 'kubernetes.io/config.mirror';

export const podName = ({ metadata }: Pod): string => `${metadata?.namespace}/${metadata?.name}`;

export const hasEnded = (phase: string | undefined): boolean => phase === 'Succeeded' || phase === 'Failed';

export const isFinished = ({ status }: Pod): boolean => hasEnded(status?.phase);

/** Whether it stands for a static pod. */
export const isMirror = ({ metadata }: Pod): boolean => metadata?.annotations?.[MIRROR] !== undefined;

export const hasOwner = ({ metadata }: Pod, kind: string): boolean =>
  metadata?.ownerReferences?.some((owner) => owner.kind === kind) ?? false;

/** Nodes and NodeClaims take the same annotation as pods. */
export const forbidsDisruption = (object: Pick<Pod, 'metadata'> | undefined): boolean =>
  object?.metadata?.annotations?.[DO_NOT_DISRUPT] === 'true';

export function tolerates({ key, operator, value = '', effect }: V1Toleration, taint: NodeTaint): boolean {
  if ((effect && effect !== taint.effect) || (key && key !== taint.key)) return false;
  return operator === 'Exists' || ((operator || 'Equal') === 'Equal' && value === (taint.value ?? ''));
}
