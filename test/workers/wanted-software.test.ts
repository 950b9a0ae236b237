import { expect, test } from 'vitest';
import { softwareOf } from '../../workers/wanted-software.ts';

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
