import type { Metadata } from '../../events/metadata.ts';
import type { Machine } from '../../events/resources.ts';
import { isMadeAhead } from '../../shared/bakes.ts';
import { holds } from '../../shared/conditions.ts';
import { countedPhase, isStuck } from '../../shared/metrics/stuck.ts';
import type { Row } from '../../shared/store/store.ts';
import type { MachineView, Verb } from './browser/view.ts';

export const timeOf = (text: string | undefined): number | undefined => (text ? Date.parse(text) : undefined);

/** Changes with the object, its spec and its launch, so that a confirmation holds only for what was on the page. */
export const revisionOf = ({ uid, generation }: Metadata, launch = ''): string => `${uid}/${generation}/${launch}`;

function phaseOf({ metadata, status }: Machine): string {
  if (!metadata.deletionTimestamp) return countedPhase(status);
  return status.phase === 'Draining' ? 'Draining' : 'Terminating';
}

function marksOf({ metadata, spec, status }: Machine): string[] {
  const marks = {
    [`${metadata.action} requested`]: metadata.action,
    drifted: holds(status, 'Drifted'),
    diverged: holds(status, 'Diverged'),
    'needs a reboot': holds(status, 'RebootRequired'),
    protected: spec.protect,
    [`lives in cluster ${metadata.home}`]: metadata.home,
  };
  return Object.keys(marks).filter((mark) => marks[mark]);
}

/** What is worth offering. Admission has the last word. */
function verbsFor({ resource: { metadata, spec, status }, private: { launch } }: Row<'Machine'>): Verb[] {
  if (metadata.deletionTimestamp) return [];
  const hasFailed = status.phase === 'Failed';
  const isOfClass = isMadeAhead({ metadata, spec });
  const offers: [Verb, unknown][] = [
    ['retry', hasFailed && !isOfClass],
    ['reboot', launch?.vm && launch.startedAt && !hasFailed && !isOfClass],
    ['replace', launch && !spec.protect && !isOfClass],
    ['delete', !spec.protect && !metadata.home],
  ];
  return offers.flatMap(([verb, isOffered]) => (isOffered && verb !== metadata.action ? verb : []));
}

/** Fields are picked one by one: annotations and static pods may hold what a page must not show. */
export function machineView(row: Row<'Machine'>, now: number): MachineView {
  const { metadata, spec, status } = row.resource;
  const { name, owner, requester, requestId } = metadata;
  const { reason, message, region, zone, pod, vmid, capacity } = status;
  return {
    name,
    phase: phaseOf(row.resource),
    marks: marksOf(row.resource),
    reason,
    message,
    vmid,
    requester,
    requestId,
    deadline: timeOf(status.deadline),
    expiresAt: timeOf(status.expiresAt),
    stuck: isStuck(status, now),
    createdAt: Date.parse(metadata.creationTimestamp),
    className: spec.classRef.name,
    owner: owner && `${owner.kind}/${owner.name}`,
    cluster: spec.cluster,
    version: status.kubernetesVersion,
    place: pod ? `${pod.cluster}/${pod.namespace}` : zone && `${region}/${zone}`,
    size: capacity && `${capacity.cpu} vCPU, ${capacity.memory}`,
    address: status.addresses?.find(({ type }) => type !== 'Hostname')?.address,
    disks: (status.disks ?? []).map(({ name, slot, size, type }) =>
      [name ?? slot, size, type !== 'Declared' && type.toLowerCase()].filter(Boolean).join(', '),
    ),
    timeline: (status.timeline ?? []).map(({ stage, at }) => [stage, Date.parse(at)]),
    target: { kind: 'Machine', name, revision: revisionOf(metadata, row.private.launch?.id), verbs: verbsFor(row) },
  };
}
