import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { forgetFormerEtcdPods, forgetStaleNodes } from '../../../workers/cluster/former-members.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../support/control-plane.ts';

const PODS = '/api/v1/namespaces/kube-system/pods';
const NODES = '/api/v1/nodes';

describe.skipIf(lacksControlPlane())('in a real API server', () => {
  let cluster: ControlPlane;
  beforeAll(async () => {
    cluster = await startControlPlane();
  });
  afterAll(() => cluster?.stop());

  async function addMirrorPod(component: string, nodeName: string) {
    const annotations = { 'kubernetes.io/config.mirror': 'hash' };
    const metadata = { name: `${component}-${nodeName}`, labels: { component, tier: 'control-plane' }, annotations };
    await cluster.client.create(PODS, { metadata, spec: { nodeName, containers: [{ name: 'a', image: 'a' }] } });
  }
  const addNode = (name: string, labels = { 'node-role.kubernetes.io/control-plane': '' }) =>
    cluster.client.create(NODES, { metadata: { name, labels } });
  const namesAt = async (path: string, clusterName: string) =>
    (await cluster.client.list(path)).map(({ metadata }) => metadata.name).filter((name) => name.includes(clusterName));

  /** Member 1 has a Machine, and member 2 is only in etcd. */
  async function forget(step, name: string) {
    const nodes = await cluster.client.list(NODES);
    const get = (wanted: string) => nodes.find(({ metadata }) => metadata.name === wanted);
    const facts = { members: [{ name: `${name}-cp-1` }], view: { members: [{ name: `${name}-cp-2` }] } };
    const run = { name, intend: async () => {}, log: { info() {} } };
    await step(run, { kube: cluster.client, nodes: { get, items: () => nodes } }, facts);
  }

  test("a former member's etcd mirror pod goes, and no other pod", async () => {
    await addNode('lab-cp-3');
    for (const node of ['lab-cp-1', 'lab-cp-2', 'lab-cp-3', 'lab-cp-4', 'lab-own']) await addMirrorPod('etcd', node);
    await addMirrorPod('other', 'lab-cp-4');
    await forget(forgetFormerEtcdPods, 'lab');
    expect(await namesAt(PODS, 'lab')).toEqual([
      'etcd-lab-cp-1',
      'etcd-lab-cp-2',
      'etcd-lab-cp-3',
      'etcd-lab-own',
      'other-lab-cp-4',
    ]);
  });

  test("a former member's Node goes with its mirror pods, and no other Node", async () => {
    for (const node of ['prod-cp-1', 'prod-cp-2', 'prod-cp-3', 'prod-own']) await addNode(node);
    await addNode('prod-cp-4', {});
    for (const node of ['prod-cp-1', 'prod-cp-3']) await addMirrorPod('etcd', node);
    await addMirrorPod('other', 'prod-cp-3');
    await forget(forgetStaleNodes, 'prod');
    expect(await namesAt(NODES, 'prod')).toEqual(['prod-cp-1', 'prod-cp-2', 'prod-cp-4', 'prod-own']);
    expect(await namesAt(PODS, 'prod')).toEqual(['etcd-prod-cp-1']);
  });
});
