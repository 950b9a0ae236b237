import pTimeout from 'p-timeout';
import { Gauge, Registry } from 'prom-client';
import { clusterPhase } from '../../events/cluster.ts';
import { phase } from '../../events/machine.ts';
import type { Ports } from '../../shared/commit.ts';
import { conditionOf, holds } from '../../shared/conditions.ts';
import { rationed } from '../../shared/metrics/rationed.ts';
import { countedPhase, isStuck } from '../../shared/metrics/stuck.ts';
import { jobKinds } from '../../shared/queue/queue.ts';
import { listHosts } from '../api/host-routes.ts';
import type { Route } from '../route.ts';

/** A gauge without its prefix, and its series. */
interface Reading {
  name: string;
  help: string;
  series: [labels: Record<string, string>, value: number][];
}

function countBy(label: string, known: readonly string[], values: string[]): Reading['series'] {
  const counts = new Map(known.map((value) => [value, 0]));
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].map(([value, count]) => [{ [label]: value }, count]);
}

async function machines({ store, now }: Ports): Promise<Reading[]> {
  const all = (await store.view('Machine')).map(({ resource }) => resource.status);
  const phases = all.map(countedPhase);
  const stuck = all.filter((status) => isStuck(status, now())).map((status) => status.phase ?? 'Pending');
  return [
    { name: 'machines', help: 'Machines, by phase.', series: countBy('phase', [...phase.options, 'Unseen'], phases) },
    { name: 'machines_stuck', help: 'Machines that need attention.', series: countBy('phase', phase.options, stuck) },
  ];
}

async function standbys({ store }: Ports): Promise<Reading[]> {
  const waiting = (await store.view('Machine')).flatMap(({ resource: { spec, status }, private: state }) =>
    state.standby && status.phase === 'Warm' ? spec.classRef.name : [],
  );
  const classes = (await store.view('ProxmoxNodeClass')).flatMap(({ resource: { metadata, status } }) =>
    conditionOf(status, 'StandbysUsable') ? metadata.name : [],
  );
  return [{ name: 'standbys', help: 'Standbys that can be taken over.', series: countBy('class', classes, waiting) }];
}

async function clusters({ store }: Ports): Promise<Reading[]> {
  const all = (await store.view('Cluster')).map(({ resource }) => resource);
  const each = (value: (cluster: (typeof all)[number]) => number | undefined): Reading['series'] =>
    all.flatMap((cluster): Reading['series'] => {
      const found = value(cluster);
      return found === undefined ? [] : [[{ cluster: cluster.metadata.name }, found]];
    });
  const seconds = (time: string | undefined) => (time ? Date.parse(time) / 1000 : undefined);
  const truthOf = (type: string) =>
    each(({ status }) => ({ True: 1, False: 0, Unknown: undefined })[conditionOf(status, type)?.status ?? 'Unknown']);
  const phases = all.map(({ status }) => status.phase ?? 'Pending');
  const gauges: [name: string, help: string, series: Reading['series']][] = [
    ['clusters', 'Clusters, by phase.', countBy('phase', clusterPhase.options, phases)],
    ['cluster_available', 'Whether etcd has quorum and the API answers.', truthOf('Available')],
    [
      'cluster_wanted_nodes',
      'The control-plane nodes that it should have.',
      each(({ spec }) => spec.controlPlane.replicas),
    ],
    ['cluster_ready_nodes', 'The control-plane nodes that serve.', each(({ status }) => status.readyReplicas)],
    [
      'cluster_certificate_expiry_timestamp_seconds',
      "When the first of its nodes' certificates expires.",
      each(({ status }) => seconds(status.certificatesExpireAt)),
    ],
    ['cluster_snapshot_success', 'Whether the last snapshot of etcd could be taken.', truthOf('BackedUp')],
    [
      'cluster_snapshot_timestamp_seconds',
      'When the newest snapshot was taken.',
      each(({ status }) => seconds(status.snapshots?.[0]?.takenAt)),
    ],
  ];
  return gauges.map(([name, help, series]) => ({ name, help, series }));
}

async function bakes({ store }: Ports): Promise<Reading[]> {
  const series = (await store.view('ProxmoxNodeClass')).flatMap(({ resource }): Reading['series'] => {
    const reason = conditionOf(resource.status, 'Baked')?.reason;
    return reason ? [[{ class: resource.metadata.name, state: reason }, 1]] : [];
  });
  return [{ name: 'class_bakes', help: 'Each class that bakes, with the state of its bakes.', series }];
}

async function boards({ store }: Ports): Promise<Reading[]> {
  const states = (await store.view('Device')).map(({ resource }) => String(holds(resource.status, 'Ready')));
  return [{ name: 'boards', help: 'Declared boards.', series: countBy('ready', ['true', 'false'], states) }];
}

