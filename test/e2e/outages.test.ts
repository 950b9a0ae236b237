import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { writeTombstone } from '../../shared/commit.ts';
import { withMarker } from '../../workers/providers/proxmox/marker.ts';
import { classManifest, machineManifest, showing, startTestSimulator, startYard } from '../support/yard.ts';

const ALWAYS = { times: Infinity };
const oneHost = { hosts: [{ name: 'pve-1' }] };

describe('the deadline for placement', () => {
  const config = { timeouts: { placement: '1s' } };

  /** Waits until the clock stands still, and then for twice the time-out. */
  async function outlast(yard, name: string) {
    const isPaused = ({ status }) => status.reason && status.reason !== 'Queued' && !status.deadline;
    await expect.poll(async () => isPaused(await yard.get('Machine', name))).toBe(true);
    await sleep(2000);
    const { status } = await yard.get('Machine', name);
    expect(status.phase).toBe('Pending');
    return status;
  }

  test('stands still while a host that could serve is offline, and runs for those that it could not serve', async () => {
    const yard = await startYard({ config });
    await yard.ready('ProxmoxNodeClass', 'default');
    yard.sim.setHostOnline('pve-2', false);
    await expect.poll(async () => (await yard.get('ProxmoxNodeClass', 'default')).status.selectedZones).toHaveLength(2);
    const huge = { memory: '1Ti' };
    await yard.apply(
      machineManifest('pinned', { zone: 'pve-2' }),
      machineManifest('huge', { resources: huge }),
      machineManifest('elsewhere', { zone: 'pve-1', resources: huge }),
    );
    await yard.until('Machine', 'elsewhere', showing({ reason: 'PlacementTimeout' }));
    for (const status of await Promise.all([outlast(yard, 'pinned'), outlast(yard, 'huge')])) {
      expect(status.message).toContain('host pve-2');
    }
    yard.sim.setHostOnline('pve-2', true);
    await yard.ready('Machine', 'pinned');
    await yard.until('Machine', 'huge', showing({ phase: 'Failed', reason: 'PlacementTimeout' }));
  });

  test.each([
    ['every call', /./],
    ["the template's config", /qemu\/\d+\/config/],
  ])('stands still while %s gets a 503', async (_what, match) => {
    const yard = await startYard({ config });
    await yard.ready('ProxmoxNodeClass', 'default');
    const fault = yard.sim.failRequest(match, { status: 503, ...ALWAYS });
    await expect.poll(async () => (await yard.get('ProxmoxNodeClass', 'default')).status.selectedZones).toEqual([]);
    await yard.apply(machineManifest('patient'));
    expect(await outlast(yard, 'patient')).toMatchObject({
      reason: 'Unreachable',
      message: expect.stringMatching(/503/),
    });
    fault.remove();
    await yard.ready('Machine', 'patient');
  });

  test('fails nothing that has a place by the time nodeyard looks again', async () => {
    const yard = await startYard({ config: { timeouts: { placement: '2s' } }, simulator: oneHost });
    const hog = yard.sim.addVm({ running: true, config: { cores: 64 } });
    await yard.sweep();
    await yard.apply(machineManifest('late'));
    await yard.until('Machine', 'late', showing({ reason: 'NoCapacity' }));
    await yard.stop();
    await yard.sim.removeVm(hog.vmid);
    await sleep(2000);
    await yard.restart();
    await yard.ready('Machine', 'late');
  });
});

// A call that hangs is given up after 45 s, which is longer than any wait in these tests.
describe('a region that hangs', () => {
  async function twoRegions() {
    const far = await startTestSimulator({ simulator: { region: 'far' } });
    onTestFinished(far.close);
    const yard = await startYard({ otherSims: [far] });
    await yard.ready('ProxmoxNodeClass', 'default');
    return { yard, far, near: yard.sim.region };
  }

  test('holds up no launch, class or sweep in another, and its own Machines wait for it', async () => {
    const { yard, far, near } = await twoRegions();
    const hang = far.holdRequest(/./, ALWAYS);
    await hang.reached;
    // Until what was read before has expired, placement does not notice.
    await sleep(500);
    await yard.apply(machineManifest('there', { region: 'far' }), classManifest('new'));
    expect((await yard.launch('anywhere')).status.region).toBe(near);
    await yard.until('Machine', 'there', showing({ phase: 'Pending', reason: 'Unreachable' }, /"far"/));
    const { store } = yard.service().deps;
    const sweptAt = async () => (await store.get('Survey', `proxmox/${near}`)).resource.data.at;
    const before = await sweptAt();
    await expect.poll(sweptAt).not.toBe(before);
    await yard.ready('ProxmoxNodeClass', 'new');
    hang.release();
    await yard.ready('Machine', 'there');
  });

  test('is not given up when it is only slow', async () => {
    const { yard, far } = await twoRegions();
    far.delayRequest(/GET (\/cluster\/resources|.*\/qemu\/9\d{3}\/config)/, 1300, ALWAYS);
    await sleep(200);
    await yard.launch('slow', { region: 'far' });
  });
});

test('a host that hangs holds up no launch on another', async () => {
  const yard = await startYard();
  await yard.ready('ProxmoxNodeClass', 'default');
  const hang = yard.sim.holdRequest(/\/nodes\/pve-2\//, ALWAYS);
  const { client } = yard.service().worker.regions.get(yard.sim.region);
  for (let call = 0; call < 40; call++) client.request('GET', '/nodes/pve-2/network').catch(() => {});
  await hang.reached;
  expect((await yard.launch('unharmed')).status.zone).not.toBe('pve-2');
});

test('a removal that hangs holds up neither the other removals nor the next sweep', async () => {
  const yard = await startYard();
  const { deps } = yard.service();
  const { installation } = yard.service().worker;
  async function leftover(vmid: number, host: string) {
    const identity = { installation, uid: crypto.randomUUID(), launch: `0000${vmid}` };
    await writeTombstone(deps, identity.uid);
    yard.sim.addVm({ vmid, host, config: { description: withMarker('', identity, vmid) } });
  }
  const hold = yard.sim.holdTask(({ type, vmid }) => type === 'qmdestroy' && vmid === 7001);
  await leftover(7001, 'pve-1');
  await hold.reached;
  await leftover(7002, 'pve-2');
  await expect.poll(() => yard.sim.vm(7002)).toBeUndefined();
  expect(yard.sim.requests.filter(({ method, path }) => method === 'DELETE' && path.endsWith('7001'))).toHaveLength(1);
  hold.release();
  await expect
    .poll(async () => (await deps.store.get('Survey', `proxmox/${yard.sim.region}`)).resource.data.strays)
    .toEqual([]);
  expect(yard.vms()).toEqual([]);
});
