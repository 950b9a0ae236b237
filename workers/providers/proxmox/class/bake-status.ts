// The condition Baked of a class, which also goes into its history.

import type { ProxmoxNodeClass } from '../../../../events/resources.ts';
import { withoutTrailing } from '../../../../events/text.ts';
import { isBaked } from '../../../../shared/bakes.ts';
import { amend, type Ports, timestamp } from '../../../../shared/commit.ts';
import { conditionOf, dropCondition, setCondition } from '../../../../shared/conditions.ts';
import type { NodeSoftware } from '../../../../shared/store/machine-state.ts';
import type { Row } from '../../../../shared/store/store.ts';
import type { Problem } from '../../provider.ts';
import type { Zone } from './resolve-class.ts';

/** One Kubernetes version on the zones that one copy of the template serves. */
export interface BakeNeed {
  version: string;
  zones: Zone[];
  /** Absent while all of those hosts are cordoned. */
  bake: Row<'Machine'> | undefined;
  /** The finished bake that launches use meanwhile. */
  standIn: Row<'Machine'> | undefined;
  /** When a failed bake is tried again. */
  retryAt?: number | undefined;
}

interface Bakes {
  needs: BakeNeed[];
  /** What Machines want, and no bake is made for. */
  unbaked: NodeSoftware[];
  unasked: string[];
  canLaunch: boolean;
}

/** The worst first. */
const REASONS = ['BakeFailed', 'Baking', 'HostsCordoned', 'Baked'];

/** It leaves out a bake's progress, since each change of a class's status wakes every Machine. */
function describeNeed({ version, zones, bake, standIn, retryAt }: BakeNeed): Problem {
  const hosts = zones.map(({ host }) => host).sort();
  const subject = `Kubernetes ${version} for ${hosts.join(', ')}`;
  if (!bake) return { reason: 'HostsCordoned', message: `${subject} is baked after the uncordon.` };
  const { metadata, status } = bake.resource;
  if (isBaked(bake.resource)) return { reason: 'Baked', message: `${subject} is template ${status.vmid}.` };
  if (status.phase !== 'Failed')
    return { reason: 'Baking', message: `${subject} is being baked: see Machine "${metadata.name}".` };
  const next = retryAt ? ` The next try is at ${new Date(retryAt).toISOString().replace(/\.\d+/, '')}.` : '';
  const cause = withoutTrailing(status.message ?? '', '.');
  return {
    reason: 'BakeFailed',
    message: `${subject} could not be baked: ${cause}. Launches use ${standIn ? 'the last bake' : 'the stock image'}.${next} To try now, run "nodeyard retry ${metadata.name}".`,
  };
}

function describeBakes({ needs, unbaked, unasked, canLaunch }: Bakes): Problem {
  const parts = needs.map(describeNeed).sort((a, b) => REASONS.indexOf(a.reason) - REASONS.indexOf(b.reason));
  const notes = [
    ...unbaked.map(({ join, version }) => {
      const why = join === 'kubeadm' ? 'the class bakes too many newer versions' : 'only kubeadm is baked';
      return `Nodes of ${join} ${version} launch from the stock image, as ${why}.`;
    }),
    ...unasked.map((cluster) => `Cluster "${cluster}" cannot be asked for its version.`),
    ...(canLaunch ? [] : ['Nothing is baked until the class is Ready.']),
  ];
  const message = [...parts.map((part) => part.message), ...notes].join(' ');
  return {
    reason: parts[0]?.reason ?? (canLaunch && unasked.length === 0 ? 'NothingToBake' : 'Waiting'),
    message: message || 'nodeyard joins no Machine of this class to a cluster, so there is nothing to install.',
  };
}

/** Without `bakes`, the class does not bake. */
export async function showBakes(ports: Ports, { metadata }: ProxmoxNodeClass, bakes: Bakes | undefined): Promise<void> {
  const row = await ports.store.get('ProxmoxNodeClass', metadata.name);
  const was = row && conditionOf(row.resource.status, 'Baked');
  const shown = bakes && describeBakes(bakes);
  if (row?.resource.metadata.uid !== metadata.uid || !(was || shown)) return;
  const isOutcome = shown?.reason === 'Baked' || shown?.reason === 'BakeFailed';
  const isNews = shown && (shown.reason !== was?.reason || (isOutcome && shown.message !== was?.message));
  await amend(
    ports,
    row,
    ({ resource: { status } }) => {
      if (!shown) return dropCondition(status, 'Baked');
      const update = { type: 'Baked', holds: shown.reason === 'Baked', observedGeneration: metadata.generation };
      setCondition(status, { ...update, ...shown }, timestamp(ports));
    },
    { history: isNews ? [{ type: 'Bake', message: `${shown.reason}: ${shown.message}` }] : [] },
  );
}
