import type { Resource } from '../../events/resources.ts';
import type { RolloutKind } from '../../events/rollout.ts';
import { isBake } from '../../shared/bakes.ts';
import { holds } from '../../shared/conditions.ts';
import { describeDisk, lostDisks } from '../../shared/disks.ts';
import { policyWants } from '../../shared/pool/policy.ts';
import { awaitsTurn } from '../../shared/pool/turn.ts';
import { providerRules } from '../../shared/providers/rules.ts';
import type { Row } from '../../shared/store/store.ts';
import type { Consequences } from './browser/view.ts';

type Machine = Row<'Machine'>;
export type MachineVerb = 'retry' | 'reboot' | 'replace' | 'delete';

const sentences = (...all: (string | false | undefined)[]): string[] => all.flatMap((text) => text || []);

/** What goes when a Machine's instance is destroyed. */
function instanceAndDisks({ resource: { status }, private: { launch, failure } }: Machine): string[] {
  if (!launch || launch.removal === 'destroyed' || failure?.reason === 'InstanceGone') return [];
  const { vm, pod } = launch;
  if (pod) return [`Pod ${pod.namespace}/${pod.name}, with all that it has written`];
  if (!vm) return [];
  const disks = lostDisks(status).map((disk) => `Disk ${describeDisk(disk)}`);
  return [`VM ${vm.vmid} on ${vm.region}/${status.zone ?? vm.host}, with its boot disk`, ...disks];
}

/** A member that is out of service already needs no turn. */
const wouldAwaitTurn = (row: Machine, action: 'reboot' | 'replace'): boolean =>
  awaitsTurn({ ...row, resource: { ...row.resource, metadata: { ...row.resource.metadata, action } } });

function ownersPart(row: Machine, verb: MachineVerb): string | false {
  const { kind, name } = row.resource.metadata.owner ?? {};
  if (!kind || verb === 'retry') return false;
  if (kind === 'Cluster') return `It is part of the control plane of "${name}", and waits until etcd can spare it.`;
  if (kind === 'NodeClaim') return "It does not wait for its NodePool's disruption budgets.";
  if (isBake(row.resource)) return 'Its class then bakes anew, and launches use the stock image meanwhile.';
  if (kind !== 'MachinePool') return 'Its class then makes another warm VM.';
  if (verb === 'delete') return `It does not wait for a turn, and pool "${name}" then makes it anew.`;
  return wouldAwaitTurn(row, verb) && `It waits for its turn within the budget of pool "${name}".`;
}

const OUTCOMES: Record<MachineVerb, string> = {
  retry: 'The launch begins again.',
  reboot: 'The VM is shut down and started again. Its disks stay.',
  replace: 'A new instance is launched under the same name.',
  delete: 'The Machine is removed. Its history stays for 30 days.',
};

export function machineConsequences(row: Machine, verb: MachineVerb): Consequences {
  const { spec, status } = row.resource;
  const { launch } = row.private;
  const isAdopted = Boolean(launch && providerRules(launch.spec).isAdopted?.(launch));
  const keepsInstance = verb === 'reboot' || (verb === 'retry' && isAdopted);
  const losses = keepsInstance ? [] : instanceAndDisks(row);
  const isInterrupted = Boolean(launch?.startedAt) && (verb === 'reboot' || losses.length > 0);
  const kept = losses.length > 0 ? status.disks?.filter((disk) => !lostDisks(status).includes(disk)) : undefined;
  const effects = sentences(
    isInterrupted &&
      (spec.cluster && status.nodeName
        ? `Node "${status.nodeName}" is drained first, which evicts its pods and empties their emptyDir volumes.`
        : 'There is no Node to drain, so whatever runs on it just stops.'),
    OUTCOMES[verb],
    ownersPart(row, verb),
    isAdopted && losses.length > 0 && 'This VM was adopted: nodeyard did not make it, and cannot make it again.',
    ...(kept ?? []).map((disk) => `Disk ${describeDisk(disk)} is kept.`),
  );
  return { effects, losses };
}

const NAMED_MEMBERS = 10;

export function rolloutConsequences(
  owner: Resource<RolloutKind>,
  members: Machine[],
  verb: 'pause' | 'resume',
): Consequences {
  if (verb === 'pause') {
    const effects = [
      'No further Machine is replaced or rebooted for an update.',
      'Repairs, host drains and what has begun go on.',
    ];
    return { effects, losses: [] };
  }
  const rolls = owner.kind === 'Cluster' || owner.spec.update.strategy === 'Rolling';
  const replaced = members.filter((row) =>
    owner.kind === 'Cluster' ? holds(row.resource.status, 'Drifted') : policyWants(row, owner.spec.update, 'replace'),
  );
  const losses = replaced
    .slice(0, NAMED_MEMBERS)
    .flatMap((row) => instanceAndDisks(row).map((loss) => `${row.resource.metadata.name}: ${loss}`));
  const more = replaced.length - NAMED_MEMBERS;
  const effect = rolls
    ? 'Outdated Machines are drained, and replaced or rebooted, within the budget.'
    : 'The strategy is OnDelete, so an update replaces no Machine. A restart that was asked for goes on.';
  return { effects: [effect], losses: sentences(...losses, more > 0 && `The instances and disks of ${more} more`) };
}

export function hostConsequences(isDraining: boolean, verb: 'cordon' | 'uncordon'): Consequences {
  const effects =
    verb === 'cordon'
      ? ['No new Machine is placed on this host. Those that are on it stay.']
      : sentences(
          'New Machines may be placed on this host again.',
          isDraining && 'Its drain ends, and Machines that were stopped for it start again.',
        );
  return { effects, losses: [] };
}
