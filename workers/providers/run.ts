// What a provider gets to see and to write of one Machine.

import type { MachineStatus, Phase, Stage } from '../../events/machine.ts';
import type { Machine } from '../../events/resources.ts';
import { isBake, isMadeAhead } from '../../shared/bakes.ts';
import { type ConditionUpdate, conditionOf, dropCondition, setCondition } from '../../shared/conditions.ts';
import type { Identity } from '../../shared/identity.ts';
import type { Logger } from '../../shared/logger.ts';
import type { Outcome } from '../../shared/queue/queue.ts';
import type { LaunchState, MachineState } from '../../shared/store/machine-state.ts';
import type { Note } from '../../shared/store/records.ts';
import type { Row } from '../../shared/store/store.ts';
import type { SeedFiles, SeedInput } from '../bootstrap/cloud-init/seed-input.ts';
import type { KubeNode } from '../cluster.ts';
import type { ClassSecrets } from '../secrets.ts';

/** The optional fields that a provider keeps in a Machine's record and in its launch. The life cycle reads none. */
export interface ProviderState {
  machine: object;
  launch: object;
}

type Milestone = 'startedAt' | 'joined' | 'initialized' | 'unseeded' | 'abandoned' | 'removal';

export type ProviderLaunch<S extends ProviderState> = S['launch'] &
  Pick<LaunchState, 'spec' | 'size'> &
  Readonly<Pick<LaunchState, 'id' | 'hostname' | 'join' | Milestone>>;

/** The parts of a Machine's record that a provider may read, and edit in a write. */
export interface Draft<S extends ProviderState = ProviderState> {
  readonly now: number;
  readonly machine: { readonly metadata: Readonly<Machine['metadata']>; readonly spec: Readonly<Machine['spec']> };
  readonly status: MachineStatus;
  readonly state: S['machine'] &
    Pick<MachineState, 'userData' | 'wait' | 'adopted' | 'standby'> & { readonly launch?: ProviderLaunch<S> };
  /** Throws if there is none. */
  readonly launch: ProviderLaunch<S>;
}

/** The same for the life cycle. */
export interface MachineDraft extends Draft {
  readonly machine: Machine;
  readonly state: MachineState;
  readonly launch: LaunchState;
}

export type Edit<D = Draft> = (draft: D) => unknown;

/** The two ways to write. Each applies its edits in order, in one write, and stops the run if the record has moved on. */
export interface Writer<D> {
  /** Writes what the edits change, if anything. */
  save(...edits: Edit<D>[]): Promise<void>;
  /** Writes in any case. It comes right before each outside change, so that a superseded worker stops here. */
  intend(...edits: Edit<D>[]): Promise<void>;
}

/** What only the provider knows about the instance to be seeded. */
export type SeedTarget = Pick<SeedInput, 'platform' | 'instance' | 'network' | 'class' | 'newDisks'> & ClassSecrets;

export interface RunServices {
  /** What marks the launch's instance as ours. */
  readonly identity: Identity;
  readonly joinTimeoutMs: number;
  /** The Node with the launch's name, as its cluster's watch has it. */
  readonly cachedNode: KubeNode | undefined;
  log: Logger;
  stop: AbortSignal;
  /** Adds to the Machine's history. A note that repeats the last entry is left out. */
  record(note: Note): Promise<void>;
  /** Asks for another run without ending this one. */
  later(outcome: Outcome): void;
  /** Renders the launch's cloud-init files, and creates the bootstrap token that they hold. */
  prepareSeed(target: SeedTarget): Promise<SeedFiles>;
  /** Makes the token of a seed from an earlier run valid again. */
  renewToken(): Promise<void>;
}

/** One run of one Machine. It shows the record as last written. */
export interface ProviderRun<S extends ProviderState = ProviderState> extends Draft<S>, Writer<Draft<S>>, RunServices {}

export function draftOf(row: Row<'Machine'>, now: number): MachineDraft {
  return {
    now,
    machine: row.resource,
    status: row.resource.status,
    state: row.private,
    get launch() {
      if (!row.private.launch) throw new Error(`Machine "${row.resource.metadata.name}" has no launch`);
      return row.private.launch;
    },
  };
}

/** A warm Machine's instance waits for another Machine to take it over. */
export const isWarm = (machine: Draft['machine']): boolean => isMadeAhead(machine) && !isBake(machine);

/** A warm Machine that is no standby. Its instance is not started, so it takes only disk space. */
export const isStoppedWarm = ({ machine, state }: Pick<Draft, 'machine' | 'state'>): boolean =>
  isWarm(machine) && !state.standby;

export interface Progress {
  phase?: Phase;
  stage?: Stage;
  reason: string;
  message: string;
}

const TIMELINE_LENGTH = 32;

/** When a Ready or Warm Machine became so. Records of earlier releases lack the end of a reboot and of a warm clone. */
const settledAt = (status: Draft['status']): string | undefined =>
  [status.timeline?.at(-1)?.at, conditionOf(status, 'Ready')?.lastTransitionTime].filter(Boolean).sort().at(-1);

/** Puts where a Machine stands into its status. The Ready condition follows the phase. */
export const showProgress =
  (progress: Progress): Edit =>
  ({ machine, status, now }) => {
    const { phase = status.phase ?? 'Pending', stage, reason, message } = progress;
    const at = new Date(now).toISOString();
    const began = status.phase === phase && (stage === 'ready' || stage === 'warm') ? settledAt(status) : undefined;
    Object.assign(status, { phase, reason, message });
    if (stage && status.timeline?.at(-1)?.stage !== stage) {
      status.timeline = [...(status.timeline ?? []), { stage, at: began ?? at }].slice(-TIMELINE_LENGTH);
    }
    setCondition(status, { type: 'Ready', holds: phase === 'Ready', reason, message }, at);
    // Ready at a generation promises that its changes have been made, so only the end of a whole run says so.
    if (phase !== 'Ready') status.observedGeneration = machine.metadata.generation;
  };

export const showCondition =
  (update: ConditionUpdate): Edit =>
  ({ status, now }) =>
    setCondition(status, update, new Date(now).toISOString());

export const clearCondition =
  (type: string): Edit =>
  ({ status }) =>
    dropCondition(status, type);
