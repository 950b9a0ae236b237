import { expect, test } from 'vitest';
import { softwareForWarm, softwareOf, softwareOfClass } from '../../workers/wanted-software.ts';

/** What a Machine wants whose class lives in a cluster, and names a Secret there that has these `templates`. */
function softwareWith(templates, fields = {}) {
  const metadataOptions = { type: 'cdrom', templatesRef: { namespace: 'kube-system', name: 'templates' } };
  const resource = { kind: 'ProxmoxNodeClass', metadata: { name: 'default', home: 'prod' }, spec: { metadataOptions } };
  const encoded = Object.entries(templates ?? {}).map(([key, text]) => [key, Buffer.from(text).toString('base64')]);
  const cluster = {
    joinDetails: async () => ({ version: 'v1.34.3' }),
    kube: { get: async () => templates && { data: Object.fromEntries(encoded) } },
  };
  const store = { get: async (kind) => (kind === resource.kind ? { resource } : undefined) };
  const classRef = { kind: resource.kind, name: 'default' };
  return softwareOf({ store, clusters: new Map([['prod', cluster]]) }, { classRef, cluster: 'prod', ...fields });
}

test("user-data in the Secret of a cluster's class does the joining, unless the Machine asks for a join", async () => {
  const kubeadm = { join: 'kubeadm', version: '1.34.3' };
  expect(await softwareWith({ 'user-data': '#cloud-config' })).toBeUndefined();
  expect(await softwareWith({ 'user-data': '#cloud-config' }, { join: 'auto' })).toEqual(kubeadm);
  expect(await softwareWith({ 'meta-data': '{}' })).toEqual(kubeadm);
  expect(await softwareWith(undefined)).toEqual(kubeadm);
});

/** What a class's Machines want, of which each has these fields. The cluster `prod` has 1.34.3, and `dead` is silent. */
function softwareOfMachines(machines, annotations?) {
  const classRef = { kind: 'ProxmoxNodeClass', name: 'default' };
  const rows = machines.map(({ failure, ...spec }) => ({
    resource: { metadata: {}, spec: { classRef, cluster: 'prod', ...spec } },
    private: { failure },
  }));
  const store = {
    get: async (kind) => (kind === classRef.kind ? { resource: { metadata: { annotations }, spec: {} } } : undefined),
    names: async () => [],
    view: async (kind) => (kind === 'Machine' ? rows : []),
  };
  const answers = { prod: async () => ({ version: 'v1.34.3' }), dead: () => Promise.reject(new Error('no answer')) };
  const clusters = Object.entries(answers).map(([name, joinDetails]) => [name, { name, settings: {}, joinDetails }]);
  return softwareOfClass({ store, clusters: new Map(clusters) }, classRef);
}

test.each([
  ['the newest version', [{ kubernetesVersion: '1.33.7' }, {}], undefined, '1.34.3'],
  ['no version that the cluster rules out', [{ kubernetesVersion: '1.43.3' }], undefined, '1.34.3'],
  [
    "no patch ahead of the cluster's",
    [{ kubernetesVersion: '1.34.99' }, { kubernetesVersion: '1.33.7' }],
    undefined,
    '1.33.7',
  ],
  ['such a patch if nothing else is wanted', [{ kubernetesVersion: '1.34.5' }], undefined, '1.34.5'],
  ['nothing that only a Failed Machine wants', [{ failure: {} }, { kubernetesVersion: '1.33.7' }], undefined, '1.33.7'],
  ['kubeadm before a newer k3s', [{ join: 'k3s' }, { kubernetesVersion: '1.33.7' }], undefined, '1.33.7'],
  ['what they have, which a silent cluster may want', [{}, { cluster: 'dead' }], '1.35.0', '1.35.0'],
  ['a newer version although a cluster is silent', [{}, { cluster: 'dead' }], '1.33.7', '1.34.3'],
  ['an older version once every cluster answers', [{}], '1.35.0', '1.34.3'],
])('warm VMs get %s', async (_, machines, present, version) => {
  const chosen = softwareForWarm(await softwareOfMachines(machines), present && { join: 'kubeadm', version: present });
  expect(chosen).toMatchObject({ join: 'kubeadm', version });
});

test('a class with standbys prepares for each cluster while no Machine of it joins one, and names a silent one', async () => {
  const ofClusters = { wanted: [{ version: '1.34.3' }], unasked: ['dead'] };
  const standbys = { 'nodeyard.dev/warm': '1', 'nodeyard.dev/warm-state': 'running' };
  expect(await softwareOfMachines([{ join: 'none' }], standbys)).toMatchObject(ofClusters);
  expect(await softwareOfMachines([{ join: 'none' }])).toMatchObject({ wanted: [], unasked: [], possible: ofClusters });
});
