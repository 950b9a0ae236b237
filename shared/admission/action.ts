import type { MachineAction } from '../../events/cloud-events.ts';
import { STOPPED_FOR_MAINTENANCE } from '../../events/move-plan.ts';
import { isBake } from '../bakes.ts';
import { amend, commitAlone, type Ports } from '../commit.ts';
import { requestNote } from '../history/notes.ts';
import { providerRules } from '../providers/rules.ts';
import { Refusal } from '../refusal.ts';
import type { Policy } from '../store/machine-state.ts';
import { type Row, retryingConflicts } from '../store/store.ts';
import { refuseIfProtected } from './machine.ts';
import { type Actor, checkControl, notFound, titleOf } from './ownership.ts';

interface ActionOptions extends Actor {
  /** A Machine of the name with another uid counts as absent. */
  uid?: string | undefined;
  /** A pool's member does not wait for its turn. */
  now?: boolean | undefined;
  /** Set when the Machine's owner asks because of its own policy, such as a roll. */
  policy?: Policy | undefined;
}

const PENDING_RETRY_SECONDS = 5;

/** A retry destroys what a failed launch has kept, unless that was adopted. */
function hasKeptInstance({ private: { launch, failure } }: Row<'Machine'>): boolean {
  const isAdopted = launch && providerRules(launch.spec).isAdopted?.(launch);
  return Boolean(launch?.startedAt && failure && failure.reason !== 'InstanceGone' && !isAdopted);
}

function checkAction(row: Row<'Machine'>, action: MachineAction): void {
  const { metadata, status } = row.resource;
  const title = titleOf(row.resource);
  if (metadata.deletionTimestamp) throw new Refusal(409, `${title} is being deleted`);
  if (isBake(row.resource) && action !== 'retry')
    throw new Refusal(409, `${title} is a bake. Delete it, and its class bakes anew.`);
  if (status.reason === STOPPED_FOR_MAINTENANCE) {
    const uncordon = `nodeyard host uncordon ${status.region}/${status.zone}`;
    throw new Refusal(409, `${title} is stopped for its host's maintenance. Run "${uncordon}" first, or delete it.`);
  }
  if (action === 'replace' || (action === 'retry' && hasKeptInstance(row))) refuseIfProtected(row);
  if (action === 'retry' && status.phase !== 'Failed') {
    throw new Refusal(
      409,
      `${title} is ${status.phase}, and retry is for a Failed one. Use replace for a new instance.`,
    );
  }
  // `replace` may override a pending action, as it does all that they do. No other action may.
  if (metadata.action && metadata.action !== action && action !== 'replace') {
    const message = `${title} has yet to ${metadata.action}. Ask again once it has.`;
    throw new Refusal(409, message).forNow(PENDING_RETRY_SECONDS);
  }
}

/** Asks a Machine's reconciler to retry, replace or reboot it, or throws a `Refusal`. */
export function requestAction(
  ports: Ports,
  name: string,
  action: MachineAction,
  options: ActionOptions = {},
): Promise<Row<'Machine'>> {
  return retryingConflicts(async () => {
    const row = await ports.store.get('Machine', name);
    const receipt = await options.receipt?.(row);
    await options.precondition?.(row);
    if (!row || (options.uid && options.uid !== row.resource.metadata.uid)) throw notFound('Machine', name);
    // An action is no part of the spec, so a Machine that lives in a cluster takes it too.
    checkControl({ ...options, home: row.resource.metadata.home }, row.resource);
    const { now, policy, requestId } = options;
    const pending = row.private.action;
    if (row.resource.metadata.action === action && !pending?.policy && (pending?.now || !now)) {
      await commitAlone(ports, receipt);
      return row;
    }
    checkAction(row, action);
    const terms = `${policy ? ` (${policy})` : ''}${now ? ', without waiting for its turn' : ''}`;
    return amend(
      ports,
      row,
      ({ resource: { metadata }, private: state }) => {
        const hasTurn = pending?.hasTurn || Boolean(pending?.policy) || undefined;
        state.action = { launch: state.launch?.id, requestId, policy, now: now || pending?.now, hasTurn };
        metadata.action = action;
        metadata.generation += 1;
        metadata.requestId = requestId;
      },
      { ...receipt, history: [requestNote(options, 'Requested', action + terms)] },
    );
  });
}

/** Takes back a requested `replace` or `reboot` of a working Machine. One whose instance is being stopped goes on. */
export function withdrawAction(ports: Ports, name: string, actor: Actor): Promise<void> {
  return retryingConflicts(async () => {
    const row = await ports.store.get('Machine', name);
    if (!row?.private.launch?.initialized || row.private.failure || row.resource.metadata.deletionTimestamp) return;
    await amend(
      ports,
      row,
      ({ resource: { metadata }, private: state }) => {
        const disruption = state.launch?.disruption;
        const isDraining = disruption?.cause.type === 'Request' && disruption.stoppedAt === undefined;
        const isQueued = metadata.action && !state.action?.policy;
        if (!isDraining && !isQueued) return;
        if (isDraining) disruption.withdrawn = true;
        state.action = undefined;
        Object.assign(metadata, { action: undefined, generation: metadata.generation + 1, requestId: actor.requestId });
      },
      { history: [requestNote(actor, 'Requested', 'cancel the reboot or replacement')] },
    );
  });
}
