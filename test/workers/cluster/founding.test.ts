// Up to the moment at which a first node's API would answer. Until then nodeyard calls only the endpoint, which here
// is a listener of the test's. test/cluster has the rest.

import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type Server } from 'node:net';
import { join } from 'node:path';
import { createServer as createTlsServer } from 'node:tls';
import { expect, onTestFinished, test, vi } from 'vitest';
import { restoreBackup, takeBackup } from '../../../server/transfer.ts';
import { controlPlaneMember } from '../../../shared/cluster/members.ts';
import { virtualAddress } from '../../../workers/providers/proxmox/placement/virtual-address.ts';
import { clusterManifest, WITH_ADDRESS_POOL } from '../../support/clusters.ts';
import { certificate } from '../../support/https-mock.ts';
import { scratchFiles } from '../../support/scratch-files.ts';
import { classManifest, machineManifest, showing, startTestSimulator, startYard } from '../../support/yard.ts';

async function endpointOf(server: Server = createServer((socket) => socket.destroy())) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { host: '127.0.0.1', port: server.address().port };
}

const startBuilder = (options = {}) => startYard({ buildsClusters: true, simulator: WITH_ADDRESS_POOL, ...options });
const names = (yard) => yard.vms().map(({ config }) => config.name);
const founding = showing({ phase: 'Joining', reason: 'Founding' });

test('one node is made to found it, and what names it waits; deleted, it leaves nothing', async () => {
  const yard = await startBuilder();
  const cluster = clusterManifest('lab', { endpoint: await endpointOf(), protect: false });
  await yard.apply(cluster, machineManifest('worker', { cluster: 'lab' }));
  await yard.until('Machine', 'lab-cp-1', founding);
  await yard.restart();
  await yard.until('Cluster', 'lab', showing({ phase: 'Creating' }, /lab-cp-1: waiting for the cluster's API/));
  await yard.until('Machine', 'worker', showing({ phase: 'Pending', reason: 'ClusterNotReady' }));
  expect(names(yard)).toEqual(['lab-cp-1']);
  expect(yard.logs.join()).not.toContain('PRIVATE KEY');

  await yard.remove('Machine', 'worker');
  await yard.remove('Cluster', 'lab');
  expect([yard.vms(), yard.isos(), await yard.list('Machine')]).toEqual([[], [], []]);
});

test('a first node whose API never answers is destroyed with its keys, and a new spec gets another', async () => {
  const yard = await startBuilder();
  const endpoint = await endpointOf();
  await yard.apply(clusterManifest('lab', { endpoint }, { joinTimeout: '200ms' }));
  await yard.until('Cluster', 'lab', showing({ phase: 'Failed' }, /did not come up at https:\/\/127.0.0.1/));
  await expect.poll(() => [yard.vms(), yard.isos()]).toEqual([[], []]);
  await yard.apply(clusterManifest('lab', { endpoint }));
  await yard.until('Machine', 'lab-cp-2', founding);
  expect(names(yard)).toEqual(['lab-cp-2']);
});

test('a failed first node gives way to a new spec although its deletion could not be stored at first', async () => {
  const yard = await startBuilder();
  const endpoint = await endpointOf();
  await yard.apply(clusterManifest('lab', { endpoint }, { joinTimeout: '200ms' }));
  await yard.until('Cluster', 'lab', showing({ phase: 'Failed' }));
  const { store } = yard.service().deps;
  const put = store.put.bind(store);
  let hasRefused = false;
  vi.spyOn(store, 'put').mockImplementation(async (row, alongside) => {
    if (hasRefused || !row.resource.metadata.deletionTimestamp) return put(row, alongside);
    hasRefused = true;
    throw new Error('the disk is full');
  });
  await yard.apply(clusterManifest('lab', { endpoint }));
  await yard.until('Machine', 'lab-cp-2', founding);
  expect([hasRefused, names(yard)]).toEqual([true, ['lab-cp-2']]);
});

test("no node is made for an endpoint at which somebody else's server answers", async () => {
  const yard = await startBuilder();
  const endpoint = await endpointOf(createTlsServer({ key: certificate.private, cert: certificate.cert }));
  await yard.apply(clusterManifest('lab', { endpoint }));
  await yard.until('Cluster', 'lab', showing({ phase: 'Creating' }, /another server answers at/));
  expect(yard.vms()).toEqual([]);
});

test.each([
  ['the first node is found again', 1, founding],
  [
    'a later node keeps the first from being made again',
    2,
    showing({ reason: 'WaitingToFound' }, /"lab-cp-2".* no new cluster is made/),
  ],
])('with a Store from before any launch, %s', async (_, last, outcome) => {
  const sim = await startTestSimulator({ simulator: WITH_ADDRESS_POOL });
  onTestFinished(sim.close);
  const first = await startBuilder({ sim });
  const { log } = first.service().deps;
  await first.apply(clusterManifest('lab', { endpoint: await endpointOf() }, { classRef: { name: 'late' } }));
  await first.until('Machine', 'lab-cp-1', showing({ phase: 'Pending' }));
  const backup = await takeBackup(first.backend, log);
  await first.apply(classManifest('late'));
  await first.until('Machine', 'lab-cp-1', founding);
  if (last === 2) await first.remove('Machine', 'lab-cp-1');
  await first.until('Machine', `lab-cp-${last}`, founding);
  await first.stop();
  const before = first.vms().map(({ vmid }) => vmid);

  const dataDir = scratchFiles({});
  await restoreBackup(backup, { dataDir, oldKey: readFileSync(join(first.dataDir, 'encryption.key'), 'utf8') }, log);
  const restored = await startBuilder({ sim, dataDir });
  await restored.apply(classManifest('late'));
  await restored.until('Machine', 'lab-cp-1', outcome);
  expect(restored.vms().map(({ vmid }) => vmid)).toEqual(before);
});

test('a virtual address is a free one of the pool, and no Machine gets it; the sandbox builds nothing', async () => {
  const yard = await startYard({ simulator: WITH_ADDRESS_POOL });
  yard.sim.addVm({ name: 'db', config: { ipconfig0: 'ip=192.0.2.6/24' } });
  await yard.apply(clusterManifest('lab', { endpoint: { address: '192.0.2.5' } }));
  const lab = await yard.until('Cluster', 'lab', showing({ phase: 'Failed', reason: 'Sandbox' }, /run no kubeadm/));
  expect((await yard.launch('plain')).status.addresses[0].address).toBe('192.0.2.7');

  const { spec } = controlPlaneMember(lab, { number: 1, version: '1.33.4' });
  const choose = (wanted?: string) => virtualAddress(yard.service().worker, spec, wanted);
  expect(await choose()).toBe('192.0.2.8');
  await expect(choose('192.0.2.6')).rejects.toThrow(/VM \d+ "db" has the address/);
  await expect(choose('198.51.100.1')).rejects.toThrow("is not on the nodes' network, 192.0.2.0/24");
  expect((await yard.call('GET', '/metrics')).body).toContain('nodeyard_clusters{phase="Failed"} 1');
  expect(names(yard).sort()).toEqual(['db', 'plain']);
});
