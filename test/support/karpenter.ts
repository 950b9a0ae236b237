import { expect, vi } from 'vitest';
import { crdOf } from '../../workers/mirror/crds.ts';
import { KARPENTER_KINDS, type MirroredKind, pathOf } from '../../workers/mirror/objects.ts';
import type { ControlPlane } from './control-plane.ts';
import { until as waitUntil } from './until.ts';

/** Repeats `check` until it passes. Unlike `expect.poll`, it also works in hooks and concurrent tests. */
export const eventually = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 110_000, interval: 200 });

/** Installs our CRDs, and waits until they are served. Benchmarks use it too, and `eventually` needs a test. */
export async function installCrds({ client }: ControlPlane, kinds: readonly MirroredKind[] = KARPENTER_KINDS) {
  await Promise.all(
    kinds.map(async (kind) => {
      await client.create('/apis/apiextensions.k8s.io/v1/customresourcedefinitions', crdOf(kind));
      const isServed = () => client.list(pathOf(kind)).catch(() => false);
      await waitUntil(`the CRD of ${kind}`, isServed, { pollMs: 200, timeoutMs: 110_000 });
    }),
  );
}

export const classRef = (name = 'default') => ({
  group: 'karpenter.proxmox.sinextra.dev',
  kind: 'ProxmoxNodeClass',
  name,
});

export const claimManifest = (name: string, spec: object = {}, metadata: object = {}) => ({
  apiVersion: 'karpenter.sh/v1',
  kind: 'NodeClaim',
  metadata: { name, ...metadata },
  spec: { nodeClassRef: classRef(), requirements: [], ...spec },
});

export const nodePoolManifest = (name: string, template: object = {}, spec: object = {}) => ({
  apiVersion: 'karpenter.sh/v1',
  kind: 'NodePool',
  metadata: { name },
  spec: { template: { spec: { nodeClassRef: classRef(), requirements: [], ...template } }, ...spec },
});

/** Karpenter objects in a cluster, as kubectl would handle them. */
export function karpenterObjects(plane: () => ControlPlane) {
  const get = (kind: MirroredKind, name: string) => plane().client.get(pathOf(kind, name));
  const condition = async (kind: MirroredKind, name: string, type: string) =>
    (await get(kind, name))?.status?.conditions?.find((each) => each.type === type);

  /** Waits until a condition matches, and gives the object. */
  const until = (kind: MirroredKind, name: string, type: string, wanted: object = { status: 'True' }) =>
    eventually(async () => {
      const object = await get(kind, name);
      const found = object?.status?.conditions?.find((each) => each.type === type);
      expect(found, `${type} of ${kind}/${name} in ${JSON.stringify(object?.status)}`).toMatchObject(wanted);
      return object;
    });

  return {
    get,
    condition,
    until,
    create: (manifest) => plane().client.create(pathOf(manifest.kind), manifest),
    patch: (kind: MirroredKind, name: string, patch: object) =>
      plane().client.patch(pathOf(kind, name), patch, 'merge'),
    remove: (kind: MirroredKind, name: string) => plane().client.delete(pathOf(kind, name)),
    gone: (kind: MirroredKind, name: string) =>
      eventually(async () => expect((await get(kind, name))?.metadata).toBeUndefined()),
    /** Removes every Karpenter object and Node by force, for the next test. No yard may be running. */
    async clear() {
      for (const path of [...KARPENTER_KINDS.map((kind) => pathOf(kind)), '/api/v1/nodes']) {
        for (const { metadata } of (await plane().client.get(path))?.items ?? []) {
          await plane().client.patch(`${path}/${metadata.name}`, { metadata: { finalizers: null } }, 'merge');
          await plane().client.delete(`${path}/${metadata.name}`);
        }
      }
    },
    node: (name: string) => plane().client.get(`/api/v1/nodes/${name}`),
    /** Waits for an Event about an object that matches as `Reason: message`. */
    event: (name: string, pattern: RegExp) =>
      eventually(async () => {
        const events = await plane().client.list('/api/v1/events', { fieldSelector: `involvedObject.name=${name}` });
        expect(events.map(({ reason, message }) => `${reason}: ${message}`).join('\n')).toMatch(pattern);
      }),
  };
}
