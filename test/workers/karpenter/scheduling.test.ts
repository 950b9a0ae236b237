import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { startPodNodeHost } from '../../../sandbox/guest/pod-node-host.ts';
import { watchCollection } from '../../../shared/kubernetes/watch.ts';
import { LABELS } from '../../../shared/requirements.ts';
import { unschedulableCondition } from '../../../workers/kubernetes/pod-traits.ts';
import { pathOf } from '../../../workers/mirror/objects.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../support/control-plane.ts';
import { eventually, installCrds, karpenterObjects, nodePoolManifest } from '../../support/karpenter.ts';
import { lacksProgram } from '../../support/programs.ts';
import { startRedis, type TestRedis } from '../../support/redis.ts';
import { scaling } from '../../support/scaling.ts';
import { volumes } from '../../support/volumes.ts';
import { container, podTerm, randomWorkloads, required } from '../../support/workloads.ts';
import { openYard, type Yard } from '../../support/yard.ts';

const SEEDS = (process.env.NODEYARD_TEST_SEEDS ?? '1,2').split(',').map(Number);
const PODS = 12;
const sized = (cpu) => ({ containers: [container(cpu)] });

// These tests mostly wait, so they all run at once.
vi.setConfig({ maxConcurrency: 32 });

const isMissing = lacksControlPlane() || lacksProgram('redis-server');

