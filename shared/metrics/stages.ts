import { Counter, Histogram, type Registry } from 'prom-client';
import type { MachineStatus, Stage } from '../../events/machine.ts';
import { conditionOf } from '../conditions.ts';

type Timeline = NonNullable<MachineStatus['timeline']>;

/** Called for each write to a Machine, by the one process whose write succeeded. */
export type StageObserver = (before: MachineStatus, after: MachineStatus) => void;

const LAUNCH: Stage[] = ['queue', 'clone', 'seed', 'boot', 'join'];
const buckets = [0.5, 1, 2.5, 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200];

const secondsBetween = (from: { at: string }, to: { at: string }): number =>
  Math.max(0, Date.parse(to.at) - Date.parse(from.at)) / 1000;

/** A stage that was cut short by a failure, a new launch or a deletion says nothing of how long it takes. */
function wasCompleted(stage: Stage, next: Stage): boolean {
  if (stage === 'drain') return next === 'destroy';
  if (stage === 'bake') return next === 'baked';
  return LAUNCH.includes(stage) && (next === 'ready' || LAUNCH.indexOf(next) > LAUNCH.indexOf(stage));
}

/** Where the launch that ends at the timeline's end began. A reboot is no launch. */
function launchStart(earlier: Timeline): Timeline[number] | undefined {
  return earlier
    .slice(earlier.findLastIndex(({ stage }) => stage === 'ready' || stage === 'failed') + 1)
    .find(({ stage }) => stage === 'queue');
}

export function meterStages(registry: Registry): StageObserver {
  const registers = [registry];
  const stages = new Histogram({
    name: 'nodeyard_machine_stage_duration_seconds',
    help: 'How long each completed stage of a Machine took.',
    labelNames: ['stage'],
    buckets,
    registers,
  });
  const launches = new Histogram({
    name: 'nodeyard_machine_launch_duration_seconds',
    help: 'How long a Machine took from the queue to Ready.',
    buckets,
    registers,
  });
  const failures = new Counter({ name: 'nodeyard_machine_failures_total', help: 'Machines that failed.', registers });
  const fromStandby = new Counter({
    name: 'nodeyard_standby_launches_total',
    help: 'Launches of classes that have standbys, by TakenOver or the reason for a cold launch.',
    labelNames: ['reason'],
    registers,
  });
  fromStandby.inc({ reason: 'TakenOver' }, 0);
  for (const stage of [...LAUNCH, 'drain']) stages.zero({ stage });

  return (before, after) => {
    const { timeline = [] } = after;
    const origin = conditionOf(after, 'FromStandby');
    if (origin && conditionOf(after, 'Launched') && !conditionOf(before, 'Launched'))
      fromStandby.inc({ reason: origin.reason });
    const last = before.timeline?.at(-1);
    const known = timeline.findLastIndex(({ stage, at }) => stage === last?.stage && at === last.at);
    for (const [index, entry] of timeline.entries()) {
      const previous = timeline[index - 1];
      if (index <= known || !previous) continue;
      if (wasCompleted(previous.stage, entry.stage)) {
        stages.observe({ stage: previous.stage }, secondsBetween(previous, entry));
      }
      if (entry.stage === 'failed') failures.inc();
      const start = entry.stage === 'ready' && launchStart(timeline.slice(0, index));
      if (start) launches.observe(secondsBetween(start, entry));
    }
  };
}