async function hosts({ store }: Ports): Promise<Reading[]> {
  const all = await listHosts(store);
  const gauges = [
    ['host_online', 'online', 'Whether the last sweep saw the host.'],
    ['host_cordoned', 'cordoned', 'Whether the host is closed to new machines.'],
    ['host_capacity_vcpus', 'cpu', 'The vCPUs that placement may give out.'],
    ['host_used_vcpus', 'usedCpu', 'The vCPUs that guests have.'],
    ['host_capacity_memory_bytes', 'memory', 'The memory that placement may give out.'],
    ['host_used_memory_bytes', 'usedMemory', 'The memory that guests have.'],
    ['host_standby_memory_bytes', 'standbyMemory', 'The part of that memory which standbys would give up.'],
  ] as const;
  return gauges.map(([name, field, help]) => ({
    name,
    help,
    series: all.map((host) => [{ region: host.region, host: host.name }, Number(host[field] ?? 0)]),
  }));
}

async function sweeps({ store }: Ports): Promise<Reading[]> {
  const surveys = (await store.list('Survey')).map(({ resource }) => resource);
  const each = (value: (data: (typeof surveys)[number]['data']) => number): Reading['series'] =>
    surveys.map(({ metadata, data }) => [{ place: metadata.name }, value(data)]);
  return [
    { name: 'strays', help: 'What is ours and has no record.', series: each(({ strays }) => strays.length) },
    { name: 'sweep_success', help: 'Whether the last sweep saw all of a place.', series: each(({ error }) => +!error) },
    {
      name: 'sweep_timestamp_seconds',
      help: 'When a place was last swept.',
      series: each(({ at }) => Date.parse(at) / 1000),
    },
  ];
}

/** What the Store holds, counted. */
async function takeCensus(ports: Ports, destinations: string[]): Promise<Reading[]> {
  const counts = [machines, standbys, clusters, bakes, boards, hosts, sweeps];
  const counted = await Promise.all(counts.map((count) => count(ports)));
  const waiting = (await ports.store.names('Callback')).map((name) => name.slice(0, name.indexOf('/')));
  const series = countBy('destination', destinations, waiting);
  return [...counted.flat(), { name: 'callbacks_waiting', help: 'Callbacks that are not yet delivered.', series }];
}

/** Cheap enough for each scrape. It fails if the Store or the Queue does not answer. */
async function readBacklog({ store, queue }: Ports): Promise<Reading[]> {
  await store.get('Installation', 'self');
  const lanes = await Promise.all(jobKinds.map(async (kind) => ({ kind, ...(await queue.backlog(kind)) })));
  return [
    {
      name: 'queue_depth',
      help: 'Jobs that are due and not yet running.',
      series: lanes.map(({ kind, depth }) => [{ kind }, depth]),
    },
    {
      name: 'queue_oldest_age_seconds',
      help: 'How long the oldest due job has waited.',
      series: lanes.map(({ kind, oldestMs }) => [{ kind }, oldestMs / 1000]),
    },
  ];
}

/** Half of the 10 s that Prometheus gives a scrape. */
const PATIENCE = { milliseconds: 5000, message: 'no answer in 5 s' };
const CENSUS_RATION = { factor: 20, leastMs: 1000, mostMs: 10_000 };

/** A new registry for each scrape, so that what has gone, or cannot be seen, leaves no stale series. */
function registryOf(readings: Reading[]): Registry {
  const registry = new Registry();
  for (const { name, help, series } of readings) {
    const labelNames = Object.keys(series[0]?.[0] ?? {});
    const gauge = new Gauge({ name: `nodeyard_${name}`, help, labelNames, registers: [registry] });
    gauge.remove({});
    for (const [labels, value] of series) gauge.set(labels, value);
  }
  return registry;
}

/** `own` holds what this process counts. The rest describes the installation, and is the same from every process. */
export function metricsRoute(ports: Ports, own: Registry, destinations: string[]): Route {
  const census = rationed(CENSUS_RATION, () => takeCensus(ports, destinations));
  return {
    method: 'GET',
    path: '/metrics',
    summary: 'The metrics of this process and of the installation',
    access: ['read'],
    replies: { 200: { description: "In Prometheus's text format, also while the Store is down." } },
    async handle(c) {
      const stored = await pTimeout(Promise.all([readBacklog(ports), census()]), PATIENCE).catch((error: unknown) =>
        ports.log.warn({ err: error }, 'a scrape goes without what the Store holds'),
      );
      const help = 'Whether the Store and the Queue answered this scrape.';
      const up: Reading = { name: 'store_up', help, series: [[{}, stored ? 1 : 0]] };
      const registry = Registry.merge([own, registryOf([up, ...(stored ?? []).flat()])]);
      return c.body(await registry.metrics(), 200, { 'Content-Type': registry.contentType });
    },
  };
}