describe.skipIf(isMissing)('NodePools under the real scheduler, with two workers', { timeout: 300_000 }, () => {
  let plane: ControlPlane;
  let redis: TestRedis;
  let yard: Yard;
  let second: Yard;
  const stop = new AbortController();
  const kube = karpenterObjects(() => plane);
  const { claims, claimNames, deploy, gone, pods, running, scale } = scaling(() => plane);
  /** What happened to claims, in the API server's order. */
  const history: string[] = [];
  let changedAt = 0;
  const historyOf = (pool) => history.filter((line) => line.startsWith(`${pool}-`));
  const record = async () => (await yard.service().deps.store.get('Scheduling', 'test')).resource.data;

  /** Waits until the pool has one claim, which is not `old`, and checks that it was ready before `old` began to go. */
  async function replaced(pool, old) {
    await gone(old);
    const [name] = await claimNames(pool);
    expect(historyOf(pool).slice(0, 5)).toEqual([
      `${old} made`,
      `${old} ready`,
      `${name} made`,
      `${name} ready`,
      `${old} deleting`,
    ]);
    expect(await running(`pool=${pool}`, 1)).toEqual([name]);
    return kube.get('NodeClaim', name);
  }

  beforeAll(async () => {
    plane = await startControlPlane({ scheduler: true });
    await installCrds(plane);
    const stateOf = (claim) =>
      claim.metadata.deletionTimestamp
        ? 'deleting'
        : claim.status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True')
          ? 'ready'
          : 'made';
    await watchCollection(plane.client, pathOf('NodeClaim'), {
      stop: stop.signal,
      onChange(_type, claim, previous) {
        if (previous && stateOf(previous) === stateOf(claim)) return;
        history.push(`${claim.metadata.name} ${stateOf(claim)}`);
        changedAt = Date.now();
      },
    }).ready;
    redis = await startRedis();
    const shared = { cluster: plane, karpenter: true, config: { sweepInterval: '1m' }, redis: { url: redis.url } };
    yard = await openYard(shared);
    second = await openYard({ ...shared, sim: yard.sim, dataDir: yard.dataDir, bare: true });
  });
  afterAll(async () => {
    stop.abort();
    await second?.close();
    await yard?.close();
    await redis?.stop();
    await plane?.stop();
  });

  describe('one pool each', { concurrent: true }, () => {
    test('a pending pod gets the cheapest node, which goes once it is empty', async () => {
      await kube.create(nodePoolManifest('empty'));
      await deploy('empty', { app: 'empty', spec: sized('1500m') });
      const [name] = await running('app=empty', 1);
      expect((await kube.node(name)).metadata.labels[LABELS.instanceType]).toBe('c1.2VCPU-4GB');
      await kube.event((await pods('app=empty'))[0].metadata.name, new RegExp(`Nominated: .*${name}`));
      await kube.until('NodeClaim', name, 'Consolidatable');
      await scale('empty', 0);
      await kube.event(name, /DisruptionTerminating: .*Empty/);
      await gone(name);
      expect(historyOf('empty')).toEqual([`${name} made`, `${name} ready`, `${name} deleting`]);
    });

    test('an underused node is replaced with a cheaper one', async () => {
      await kube.create(nodePoolManifest('shrink'));
      await deploy('shrink', { app: 'shrink', replicas: 4, spec: sized('900m') });
      const [old] = await running('app=shrink', 4);
      await scale('shrink', 1);
      expect((await replaced('shrink', old)).metadata.labels[LABELS.instanceType]).toBe('c1.1VCPU-2GB');
    });

    test('an underused node is deleted when its pods fit on another, and takes no full node with it', async () => {
      await kube.create(nodePoolManifest('bystander'));
      await deploy('bystander', { app: 'bystander', spec: sized('1500m') });
      const [full] = await running('app=bystander', 1);
      await kube.until('NodeClaim', full, 'Consolidatable');
      const requirements = [{ key: LABELS.instanceType, operator: 'In', values: ['c1.2VCPU-4GB'] }];
      await kube.create(nodePoolManifest('merge', { requirements }, { disruption: { consolidateAfter: 'Never' } }));
      await deploy('merge', { app: 'merge-large', replicas: 2, spec: sized('1100m') });
      await running('pool=merge', 2);
      await deploy('merge', { app: 'merge-small', replicas: 2, spec: sized('700m') });
      await running('pool=merge', 4);
      await scale('merge-large', 0);
      await kube.patch('NodePool', 'merge', { spec: { disruption: { consolidateAfter: '0s' } } });
      await eventually(async () => expect(await claims('merge')).toHaveLength(1));
      expect(new Set(await running('pool=merge', 2)).size).toBe(1);
      expect(historyOf('merge').filter((line) => line.endsWith('made'))).toHaveLength(2);
      expect(historyOf('bystander')).toEqual([`${full} made`, `${full} ready`]);
    });

    test('a drifted node waits for its PodDisruptionBudget, and is then replaced', async () => {
      const budgets = '/apis/policy/v1/namespaces/default/poddisruptionbudgets';
      await plane.client.create(budgets, {
        metadata: { name: 'drift' },
        spec: { minAvailable: 1, selector: { matchLabels: { app: 'drift' } } },
      });
      await kube.create(nodePoolManifest('drift'));
      await deploy('drift', { app: 'drift', spec: sized('500m') });
      const [old] = await running('app=drift', 1);
      await kube.patch('NodePool', 'drift', { spec: { template: { metadata: { labels: { release: 'two' } } } } });
      await kube.event(old, /DisruptionBlocked: .*PodDisruptionBudget default\/drift/);
      expect(await claimNames('drift')).toEqual([old]);
      await plane.client.delete(`${budgets}/drift`);
      expect((await replaced('drift', old)).metadata.labels.release).toBe('two');
    });

    test('an expired node is replaced, whatever the budgets say', async () => {
      await kube.create(
        nodePoolManifest(
          'expire',
          { expireAfter: '6s' },
          { disruption: { consolidateAfter: 'Never', budgets: [{ nodes: '0' }] } },
        ),
      );
      await deploy('expire', { app: 'expire', spec: sized('500m') });
      const [old] = await eventually(async () => {
        expect(await claims('expire')).toHaveLength(1);
        return claimNames('expire');
      });
      await kube.patch('NodePool', 'expire', { spec: { template: { spec: { expireAfter: 'Never' } } } });
      await replaced('expire', old);
    });

    test('a static pool follows its replicas', async () => {
      await kube.create(nodePoolManifest('fixed', {}, { replicas: 2 }));
      await eventually(() => expect(historyOf('fixed').filter((line) => line.endsWith('ready'))).toHaveLength(2));
      await kube.patch('NodePool', 'fixed', { spec: { replicas: 1 } });
      await eventually(async () => expect(await claims('fixed')).toHaveLength(1));
      expect(historyOf('fixed')).toHaveLength(5);
    });

    test('every pod of seeded random workloads is bound', async () => {
      await plane.client.create('/apis/apps/v1/namespaces/default/daemonsets', {
        metadata: { name: 'agent' },
        spec: {
          selector: { matchLabels: { app: 'agent' } },
          template: {
            metadata: { labels: { app: 'agent' } },
            spec: { ...sized('200m'), nodeSelector: { team: 'random' } },
          },
        },
      });
      for (const seed of SEEDS) {
        const pool = nodePoolManifest(`random${seed}`, {}, { disruption: { consolidateAfter: 'Never' } });
        pool.spec.template.metadata = { labels: { team: 'random' } };
        await kube.create(pool);
        for (const workload of randomWorkloads(seed, PODS, { maxReplicas: 3 })) await deploy(`random${seed}`, workload);
      }
      for (const seed of SEEDS) await running(`pool=random${seed}`, PODS);
    });

    test('pods that must share a node get one that holds them all', async () => {
      const affinity = { podAffinity: required([podTerm('close', LABELS.hostname)]) };
      await deploy('close', { app: 'close', replicas: 3, spec: { ...sized('900m'), affinity } });
      await eventually(async () => expect((await pods('app=close')).filter(unschedulableCondition)).toHaveLength(3));
      await kube.create(nodePoolManifest('close'));
      const [name] = await running('app=close', 3);
      // Pods can run on a node a moment before its claim says that it is ready.
      await eventually(() => expect(historyOf('close')).toContain(`${name} ready`));
      expect(historyOf('close')).toEqual([`${name} made`, `${name} ready`]);
    });

    test("a node is made where its pod's volume is, or where its class may make one", async () => {
      await kube.create(nodePoolManifest('disk'));
      const { bind, chosenNode, volumeClaim, zonedClass } = volumes(plane);
      await volumeClaim('old', '');
      await bind('old', 'pve-3');
      await zonedClass('zoned', 'pve-2');
      await volumeClaim('new', 'zoned');
      for (const name of ['old', 'new']) {
        const mounts = [{ name, persistentVolumeClaim: { claimName: name } }];
        await deploy('disk', { app: `disk-${name}`, spec: { ...sized('500m'), volumes: mounts } });
      }
      await chosenNode('new');
      await bind('new', 'pve-2');
      const zoneOf = async (app) => (await kube.node((await running(`app=${app}`, 1))[0])).metadata.labels[LABELS.zone];
      expect([await zoneOf('disk-old'), await zoneOf('disk-new')]).toEqual(['pve-3', 'pve-2']);
      expect(historyOf('disk').filter((line) => line.endsWith('made'))).toHaveLength(2);
    });

    test('a pool of pod-nodes scales from zero and back', async ({ onTestFinished }) => {
      const host = startPodNodeHost({ kube: plane.client, cluster: plane });
      onTestFinished(host.stop);
      const spec = { hostCluster: 'test', pod: host.placement };
      await kube.create({
        apiVersion: 'nodeyard.dev/v1alpha1',
        kind: 'PodNodeClass',
        metadata: { name: 'pods' },
        spec,
      });
      await kube.create(
        nodePoolManifest('pods', { nodeClassRef: { group: 'nodeyard.dev', kind: 'PodNodeClass', name: 'pods' } }),
      );
      await deploy('pods', { app: 'pods', spec: sized('1') });
      const [name] = await running('app=pods', 1);
      expect((await kube.node(name)).metadata.labels[LABELS.instanceType]).toBe('c1.1VCPU-2GB');
      await scale('pods', 0);
      await gone(name);
    });

    test('a pod that no node would help is told why, and gets none', async () => {
      await kube.create(
        nodePoolManifest('arm', { requirements: [{ key: LABELS.arch, operator: 'In', values: ['arm64'] }] }),
      );
      await deploy('arm', { app: 'arm', spec: sized('100m') });
      await eventually(async () => expect(await pods('app=arm')).toHaveLength(1));
      await kube.event(
        (await pods('app=arm'))[0].metadata.name,
        /"arm": .* its requirement kubernetes.io\/arch In \[arm64\]/,
      );
      expect(historyOf('arm')).toEqual([]);
      await scale('arm', 0);
    });
  });

  test('consolidation of the random workloads ends, and then the cluster stays still, through a restart too', async () => {
    // Only now: a consolidation that the scheduler undoes pauses that of every pool, which the tests above need.
    const disruption = { consolidateAfter: '0s', budgets: [{ nodes: '100%' }] };
    for (const seed of SEEDS) await kube.patch('NodePool', `random${seed}`, { spec: { disruption } });
    await yard.restart();
    changedAt = Date.now();

    // Longer than a node must be quiet before it is consolidated, with a search for underused nodes after that.
    await expect
      .poll(
        async () => {
          const { launches, removals } = await record();
          if (launches.length + removals.length > 0) changedAt = Date.now();
          return Date.now() - changedAt;
        },
        { timeout: 150_000, interval: 250 },
      )
      .toBeGreaterThan(9000);
    for (const seed of SEEDS) {
      const used = new Set(await running(`pool=random${seed}`, PODS));
      expect(await claimNames(`random${seed}`)).toEqual([...used].sort());
    }
    const { uselessNodes, failedLaunches } = await record();
    expect([uselessNodes, failedLaunches]).toEqual([{}, {}]);
    const nodes = await plane.client.list('/api/v1/nodes', { labelSelector: LABELS.nodePool });
    expect(nodes.flatMap(({ spec }) => spec.taints ?? [])).toEqual([]);
  });
});
