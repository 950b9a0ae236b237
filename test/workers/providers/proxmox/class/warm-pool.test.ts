import { describe, expect, test } from 'vitest';
import { retryingConflicts, StoreUnavailableError } from '../../../../../shared/store/store.ts';
import { resolveClass } from '../../../../../workers/providers/proxmox/class/resolve-class.ts';
import { keepWarm } from '../../../../../workers/providers/proxmox/class/warm-pool.ts';
import { builtClass, builtTemplate } from '../../../../support/templates.ts';
import { classManifest, machineManifest, startYard, type Yard } from '../../../../support/yard.ts';

const MARK = 'PUT /nodes/{node}/qemu/{vmid}/config';

describe('the warm pool', () => {
  const warmClass = (count: string | undefined, spec: object = {}) =>
    classManifest('default', spec, count ? { 'nodeyard.dev/warm': count } : undefined);
  async function warmVmids(yard: Yard, count: number) {
    const warm = async () => (await yard.list('Machine')).filter(({ metadata }) => metadata.owner);
    await expect.poll(async () => (await warm()).map(({ status }) => status.phase)).toEqual(Array(count).fill('Warm'));
    return (await warm()).map(({ status }) => status.vmid);
  }

  test('keeps stopped, unseeded clones, gives one to a request without a clone, and refills', async () => {
    const yard = await startYard();
    await yard.apply(warmClass('3', { tags: ['k8s'] }));
    const vmids = await warmVmids(yard, 3);
    expect(
      yard
        .vms()
        .map(({ host, running }) => [host, running])
        .toSorted(),
    ).toEqual([1, 2, 3].map((n) => [`pve-${n}`, false]));
    expect(yard.isos()).toEqual([]);

    const refill = yard.sim.holdTask('qmclone', { times: Number.POSITIVE_INFINITY });
    const { status } = await yard.launch('quick', {
      resources: { cpu: 8, disk: '60Gi' },
      userData: '#cloud-config\n{}',
    });
    expect(vmids).toContain(status.vmid);
    expect(yard.sim.vm(status.vmid)).toMatchObject({
      running: true,
      config: { name: 'quick', cores: '8', tags: 'k8s;nodeyard', scsi0: expect.stringContaining('size=60G') },
    });
    refill.release();
    expect(await warmVmids(yard, 3)).not.toContain(status.vmid);
    expect(await yard.violations()).toEqual([]);
  });

  const warmRows = async (yard: Yard) => (await yard.list('Machine')).filter(({ metadata }) => metadata.owner);
  const afterSweep = (yard: Yard, look) => expect.poll(() => yard.sweep().then(look));

  test('one on a host that is away stays, and another is made until the host is back', async () => {
    const yard = await startYard({ config: { proxmox: { inventoryAge: '50ms' } } });
    await yard.apply(warmClass('1'));
    await warmVmids(yard, 1);
    const [{ host }] = yard.vms();
    await yard.sim.setHostOnline(host, false);
    const places = async () =>
      (await warmRows(yard))
        .map(({ metadata, status }) => [status.zone === host, status.phase, metadata.deletionTimestamp])
        .sort();
    await afterSweep(yard, places).toEqual([
      [false, 'Warm', undefined],
      [true, 'Warm', undefined],
    ]);
    await yard.sim.setHostOnline(host, true);
    await afterSweep(yard, () => warmRows(yard)).toHaveLength(1);
    expect([yard.vms().length, await yard.violations()]).toEqual([1, []]);
  });

  test('one whose host goes away during its clone does not keep its place', async () => {
    const yard = await startYard({ config: { proxmox: { inventoryAge: '50ms' } } });
    const hold = yard.sim.holdTask('qmclone');
    await yard.apply(warmClass('1'));
    await hold.reached;
    const [{ host }] = yard.sim.tasks().filter(({ type }) => type === 'qmclone');
    await yard.sim.setHostOnline(host, false);
    const ready = async () => (await warmRows(yard)).filter(({ status }) => status.phase === 'Warm');
    await afterSweep(yard, ready).toMatchObject([{ status: { zone: expect.not.stringContaining(host) } }]);
    await yard.sim.setHostOnline(host, true);
    hold.release();
    await afterSweep(yard, () => warmRows(yard)).toHaveLength(1);
    expect([yard.vms().length, await yard.violations()]).toEqual([1, []]);
  });

  test.each([
    ['has left the cluster', ({ sim }, host) => sim.removeHost(host)],
    [
      'has lost the template',
      ({ sim }, host) => sim.removeVm(sim.vms().find((vm) => vm.template && vm.host === host).vmid),
    ],
  ])('one on a host that %s is replaced', async (_, spoil) => {
    const yard = await startYard({ config: { proxmox: { inventoryAge: '50ms' } } });
    await yard.apply(classManifest('default', {}, { 'nodeyard.dev/warm': '3', 'nodeyard.dev/clone': 'full' }));
    await warmVmids(yard, 3);
    await spoil(yard, 'pve-2');
    const places = async () => (await warmRows(yard)).map(({ status }) => [status.zone === 'pve-2', status.phase]);
    await afterSweep(yard, places).toEqual(Array(3).fill([false, 'Warm']));
  });

  test('those that keep failing are tried ever more rarely, until the class changes', async () => {
    const yard = await startYard();
    const refusal = yard.sim.failRequest(/^POST .*\/clone$/, { status: 403, times: Number.POSITIVE_INFINITY });
    await yard.apply(warmClass('1'));
    const { store } = yard.service().deps;
    const failed = async (former?: string) => {
      const isNext = ([only, other]) => !other && only?.status.phase === 'Failed' && only.metadata.name !== former;
      await afterSweep(yard, () => warmRows(yard)).toSatisfy(isNext);
      return (await warmRows(yard))[0].metadata.name;
    };
    const age = (name: string, seconds: number) =>
      retryingConflicts(async () => {
        const row = await store.get('Machine', name);
        row.resource.status.timeline.at(-1).at = new Date(Date.now() - seconds * 1000).toISOString();
        await store.put(row);
      });
    const first = await failed();
    await age(first, 61);
    const second = await failed(first);
    await age(second, 61);
    const { resource } = await store.get('ProxmoxNodeClass', 'default');
    const { next } = await keepWarm(
      yard.service().worker,
      resource,
      await resolveClass(yard.service().worker, 'default'),
    );
    expect([next.afterMs > 0, (await yard.get('Machine', second)).metadata.deletionTimestamp]).toEqual([
      true,
      undefined,
    ]);
    await age(second, 121);
    await failed(second);

    refusal.remove();
    await yard.apply(warmClass('1', { tags: ['new'] }));
    await warmVmids(yard, 1);
  });

  test('a burst larger than the pool gives each warm VM away once', async () => {
    const yard = await startYard();
    await yard.apply(warmClass('2'));
    const warm = await warmVmids(yard, 2);
    const machines = await Promise.all(['a', 'b', 'c', 'd', 'e'].map((name) => yard.launch(name)));
    const vmids = new Set(machines.map(({ status }) => status.vmid));
    expect([vmids.size, warm.every((vmid) => vmids.has(vmid))]).toEqual([5, true]);
    await warmVmids(yard, 2);
    expect(await yard.violations()).toEqual([]);
  });

  test('is renewed on drift, and removed with the annotation or the class', async () => {
    const yard = await startYard();
    await yard.apply(warmClass('2'));
    await warmVmids(yard, 2);
    const onCeph = { bootDevice: { storage: 'ceph' } };
    await yard.apply(warmClass('2', onCeph));
    await expect.poll(() => yard.vms().map(({ config }) => config.scsi0?.split(':')[0])).toEqual(['ceph', 'ceph']);
    await yard.apply(warmClass(undefined, onCeph));
    await warmVmids(yard, 0);
    await yard.apply(warmClass('1'));
    await warmVmids(yard, 1);
    await yard.remove('ProxmoxNodeClass', 'default');
    expect([yard.vms(), await yard.violations()]).toEqual([[], []]);
  });

  test('gives a Machine what a fresh clone would have, and leaves its firewall to it', async () => {
    const yard = await startYard({ simulator: { hosts: [{ name: 'pve-1' }] } });
    const annotations = { 'nodeyard.dev/warm': '1' };
    await yard.apply(builtTemplate(), builtClass({ securityGroups: [{ name: 'k8s' }] }, annotations));
    await warmVmids(yard, 1);
    await yard.apply(builtTemplate({ onBoot: true, network: [{ bridge: 'vmbr0', vlan: 7 }] }));
    await expect.poll(() => yard.vms().map(({ config }) => config.net0)).toEqual([expect.stringContaining('tag=7')]);
    const [vmid] = await warmVmids(yard, 1);
    expect((await yard.launch('a')).status.vmid).toBe(vmid);
    expect(yard.sim.vm(vmid)).toMatchObject({ config: { onboot: '1' }, firewall: { rules: [{ action: 'k8s' }] } });
    await yard.apply(builtClass({}, annotations));
    await expect.poll(() => yard.sim.vm(vmid).firewall.rules).toEqual([]);
  });

  test('gives away no VM that somebody has started', async () => {
    const yard = await startYard();
    await yard.apply(warmClass('1'));
    const [vmid] = await warmVmids(yard, 1);
    await yard.sim.setVmRunning(vmid, true);
    expect((await yard.launch('a')).status.vmid).not.toBe(vmid);
    await expect.poll(() => yard.sim.vm(vmid)).toBeUndefined();
  });

  test('leaves a host that is cordoned or drained, and stays out of plans', async () => {
    const yard = await startYard();
    await yard.apply(warmClass('3'));
    await warmVmids(yard, 3);
    const plan = await yard.call('POST', '/v1/plan', { items: [warmClass('3', { bootDevice: { size: '50G' } })] });
    expect(plan.body).toMatchObject({ changes: true, machines: [] });
    await yard.call('POST', '/v1/hosts/sandbox/pve-1/cordon');
    await yard.call('POST', '/v1/hosts/sandbox/pve-2/drain');
    await expect.poll(() => yard.vms().map(({ host }) => host)).toEqual(['pve-3', 'pve-3', 'pve-3']);
  });

  test('goes with a forced deletion of its class, although its host is away', async () => {
    const yard = await startYard();
    await yard.apply(warmClass('3'));
    await warmVmids(yard, 3);
    yard.sim.setHostOnline('pve-2', false);
    await yard.remove('ProxmoxNodeClass', 'default', '?force=true');
    expect(await yard.list('Machine')).toEqual([]);
  });

  // The service stops before each write of a take-over in turn; the Machine then goes on, or is deleted.
  test.each(['goes on', 'is deleted'])('survives a take-over that is cut short at any step and %s', async (sequel) => {
    const yard = await startYard({ config: { sweepInterval: '500ms' } });
    await yard.apply(warmClass('1'));
    const steps = {
      lock: ['put', (row) => row.private.takenBy],
      intent: ['put', (row) => row.resource.metadata.name === 'intent' && locked.has(row.resource.metadata.uid)],
      erase: ['delete', (key) => key.includes('-warm-')],
      finish: ['put', (row) => row.resource.metadata.name === 'finish' && row.private.launch?.vm?.cloned],
    };
    const locked = new Set();
    for (const [name, [method, isStep]] of Object.entries(steps)) {
      const [vmid] = await warmVmids(yard, 1);
      const { store } = yard.service().deps;
      const write = store[method];
      let isCut = false;
      store[method] = async (first, ...rest) => {
        if (first.private?.takenBy) locked.add(first.private.takenBy);
        if (first.resource?.metadata.deletionTimestamp || !isStep(first)) return write(first, ...rest);
        isCut = true;
        throw new StoreUnavailableError('cut short');
      };
      await yard.apply(machineManifest(name));
      await expect.poll(() => isCut).toBe(true);
      if (sequel === 'is deleted') await yard.call('DELETE', `/v1/machines/${name}`);
      await yard.restart();
      if (sequel === 'goes on') expect((await yard.ready('Machine', name)).status.vmid).toBe(vmid);
      else await yard.gone('Machine', name);
      await expect.poll(yard.violations).toEqual([]);
    }
  });

  test('survives the loss of the reply to its new marker', async () => {
    const yard = await startYard();
    await yard.apply(warmClass('1'));
    const [vmid] = await warmVmids(yard, 1);
    const loss = yard.sim.loseReply(MARK);
    expect([(await yard.launch('a')).status.vmid, loss.hits]).toEqual([vmid, 1]);
    await expect.poll(yard.violations).toEqual([]);
  });
});
