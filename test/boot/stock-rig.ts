import { join } from 'node:path';
import { expect } from 'vitest';
import { classManifest } from '../support/yard.ts';
import { serveMirror } from './mirror.ts';
import { openNetwork } from './network.ts';
import { imagesOf, openRig } from './rig.ts';

export const SANDBOX_IMAGE = 'localhost/busybox:1';

/** A rig whose class starts with the stock image and an address pool, and can then bake and keep a standby. */
export async function openStockRig(name: string, subnet: number, suite = 'bookworm') {
  const network = openNetwork(subnet);
  const mirror = await serveMirror(join(imagesOf(suite), 'mirror'), network.gateway);
  const install = {
    aptMirror: `${mirror.url}/debian`,
    kubernetesRepository: `${mirror.url}/kubernetes`,
    sandboxImage: SANDBOX_IMAGE,
  };
  const template = { ipconfig0: `ip=${network.cidr},gw=${network.gateway}` };
  // Each host would bake at once.
  const hosts = [{ name: 'pve-1' }];
  const rig = await openRig({ name, network, disk: 'stock', suite, template, hosts, config: { install } });
  const { yard } = rig;
  const classWith = (annotations: Record<string, string>) =>
    classManifest('default', {}, { 'nodeyard.dev/clone': 'linked', ...annotations });
  const annotate = (annotations: Record<string, string>) =>
    yard.apply(classWith({ 'nodeyard.dev/bake': 'true', ...annotations }));
  await yard.apply(classWith({}));

  return {
    ...rig,
    mirror,
    classWith,
    /** The address of no standby. */
    ownAddress: { address: `10.77.${subnet}.200/24`, gateway: network.gateway },
    /** A Machine of the standbys' size. */
    nodeSpec: { cluster: 'test', ssh: rig.vmSpec.ssh },
    async bake() {
      await annotate({});
      const verdict = async () => {
        const { status } = await yard.get('ProxmoxNodeClass', 'default');
        const failed = (await yard.list('Machine')).find((each) => each.status.phase === 'Failed');
        return failed?.status.message ?? status.conditions.find(({ type }) => type === 'Baked')?.status;
      };
      await expect.poll(verdict).not.toBeOneOf([undefined, 'False', 'Unknown']);
      expect(await verdict()).toBe('True');
    },
    /** Has the class keep one standby, and gives its Machine once it can be taken over. */
    async standby() {
      await annotate({ 'nodeyard.dev/warm': '1', 'nodeyard.dev/warm-state': 'running' });
      const waiting = async () => (await yard.list('Machine')).find(({ status }) => status.phase === 'Warm');
      await expect.poll(waiting).toBeDefined();
      return waiting();
    },
    async close() {
      await rig.close();
      mirror.close();
    },
  };
}

export type StockRig = Awaited<ReturnType<typeof openStockRig>>;
