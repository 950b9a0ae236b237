import { toMs } from '../../events/duration.ts';
import { amend, commit } from '../../shared/commit.ts';
import { record } from '../../shared/history/write.ts';
import type { InstanceType } from '../../shared/instance-types.ts';
import type { StageObserver } from '../../shared/metrics/stages.ts';
import { again, type Outcome } from '../../shared/queue/queue.ts';
import type { Row } from '../../shared/store/store.ts';
import type { InstallSettings } from '../bootstrap/cloud-init/install.ts';
import type { ControlPlaneSeed } from '../bootstrap/cloud-init/seed-input.ts';
import type { Cluster } from '../cluster.ts';
import { type ClusterDeps, clusterNamed } from '../deps.ts';
import { pauseClock, runClock } from '../providers/deadline.ts';
import { type Drift, type InstanceFacts, type Provider, type Providers, providerOf } from '../providers/provider.ts';
import {
  draftOf,
  type Edit,
  type MachineDraft,
  type Progress,
  type RunServices,
  showCondition,
  showProgress,
  type Writer,
} from '../providers/run.ts';
import type { Timeouts } from '../settings.ts';
import { grantToken, prepareBakeSeed, prepareSeed } from './seed.ts';

export interface RunDeps extends ClusterDeps {
  providers: Providers;
  instanceTypes: InstanceType[];
  timeouts: Timeouts;
  install: InstallSettings;
  /** How long providers share a read of the outside world. To look again any sooner shows nothing new. */
  readAgeMs: number;
  observeStages?: StageObserver;
}

/** What the gate asks a Machine's owner. Each answer is a reason to leave the instance as it is. */
export interface Owner {
  /** Its policy no longer wants the replacement or reboot that is under way. */
  withdraws(run: MachineRun): Promise<string | undefined>;
  /** By a fresh look, its budget is spent or no successor can be made. */
  objects(run: MachineRun): Promise<string | undefined>;
}

/** What a Cluster adds to the life cycle of a control-plane Machine. A method that objects throws `Held`. */
export interface ControlPlane {
  /** Absent while there is no API: before the first node has brought it up, and while the control plane is removed. */
  cluster: Cluster | undefined;
  drift: Drift | undefined;
  rebootObjection: string | undefined;
  /** Decides whether the launch founds the cluster or joins it. */
  seed(run: MachineRun): Promise<ControlPlaneSeed>;
  awaitFounding(run: MachineRun): Promise<Outcome>;
  /** Whether etcd could do without this node now. It comes before the drain. */
  checkQuorum(run: MachineRun): Promise<void>;
  /** The same right before the stop, while no other node can go. It removes the etcd member of a node that goes for good. */
  standDown(run: MachineRun): Promise<void>;
  /** Lets the next node go, once a look at etcd would show what has become of this one. */
  endTurn(run: MachineRun): Promise<undefined>;
}

/** One run of one Machine, as the life cycle has it. Its provider sees only the part that is a `ProviderRun`. */
export interface MachineRun extends MachineDraft, Writer<MachineDraft>, RunServices {
  readonly row: Row<'Machine'>;
  deps: RunDeps;
  provider: Provider;
  owner: Owner;
  controlPlane: ControlPlane | undefined;
  /** The cluster that the launch joins. */
  readonly cluster: Cluster | undefined;
  readonly instance: InstanceFacts;
  /** The soonest of the runs asked for with `later`. */
  readonly next: Outcome;
}

const unasked = async (): Promise<string> => 'its owner has not been asked';

export function beginRun(
  first: Row<'Machine'>,
  deps: RunDeps,
  stop: AbortSignal,
  owner: Owner = { withdraws: unasked, objects: unasked },
  controlPlane?: ControlPlane,
): MachineRun {
  let row = first;
  let next: Outcome;
  let writes = Promise.resolve();
  const { name, uid, requestId } = row.resource.metadata;

  // Steps that run side by side, such as clone and upload, take turns to write.
  function inTurn(write: () => Promise<Row<'Machine'>>): Promise<void> {
    const done = writes.then(async () => {
      const before = run.status;
      row = await write();
      deps.observeStages?.(before, run.status);
      const { phase, reason, message } = run.status;
      if (phase !== before.phase) run.log.info({ phase, reason }, message || `the machine is ${phase}`);
    });
    writes = done.catch(() => undefined);
    return done;
  }

  function apply(edits: Edit<MachineDraft>[], copy: Row<'Machine'>): Row<'Machine'> {
    const draft = draftOf(copy, deps.now());
    for (const edit of edits) edit(draft);
    return copy;
  }

  const run: MachineRun = {
    deps,
    stop,
    owner,
    controlPlane,
    provider: providerOf(deps.providers, row),
    log: deps.log.child({ machine: name, requestId }),
    get now() {
      return deps.now();
    },
    get row() {
      return row;
    },
    get machine() {
      return row.resource;
    },
    get status() {
      return row.resource.status;
    },
    get state() {
      return row.private;
    },
    get launch() {
      return draftOf(row, 0).launch;
    },
    get identity() {
      return { installation: deps.installation, uid, launch: run.launch.id };
    },
    get instance() {
      return run.provider.describe(run.launch);
    },
    get cluster() {
      if (controlPlane) return controlPlane.cluster;
      return run.launch.spec.cluster ? clusterNamed(deps, run.launch.spec.cluster) : undefined;
    },
    get cachedNode() {
      return run.cluster?.nodes.get(run.launch.hostname);
    },
    get joinTimeoutMs() {
      return row.resource.spec.joinTimeout ? toMs(row.resource.spec.joinTimeout) : deps.timeouts.join;
    },
    get next() {
      return next;
    },
    save: (...edits) => inTurn(() => amend(deps, row, (copy) => apply(edits, copy))),
    intend: (...edits) =>
      inTurn(() => {
        stop.throwIfAborted();
        return commit(deps, row, JSON.parse(JSON.stringify(apply(edits, structuredClone(row)))));
      }),
    record: (note) => inTurn(() => record(deps, row.resource, note).then(() => row)),
    later(outcome) {
      if (outcome && (!next || outcome.afterMs < next.afterMs)) next = outcome;
    },
    prepareSeed: (target) => (run.state.bake ? prepareBakeSeed(run, target, run.state.bake) : prepareSeed(run, target)),
    renewToken: () => grantToken(run),
  };
  return run;
}

/** Shows a wait with its deadline, and comes back after `pollMs` or at the deadline, whichever is first. */
export async function waitFor(
  run: MachineRun,
  wait: Progress & { name: string; timeoutMs: number; pollMs: number },
): Promise<Outcome> {
  await run.save(runClock(wait.name, wait.timeoutMs, Math.min(wait.pollMs, wait.timeoutMs)), showProgress(wait));
  const left = (run.state.wait?.deadline ?? Number.POSITIVE_INFINITY) - run.now;
  return again(Math.max(0, Math.min(wait.pollMs, left)), wait.message);
}

/** Shows that the instance or its cluster cannot be seen. The phase stays, and pools do not repair meanwhile. */
export async function waitUnseen(run: MachineRun, message: string, reason = 'Unreachable'): Promise<Outcome> {
  const problem = { reason, message };
  await run.save(pauseClock, showCondition({ type: 'Observed', holds: false, ...problem }), showProgress(problem));
  return again(run.deps.readAgeMs, message);
}

/** Starts the count of failed launches again. */
export function forgetFailures(run: MachineRun, draft: MachineDraft): void {
  draft.state.attempts = undefined;
  run.provider.forgetFailures?.(draft);
}
