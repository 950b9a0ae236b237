import { expect, onTestFinished, test, vi } from 'vitest';
import { startHeartbeatBoard } from '../../../sandbox/board/heartbeat-board.ts';
import { amend } from '../../../shared/commit.ts';
import { retryingConflicts } from '../../../shared/store/store.ts';
import { deviceManifest } from '../../support/boards.ts';
import { clusterManifest } from '../../support/clusters.ts';
import { lacksControlPlane, startControlPlane } from '../../support/control-plane.ts';
import { claimManifest, installCrds, karpenterObjects } from '../../support/karpenter.ts';
import { machineManifest, showing, startYard } from '../../support/yard.ts';

test.skipIf(lacksControlPlane())(
  'a Cluster takes Machines, Devices and NodeClaims as soon as it is founded, and is let go when it is deleted',
  { timeout: 240_000 },
  async () => {
    const plane = await startControlPlane();
    onTestFinished(plane.stop);
    await installCrds(plane);
    const kube = karpenterObjects(() => plane);
    // A sandbox runs no step of the Cluster's own, so this test can play the founding.
    const yard = await startYard({ guests: { cluster: { server: plane.server, ca: plane.ca } }, devicePort: 0 });
    const { deps, worker, listeners } = yard.service();
    const endpoint = { host: '127.0.0.1', port: Number(new URL(plane.server).port) };
    await yard.apply(
      clusterManifest('lab', { endpoint, karpenter: true, protect: false }),
      machineManifest('early', { cluster: 'lab' }),
      deviceManifest('pico', { cluster: 'lab', sourceAddress: '127.0.0.1' }),
    );
    const board = startHeartbeatBoard({ url: listeners['device gateway'], name: 'pico' }, { retryMs: 150 });
    onTestFinished(board.off);
    await kube.create(claimManifest('claimed'));
    await yard.until('Machine', 'early', showing({ reason: 'ClusterNotReady' }));

    const founded = { isFounded: true, keys: { ca: { cert: plane.ca, key: plane.caKey } } };
    await retryingConflicts(async () =>
      amend(deps, await deps.store.get('Cluster', 'lab'), (draft) => Object.assign(draft.private, founded)),
    );
    await yard.ready('Machine', 'early', 90_000);
    await yard.ready('Device', 'pico');
    await kube.until('NodeClaim', 'claimed', 'Ready');

    expect((await yard.call('DELETE', '/v1/clusters/lab')).body.detail).toContain('Device "pico", Machine "claimed"');
    await kube.remove('NodeClaim', 'claimed');
    await Promise.all([
      yard.remove('Machine', 'early'),
      yard.remove('Device', 'pico'),
      kube.gone('NodeClaim', 'claimed'),
    ]);
    // Holds the Cluster's record back until more rounds of scheduling have run without theirs.
    const erase = deps.store.delete.bind(deps.store);
    vi.spyOn(deps.store, 'delete').mockImplementation(async (key, ...rest) => {
      if (key === 'Cluster/lab') {
        const reads = vi.spyOn(deps.store, 'get');
        const rounds = () => reads.mock.calls.filter(([kind]) => kind === 'Scheduling').length;
        await expect.poll(() => deps.queue.wake('Scheduling/lab').then(rounds)).toBeGreaterThan(2);
        reads.mockRestore();
      }
      return erase(key, ...rest);
    });
    await yard.remove('Cluster', 'lab');
    await expect.poll(() => worker.clusters.size).toBe(0);
    await expect.poll(() => deps.store.names('Survey')).toEqual(['proxmox/sandbox']);
    expect([yard.vms(), await deps.store.names('Scheduling')]).toEqual([[], []]);
  },
);
