// The port between the life cycle of a Machine and the providers that make its instance. The files of this folder are
// all that the two sides share: neither imports the other.

import type { MachineSpec } from '../../events/machine.ts';
import type { Size } from '../../shared/instance-types.ts';
import type { Forecast } from '../../shared/plan/outside.ts';
import type { Outcome } from '../../shared/queue/queue.ts';
import type { Cause, Policy } from '../../shared/store/machine-state.ts';
import type { HostReport, Key, Trace } from '../../shared/store/records.ts';
import type { Row } from '../../shared/store/store.ts';
import type { KubeNode } from '../cluster.ts';
import type { Reconcilers } from '../runner.ts';
import type { Placement } from './placement.ts';
import type { Draft, ProviderLaunch, ProviderRun, ProviderState } from './run.ts';

/**
 * Makes and removes one kind of instance. Each step may be repeated or interrupted at any point. A step that returns
 * an Outcome is not done yet, and its reason is shown. It may also throw one of the errors in `errors.ts`.
 */
export interface Provider<S extends ProviderState = ProviderState> {
  /**
   * Decides where a Machine without a launch is to run. A provider that places many Machines at once answers `queued`,
   * and later writes its answer with `recordPlacement`.
   */
  schedule(run: ProviderRun<S>, size: Size): Promise<Placement<S> | 'queued'>;
  /** Takes the Machine out of the provider's queues, and gives back any turn that it holds. */
  unschedule?(draft: Draft<S>): void;
  /** Makes the launch's instance and starts it. */
  ensure(run: ProviderRun<S>): Promise<Pending>;
  /** What the life cycle needs to know of the provider's state. It makes no call. */
  describe(launch: ProviderLaunch<S>): InstanceFacts;
  /** Without `freshness`, an older shared read may say that all is well. */
  inspect(run: ProviderRun<S>, freshness?: Freshness): Promise<Inspection>;
  /**
   * The addresses that the guest reports. `unasked`: the question did not reach it, which says nothing of the guest.
   * The provider passes on a routine question only as often as its hosts can afford.
   */
  askGuest?(run: ProviderRun<S>, isRoutine?: boolean): Promise<string[] | 'silent' | 'unasked'>;
  /** Whether a standby's guest says that it can be taken over. `isFinal`: ask now, whatever that costs. */
  askStandby?(run: ProviderRun<S>, isFinal: boolean): Promise<StandbyAnswer>;
  /** Looks into a guest that did not join, for a bounded time. What it could not read is left out. */
  examine?(run: ProviderRun<S>, wanted: Examination): Promise<GuestReport>;
  /** Makes the changes that need no reboot, and says whether the instance has drifted from its class. */
  update(run: ProviderRun<S>): Promise<Drift | undefined>;
  /** Where the instance is not what its spec and class describe, apart from the fields whose change is `pending`. */
  differences?(run: ProviderRun<S>, pending: string[]): Promise<Difference[]>;
  /** Brings the spec's static pods to a running instance, and says whether they are there. */
  syncStaticPods?(run: ProviderRun<S>): Promise<boolean>;
  /** Why a new launch of this Machine would fail now, if it would. Shared reads may be `maxAgeMs` old. */
  obstacle(run: ProviderRun<S>, maxAgeMs: number): Promise<string | undefined>;
  restart?: {
    /** Why the instance could not come back, if it could not. */
    objection(run: ProviderRun<S>): Promise<string | undefined>;
    /** Stops the instance, and gives it the size that the spec asks for. */
    stop(run: ProviderRun<S>, permit: Permit): Promise<Outcome>;
    start(run: ProviderRun<S>): Promise<Outcome>;
  };
  /** Takes instances off their hosts, for a host drain or a rebalance. */
  move?: {
    /** Does all that needs no stop. If the instance has to be stopped to go on, it gives the policy that wants that. */
    inService(run: ProviderRun<S>, services: MoveServices): Promise<Policy | undefined>;
    /** Why that stop is no longer wanted, if so. */
    withdraws(run: ProviderRun<S>): Promise<string | undefined>;
    stop(run: ProviderRun<S>, permit: Permit): Promise<Outcome>;
    /** Moves the stopped instance, or keeps it so. Done once `restart.start` may follow. */
    whileStopped(run: ProviderRun<S>): Promise<Pending>;
  };
  /** Makes an image of an instance, from which its class then launches. */
  bake?: {
    /** The hostname by which the guest reports, if it could be asked and answered. `isFinal`: its deadline has passed. */
    askHostName(run: ProviderRun<S>, isFinal: boolean): Promise<string | undefined>;
    shutDown(run: ProviderRun<S>, permit: Permit): Promise<Outcome>;
    /** Turns the stopped instance into the image. */
    seal(run: ProviderRun<S>): Promise<Outcome>;
  };
  removeSeed(run: ProviderRun<S>): Promise<Outcome>;
  /** Removes the instance and verifies that. It needs only the saved state. */
  destroy(run: ProviderRun<S>, permit: Permit): Promise<Outcome>;
  /** Takes our marks off the instance, and leaves it running. */
  release(run: ProviderRun<S>): Promise<void>;
  /** An Outcome keeps the life cycle off this Machine, as while another takes over its warm instance. */
  hold?(run: ProviderRun<S>): Promise<Outcome>;
  /** Drops what the provider remembers of failed launches, once the Machine is Ready or somebody asks for a new try. */
  forgetFailures?(draft: Draft<S>): void;
  /** Whether one of its errors means only that its API cannot be reached. Deadlines stand still meanwhile. */
  isUnreachable?(error: unknown): boolean;
  /** Where the sweep is to look for what carries our installation id. */
  places(): Promise<Place[]>;
  /** Called when a sweep begins, so that its surveys and the Machines share one new read. */
  forgetReads?(): void;
  preview?: Preview<S>;
  /** Those of its own kinds, such as its class. */
  reconcilers: Reconcilers;
  /** The keys of its own that each sweep wakes, beside its records. */
  swept?: Key[];
}

