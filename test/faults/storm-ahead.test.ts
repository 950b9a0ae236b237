import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { violations } from '../support/invariants.ts';
import { classManifest, machineManifest } from '../support/yard.ts';
import { deck, dice } from './dice.ts';
import { describeStores, HOUR, requestedFaults, seed, startRig } from './rig.ts';
import { type Count, setTraps } from './traps.ts';
import { upsetsOf } from './upsets.ts';
import { PATIENCE } from './user.ts';

const ROUNDS = Number(process.env.ROUNDS ?? (requestedFaults ? 10 : 2));
const STANDBYS = 3;
const HOSTS = 3;

describeStores((ground, store) => {
  const timeout = requestedFaults ? HOUR : ROUNDS * 300_000;

  test('a seeded storm on bakes and standbys stops no node, and leaves nothing behind', { timeout }, async () => {
    const rig = await startRig(ground());
    const { sim } = rig;
    const chance = dice(seed + store.length);
    const struck: Record<string, number> = {};
    const count: Count = (kind, hits = 1) => {
      struck[kind] = (struck[kind] ?? 0) + hits;
    };
    const nextUpset = deck(Object.values(upsetsOf(rig, ground(), chance)), chance);
    const stock = sim.vms().filter(({ template, config }) => template && config.name === 'ubuntu-24.04');
    const machines = () => rig.items('machines');

    /** Each call makes a new generation, which ends the pause after a failed bake or standby. */
    let edits = 0;
    async function applyClass() {
      const annotations = {
        'nodeyard.dev/bake': 'true',
        'nodeyard.dev/warm': `${STANDBYS}`,
        'nodeyard.dev/warm-state': 'running',
        'nodeyard.dev/clone': store === 'Redis' ? 'linked' : 'full',
        'example.com/edit': `${edits++}`,
      };
      const { status } = await rig.insist(
        'PUT',
        '/v1/proxmoxnodeclasses/default',
        classManifest('default', {}, annotations),
      );
      expect(status).toBe(200);
    }

    const wanted = new Set<string>();
    /** How long the history was when each Machine was released. */
    const releasedAt = new Map<string, number>();

    /** The VMs that were stopped or destroyed after their node had joined. */
    function endedNodes() {
      const [names, joined] = [new Map<number, string>(), new Set<number>()];
      return rig.recorder.history().flatMap(({ type, vmid, machine }, index) => {
        if (type === 'drives') names.set(vmid, machine);
        if (type === 'join') joined.add(vmid);
        if ((type !== 'stop' && type !== 'destroy') || !joined.delete(vmid)) return [];
        return { vmid, name: names.get(vmid), wasReleased: index >= releasedAt.get(names.get(vmid)) };
      });
    }
    const casualties = () => endedNodes().filter(({ wasReleased }) => !wasReleased);

    const origins = { standby: new Set(), bake: new Set() };

    async function request(name: string) {
      await sleep(chance.below(3000));
      const spec = { cluster: 'test', ...chance.pick([{}, {}, { resources: { cpu: 1, memory: '1Gi' } }]) };
      wanted.add(name);
      expect((await rig.insist('PUT', `/v1/machines/${name}`, machineManifest(name, spec))).status).toBeLessThan(300);
      if (chance.below(5) === 0) await release(name);
    }

    async function release(name: string) {
      await sleep(chance.below(2000));
      wanted.delete(name);
      releasedAt.set(name, rig.recorder.history().length);
      await rig.insist('DELETE', `/v1/machines/${name}`);
    }

    async function upsets() {
      for (let done = 0; done < 4; done++) {
        await sleep(200 + chance.below(800));
        await nextUpset()();
      }
    }

    /** Gives the wanted Machines that are not Ready. Three injected errors fail a launch, which is then retried. */
    async function unready() {
      const left = [];
      for (const { metadata, status } of await machines()) {
        const { name } = metadata;
        if (metadata.owner) continue;
        if (status.reason === 'LaunchFailed' && /injected|unexpected status/.test(status.message))
          await rig.call('POST', `/v1/machines/${name}/retry`);
        if (!wanted.has(name) || status.phase !== 'Ready') left.push(`${name} is ${status.phase}: ${status.message}`);
        if (status.bake) origins.bake.add(name);
        if (status.conditions?.some(({ reason }) => reason === 'TakenOver')) origins.standby.add(name);
      }
      return left;
    }

    /** A bake that a linked clone holds stays, as Retiring. */
    async function ahead() {
      const own = (await machines()).filter(({ metadata, status }) => metadata.owner && status.reason !== 'Retiring');
      const isDone = ({ metadata, status }) => !metadata.deletionTimestamp && ['Baked', 'Warm'].includes(status.phase);
      return own
        .map((each) => (isDone(each) ? each.status.phase : `${each.metadata.name}: ${each.status.message}`))
        .sort();
    }

    async function settle() {
      await expect.poll(ahead, PATIENCE).toEqual([...Array(HOSTS).fill('Baked'), ...Array(STANDBYS).fill('Warm')]);
      const broken = async () => violations({ sim, machines: await machines(), kube: ground().cluster.client });
      await expect.poll(broken, PATIENCE).toEqual([]);
      const byUsers = (await machines()).filter(({ metadata }) => !metadata.owner);
      expect(byUsers.map(({ metadata }) => metadata.name)).toEqual([...wanted].sort());
      expect(casualties()).toEqual([]);
    }

    await applyClass();
    await settle();
    for (let round = 0; round < ROUNDS; round++) {
      const calm = setTraps(rig, chance, count, { limit: 2, quota: 120 });
      const leaving = chance.shuffled([...wanted]).slice(1);
      // An edit of a template outdates its bake, and the standbys that were made from that.
      const edit = sleep(1000 + chance.below(4000)).then(() => {
        for (const { vmid } of chance.shuffled(stock).slice(1)) sim.updateVm(vmid, { description: `round ${round}` });
      });
      const names = Array.from({ length: 6 }, (_, index) => `node-${round}-${index}`);
      await Promise.all([edit, upsets(), ...names.map(request), ...leaving.map(release)]);
      await expect.poll(unready, PATIENCE).toEqual([]);
      await sleep(3000);
      calm();
      await applyClass();
      await settle();
    }

    await Promise.all([...wanted].map(release));
    await rig.insist('DELETE', '/v1/proxmoxnodeclasses/default');
    await expect.poll(machines, PATIENCE).toEqual([]);
    const ours = () => [...sim.vms(), ...sim.volumes()].filter(({ createdBy }) => createdBy === sim.tokenId);
    await expect.poll(ours, PATIENCE).toEqual([]);
    expect(await violations({ sim, machines: [], kube: ground().cluster.client })).toEqual([]);
    rig.checkLogsForSecrets();
    expect(Object.values(struck).reduce((sum, hits) => sum + hits, 0)).toBeGreaterThan(20 * ROUNDS);
    expect(casualties()).toEqual([]);
    expect(endedNodes().length).toBeGreaterThan(2 * ROUNDS);
    expect(Math.min(origins.standby.size, origins.bake.size)).toBeGreaterThan(0);
    console.log(
      `${store}, seed ${seed}:`,
      JSON.stringify({ struck, standbys: origins.standby.size, bakes: origins.bake.size }),
    );
  });
});
