import { expect, test } from 'vitest';
import { LABELS } from '../../../../shared/requirements.ts';
import { poolHashAnnotations } from '../../../../workers/karpenter/cluster/pool-hash.ts';
import { karpenterSettings } from '../../../../workers/karpenter/settings.ts';
import { paperCluster } from '../../../support/paper-cluster.ts';
import { podTerm, required, zonesWith } from '../../../support/workloads.ts';

const HOUR = 3600;

function withPool(spec, template, options) {
  const cluster = paperCluster(options);
  cluster.pool('p', spec, template);
  return cluster;
}
const typeOf = (cluster, name) => cluster.claim(name).spec.requirements.at(-1).values[0];

test("a claim carries its pool's template, its host, its requests and every type that fits", () => {
  const cluster = withPool(
    {},
    { requirements: [{ key: 'team', operator: 'In', values: ['a', 'b'] }], expireAfter: '1h' },
  );
  cluster.pod('a', '9').spec.nodeSelector = { team: 'b' };
  cluster.run(2);
  const [pool] = cluster.snapshot.pools;
  expect(cluster.snapshot.claims).toMatchObject([
    {
      metadata: {
        name: expect.stringMatching(/^p-\w{5}$/),
        labels: { team: 'b', [LABELS.nodePool]: 'p', 'karpenter.proxmox.sinextra.dev/proxmoxnodeclass': 'default' },
        annotations: poolHashAnnotations(pool.spec),
        ownerReferences: [{ kind: 'NodePool', uid: pool.metadata.uid }],
      },
      spec: { expireAfter: '1h', resources: { requests: { cpu: '9', memory: '128Mi', pods: '1' } } },
    },
  ]);
  expect(cluster.snapshot.claims[0].spec.requirements.slice(-2)).toEqual([
    { key: LABELS.zone, operator: 'In', values: ['pve-1'] },
    {
      key: LABELS.instanceType,
      operator: 'In',
      values: ['c1.16VCPU-32GB', 't1.16VCPU-48GB', 's1.16VCPU-64GB', 'm1.16VCPU-128GB'],
    },
  ]);
});

test("labels of a pool's template that hosts or types have choose among them", () => {
  const cluster = withPool();
  cluster.snapshot.pools[0].spec.template.metadata = { labels: { [LABELS.zone]: 'pve-3', [LABELS.family]: 'm1' } };
  cluster.pod('a', '500m');
  cluster.run(2);
  expect(cluster.state.launches).toMatchObject([{ site: 'lab/pve-3', instanceType: 'm1.1VCPU-8GB' }]);
});

test('a batch ends after a second of quiet, or after ten of none', () => {
  const cluster = withPool();
  for (let count = 0; count < 20; count++) {
    cluster.pod('a', '100m');
    cluster.run(0.5);
  }
  expect(cluster.created).toEqual([]);
  cluster.round();
  expect(cluster.state.launches.flatMap(({ pods }) => pods)).toHaveLength(20);
});

/** Adds a pod that the scheduler refused `msAgo`, and gives the time until the round that launches for it. */
function msUntilLaunch(cluster, msAgo) {
  const { snapshot } = cluster;
  const began = snapshot.now;
  cluster.pod('a', '100m');
  snapshot.lastRefusalAt = began - msAgo;
  for (let round = cluster.round(); round.create.length === 0; round = cluster.round()) snapshot.now = round.next.at;
  return snapshot.now - began;
}

test.each([
  [{}, 250, 750],
  [{}, 3000, 0],
  [{ batchIdleDuration: '0s' }, 0, 0],
  [{ batchIdleDuration: '5s' }, 250, 4750],
  [{ batchIdleDuration: '5s', batchMaxDuration: '2s' }, 250, 1750],
])('with %j, a pod that was refused %i ms ago waits %i ms more', (settings, msAgo, waitMs) => {
  const cluster = withPool();
  cluster.snapshot.batching = karpenterSettings.parse(settings);
  expect(msUntilLaunch(cluster, msAgo)).toBe(waitMs);
});

test('a batch that no new refusal has begun or changed gets its whole second of quiet', () => {
  expect(msUntilLaunch(withPool(), 60_000)).toBe(1000);
  const cluster = withPool();
  cluster.pod('first', '100m');
  cluster.snapshot.lastRefusalAt = cluster.snapshot.now;
  cluster.round();
  cluster.snapshot.now += 900;
  expect(msUntilLaunch(cluster, 900)).toBe(1000);
});

