import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import { readIso } from '../../../../../sandbox/guest/iso-reader.ts';
import { clusterManifest } from '../../../../support/clusters.ts';
import { classManifest, showing, startYard } from '../../../../support/yard.ts';

// The guests' addresses are not this test's to call.
vi.mock('../../../../../workers/cluster/connect.ts', async (original) => ({
  ...(await original()),
  probeApiServer: async () => ({ ready: false, isUnreachable: true, problem: 'no answer' }),
}));
vi.mock('../../../../../workers/cluster/etcd.ts', async (original) => ({
  ...(await original()),
  inspectEtcd: async () => undefined,
  requestEtcd: () => Promise.reject(new Error('no answer')),
}));

test("a Cluster's version is baked with keepalived before it has an API, and its founder launches from that", async () => {
  const endpoint = createServer((socket) => socket.destroy());
  await once(endpoint.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void endpoint.close());
  const installs = [];
  const config = { ipconfig0: 'ip=192.0.2.0/24,gw=192.0.2.1' };
  const yard = await startYard({
    buildsClusters: true,
    simulator: { templates: [{ name: 'ubuntu-24.04', host: 'pve-1', storage: 'ceph', config }] },
    guests: { onBoot: ({ seedIso }) => installs.push(Buffer.from(readIso(seedIso).files.get('bake-install') ?? '')) },
  });
  await yard.ready('ProxmoxNodeClass', 'default');
  const host = (verb) => yard.call('POST', `/v1/hosts/${yard.sim.region}/pve-2/${verb}`);
  await expect.poll(async () => (await host('cordon')).status).toBeLessThan(300);
  await yard.apply(
    clusterManifest('lab', { endpoint: { host: '127.0.0.1', port: endpoint.address().port } }, { zone: 'pve-2' }),
    classManifest('default', {}, { 'nodeyard.dev/bake': 'true' }),
  );
  const baked = async () => (await yard.list('Machine')).filter(({ status }) => status.phase === 'Baked');
  await expect.poll(baked).toMatchObject([{ status: { kubernetesVersion: '1.33.4' } }]);
  expect(String(installs[0])).toContain('apt_install keepalived');

  await host('uncordon');
  const [{ metadata }] = await baked();
  await yard.until('Machine', 'lab-cp-1', showing({ reason: 'Founding', zone: 'pve-2', bake: metadata.name }));
});
