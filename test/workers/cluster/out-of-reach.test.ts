// What nodeyard does about a control plane that it cannot reach. The simulated nodes' addresses are never called.

import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import { parseManifest } from '../../../shared/admission/parse-manifest.ts';
import { probeApiServer } from '../../../workers/cluster/connect.ts';
import { controlPlaneOf } from '../../../workers/cluster/control-plane.ts';
import { folderOf } from '../../../workers/cluster/deps.ts';
import { inspectEtcd } from '../../../workers/cluster/etcd.ts';
import { foundingObjection } from '../../../workers/cluster/founding.ts';
import { observe } from '../../../workers/cluster/observe.ts';
import { saveSnapshot } from '../../../workers/cluster/snapshots.ts';
import { clusterManifest, WITH_ADDRESS_POOL } from '../../support/clusters.ts';
import { classManifest, showing, startYard } from '../../support/yard.ts';

const UNREACHABLE = { ready: false, isUnreachable: true, problem: 'no answer' };

vi.mock('../../../workers/cluster/etcd.ts', async (original) => ({
  ...(await original()),
  inspectEtcd: vi.fn(async () => undefined),
  requestEtcd: () => Promise.reject(new Error('no answer')),
}));
vi.mock('../../../workers/cluster/connect.ts', async (original) => ({
  ...(await original()),
  probeApiServer: vi.fn(async () => UNREACHABLE),
}));

async function startLab(template = {}) {
  const endpoint = createServer((socket) => socket.destroy());
  await once(endpoint.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void endpoint.close());
  const yard = await startYard({ buildsClusters: true, simulator: WITH_ADDRESS_POOL });
  await yard.apply(
    clusterManifest('lab', { endpoint: { host: '127.0.0.1', port: endpoint.address().port } }, template),
  );
  return yard;
}

/** Leaves the Store as one from a backup is: it lacks what has happened since, but the folder has a snapshot of that. */
async function addLaterSnapshot(yard) {
  const { worker } = yard.service();
  const cluster = await worker.store.get('Cluster', 'lab');
  const database = Buffer.from('etcd');
  const about = { takenAt: Date.now(), version: '1.33.4', lastMember: 7 };
  const data = [database, createHash('sha256').update(database).digest()];
  await saveSnapshot(folderOf(worker, cluster), cluster.private.keys, about, data);
}

test('a cluster that has a snapshot is never founded again', async () => {
  const yard = await startLab({ classRef: { name: 'late' } });
  await yard.until('Machine', 'lab-cp-1', showing({ phase: 'Pending' }));
  await addLaterSnapshot(yard);
  const { worker } = yard.service();
  const [cluster, founder] = [await worker.store.get('Cluster', 'lab'), await worker.store.get('Machine', 'lab-cp-1')];
  expect(await foundingObjection(worker, cluster, founder, [])).toContain('it has been founded before');
  await yard.apply(classManifest('late'));
  await yard.until('Cluster', 'lab', showing({ phase: 'Unavailable', reason: 'QuorumLost' }));
  expect(yard.vms().filter(({ running }) => running)).toEqual([]);
});

test('a silent control plane is restored only once its VMs are stopped, under a name that the snapshot lacks', async () => {
  const yard = await startLab();
  await yard.until('Machine', 'lab-cp-1', showing({ reason: 'Founding' }));
  await addLaterSnapshot(yard);
  await yard.until('Cluster', 'lab', showing({ phase: 'Unavailable' }));
  const [{ vmid }] = yard.vms();

  const restore = async () => expect((await yard.call('POST', '/v1/clusters/lab/restore')).status).toBe(202);
  await restore();
  await expect
    .poll(async () => (await yard.get('Cluster', 'lab')).status.conditions.find(({ type }) => type === 'Restored'))
    .toMatchObject({ reason: 'Refused', message: expect.stringContaining(`these still run: VM ${vmid}`) });
  expect(yard.vms()).toMatchObject([{ vmid, running: true }]);

  await yard.sim.setVmRunning(vmid, false);
  await restore();
  await expect.poll(() => yard.vms().map(({ config }) => config.name)).toEqual(['lab-cp-8']);
});

test.each([
  ['out of reach, but Ready in its cluster', UNREACHABLE, 'True', false],
  ['out of reach, and its cluster misses it too', UNREACHABLE, 'Unknown', true],
  ['within reach, and refuses the connection', { ready: false, problem: 'refused' }, 'True', true],
])('a node that is %s', async (_, probe, ready, isDueForRepair) => {
  const nodes = [1, 2, 3].map((n) => ({ name: `lab-cp-${n}`, address: `192.0.2.${n}`, id: `${n}`, healthy: n > 1 }));
  vi.mocked(inspectEtcd).mockResolvedValueOnce({ members: nodes, hasQuorum: true, clusterIds: ['1'] });
  for (const { healthy } of nodes) vi.mocked(probeApiServer).mockResolvedValueOnce(healthy ? { ready: true } : probe);
  const spec = { classRef: { kind: 'ProxmoxNodeClass' }, kubernetesVersion: '1.33.4' };
  const members = nodes.map(({ name, address }) => ({
    resource: { metadata: { name }, spec, status: { addresses: [{ type: 'InternalIP', address }] } },
    private: { launch: { spec, startedAt: 1, joined: true } },
  }));
  const row = {
    resource: { ...parseManifest(clusterManifest('lab')), metadata: { name: 'lab', generation: 1 }, status: {} },
    private: { members: { 'lab-cp-1': { hasServed: true } } },
  };
  const get = (name) => ({ status: { conditions: [{ type: 'Ready', status: name === 'lab-cp-1' ? ready : 'True' }] } });
  const run = { row, members, deps: { now: () => 0, timeouts: { join: 1000 } } };

  const { facts, histories } = await observe(run, { nodes: { get, synced: () => true } }, {});
  expect(facts.members.map(({ state }) => state)).toEqual(['down', 'up', 'up']);
  expect(histories['lab-cp-1'].down?.deadline).toBe(isDueForRepair ? 10 * 60_000 : undefined);
});

test.each([
  ['absent', 'leaves alone the etcd member of its name, which a later launch made', undefined],
  ['present', 'is held for the sake of its etcd member', 'QuorumAtRisk'],
])('a launch that is given up, and whose VM is %s, %s', async (state, _, reason) => {
  const member = { name: 'lab-cp-1', address: '192.0.2.1', id: '1', healthy: true };
  vi.mocked(inspectEtcd).mockResolvedValueOnce({ members: [member], hasQuorum: true, clusterIds: ['1'] });
  const owner = { kind: 'Cluster', name: 'lab', uid: 'uid' };
  const cluster = {
    resource: { ...parseManifest(clusterManifest('lab')), metadata: owner },
    private: { isFounded: true, keys: {} },
  };
  const store = { get: async () => cluster, groups: async () => new Map() };
  const deps = { store, now: () => 0, clusters: { refresh() {}, get() {} } };
  const launch = { hostname: member.name, abandoned: 'it was made again' };
  const row = { resource: { metadata: { name: member.name, owner }, status: {} }, private: { launch } };
  const provider = { inspect: async () => ({ state }) };
  const run = { deps, row, machine: row.resource, state: row.private, launch, instance: {}, provider, now: 0 };

  const { checkQuorum } = await controlPlaneOf(deps, row);
  expect(await checkQuorum(run).catch((error) => error.reason ?? error)).toBe(reason);
});
