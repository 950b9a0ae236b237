import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { checkCrds } from '../../../../cli/doctor/kubernetes/cluster.ts';
import { startPodNodeHost } from '../../../../sandbox/guest/pod-node-host.ts';
import { pathOf } from '../../../../workers/mirror/objects.ts';
import { nodeyard } from '../../../support/cli.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../../support/control-plane.ts';
import { claimManifest, classRef, eventually, karpenterObjects, nodePoolManifest } from '../../../support/karpenter.ts';
import { classManifest, machineManifest, openYard, type Yard } from '../../../support/yard.ts';

const TYPE = 'node.kubernetes.io/instance-type';
const ZONE = 'topology.kubernetes.io/zone';
const PODS = '/api/v1/namespaces/default/pods';

// These tests mostly wait, so they all run at once.
vi.setConfig({ maxConcurrency: 32 });

describe.skipIf(lacksControlPlane())('NodeClaims', { concurrent: true, timeout: 120_000 }, () => {
  let plane: ControlPlane;
  let yard: Yard;
  const kube = karpenterObjects(() => plane);
  const vmOf = (name) => yard.vms().find(({ config }) => config.name === name);
  const taintsOf = async (name) => ((await kube.node(name)).spec.taints ?? []).map(({ key }) => key);

  async function launch(name, spec = {}, metadata = {}) {
    await kube.create(claimManifest(name, spec, metadata));
    return kube.until('NodeClaim', name, 'Ready');
  }

  async function launchInPool(name, template = {}) {
    const pool = await kube.create(nodePoolManifest(name, template, { disruption: KEEP }));
    const ownerReferences = [{ apiVersion: pool.apiVersion, kind: pool.kind, name, uid: pool.metadata.uid }];
    return launch(name, template, { labels: { 'karpenter.sh/nodepool': name }, ownerReferences });
  }
  /** So that a drifted or empty node stays to be looked at. */
  const KEEP = { consolidateAfter: 'Never', budgets: [{ nodes: '0' }] };

  async function runPod(name, nodeName, spec = {}, metadata = {}) {
    const containers = [{ name: 'main', image: 'pause' }];
    await plane.client.create(PODS, { metadata: { name, ...metadata }, spec: { nodeName, containers, ...spec } });
    await eventually(async () => expect((await pod(name)).status.phase).toBe('Running'));
  }
  const pod = (name) => plane.client.get(`${PODS}/${name}`);

  async function expectNothingLeft(name) {
    await kube.gone('NodeClaim', name);
    expect(vmOf(name)).toBeUndefined();
    expect(await kube.node(name)).toBeUndefined();
    expect(await yard.get('Machine', name)).toBeUndefined();
    await eventually(async () => expect(await yard.get('NodeClaim', name)).toBeUndefined());
  }

  beforeAll(async () => {
    const crds = nodeyard(['crds']);
    plane = await startControlPlane({ scheduler: true });
    await plane.apply((await crds).stdout);
    await plane.kubectl('wait', '--for=condition=Established', 'crd', '--all');
    yard = await openYard({ cluster: plane, karpenter: true });
  });
  afterAll(async () => {
    await yard?.close();
    await plane?.stop();
  });

  test('a hand-made claim becomes the cheapest Node that fits, and leaves nothing behind', async () => {
    await kube.create(
      claimManifest(
        'hand',
        {
          requirements: [
            { key: ZONE, operator: 'NotIn', values: ['pve-1', 'pve-3'] },
            { key: 'example.com/tier', operator: 'In', values: ['gold'] },
          ],
          resources: { requests: { cpu: '1500m', memory: '4Gi' } },
          taints: [{ key: 'dedicated', value: 'ml', effect: 'NoSchedule' }],
          startupTaints: [{ key: 'example.com/cni', effect: 'NoSchedule' }],
        },
        { labels: { team: 'ml' }, annotations: { 'example.com/note': 'hello' } },
      ),
    );
    const claim = await kube.until('NodeClaim', 'hand', 'Initialized', { reason: 'StartupTaintsExist' });
    const labels = {
      [TYPE]: 't1.2VCPU-6GB',
      [ZONE]: 'pve-2',
      team: 'ml',
      'example.com/tier': 'gold',
      'karpenter.proxmox.sinextra.dev/instance-cpu-type': 'host',
    };
    const providerID = `proxmox://sandbox/${vmOf('hand').vmid}`;
    expect(claim).toMatchObject({
      metadata: { finalizers: ['karpenter.sh/termination'], labels },
      status: { providerID, nodeName: 'hand', capacity: { cpu: '2', memory: '6Gi' }, allocatable: { cpu: '1940m' } },
    });
    const node = await kube.node('hand');
    expect(node).toMatchObject({
      metadata: {
        labels: { ...labels, 'karpenter.sh/registered': 'true' },
        annotations: { 'example.com/note': 'hello' },
        finalizers: ['karpenter.sh/termination'],
        ownerReferences: [{ kind: 'NodeClaim', uid: claim.metadata.uid }],
      },
      spec: { providerID },
    });
    expect(await taintsOf('hand')).not.toContain('karpenter.sh/unregistered');

    await plane.kubectl('taint', 'node', 'hand', 'example.com/cni-');
    await kube.until('NodeClaim', 'hand', 'Ready');
    expect((await kube.node('hand')).metadata.labels['karpenter.sh/initialized']).toBe('true');
    expect(await taintsOf('hand')).toEqual(['dedicated']);
    expect(await plane.kubectl('get', 'nodeclaim', 'hand')).toMatch(/hand +t1.2VCPU-6GB +on-demand +pve-2 +hand +True/);
    expect((await yard.get('Machine', 'hand')).metadata.owner).toMatchObject({ kind: 'NodeClaim', name: 'hand' });
    expect((await yard.call('DELETE', '/v1/nodeclaims/hand')).status).toBe(409);
    await expect(kube.patch('NodeClaim', 'hand', { spec: { expireAfter: '1h' } })).rejects.toThrow('cannot change');

    await kube.remove('NodeClaim', 'hand');
    await expectNothingLeft('hand');
  });

  test('the drain goes tier by tier, and waits for do-not-disrupt pods and for volumes', async () => {
    await launch('tiers');
    await runPod('plain', 'tiers');
    await runPod('precious', 'tiers', {}, { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } });
    await runPod('critical', 'tiers', { priorityClassName: 'system-node-critical' });
    await runPod('tolerant', 'tiers', { tolerations: [{ operator: 'Exists' }] });
    const attachments = '/apis/storage.k8s.io/v1/volumeattachments';
    const spec = { attacher: 'csi.example.com', nodeName: 'tiers', source: { persistentVolumeName: 'data' } };
    await plane.client.create(attachments, { metadata: { name: 'tiers' }, spec });

    const unreadable = { 'karpenter.sh/nodeclaim-termination-timestamp': '1' };
    await kube.patch('NodeClaim', 'tiers', { metadata: { annotations: unreadable } });
    await kube.remove('NodeClaim', 'tiers');
    await kube.event('tiers', /InvalidDeadline: .*"1" sets no deadline/);
    await kube.event('tiers', /FailedDraining: waiting for 2 pods: .*default\/precious \(annotated/);
    expect(await pod('plain')).toBeUndefined();
    expect((await pod('critical')).metadata.deletionTimestamp).toBeUndefined();
    expect(await taintsOf('tiers')).toContain('karpenter.sh/disrupted');
    expect((await kube.node('tiers')).metadata).toMatchObject({
      deletionTimestamp: expect.any(String),
      labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': 'karpenter' },
    });

    await plane.client.patch(`${PODS}/precious`, { metadata: { annotations: null } }, 'merge');
    await kube.until('NodeClaim', 'tiers', 'VolumesDetached', { message: expect.stringContaining('attached: data') });
    expect([await pod('precious'), await pod('critical')]).toEqual([undefined, undefined]);
    expect((await pod('tolerant')).metadata.deletionTimestamp).toBeUndefined();
    expect(vmOf('tiers').running).toBe(true);

    await plane.client.delete(`${attachments}/tiers`);
    await expectNothingLeft('tiers');
  });

  test("a do-not-disrupt pod also holds up the deletion of its claim's Machine", async () => {
    await launch('held');
    await runPod('batch', 'held', {}, { annotations: { 'karpenter.sh/do-not-disrupt': '4h' } });
    await yard.call('DELETE', '/v1/machines/held');
    await eventually(async () =>
      expect((await yard.get('Machine', 'held')).status.message).toMatch(/default\/batch \(annotated .* for 4h/),
    );
    expect((await pod('batch')).metadata.deletionTimestamp).toBeUndefined();
    await plane.client.patch(`${PODS}/batch`, { metadata: { annotations: null } }, 'merge');
    await expectNothingLeft('held');
  });

  test('terminationGracePeriod ends a drain that a PodDisruptionBudget blocks', async () => {
    await launch('grace', { terminationGracePeriod: '15s' });
    await runPod('guarded', 'grace', { terminationGracePeriodSeconds: 1 }, { labels: { app: 'guarded' } });
    await plane.client.create('/apis/policy/v1/namespaces/default/poddisruptionbudgets', {
      metadata: { name: 'guarded' },
      spec: { minAvailable: 1, selector: { matchLabels: { app: 'guarded' } } },
    });
    await kube.remove('NodeClaim', 'grace');
    const { metadata } = await kube.until('NodeClaim', 'grace', 'Drained', {
      message: expect.stringContaining('PodDisruptionBudget'),
    });
    const deadline = metadata.annotations['karpenter.sh/nodeclaim-termination-timestamp'];
    expect(Date.parse(deadline) - Date.parse(metadata.deletionTimestamp)).toBe(15_000);
    await expectNothingLeft('grace');
    await eventually(async () => expect(await pod('guarded')).toBeUndefined());
    expect((await yard.call('GET', '/v1/history?object=Machine/grace')).body.items).toContainEqual(
      expect.objectContaining({ type: 'DrainForced', message: expect.stringContaining('guarded') }),
    );
  });

  test.for([
    ['node', 'NodeDeleted', () => plane.client.delete('/api/v1/nodes/node')],
    ['machine', 'MachineDeleted', () => yard.call('DELETE', '/v1/machines/machine')],
    ['vm', 'InstanceGone', () => yard.sim.removeVm(vmOf('vm').vmid)],
    ['pool', 'NodePoolDeleted', () => kube.remove('NodePool', 'pool')],
  ])('a claim goes when its %s is deleted', async ([name, reason, remove]) => {
    await launchInPool(name);
    await remove();
    await kube.event(name, new RegExp(reason));
    await expectNothingLeft(name);
  });

  test('the VM and Node of a claim whose finalizer is torn off are still removed', async () => {
    await launch('torn');
    await kube.remove('NodeClaim', 'torn');
    await kube.patch('NodeClaim', 'torn', { metadata: { finalizers: null } });
    await eventually(() => expectNothingLeft('torn'));
  });

  test.for([
    ['arm', { requirements: [{ key: 'kubernetes.io/arch', operator: 'In', values: ['arm64'] }] }, /arch In \[arm64]/],
    ['huge', { resources: { requests: { cpu: '64' } } }, /no allowed instance type has room for {"cpu":"64"}/],
    ['lost', { requirements: [{ key: ZONE, operator: 'In', values: ['pve-9'] }] }, /it has: sandbox\/pve-1/],
    ['classless', { nodeClassRef: classRef('nothing') }, /NodeClassNotFound: there is no ProxmoxNodeClass "nothing"/],
  ])('the claim %s cannot be served, and is deleted with the reason', async ([name, spec, reason]) => {
    await kube.create(claimManifest(name, spec));
    await kube.event(name, reason);
    await expectNothingLeft(name);
  });

  test('a claim never takes a Machine that has its name, and is deleted after five minutes', async () => {
    await yard.apply(machineManifest('taken'));
    await kube.create(claimManifest('taken'));
    await kube.event('taken', /NameConflict: Machine "taken"/);
    await eventually(async () => {
      const claim = await kube.until('NodeClaim', 'taken', 'Launched', { reason: 'LaunchFailed' });
      const lastTransitionTime = new Date(Date.now() - 5 * 60_000).toISOString();
      claim.status.conditions = claim.status.conditions.map((each) => ({ ...each, lastTransitionTime }));
      await plane.client.replace(`${pathOf('NodeClaim', 'taken')}/status`, claim);
    });
    await kube.event('taken', /LaunchTimeout/);
    await kube.gone('NodeClaim', 'taken');
    expect((await yard.get('Machine', 'taken')).metadata.deletionTimestamp).toBeUndefined();
  });

  test.for([
    ['NodeOverlay', 'karpenter.sh', 'v1alpha1', 'Cluster', ''],
    ['CapacityBuffer', 'autoscaling.x-k8s.io', 'v1beta1', 'Namespaced', '/namespaces/default'],
  ])('a %s is reported as not supported', async ([kind, group, version, scope, namespace]) => {
    const name = kind.toLowerCase();
    const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    const versions = [{ name: version, served: true, storage: true, schema }];
    await plane.client.create('/apis/apiextensions.k8s.io/v1/customresourcedefinitions', {
      metadata: { name: `${name}s.${group}` },
      spec: { group, scope, names: { kind, plural: `${name}s` }, versions },
    });
    const object = { apiVersion: `${group}/${version}`, kind, metadata: { name }, spec: {} };
    await eventually(() => plane.client.create(`/apis/${group}/${version}${namespace}/${name}s`, object));
    await kube.event(name, new RegExp(`NotSupported: ${kind} ".*${name}" is not supported`));
    expect(yard.logs.join('')).toContain(`${name}\\" is not supported`);
    expect(JSON.stringify(await checkCrds(plane.client))).toContain(`${name}\\" is not supported`);
  });

  test("another provider's pool and claim are left alone", async () => {
    const nodeClassRef = { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: 'default' };
    const pool = await kube.create(nodePoolManifest('aws', { nodeClassRef }));
    const claim = await kube.create(claimManifest('aws', { nodeClassRef }));
    await launch('beside');
    expect([await kube.get('NodePool', 'aws'), await kube.get('NodeClaim', 'aws')]).toEqual([pool, claim]);
    expect(await yard.get('Machine', 'aws')).toBeUndefined();
  });

  test('a pool counts its nodes, and a claim drifts for as long as the pool or class differs', async () => {
    await kube.create(classManifest('drifting'));
    await kube.until('ProxmoxNodeClass', 'drifting', 'Ready');
    await launchInPool('drifting', { nodeClassRef: classRef('drifting') });
    const pool = await kube.until('NodePool', 'drifting', 'NodeRegistrationHealthy');
    expect(pool.status).toMatchObject({ nodes: 1, resources: { cpu: '1', memory: '2Gi', nodes: '1' } });
    expect(await kube.condition('NodeClaim', 'drifting', 'Drifted')).toBeUndefined();

    const change = (template) => kube.patch('NodePool', 'drifting', { spec: { template } });
    const drifted = (reason) => kube.until('NodeClaim', 'drifting', 'Drifted', { status: 'True', reason });
    await change({ metadata: { labels: { team: 'ml' } } });
    await drifted('NodePoolDrifted');
    await change({
      metadata: null,
      spec: { requirements: [{ key: TYPE, operator: 'NotIn', values: ['c1.1VCPU-2GB'] }] },
    });
    await drifted('RequirementsDrifted');
    await change({ spec: { requirements: [{ key: TYPE, operator: 'Exists' }] } });
    await eventually(async () => expect(await kube.condition('NodeClaim', 'drifting', 'Drifted')).toBeUndefined());
    await kube.patch('ProxmoxNodeClass', 'drifting', { spec: { bootDevice: { size: '50G' } } });
    await drifted('NodeClassDrift');
  });

  test('a claim of a PodNodeClass becomes a pod, and neither outlives the other', async ({ onTestFinished }) => {
    const host = startPodNodeHost({ kube: plane.client, cluster: plane });
    onTestFinished(host.stop);
    const spec = { hostCluster: 'test', namespace: 'kube-public', pod: host.placement };
    await kube.create({ apiVersion: 'nodeyard.dev/v1alpha1', kind: 'PodNodeClass', metadata: { name: 'pods' }, spec });
    await kube.until('PodNodeClass', 'pods', 'Ready');
    const nodeClassRef = { group: 'nodeyard.dev', kind: 'PodNodeClass', name: 'pods' };
    const [claim] = await Promise.all(['podded', 'bereft'].map((name) => launch(name, { nodeClassRef })));
    expect(claim.metadata.labels).toMatchObject({ 'nodeyard.dev/podnodeclass': 'pods', [TYPE]: 'c1.1VCPU-2GB' });
    const pods = () => plane.client.list('/api/v1/namespaces/kube-public/pods');
    expect(await pods()).toHaveLength(2);

    await kube.remove('NodeClaim', 'podded');
    await plane.client.delete('/api/v1/namespaces/kube-public/pods/bereft');
    await kube.event('bereft', /It takes a new claim from Karpenter/);
    await Promise.all(['podded', 'bereft'].map(expectNothingLeft));
    expect(await pods()).toEqual([]);
  });

  test('the example is accepted and becomes ready', async () => {
    await plane.apply(readFileSync('examples/karpenter.yaml', 'utf8'));
    await kube.until('NodePool', 'workers', 'Ready');
  });
});
