import { isDeepStrictEqual } from 'node:util';
import type { V1ContainerStatus } from '@kubernetes/client-node';
import type { Plain } from '../../shared/kubernetes/client.ts';
import { hasEnded } from '../kubernetes/pod-traits.ts';
import type { KubePod } from './cluster-view.ts';
import type { ContainerPlan } from './container.ts';
import type { PodPlan } from './plan-pods.ts';

const DEADLINE_EXCEEDED = { reason: 'DeadlineExceeded', message: 'The pod ran past its activeDeadlineSeconds' };

function containerStatus({ container, record, id, ready, waiting }: ContainerPlan): Plain<V1ContainerStatus> {
  const { attempt, startedAt, ended, previous } = record;
  const { name } = container;
  const image = record.outdatedImage ?? container.image ?? '';
  const hasRun = !waiting;
  return {
    name,
    image,
    imageID: hasRun ? `eci://${image}` : '',
    containerID: hasRun ? `eci://${id}` : undefined,
    ready,
    started: hasRun && !ended,
    // A restart counts once it has happened.
    restartCount: hasRun ? attempt : Math.max(0, attempt - 1),
    state: ended
      ? { terminated: { startedAt: ended.finishedAt, ...ended } }
      : waiting
        ? { waiting }
        : { running: { startedAt } },
    lastState: previous ? { terminated: previous } : {},
  };
}

/** The status that a plan gives a pod, or undefined if the live object has it. Kubernetes changes it too. */
export function podStatusChange(plan: PodPlan, pod: KubePod, hostIP: string, at: string): KubePod['status'] {
  const old = pod.status ?? {};
  const found = (type: string) => old.conditions?.find((condition) => condition.type === type);
  const containersReady = plan.containers.every(({ ready }) => ready);
  const gatesOpen = pod.spec?.readinessGates?.every(({ conditionType }) => found(conditionType)?.status === 'True');
  const holding = {
    PodScheduled: true,
    Initialized: true,
    ContainersReady: containersReady,
    Ready: containersReady && gatesOpen !== false,
  };
  const reason = hasEnded(plan.phase)
    ? 'PodCompleted'
    : containersReady
      ? 'ReadinessGatesNotReady'
      : 'ContainersNotReady';
  const ours = Object.entries(holding).map(([type, holds]) => {
    const status = holds ? 'True' : 'False';
    const last = found(type);
    return last?.status === status ? last : { type, status, lastTransitionTime: at, ...(holds ? {} : { reason }) };
  });
  const next = {
    ...old,
    phase: plan.phase,
    ...(plan.workload.isOverdue && hasEnded(plan.phase) && DEADLINE_EXCEEDED),
    hostIP,
    hostIPs: [{ ip: hostIP }],
    startTime: old.startTime ?? at,
    conditions: [...(old.conditions?.filter(({ type }) => !Object.hasOwn(holding, type)) ?? []), ...ours],
    containerStatuses: plan.containers.map(containerStatus),
  };
  const inStep =
    ours.every((condition) => condition === found(condition.type)) &&
    old.phase === next.phase &&
    old.hostIP === hostIP &&
    // The round trip drops undefined fields.
    isDeepStrictEqual(old.containerStatuses, JSON.parse(JSON.stringify(next.containerStatuses)));
  return inStep ? undefined : next;
}