test('a slow launch gets no twin, and holds up no other pod', () => {
  const cluster = withPool();
  cluster.pod('a', '1500m');
  cluster.run(600);
  cluster.pod('small', '100m');
  cluster.run(5);
  expect(cluster.created).toHaveLength(1);
  cluster.pod('b', '1500m');
  cluster.run(2);
  expect(cluster.created).toHaveLength(2);
});

test('a claim that another worker has yet to create is not made twice, and one that it never creates is made up for', () => {
  const cluster = withPool();
  cluster.pod('a', '1');
  cluster.run(1);
  expect(cluster.round({ dies: true }).create).toHaveLength(1);
  cluster.run(9);
  expect(cluster.created).toEqual([]);
  cluster.run(5);
  expect(cluster.created).toHaveLength(1);
});

test.each([
  ['the limits', { limits: { cpu: '5' } }, zonesWith(), /limit on cpu/],
  ['the host', {}, zonesWith(5).slice(0, 1), /no host has room/],
])('claims without a Machine count against %s', (_, spec, zones, reason) => {
  const cluster = withPool(spec, {}, { zones });
  for (const app of ['a', 'b']) {
    cluster.pod(app, '3');
    cluster.run(3);
  }
  expect(cluster.created).toHaveLength(1);
  expect(cluster.events.at(-1)).toMatch(reason);
});

test('launches that keep failing move to other hosts and grow rare, until the pool changes', () => {
  const cluster = withPool();
  cluster.pod('a', '1');
  const zones = new Set();
  const fail = () => {
    for (const { metadata, spec } of cluster.snapshot.claims) {
      zones.add(spec.requirements.at(-2).values[0]);
      cluster.vanish(metadata.name);
    }
  };
  cluster.run(HOUR, fail);
  const first = cluster.created.length;
  cluster.run(HOUR, fail);
  expect(zones.size).toBe(3);
  expect(cluster.created.length - first).toBeLessThanOrEqual(6);
  expect(cluster.events.at(-1)).toMatch(/^a FailedScheduling: .*gave no node, so the next waits until 2030/);

  cluster.snapshot.pools[0].spec.template.metadata = { labels: { mended: 'yes' } };
  cluster.run(2);
  expect(cluster.snapshot.claims).toHaveLength(1);
});

test('a lighter pool steps in when the heavier cannot launch', () => {
  const cluster = withPool({}, {}, { zones: zonesWith().slice(0, 1) });
  cluster.pool('heavy', { weight: 50 });
  cluster.pod('a', '1');
  cluster.run(2);
  cluster.vanish(cluster.created[0]);
  cluster.run(30);
  expect(cluster.created.map((name) => name.split('-')[0])).toEqual(['heavy', 'p']);
});

test('a pod that the scheduler never binds causes a handful of nodes in a day, none of which stays', () => {
  const cluster = withPool();
  cluster.pod('a', '1');
  cluster.run(24 * HOUR, () => {
    for (const { metadata, status } of cluster.snapshot.claims) {
      if (metadata.deletionTimestamp) cluster.vanish(metadata.name);
      else if (!status) cluster.initialize(metadata.name);
    }
  });
  expect(cluster.created).toHaveLength(6);
  expect(cluster.snapshot.claims).toEqual([]);
  expect(cluster.events.at(-1)).toMatch(/6 nodes were made for this pod, and the scheduler used none/);
});

test('a node stays for as long as the volume of its pod is being made', () => {
  const cluster = withPool();
  const volumeClaim = { metadata: {}, spec: { storageClassName: 'slow' } };
  const storageClass = () => ({ volumeBindingMode: 'WaitForFirstConsumer' });
  cluster.snapshot.volumes = { claim: () => volumeClaim, storageClass };
  cluster.pod('a', '1').spec.volumes = [{ persistentVolumeClaim: { claimName: 'data' } }];
  cluster.run(2);
  cluster.initialize(cluster.created[0]);
  volumeClaim.metadata.annotations = { 'volume.kubernetes.io/selected-node': cluster.created[0] };
  cluster.run(300);
  expect([cluster.created.length, cluster.deleted]).toEqual([1, []]);
});

test('a claim that the API server will not delete holds up no launch', () => {
  const cluster = withPool();
  cluster.addNode('p', 'stuck');
  const refuse = () => Object.assign(cluster.claim('stuck').metadata, { deletionTimestamp: undefined });
  cluster.run(10, refuse);
  expect(cluster.deleted).toContain('stuck');
  cluster.pod('a', '1');
  cluster.run(2, refuse);
  expect(cluster.created).toHaveLength(1);
});