/** What `plan` asks of a provider that was made with a scratch Store. Nothing here may change the outside world. */
export interface Preview<S extends ProviderState = ProviderState> {
  /** Gives changed classes and templates their status, where that takes no build. */
  resolve?(): Promise<void>;
  /** Whether the instance was made from what its class would use now. */
  isCurrent(run: ProviderRun<S>): Promise<boolean | undefined>;
  /** Places these Machines in turn. */
  place?(rows: Row<'Machine'>[]): Promise<Map<string, Forecast>>;
}

/** By class kind, so that a new kind does not compile until it has a provider. */
export type Providers = Record<MachineSpec['classRef']['kind'], Provider>;

/** The provider of a Machine's instance, which is not that of its spec while a change of class is pending. */
export const providerOf = (providers: Providers, row: Row<'Machine'>): Provider =>
  providers[(row.private.launch ?? row.resource).spec.classRef.kind];

declare const issuedByGate: unique symbol;

/** Needed to stop or destroy an instance. The key that marks it does not exist, so only the gate's cast can make one. */
export interface Permit {
  readonly [issuedByGate]: true;
  readonly cause: Cause;
  /** Comes right before an instance is stopped or destroyed, and throws if the cause no longer holds. */
  use(instance: { isRunning: boolean }): Promise<void>;
}

/** What the life cycle does for a provider that moves an instance. Each answer is a reason to wait. */
export interface MoveServices {
  /** Sees that the launch is over, and removes its seed. */
  prepare(): Promise<string | undefined>;
  /** Whether its owner's budget would let it be stopped now. */
  objectsToStop(): Promise<string | undefined>;
}

export interface InstanceFacts {
  /** For messages, such as `VM 20001 on home/pve-1`. */
  name: string;
  seedName: string;
  /** It ran before this launch, which did not make it. */
  isAdopted?: boolean;
  /** Its start has been asked for, so it may run although the launch does not say so yet. */
  isStartSent?: boolean;
  hasSeed?: boolean;
  /** It may be on its way to another host, so it is neither rebooted nor replaced for now. */
  isMigrating?: boolean;
  /** After a failed attempt, when the next may begin. */
  retryAt?: number | undefined;
  /** It has an address that only the guest knows, and that may change. */
  hasDynamicAddress?: boolean;
  /** Its main address is a DHCPv4 lease, which may come after its IPv6 addresses. */
  usesDhcp4?: boolean;
  /** For its Node, such as region and zone. */
  labels?: Record<string, string>;
  /** Whether a Node without our labels is this instance's. Undefined if there is no evidence either way. */
  ownsNode?(node: KubeNode): boolean | undefined;
}

export interface Examination {
  /** The `host:port` to try from inside the guest. */
  endpoint?: string | undefined;
  readsLogs: boolean;
}

/** What a guest says of itself. Its texts may hold secrets. Each is empty if the guest has none, and absent if unread. */
export interface GuestReport {
  agent: 'answers' | 'silent' | 'unasked';
  addresses?: string[];
  /** cloud-init's `status.json`. */
  cloudInitStatus?: string;
  cloudInitLog?: string | undefined;
  kubeletLog?: string | undefined;
  /** Present if the endpoint was tried. `trouble` says why there was no connection. */
  reach?: { trouble?: string };
  /** Why something was not read, and the cure, in whole sentences. */
  missing?: string | undefined;
}

export interface Problem {
  reason: string;
  message: string;
}

export type Drift = Problem;

export interface Difference {
  /** The field of the spec that says otherwise, or another word for the cause. */
  field: string;
  /** Such as `it has 2 vCPUs, not 4`. */
  message: string;
}

export type Inspection =
  /** `problem` says why it does not run. */
  | { state: 'present'; problem?: Problem }
  | { state: 'absent'; message: string }
  /** It is there, but will never serve again. `giveUp` throws MachineFailure or Relaunch. */
  | { state: 'broken'; problem: Problem; giveUp(): Promise<never> }
  | { state: 'unknown'; reason?: string; message: string };

/** `refusal` says why the guest may not be asked, and the cure. */
export type StandbyAnswer = 'waits' | 'busy' | 'silent' | 'unasked' | { refusal: string };

/** `direct` asks about the instance itself. `recent` may use a shared read of the last few seconds. */
export type Freshness = 'direct' | 'recent';

/**
 * A launch that is not done yet. `cause` becomes the Machine's reason. With `keepsPause`, a deadline that stands still
 * for an outage stays so, since this wait does not show that the outage is over.
 */
export type Pending = (NonNullable<Outcome> & { cause?: string; keepsPause?: boolean }) | undefined;

/** Something in the outside world that carries our installation id. */
export interface MarkedResource extends Trace {
  /** An instance that was set up to run, as a restored backup is and a late clone is not. */
  isConfigured?: boolean;
  /** When a Node last said that it is Ready. */
  reportedAt?: number | undefined;
  /** Checks once more that it is what it was, and removes it. */
  remove(stop: AbortSignal, permit: Permit): Promise<void>;
}

/** With `error`, some of the place could not be seen. */
export interface SurveyResult {
  resources: MarkedResource[];
  hosts?: HostReport[];
  error?: string;
}

/** A region, cluster or namespace that the sweep looks through, as a job of its own. */
export interface Place {
  name: string;
  survey(): Promise<SurveyResult>;
}
