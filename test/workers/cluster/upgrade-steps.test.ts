import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { applyManifests, parseManifests } from '../../../workers/cluster/manifests.ts';
import { initHasFinished, prepareUpgrade, upgradeAddons } from '../../../workers/cluster/upgrade-steps.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../support/control-plane.ts';
import { scratchFiles } from '../../support/scratch-files.ts';

const CONFIG = '/api/v1/namespaces/kube-system/configmaps/kubeadm-config';

const workload = (kind: string, name: string, image: string) => ({
  ...{ apiVersion: 'apps/v1', kind, metadata: { name, namespace: 'kube-system' } },
  spec: {
    selector: { matchLabels: { name } },
    template: { metadata: { labels: { name } }, spec: { containers: [{ name, image, args: ['kept'] }] } },
  },
});

describe.skipIf(lacksControlPlane())('in a real API server', () => {
  let cluster: ControlPlane;
  beforeAll(async () => {
    cluster = await startControlPlane();
  });
  afterAll(() => cluster?.stop());
  const apply = (text: string) => applyManifests(cluster.client, parseManifests(text, 'addon'));

  test('manifests are applied in any order, and what was changed or deleted comes back', async () => {
    const text = `
{apiVersion: example.test/v1, kind: Octopus, metadata: {name: paul, namespace: sea}, arms: 8}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: saved, uid: '1', resourceVersion: '1'}, data: {a: b}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: 'sea:view', namespace: sea}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: sea}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: octopodes.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Octopus, plural: octopodes}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {arms: {type: integer}}}}}
`;
    await expect.poll(() => apply(text)).toBeUndefined();
    const paul = '/apis/example.test/v1/namespaces/sea/octopodes/paul';
    const saved = '/api/v1/namespaces/default/configmaps/saved';
    await cluster.kubectl('patch', '-n', 'sea', 'octopodes', 'paul', '--type=merge', '-p', '{"arms": 7}');
    await cluster.client.delete(saved);
    await apply(text);
    expect(await cluster.client.get(paul)).toMatchObject({ arms: 8 });
    expect(await cluster.client.get(saved)).toMatchObject({ data: { a: 'b' } });
  });

  test('an object that is refused is named, and holds up no other', async () => {
    const text = `{apiVersion: example.test/v2, kind: Squid, metadata: {name: sam}}
---
{apiVersion: v1, kind: Secret, metadata: {name: bad}, data: {password: 'hunter2!'}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: last}}`;
    await expect(apply(text)).rejects.toThrow(/^Squid "sam": the cluster serves no such kind.*\(and 1 more\)$/);
    await expect(apply(text.split('---')[1])).rejects.toThrow(/^Secret "bad": (?!.*hunter2)/);
    expect(await cluster.client.get('/api/v1/namespaces/default/configmaps/last')).toBeDefined();
  });

  test("an upgrade to 1.31 moves kubeadm's settings to its new API, with the user's flags", async () => {
    const old = {
      ...{ apiVersion: 'kubeadm.k8s.io/v1beta3', kind: 'ClusterConfiguration', kubernetesVersion: 'v1.30.3' },
      apiServer: { timeoutForControlPlane: '4m0s', extraArgs: { profiling: 'false' } },
      etcd: { local: { dataDir: '/var/lib/etcd', extraArgs: { 'snapshot-count': '500' } } },
    };
    await cluster.client.patch(CONFIG, { data: { ClusterConfiguration: stringify(old) } }, 'merge');
    await prepareUpgrade(cluster.client, '1.31.4');
    await prepareUpgrade(cluster.client, '1.34.3');
    const text = (await cluster.client.get(CONFIG)).data.ClusterConfiguration;
    expect(parse(text)).toMatchObject({
      kubernetesVersion: 'v1.34.3',
      apiServer: { extraArgs: [{ name: 'profiling', value: 'false' }] },
      etcd: { local: { extraArgs: [{ name: 'snapshot-count', value: '500' }] } },
    });
    const init = stringify({
      ...{ apiVersion: 'kubeadm.k8s.io/v1beta4', kind: 'InitConfiguration' },
      ...{ localAPIEndpoint: { advertiseAddress: '192.0.2.21' }, nodeRegistration: { criSocket: 'unix:///none' } },
    });
    const file = join(scratchFiles({ 'config.yaml': `${init}---\n${text}` }), 'config.yaml');
    expect(String(execFileSync('kubeadm', ['config', 'validate', '--config', file]))).toBe('ok\n');
  });

  test('1.37 gets the binding by which its API servers reach kubelets', async () => {
    const binding = '/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kubeadm:apiserver-kubelet-client';
    expect(await cluster.client.get(binding)).toBeUndefined();
    await prepareUpgrade(cluster.client, '1.37.0');
    const asClient = ['--subresource=proxy', '--as=kube-apiserver-kubelet-client'];
    await expect.poll(() => cluster.kubectl('auth', 'can-i', 'get', 'nodes', ...asClient)).toBe('yes\n');
  });

  test('add-ons keep their registry, and are never lowered, unpinned or brought back', async () => {
    const images = () =>
      cluster.kubectl('get', '-n', 'kube-system', 'daemonsets,deployments', '-o', 'jsonpath={..image} {..args[*]}');
    await upgradeAddons(cluster.client, '1.34.3');
    expect(await initHasFinished(cluster.client)).toBe(false);

    await applyManifests(cluster.client, [
      workload('DaemonSet', 'kube-proxy', 'mirror.test:5000/kube-proxy:v1.34.9'),
      workload('Deployment', 'coredns', 'mirror.test:5000/coredns:v1.9.3'),
    ]);
    expect(await initHasFinished(cluster.client)).toBe(true);
    await upgradeAddons(cluster.client, '1.34.10');
    await upgradeAddons(cluster.client, '1.33.4');
    expect(await images()).toBe('mirror.test:5000/kube-proxy:v1.34.10 mirror.test:5000/coredns:v1.12.1 kept kept');

    const pinned = `mirror.test:5000/coredns:v1.9.3@sha256:${'a'.repeat(64)}`;
    await applyManifests(cluster.client, [workload('Deployment', 'coredns', pinned)]);
    await upgradeAddons(cluster.client, '1.34.10');
    expect(await images()).toContain(pinned);
  });
});