test('a type that turns out smaller than listed is not chosen again for the same pod', () => {
  const cluster = withPool();
  cluster.pod('a', '500m').spec.containers[0].resources.requests.memory = '1480Mi';
  cluster.run(2);
  cluster.initialize(cluster.created[0], { memory: '1420Mi' });
  cluster.run(60);
  expect(cluster.created.map((name) => typeOf(cluster, name))).toEqual(['c1.1VCPU-2GB', 't1.1VCPU-3GB']);
});

test('a pod whose node was taken by others gets another at once', () => {
  const cluster = withPool();
  cluster.pod('a', '900m');
  cluster.run(2);
  cluster.initialize(cluster.created[0]);
  cluster.pod('quicker', '900m', cluster.created[0]);
  cluster.run(2);
  expect(cluster.created).toHaveLength(2);
  expect(cluster.state.uselessNodes).toEqual({});
});

test('pods that are gated, preempting, not yet judged or of a DaemonSet get no node', () => {
  const cluster = withPool();
  cluster.pod('gated', '1').spec.schedulingGates = [{ name: 'wait' }];
  cluster.pod('preempting', '1').status.nominatedNodeName = 'n';
  cluster.pod('new', '1').status = {};
  cluster.pod('daemon', '1', undefined, { ownerReferences: [{ kind: 'DaemonSet' }] });
  cluster.run(20);
  expect(cluster.created).toEqual([]);
});

test('the pods of a claim that somebody deletes get a node while it drains', () => {
  const cluster = withPool();
  cluster.addNode('p', 'old');
  cluster.pod('a', '1', 'old');
  cluster.claim('old').metadata.deletionTimestamp = 'now';
  cluster.run(60);
  expect(cluster.created).toHaveLength(1);
});

test.each([
  ['stay in their zone', 0, 'lab/pve-1'],
  ['leave a zone that is full', 62, 'lab/pve-2'],
])('pods that want to be together %s when their node goes', (_, moreCpu, site) => {
  const zones = zonesWith(64);
  Object.assign(zones[0].load, { usedCpu: 2 + moreCpu, usedMemory: 2 ** 32 });
  const cluster = withPool({}, {}, { zones });
  cluster.addNode('p', 'old');
  for (const pod of [cluster.pod('a', '300m', 'old'), cluster.pod('a', '300m', 'old')]) {
    pod.spec.affinity = { podAffinity: required([podTerm('a', LABELS.zone)]) };
  }
  cluster.claim('old').metadata.deletionTimestamp = 'now';
  cluster.run(2);
  expect(cluster.state.launches).toMatchObject([{ site }]);
});

test('a static pool keeps its replicas within its limit, and does not grow for pods', () => {
  const cluster = withPool({ replicas: 3, limits: { nodes: 2 } });
  cluster.pod('a', '8');
  cluster.run(60);
  expect(cluster.created.map((name) => typeOf(cluster, name))).toEqual(['c1.1VCPU-2GB', 'c1.1VCPU-2GB']);
  expect(cluster.events).toContainEqual(expect.stringMatching(/^p ReplicasMissing: .*limit on nodes/));
  expect(cluster.events).toContainEqual(expect.stringMatching(/^a FailedScheduling: .*no NodePool that scales/));
});

test("a pool's requirements on vCPUs and memory choose the type", () => {
  const requirements = [
    { key: LABELS.cpu, operator: 'In', values: ['4', '8'] },
    { key: LABELS.memory, operator: 'Gt', values: ['12288'] },
  ];
  const cluster = withPool({}, { requirements });
  cluster.pod('a', '100m');
  cluster.run(2);
  expect(cluster.state.launches).toMatchObject([{ instanceType: 's1.4VCPU-16GB' }]);
});

test("no node is made for a label of the provider's that no type has", () => {
  const key = 'karpenter.proxmox.sinextra.dev/instance-gpu';
  const cluster = withPool({}, { requirements: [{ key, operator: 'In', values: ['a100'] }] });
  cluster.pod('a', '100m');
  cluster.run(2);
  expect(cluster.created).toEqual([]);
  expect(cluster.events.at(-1)).toContain(`no instance type or host meets its requirement ${key} In [a100]`);
});

test('a pod that gets no node is told of a NodeOverlay that might have given it one', () => {
  const cluster = withPool();
  cluster.snapshot.unsupported.push({ kind: 'NodeOverlay', metadata: { name: 'fuse' }, spec: {} });
  cluster.pod('a', '100m').spec.containers[0].resources.limits = { 'example.com/fuse': '1' };
  cluster.run(2);
  expect(cluster.events.at(-1)).toMatch(
    /^a FailedScheduling: .*example.com\/fuse.*NodeOverlay "fuse" is not supported/,
  );
});
