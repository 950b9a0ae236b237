import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { OBJECT_KINDS } from '../../../events/home.ts';
import { tokenHash } from '../../../shared/admission/device.ts';
import { argoHealth, HEALTH_FILE } from '../../support/argo-health.ts';
import { nodeyard } from '../../support/cli.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../support/control-plane.ts';
import { eventually } from '../../support/karpenter.ts';
import { poolOf, readableSecret, servedObjects } from '../../support/objects.ts';
import { lacksProgram } from '../../support/programs.ts';
import { machineManifest, openYard, showing, type Yard } from '../../support/yard.ts';

const USER_DATA = '#cloud-config\nruncmd: [echo hush-hush]\n';
const SMALL = { resources: { cpu: 1, memory: '1Gi' } };

describe.skipIf(lacksControlPlane() || lacksProgram('lua5.1'))(
  'a cluster with objects: true',
  { timeout: 120_000 },
  () => {
    let plane: ControlPlane;
    let yard: Yard;
    const kube = servedObjects(() => plane);
    const vmsOf = (prefix: string) => yard.vms().filter(({ config }) => config.name?.startsWith(prefix));
    const hidden = async (kind, name) => (await yard.service().deps.store.get(kind, name))?.private;

    beforeAll(async () => {
      plane = await startControlPlane();
      await plane.apply((await nodeyard(['crds', '--objects'])).stdout);
      await plane.kubectl('wait', '--for=condition=Established', 'crd', '--all');
      yard = await openYard({ cluster: plane, objects: true, devicePort: 0, config: { sweepInterval: '1s' } });
    });
    afterAll(async () => {
      await yard?.close();
      await plane?.stop();
    });

    test('kubectl takes a Machine from apply to Ready, and its finalizer goes after the VM', async () => {
      await kube.apply(machineManifest('solo', { cluster: 'test', ...SMALL }));
      await plane.kubectl('wait', '--for=condition=Ready', 'machine/solo', '--timeout=100s');
      const { metadata, spec, status } = await kube.ready('Machine', 'solo');
      expect(spec).toEqual({ classRef: { name: 'default' }, cluster: 'test', ...SMALL });
      expect(metadata.finalizers).toEqual(['nodeyard.dev/termination']);
      expect(status).toMatchObject({ phase: 'Ready', observedGeneration: 1, vmid: vmsOf('solo')[0].vmid });
      expect(await plane.kubectl('get', 'nodeyard')).toMatch(
        /NAME +PHASE +CLASS +ZONE +VMID +ADDRESS +READY +AGE\n\S*solo +Ready +default +pve-\d +\d+ +[\d.]+ +True/,
      );
      await kube.event('solo', /^Ready: /m);

      await kube.patch('Machine', 'solo', { spec: { labels: { team: 'a' } } });
      expect((await kube.ready('Machine', 'solo')).status.observedGeneration).toBe(2);
      expect((await kube.node('solo')).metadata.labels.team).toBe('a');

      await expect(yard.apply(machineManifest('solo'))).rejects.toThrow(/409 .*lives in cluster "test".*--to-api/);
      expect((await yard.call('DELETE', '/v1/machines/solo')).status).toBe(409);
      expect((await yard.call('POST', '/v1/machines/solo/reboot')).status).toBe(202);
      await yard.ready('Machine', 'solo');

      await plane.kubectl('delete', 'machine', 'solo');
      expect([vmsOf('solo'), await kube.node('solo'), await yard.get('Machine', 'solo')]).toEqual([
        [],
        undefined,
        undefined,
      ]);
      const { items } = (await yard.call('GET', '/v1/history?object=Machine/solo')).body;
      expect(items).toContainEqual(expect.objectContaining({ message: 'delete', actor: 'kubernetes/test' }));
    });

    test('a pool scales, keeps its members to itself, and holds on to protected ones', async () => {
      await kube.apply(poolOf('web', { replicas: 1 }, { protect: true }));
      await plane.kubectl('scale', 'machinepool/web', '--replicas=2');
      await kube.ready('MachinePool', 'web');
      expect(await plane.kubectl('get', 'machinepool', 'web', '--subresource=scale')).toMatch(/web +2 +2/);
      const before = vmsOf('web');

      await kube.create(machineManifest('web-1'));
      await kube.fault('Machine', 'web-1', 'NameConflict', /is part of MachinePool "web"/);
      await plane.kubectl('delete', 'machine', 'web-1');
      expect((await yard.cli(['move', 'machine/web-1', '--to', 'test'])).stderr).toContain('cannot move by itself');

      await plane.kubectl('scale', 'machinepool/web', '--replicas=1');
      await kube.fault('MachinePool', 'web', 'Refused', /"web-2" is protected/);
      await kube.patch('MachinePool', 'web', { spec: { replicas: 2 } });
      await kube.remove('MachinePool', 'web');
      await kube.fault('MachinePool', 'web', 'DeletionRefused', /are protected/);
      expect(vmsOf('web')).toEqual(before);

      await kube.patch('MachinePool', 'web', { spec: { template: { protect: false } } });
      await kube.gone('MachinePool', 'web');
      expect(vmsOf('web')).toEqual([]);
    });

    test('a member with nothing after its name is a member, or else the file is refused', async () => {
      const named = (machines, ...flags) => plane.apply(stringify(poolOf('named', { machines })), ...flags);
      await named({ 'named-a': null, 'named-b': { startOnBoot: false } }, '--server-side');
      expect((await kube.ready('MachinePool', 'named')).status.replicas).toBe(2);
      await expect(plane.kubectl('scale', 'machinepool/named', '--replicas=0')).rejects.toThrow('give either machines');

      await named({ 'named-a': {}, 'named-b': null });
      await kube.fault('MachinePool', 'named', 'InvalidSpec', /write "named-b: {}"/);
      expect(vmsOf('named')).toHaveLength(2);
      await named({ 'named-a': {}, 'named-b': {} });
      await kube.ready('MachinePool', 'named');
      await plane.kubectl('delete', 'machinepool', 'named');
    });

    test('what admission refuses shows in the status and in an Event, until it is mended', async () => {
      await kube.apply(machineManifest('odd', { resources: { cpu: 0.5, memory: '1GB' } }));
      await kube.fault('Machine', 'odd', 'InvalidSpec', /spec.resources.memory: .*did you mean 1Gi/);
      await kube.event('odd', /InvalidSpec: .*did you mean 1Gi/);
      expect((await kube.get('Machine', 'odd')).status.observedGeneration).toBe(1);
      expect(await kube.condition('Machine', 'odd', 'Ready')).toMatchObject({ status: 'False', reason: 'InvalidSpec' });

      await kube.patch('Machine', 'odd', { spec: { resources: { memory: '1Gi' } } });
      await plane.kubectl('create', 'configmap', 'argocd-cm');
      await plane.kubectl('patch', 'configmap', 'argocd-cm', '--patch-file', HEALTH_FILE);
      const { data } = await plane.client.get('/api/v1/namespaces/default/configmaps/argocd-cm');
      expect(argoHealth(await kube.ready('Machine', 'odd'), data).status).toBe('Healthy');
      await kube.patch('Machine', 'odd', { spec: { cluster: 'nowhere' } });
      await kube.fault('Machine', 'odd', 'InvalidSpec', /no cluster "nowhere"/);
      expect((await kube.get('Machine', 'odd')).status.phase).toBe('Ready');
      expect(argoHealth(await kube.get('Machine', 'odd'), data)).toEqual({
        status: 'Degraded',
        message: expect.stringContaining('nowhere'),
      });
      await plane.kubectl('delete', 'machine', 'odd');
      expect(vmsOf('odd')).toEqual([]);
    });

    test('write-only values come only from Secrets that are labelled for nodeyard', async () => {
      const inline = stringify(machineManifest('seeded', { userData: USER_DATA }));
      await expect(plane.apply(inline)).rejects.toThrow('name that in userDataSecretRef');
      await expect(kube.apply(poolOf('p', { machines: { a: { userData: 'x' } } }))).rejects.toThrow(
        'userDataSecretRef',
      );

      const ref = (userDataSecretRef) => kube.patch('Machine', 'seeded', { spec: { userDataSecretRef } });
      await plane.apply(
        stringify(readableSecret('seed', { userData: USER_DATA }, { labels: {}, namespace: 'kube-system' })),
      );
      await kube.apply(
        machineManifest('seeded', { ...SMALL, userDataSecretRef: { name: 'seed', namespace: 'kube-system' } }),
      );
      await kube.fault('Machine', 'seeded', 'SecretNotFound', /no Secret kube-system\/seed with the label/);
      await ref({ namespace: 'kube-node-lease' });
      await kube.fault('Machine', 'seeded', 'SecretNotFound', /may not read .*objectSecretNamespaces/);
      await kube.apply(readableSecret('seed', { userData: '' }));
      await ref({ namespace: null });
      await kube.fault('Machine', 'seeded', 'SecretNotFound', /no value for the key "userData"/);
      expect(await yard.get('Machine', 'seeded')).toBeUndefined();

      await kube.apply(readableSecret('seed', { userData: USER_DATA }));
      const ready = await kube.ready('Machine', 'seeded');
      expect((await hidden('Machine', 'seeded')).userData).toBe(USER_DATA);
      expect(JSON.stringify([ready, await yard.get('Machine', 'seeded'), yard.logs])).not.toContain('hush-hush');

      await plane.kubectl('delete', 'secret', 'seed');
      await kube.fault('Machine', 'seeded', 'SecretNotFound');
      expect((await hidden('Machine', 'seeded')).userData).toBe(USER_DATA);
      await kube.apply(readableSecret('seed', { userData: `${USER_DATA}# more\n` }));
      await kube.until('Machine', 'seeded', 'Drifted');
      await ref(null);
      await eventually(async () => expect((await hidden('Machine', 'seeded')).userData).toBeUndefined());
      await plane.kubectl('delete', 'machine', 'seeded');
    });

    test("a member's password comes from its pool's cluster, never from the Store", async () => {
      await yard.apply(readableSecret('login', { password: 'of the Store' }));
      await kube.apply(poolOf('login', { replicas: 1 }, { ssh: { passwordSecretRef: { name: 'login' } } }));
      await yard.until('Machine', 'login-1', showing({}, /cluster "test" has no Secret default\/login/));
      await kube.apply(readableSecret('login', { password: 'of the cluster' }));
      await kube.ready('MachinePool', 'login');
      await plane.kubectl('delete', 'machinepool', 'login');
    });

    test("a Device's token comes from a Secret, and follows it", async () => {
      const [first, second] = ['a', 'b'].map((letter) => letter.repeat(32));
      const device = {
        ...machineManifest('pico'),
        kind: 'Device',
        spec: { cluster: 'test', tokenSecretRef: { name: 'pico' } },
      };
      await kube.apply(readableSecret('pico', { token: `${first}\n` }), device);
      await eventually(async () =>
        expect((await kube.get('Device', 'pico')).status).toMatchObject({ boundBy: ['token'], observedGeneration: 1 }),
      );
      expect((await hidden('Device', 'pico')).tokenHashes).toEqual([tokenHash(first)]);
      await kube.apply(readableSecret('pico', { token: second }));
      await eventually(async () => expect((await hidden('Device', 'pico')).tokenHashes).toEqual([tokenHash(second)]));
      await plane.kubectl('delete', 'device', 'pico');
      expect(await yard.get('Device', 'pico')).toBeUndefined();
    });

    test('objects of the API move in and out again, and no VM changes', async () => {
      const pool = poolOf('old', { replicas: 1, update: { strategy: 'Rolling' } }, { userData: USER_DATA });
      await yard.apply(
        pool,
        machineManifest('older', { ...SMALL, cluster: 'test', join: 'kubeadm', userData: USER_DATA }),
      );
      const records = async () => [await yard.ready('MachinePool', 'old'), await yard.ready('Machine', 'older')];
      const identities = async () =>
        (await records()).map(({ metadata, spec }) => [metadata.uid, metadata.generation, spec]);
      const before = await identities();
      const changes = () => yard.sim.changes.filter(({ vmid }) => vmsOf('old').some((vm) => vm.vmid === vmid));
      const changesBefore = changes();
      expect(changesBefore).not.toEqual([]);

      await kube.create(machineManifest('older'));
      await kube.fault('Machine', 'older', 'NameConflict', /nodeyard move machine older --to/);
      expect((await yard.cli(['move', 'machine/older', '--to', 'far'])).stderr).toContain(
        'no cluster "far" with objects',
      );
      const { stdout } = await yard.cli(['move', 'machinepool/old', 'machine/older', '--to', 'test']);
      await kube.fault('Machine', 'older', 'Unconfirmed', /just moved .* changed .*spec.resources/);
      await plane.apply(stdout, '--validate=strict');
      await Promise.all([kube.ready('MachinePool', 'old'), kube.ready('Machine', 'older')]);
      expect(await identities()).toEqual(before);

      await kube.apply(readableSecret('old', { userData: USER_DATA }));
      await kube.patch('MachinePool', 'old', { spec: { template: { userDataSecretRef: { name: 'old' } } } });
      await kube.ready('MachinePool', 'old');
      expect((await yard.cli(['move', 'machinepool/old', 'machine/older', '--to-api'])).stdout).toContain(
        'moved to the API',
      );
      await kube.fault('MachinePool', 'old', 'NameConflict');
      await plane.kubectl('delete', 'machinepool/old', 'machine/older');
      expect(await identities()).toEqual(before);
      expect((await hidden('Machine', 'old-1')).userData).toBe(USER_DATA);
      expect((await hidden('Machine', 'older')).userData).toBe(USER_DATA);
      expect(changes()).toEqual(changesBefore);
      await Promise.all([yard.remove('MachinePool', 'old'), yard.remove('Machine', 'older')]);
    });

    test('a Cluster is served, scales, and is protected unless it says otherwise', async () => {
      const template = { classRef: { name: 'default' }, userDataSecretRef: { name: 'plane' } };
      const spec = { version: '1.34.3', endpoint: { address: '192.0.2.10' }, controlPlane: { replicas: 1, template } };
      await kube.apply(readableSecret('plane', { userData: USER_DATA }), {
        ...machineManifest('built'),
        kind: 'Cluster',
        spec,
      });
      // No control plane can be built on a simulated Proxmox.
      await kube.until('Cluster', 'built', 'Ready', { reason: 'Sandbox', observedGeneration: 1 });
      expect((await hidden('Cluster', 'built')).userData).toBe(USER_DATA);
      await expect(plane.kubectl('scale', 'cluster/built', '--replicas=2')).rejects.toThrow('Unsupported value');
      await plane.kubectl('scale', 'cluster/built', '--replicas=3');
      await yard.until('Cluster', 'built', { spec: { controlPlane: { replicas: 3 }, protect: true } });

      await kube.remove('Cluster', 'built');
      await kube.fault('Cluster', 'built', 'DeletionRefused', /protected/);
      await kube.patch('Cluster', 'built', { spec: { protect: false } });
      await kube.gone('Cluster', 'built');
    });

    test('a Machine whose ttl has run out is not made again', async () => {
      await kube.apply(machineManifest('brief', { ...SMALL, ttl: '1h' }));
      const { metadata } = await kube.ready('Machine', 'brief');
      // A ttl that has run out already would be refused.
      const ageSeconds = Math.ceil((Date.now() - Date.parse(metadata.creationTimestamp)) / 1000);
      await kube.patch('Machine', 'brief', { spec: { ttl: `${ageSeconds + 8}s` } });
      await kube.fault('Machine', 'brief', 'RecordGone');
      expect(vmsOf('brief')).toEqual([]);
      await plane.kubectl('delete', 'machine', 'brief');
    });

    test("nothing is left, and the chart's rights were enough", async () => {
      expect(await yard.violations()).toEqual([]);
      for (const kind of OBJECT_KINDS) expect(await yard.list(kind)).toEqual([]);
      expect(yard.logs.join('')).not.toContain('Forbidden');
    });
  },
);
