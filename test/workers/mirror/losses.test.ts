import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { OBJECT_KINDS } from '../../../events/home.ts';
import { crdPathOf } from '../../../workers/mirror/objects.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../support/control-plane.ts';
import { eventually, installCrds } from '../../support/karpenter.ts';
import { outOfSync, poolOf, readableSecret, servedObjects } from '../../support/objects.ts';
import { machineManifest, openYard, startYard, type Yard } from '../../support/yard.ts';

const SMALL = { resources: { cpu: 1, memory: '1Gi' } };
const machine = machineManifest('solo', SMALL);
const pool = (replicas = 2) => poolOf('web', { replicas });

// The tests follow one story. Each must leave the VMs of this Machine and this pool as they were.
describe.skipIf(lacksControlPlane())('a cluster that loses its objects', { timeout: 180_000 }, () => {
  let plane: ControlPlane;
  let yard: Yard;
  let fleet: unknown[];
  const kube = servedObjects(() => plane);
  const vmsOf = (pattern: RegExp) =>
    yard
      .vms()
      .flatMap(({ config, vmid, running }) => (pattern.test(config.name ?? '') ? { vmid, config, running } : []));
  const crdGone = (kind) => eventually(async () => expect(await plane.client.get(crdPathOf(kind))).toBeUndefined());

  async function applyAll() {
    // A deletion within the second in which its CRD was made counts as that of an earlier CRD.
    const { creationTimestamp } = (await plane.client.get(crdPathOf('Machine'))).metadata;
    await eventually(() => expect(Date.now()).toBeGreaterThan(Date.parse(creationTimestamp) + 1000));
    await Promise.all([kube.create(machine), kube.create(pool())]);
    await Promise.all([kube.ready('Machine', 'solo'), kube.ready('MachinePool', 'web')]);
  }

  async function bothMissing() {
    await yard.until('Machine', 'solo', outOfSync('ObjectMissing'));
    await yard.until('MachinePool', 'web', outOfSync('ObjectMissing'));
  }

  /** Runs the command that an object's message gives. */
  const confirm = (message: string) => plane.kubectl(...message.split('confirm it: kubectl ')[1].split(' '));

  beforeAll(async () => {
    plane = await startControlPlane();
    await installCrds(plane, OBJECT_KINDS);
    yard = await openYard({ cluster: plane, objects: true, config: { sweepInterval: '1s' } });
    await applyAll();
    fleet = vmsOf(/^(solo|web)/);
    expect(fleet).toHaveLength(3);
  });
  afterEach(async () => {
    expect(vmsOf(/^(solo|web)/)).toEqual(fleet);
    const records = [await yard.get('Machine', 'solo'), await yard.get('MachinePool', 'web')];
    expect(records.map(({ metadata }) => metadata.deletionTimestamp)).toEqual([undefined, undefined]);
  });
  afterAll(async () => {
    await yard?.close();
    await plane?.stop();
  });

  test('deleted CRDs take the objects with them and nothing else', async () => {
    await plane.kubectl('delete', 'crd', 'machines.nodeyard.dev', 'machinepools.nodeyard.dev');
    await kube.event('web', /Kept: .*its CRD was deleted/);
    await bothMissing();
    await installCrds(plane, ['Machine', 'MachinePool']);
    await yard.restart();
    await applyAll();
    await expect.poll(() => yard.get('Machine', 'solo')).not.toMatchObject(outOfSync('ObjectMissing'));
  });

  test('nor does a CRD that was deleted while nodeyard was down, or removed by force and installed again', async () => {
    await yard.stop();
    for (const [kind, name] of [
      ['Machine', 'solo'],
      ['MachinePool', 'web'],
    ] as const) {
      await plane.client.delete(crdPathOf(kind));
      await eventually(async () => expect((await kube.get(kind, name)).metadata.deletionTimestamp).toBeDefined());
    }
    await plane.client.patch(crdPathOf('MachinePool'), { metadata: { finalizers: null } }, 'merge');
    await crdGone('MachinePool');
    await installCrds(plane, ['MachinePool']);
    expect((await kube.get('MachinePool', 'web')).metadata.deletionTimestamp).toBeDefined();

    await yard.restart();
    await bothMissing();
    await crdGone('Machine');
    await installCrds(plane, ['Machine']);
    await yard.restart();
    await applyAll();
  });

  test('finalizers removed by force, and so empty lists, delete nothing, and an older spec must be confirmed', async () => {
    await yard.stop();
    await Promise.all([kube.tearOut('Machine', 'solo'), kube.tearOut('MachinePool', 'web')]);
    await yard.restart();
    await bothMissing();

    await kube.create(pool(0));
    await kube.fault('MachinePool', 'web', 'Unconfirmed', /another object .* changed spec.replicas to 0/);
    await yard.until('MachinePool', 'web', outOfSync('Unconfirmed'));
    await plane.kubectl('delete', 'machinepool', 'web');
    await applyAll();
  });

  test('a protection that is set just before the deletion holds, even if the rest of that edit is refused', async () => {
    await yard.stop();
    await kube.patch('Machine', 'solo', { spec: { protect: true, cluster: 'nowhere' } });
    await kube.remove('Machine', 'solo');
    await yard.restart();
    await kube.fault('Machine', 'solo', 'InvalidSpec');
    await kube.patch('Machine', 'solo', { spec: { cluster: null } });
    await kube.fault('Machine', 'solo', 'DeletionRefused', /is protected/);

    await kube.tearOut('Machine', 'solo');
    await kube.create(machine);
    await confirm(await kube.fault('Machine', 'solo', 'Unconfirmed', /changed spec.protect/));
    await kube.ready('Machine', 'solo');
  });

  test('a second installation leaves the objects alone', async () => {
    const other = await startYard({ cluster: plane, objects: true });
    await kube.event('solo', /ServedElsewhere/);
    await kube.event('web', /ServedElsewhere/);
    expect([other.vms(), await other.list('Machine'), await other.list('MachinePool')]).toEqual([[], [], []]);
  });

  test('a restored etcd shrinks nothing, rolls nothing, deletes nothing and brings nothing back', async () => {
    const seeded = poolOf('seeded', { replicas: 0 }, { userDataSecretRef: { name: 'seed' } });
    const userData = async () =>
      (await yard.service().deps.store.get('MachinePool', 'seeded')).private.userData[0].text;
    const make = async (manifest) => {
      await kube.create(manifest);
      await kube.ready(manifest.kind, manifest.metadata.name);
    };
    const remove = (name) => plane.kubectl('delete', 'machine', name);
    await kube.apply(readableSecret('seed', { userData: '#cloud-config\n# old' }));
    const machines = ['deleted', 'reborn', 'doomed'].map((name) => machineManifest(name, SMALL));
    await Promise.all([seeded, poolOf('grown', { replicas: 0 }), ...machines].map(make));
    await yard.stop();
    await kube.remove('Machine', 'doomed');
    const restore = await plane.backUp();

    await yard.restart();
    await Promise.all([remove('deleted'), remove('reborn'), kube.gone('Machine', 'doomed')]);
    await kube.patch('MachinePool', 'grown', { spec: { replicas: 2 } });
    await kube.apply(readableSecret('seed', { userData: '#cloud-config\n# new' }));
    await Promise.all(['late', 'reborn', 'doomed'].map((name) => make(machineManifest(name, SMALL))));
    await kube.ready('MachinePool', 'grown');
    await eventually(async () => expect(await userData()).toContain('new'));
    const before = vmsOf(/./);

    await restore();
    // Edits give the old spec a generation that looks new.
    for (const drainTimeout of ['1m', '2m']) {
      await kube.patch('MachinePool', 'grown', { spec: { template: { drainTimeout } } });
    }
    const shrinking = await kube.fault('MachinePool', 'grown', 'Unconfirmed', /back in time.* spec.replicas to 0/);
    await kube.fault('MachinePool', 'seeded', 'Unconfirmed', /back in time.* changed userData/);
    await kube.fault('Machine', 'deleted', 'RecordGone');
    await kube.gone('Machine', 'doomed');
    for (const name of ['late', 'doomed']) await yard.until('Machine', name, outOfSync('ObjectMissing'));
    await yard.until('Machine', 'reborn', {
      metadata: { homeObject: { uid: (await kube.get('Machine', 'reborn')).metadata.uid } },
    });
    expect(vmsOf(/./)).toEqual(before);
    expect(await userData()).toContain('new');
    expect(await yard.get('Machine', 'deleted')).toBeUndefined();

    // What git has is applied again, and passes without a question.
    await kube.apply(readableSecret('seed', { userData: '#cloud-config\n# new' }));
    await yard.restart();
    await Promise.all([kube.ready('MachinePool', 'seeded'), make(machineManifest('late', SMALL))]);
    expect(vmsOf(/./)).toEqual(before);
    await confirm(shrinking);
    await eventually(() => expect(vmsOf(/^grown/)).toEqual([]));
  });
});
