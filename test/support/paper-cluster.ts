import { nodePoolSpec } from '../../events/node-pool.ts';
import { quantitiesOf } from '../../shared/amounts.ts';
import { LABELS } from '../../shared/requirements.ts';
import { taintPatches } from '../../workers/karpenter/disruption/patches.ts';
import { emptyState } from '../../workers/karpenter/provisioning/round.ts';
import { decide } from '../../workers/karpenter/scheduling.ts';
import { karpenterSettings } from '../../workers/karpenter/settings.ts';
import { zoneChooser } from '../../workers/providers/proxmox/offerings.ts';
import { classRef } from './karpenter.ts';
import { container, NO_VOLUMES, OFFERINGS, seededRandom, zonesWith } from './workloads.ts';

const holding = (...types) => types.map((type) => ({ type, status: 'True' }));

/** A cluster as plain objects with its own clock, for rounds of `decide`. Nothing happens in it unless the test does it. */
export function paperCluster({ start = '2030-01-07T12:00:00Z', zones = zonesWith() } = {}) {
  const offer = { revision: '1', offerings: OFFERINGS, zones, chooseZone: zoneChooser('Balanced', seededRandom(0)) };
  const snapshot = {
    ...{ now: Date.parse(start), random: seededRandom(1), volumes: NO_VOLUMES, namespaces: new Map() },
    ...{ pools: [], claims: [], nodes: [], pods: [], daemonSets: [], podBudgets: [], unsupported: [] },
    classes: new Map([['ProxmoxNodeClass/default', offer]]),
    placedClaims: new Set(),
    batching: karpenterSettings.parse({}),
  };
  let serial = 0;
  const stamp = (name) => ({
    name,
    uid: `${name}#${1000 + serial++}`,
    creationTimestamp: new Date(snapshot.now).toISOString(),
  });
  const named = (all, name) => all.find(({ metadata }) => metadata.name === name);

  const cluster = {
    snapshot,
    state: emptyState(),
    /** `name Reason: message` of every Event. */
    events: [],
    created: [],
    deleted: [],
    claim: (name) => named(snapshot.claims, name),
    node: (name) => named(snapshot.nodes, name),
    tainted: () => snapshot.nodes.filter(({ spec }) => spec.taints.length > 0).map(({ metadata }) => metadata.name),

    pool(name, spec = {}, template = {}) {
      const parsed = nodePoolSpec.parse({
        template: { spec: { nodeClassRef: classRef(), requirements: [], ...template } },
        ...spec,
      });
      const pool = { metadata: stamp(name), spec: parsed, status: { conditions: holding('Ready') } };
      snapshot.pools.push(pool);
      return pool;
    },

    /** Runs on `nodeName`, or else has been refused by the scheduler. */
    pod(app, cpu, nodeName, metadata = {}) {
      const refusal = {
        type: 'PodScheduled',
        status: 'False',
        reason: 'Unschedulable',
        lastTransitionTime: new Date(snapshot.now).toISOString(),
      };
      const ownerReferences = [{ kind: 'ReplicaSet', uid: app, controller: true }];
      const pod = {
        metadata: { ...stamp(app), namespace: 'default', labels: { app }, ownerReferences, ...metadata },
        spec: { nodeName, containers: [container(cpu)] },
        status: { conditions: nodeName ? holding('Ready') : [refusal] },
      };
      snapshot.pods.push(pod);
      return pod;
    },

    /** Gives a claim its Ready Node. */
    initialize(name, allocatable = {}) {
      const claim = cluster.claim(name);
      const value = (key) => claim.spec.requirements.findLast((each) => each.key === key).values[0];
      const offering = OFFERINGS.find((each) => each.name === value(LABELS.instanceType));
      const labels = Object.assign(claim.metadata.labels, offering.labels, { [LABELS.zone]: value(LABELS.zone) });
      claim.status = { nodeName: name, conditions: holding('Initialized') };
      const status = {
        allocatable: { ...quantitiesOf(offering.allocatable), ...allocatable },
        conditions: holding('Ready'),
      };
      snapshot.nodes.push({ metadata: { ...stamp(name), labels }, spec: { taints: [] }, status });
    },

    /** A node that a pool has had for a while. */
    addNode(pool, name, type = 'c1.2VCPU-4GB', ...conditions) {
      const requirements = Object.entries({ [LABELS.instanceType]: type, [LABELS.zone]: 'pve-1' }).map(
        ([key, value]) => ({ key, operator: 'In', values: [value] }),
      );
      const spec = { ...named(snapshot.pools, pool).spec.template.spec, requirements };
      snapshot.claims.push({ metadata: { ...stamp(name), labels: { [LABELS.nodePool]: pool } }, spec });
      cluster.initialize(name);
      cluster.claim(name).status.conditions.push(...holding(...conditions));
    },

    /** Takes a claim away with its Node and pods. */
    vanish(name) {
      snapshot.claims = snapshot.claims.filter(({ metadata }) => metadata.name !== name);
      snapshot.nodes = snapshot.nodes.filter(({ metadata }) => metadata.name !== name);
      snapshot.pods = snapshot.pods.filter(({ spec }) => spec.nodeName !== name);
    },

    /** One round, whose changes are made unless the worker dies once it has saved its state. */
    round({ dies = false } = {}) {
      const round = decide(snapshot, cluster.state, { withConsolidation: true });
      cluster.state = JSON.parse(JSON.stringify(round.state));
      if (dies) return round;
      for (const { path, body } of taintPatches(round)) cluster.node(path.split('/').at(-1)).spec = body.spec;
      for (const claim of round.create) {
        snapshot.claims.push({ ...claim, metadata: { ...claim.metadata, ...stamp(claim.metadata.name) } });
        cluster.created.push(claim.metadata.name);
      }
      for (const { claim, name } of round.remove) {
        claim.metadata.deletionTimestamp = new Date(snapshot.now).toISOString();
        cluster.deleted.push(name);
      }
      cluster.events.push(
        ...round.events.map(({ about, reason, message }) => `${about.metadata.name} ${reason}: ${message}`),
      );
      return round;
    },

    /** Lets time pass, with a round whenever the last one asked for it and `between` after each. A long run leaves most idle rounds out. */
    run(seconds, between = () => {}) {
      const end = snapshot.now + seconds * 1000;
      while (snapshot.now < end) {
        const before = JSON.stringify([cluster.state, snapshot.claims]);
        const { next } = cluster.round();
        between();
        const isIdle = next.at - snapshot.now >= 10_000 && before === JSON.stringify([cluster.state, snapshot.claims]);
        snapshot.now = Math.min(end, isIdle ? Math.max(next.at, snapshot.now + seconds * 10) : next.at);
      }
    },
  };
  return cluster;
}
