import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { restoreBackup, takeBackup } from '../../server/transfer.ts';
import { savedKey } from '../../shared/store/data-folder.ts';
import { event } from '../support/api.ts';
import { violations } from '../support/invariants.ts';
import { silentLog } from '../support/ports.ts';
import { scratchFiles } from '../support/scratch-files.ts';
import { machineManifest, showing, startYard, type Yard, type YardOptions } from '../support/yard.ts';
import { startKubeProxy } from './kube-proxy.ts';
import { describeStores } from './rig.ts';

const userData = '#cloud-config\nruncmd: [date]\n';
const strays = async (yard: Yard) => (await yard.call('GET', '/v1/strays')).body.items;

describeStores((ground, store) => {
  const place = () => ({
    dataDir: scratchFiles(),
    redis: ground().redis && { url: ground().redis.url, prefix: randomUUID() },
  });
  const start = (options: YardOptions = {}) => startYard({ ...place(), ...options });
  const backUp = (yard: Yard) => takeBackup(yard.backend, silentLog);

  /** Stops a yard, and starts another on the same Proxmox from an earlier backup of it. */
  async function restore(yard: Yard, backup: Awaited<ReturnType<typeof backUp>>) {
    await yard.stop();
    yard.sim.clearFaults();
    const target = place();
    await restoreBackup(backup, { ...target, oldKey: savedKey(yard.dataDir) }, silentLog);
    return startYard({ ...target, sim: yard.sim });
  }

  test.each([596, 'reset'] as const)('lost replies (%s) to clone, upload and destroy repeat nothing', async (how) => {
    const yard = await start();
    const routes = [
      'POST /nodes/{node}/qemu/{vmid}/clone',
      'POST /nodes/{node}/storage/{storage}/upload',
      'DELETE /nodes/{node}/qemu/{vmid}',
    ];
    const faults = routes.map((route) => yard.sim.loseReply(route, { how }));
    await yard.launch('a', { userData });
    await yard.remove('Machine', 'a');
    expect(faults.map(({ hits }) => hits)).toEqual([1, 1, 1]);
    expect(
      yard.sim.changes.filter(({ action, volid, by }) => action === 'create' && !volid && by === yard.sim.tokenId),
    ).toHaveLength(1);
    expect(await yard.violations()).toEqual([]);
  });

  test('duplicates make one VM, a create that is replayed after its delete none, and a new create another', async () => {
    const yard = await start();
    const send = (body: object) => yard.call('POST', '/v1/events', body);
    const request = event('machine.request', machineManifest('a'));
    await Promise.all([request, request, request].map(send));
    await yard.ready('Machine', 'a');
    await send(event('machine.release', { name: 'a' }));
    await yard.gone('Machine', 'a');
    await yard.restart();
    expect((await send(request)).body.result).toBe('duplicate');
    expect(await yard.list('Machine')).toEqual([]);
    await send(event('machine.request', machineManifest('a')));
    await yard.ready('Machine', 'a');
    expect(yard.sim.tasks().filter(({ type }) => type === 'qmclone')).toHaveLength(2);
    expect(await yard.violations()).toEqual([]);
  });

  test.runIf(store === 'Redis')('a launch and a deletion go on after a restart of Redis', async () => {
    const { redis } = ground();
    const yard = await start();
    await yard.launch('old');
    const holds = ['qmclone', 'qmdestroy'].map((type) => yard.sim.holdTask(type));
    await yard.apply(machineManifest('new', { userData }));
    await yard.call('DELETE', '/v1/machines/old');
    await Promise.all(holds.map(({ reached }) => reached));
    await redis.kill();
    for (const { release } of holds) release();
    expect((await yard.call('GET', '/v1/machines')).status).toBe(503);
    await redis.restart();
    await expect
      .poll(() => yard.list('Machine'))
      .toMatchObject([{ metadata: { name: 'new' }, status: { phase: 'Ready' } }]);
    expect(await yard.violations()).toEqual([]);
  });

  test('the join deadline stands still while the host, or the Kubernetes API, is away', async () => {
    const { cluster } = ground();
    const kubeconfig = `${scratchFiles()}/kubeconfig`;
    const kube = await startKubeProxy(cluster, kubeconfig);
    const yard = await start({ cluster: { ...cluster, kubeconfig } });
    try {
      // This seed joins nothing, so only the outages stand between the Machines and their time-out.
      const spec = { cluster: 'test', userData, joinTimeout: '4s' };
      await yard.apply(
        machineManifest('a', { ...spec, zone: 'pve-2' }),
        machineManifest('b', { ...spec, zone: 'pve-1' }),
      );
      for (const name of ['a', 'b']) await yard.until('Machine', name, showing({ phase: 'Joining' }));
      yard.sim.setHostOnline('pve-2', false);
      kube.setAway(true);
      await yard.until('Machine', 'a', showing({ reason: 'Unreachable' }, /pve-2/));
      await yard.until(
        'Machine',
        'b',
        showing({ reason: 'Unreachable' }, /does not answer|cannot reach|socket|hang up/i),
      );
      await sleep(4000);
      await yard.swept();
      expect((await yard.list('Machine')).map(({ status }) => [status.phase, status.deadline])).toEqual(
        Array(2).fill(['Joining', undefined]),
      );
      expect(yard.vms()).toHaveLength(2);

      yard.sim.setHostOnline('pve-2', true);
      kube.setAway(false);
      for (const name of ['a', 'b'])
        await yard.until('Machine', name, showing({ phase: 'Failed', reason: 'JoinTimeout' }));
      await expect.poll(yard.violations).toEqual([]);
    } finally {
      kube.close();
    }
  });

  test('an empty Store reports live VMs as strays, and removes one only when told to', async () => {
    const first = await start();
    const empty = await backUp(first);
    await Promise.all(['a', 'b'].map((name) => first.launch(name, { userData })));
    const yard = await restore(first, empty);
    const changes = yard.sim.changes.length;
    await yard.swept();
    expect((await strays(yard)).map(({ type }) => type).toSorted()).toEqual(['iso', 'iso', 'vm', 'vm']);
    expect(yard.sim.changes).toHaveLength(changes);

    expect((await yard.cli(['delete', 'stray', 'vm/sandbox/20000'])).code).toBe(0);
    await expect.poll(() => strays(yard)).toHaveLength(2);
    expect([yard.vms(), yard.isos().length]).toMatchObject([[{ vmid: 20_001, running: true }], 1]);
  });

  test('an old Store finds the VMs of launches that it saw only begin, and makes no second one', async () => {
    const first = await start();
    const { vmid } = (await first.launch('deleted-since')).status;
    const check = first.sim.holdRequest('GET /cluster/nextid');
    await first.apply(machineManifest('placed', { userData }));
    await check.reached;
    const huge = { resources: { memory: '1Ti' }, userData };
    await first.apply(...['pending', 'stopped', 'half-made'].map((name) => machineManifest(name, huge)));
    const backup = await backUp(first);

    check.release();
    await first.remove('Machine', 'deleted-since');
    await first.launch('made-since');
    await first.ready('Machine', 'placed');
    await first.launch('pending', { userData });
    await first.sim.setVmRunning((await first.launch('stopped', { userData })).status.vmid, false);
    first.sim.failRequest('POST /nodes/{node}/qemu/{vmid}/config', { status: 595, times: Number.POSITIVE_INFINITY });
    await first.apply(machineManifest('half-made', { userData }));
    await first.until('Machine', 'half-made', showing({ reason: 'Unreachable' }));

    const yard = await restore(first, backup);
    await Promise.all([yard.ready('Machine', 'placed'), yard.ready('Machine', 'pending')]);
    await yard.until('Machine', 'stopped', showing({ reason: 'InstanceStopped' }));
    await yard.until('Machine', 'deleted-since', showing({ reason: 'InstanceGone' }, new RegExp(`${vmid}`)));
    await yard.until('Machine', 'half-made', showing({ reason: 'NoCapacity' }));
    await yard.swept();
    expect(await strays(yard)).toMatchObject([{ description: expect.stringContaining('made-since') }]);
    expect(
      yard
        .vms()
        .map(({ config }) => config.name)
        .toSorted(),
    ).toEqual(['made-since', 'pending', 'placed', 'stopped']);

    for (const { metadata } of await yard.list('Machine')) await yard.remove('Machine', metadata.name);
    await yard.call('DELETE', `/v1/strays/${(await strays(yard))[0].id}`);
    await expect.poll(yard.violations).toEqual([]);
  });

  test("two installations on one Proxmox race for the same VMIDs and names, and never touch each other's", async () => {
    const ours = await start();
    const { sim } = ours;
    const login = sim.addToken('other@pve!nodeyard');
    const theirs = await start({ sim: { ...sim, ...login } });
    const names = ['a', 'b', 'c', 'd'];
    await Promise.all([ours, theirs].flatMap((yard) => names.map((name) => yard.launch(name, { userData }))));
    for (const name of names) await theirs.remove('Machine', name);
    await Promise.all([ours, theirs].map((yard) => yard.swept()));
    expect([await strays(ours), await strays(theirs), ours.vms().length]).toEqual([[], [], 4]);
    expect([await ours.violations(), await violations({ sim, ...login, machines: [] })]).toEqual([[], []]);
  });
});
