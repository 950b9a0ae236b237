// What a host drain does to a Machine, as far as its record tells.

import { allowedHosts } from '../../events/machine.ts';
import type { PlannedMove } from '../../events/move-plan.ts';
import type { Machine } from '../../events/resources.ts';
import { isBake, isBaked } from '../bakes.ts';
import { lostDisks } from '../disks.ts';
import type { Row } from '../store/store.ts';

/** A NodeClaim names its host, and its pods were packed for it. A warm VM holds nothing. So neither is ever migrated. */
export const isAlwaysReplaced = ({ metadata: { owner } }: { metadata: Pick<Machine['metadata'], 'owner'> }): boolean =>
  owner?.kind === 'NodeClaim' || owner?.kind === 'ProxmoxNodeClass';

/** A finished bake stays, as templates do. */
export const machinesOn = (rows: Row<'Machine'>[], region: string, host: string): Row<'Machine'>[] =>
  rows.filter(
    ({ resource: { metadata, status } }) =>
      status.region === region && status.zone === host && !metadata.deletionTimestamp && !isBaked({ status }),
  );

const MIGRATE = 'Drain with --migrate';

/** The fate of a Machine that is not migrated. */
export function fateWithoutMigration({ metadata, spec, status }: Machine): PlannedMove {
  const { name, owner } = metadata;
  const stays = (why: string): PlannedMove => ({ machine: name, action: 'stay', message: `stays: ${why}` });
  const replaced = (message: string, lost?: PlannedMove['lostDisks']): PlannedMove => ({
    machine: name,
    action: 'replace',
    message,
    lostDisks: lost,
  });
  const lost = lostDisks(status);
  if (spec.protect) return stays(`it is protected. ${MIGRATE}`);
  if (isBake({ metadata })) return replaced('is a bake that is not done, and will begin anew');
  if (owner?.kind === 'ProxmoxNodeClass') return replaced('is a warm VM, and will be made anew elsewhere');
  if (owner?.kind === 'NodeClaim') {
    const message = 'will be replaced, as the disruption budgets of its NodePool allow';
    return replaced(message, lost.length > 0 ? lost : undefined);
  }
  const tied = status.disks?.find(({ local, name }) => local && spec.disks?.some((disk) => disk.name === name));
  if (tied) return stays(`its retained disk "${tied.name}" is on this host. ${MIGRATE} to stop it until the uncordon`);
  if (allowedHosts(spec)?.every((host) => host === status.zone)) {
    const cure = owner ? ` in pool "${owner.name}"` : `, then give up its disks with "nodeyard replace ${name}"`;
    return stays(`it is pinned to this host. Change its ${spec.zone ? 'zone' : 'allowedZones'}${cure}`);
  }
  if (!owner) return stays(`it is in no pool. ${MIGRATE}, or give up its disks with "nodeyard replace ${name}"`);
  const by = `${owner.kind === 'Cluster' ? 'cluster' : 'pool'} "${owner.name}"`;
  return replaced(`will be replaced by ${by}, and loses its disks`, lost);
}
