import { describe, expect, test, vi } from 'vitest';
import { commit, erase } from '../../../../shared/commit.ts';
import { conditionOf } from '../../../../shared/conditions.ts';
import { retryingConflicts } from '../../../../shared/store/store.ts';
import { lacksControlPlane } from '../../../support/control-plane.ts';
import { machineManifest } from '../../../support/yard.ts';
import {
  cluster,
  condition,
  inClass,
  leftovers,
  namespace,
  pod,
  podClass,
  podPath,
  replacedAfter,
  restart,
  secretOf,
  setStatus,
  startHost,
  text,
  usePodYard,
  wakeUntil,
  yard,
} from './pod-yard.ts';

describe.skipIf(lacksControlPlane())('a pod-node in trouble', () => {
  usePodYard();

  test('Pod Security fails the class and the Machine at once, and both work once it is lifted', async () => {
    await namespace('strict', { 'pod-security.kubernetes.io/enforce': 'baseline' });
    await yard.apply(podClass('strict', { namespace: 'strict' }), machineManifest('refused', inClass('strict')));
    await yard.until('PodNodeClass', 'strict', condition({ type: 'Ready', status: 'False', reason: 'PodSecurity' }));
    const failed = await yard.until('Machine', 'refused', { status: { phase: 'Failed', reason: 'PodSecurity' } });
    const cure = /"kubectl (label .*?)"/.exec(failed.status.message)[1];
    expect(await leftovers(failed)).toEqual([]);

    await cluster.kubectl(...cure.split(' '));
    await yard.sweep();
    await yard.ready('PodNodeClass', 'strict');
    await yard.call('POST', '/v1/machines/refused/retry');
    await yard.ready('Machine', 'refused');
  });

  test('a full quota is a wait that ends when there is room', async () => {
    await namespace('small');
    await cluster.kubectl('-n', 'small', 'create', 'quota', 'cpu', '--hard=requests.cpu=3');
    await expect
      .poll(() => cluster.client.get('/api/v1/namespaces/small/resourcequotas/cpu'))
      .toHaveProperty('status.used');
    await yard.apply(podClass('small', { namespace: 'small' }));
    await yard.launch('first', inClass('small'));
    await yard.apply(machineManifest('second', inClass('small')));
    const { status } = await yard.until('Machine', 'second', {
      status: { phase: 'Launching', reason: 'QuotaExceeded' },
    });
    expect(status.message).toContain('limited: requests.cpu=3');
    await yard.remove('Machine', 'first');
    await wakeUntil('second', 'Ready');
  });

  test('a size outside a LimitRange fails the Machine and not its class', async () => {
    await namespace('limited');
    await cluster.apply(`
        {apiVersion: v1, kind: LimitRange, metadata: {name: most, namespace: limited},
         spec: {limits: [{type: Container, max: {cpu: 500m}}]}}`);
    await yard.apply(podClass('limited', { namespace: 'limited' }), machineManifest('large', inClass('limited')));
    await yard.until('Machine', 'large', { status: { phase: 'Failed', reason: 'OutsideLimitRange' } });
    await yard.ready('PodNodeClass', 'limited');
  });

  test('a Machine waits for its class and its namespace, and outlives its class', async () => {
    await yard.apply(machineManifest('early', inClass('late')), machineManifest('never', inClass('none')));
    await yard.until('Machine', 'never', { status: { reason: 'ClassNotFound' } });
    await yard.remove('Machine', 'never');
    await yard.apply(podClass('late', { namespace: 'late' }));
    await yard.until('Machine', 'early', { status: { reason: 'NamespaceNotFound' } });
    await yard.until('PodNodeClass', 'late', condition({ status: 'False', reason: 'NamespaceNotFound' }));
    await namespace('late');
    const machine = await wakeUntil('early', 'Ready');
    await yard.remove('PodNodeClass', 'late');
    await yard.remove('Machine', 'early');
    expect(await leftovers(machine)).toEqual([]);
  });

  test("an unschedulable pod gives the scheduler's reason, and a smaller request cures it", async () => {
    await yard.apply(machineManifest('huge', inClass('pods', { resources: { cpu: 1000 } })));
    const message = expect.stringContaining('Insufficient cpu');
    await yard.until('Machine', 'huge', { status: { phase: 'Launching', reason: 'Unschedulable', message } });
    await yard.launch('huge', inClass('pods', { resources: { cpu: 1 } }));
  });

  test('a pod that cannot pull is not replaced, and fails with that reason in the end', async () => {
    // No scheduler takes this pod, and the test plays its kubelet.
    const spec = { pod: { schedulerName: 'nobody', imagePullSecrets: [{ name: 'registry' }] } };
    await yard.apply(podClass('private', spec), machineManifest('unpulled', inClass('private')));
    const machine = await yard.until('Machine', 'unpulled', { status: { reason: 'Scheduling' } });
    const made = await pod('unpulled');
    expect(made.spec.imagePullSecrets).toEqual([{ name: 'registry' }]);
    expect(text((await secretOf(made)).data['user-data'])).toMatch(/init-node\/[0-9a-f]{40}\/init\.sh.*kubeadm join/s);
    await cluster.client.create('/api/v1/nodes', { metadata: { name: 'real-host' } });
    await cluster.client.create(`${podPath('unpulled')}/binding`, {
      metadata: { name: 'unpulled' },
      target: { name: 'real-host' },
    });
    const state = { waiting: { reason: 'ImagePullBackOff', message: '401 Unauthorized' } };
    await setStatus('unpulled', { containerStatuses: [{ name: 'pod-node', state }] });
    const message = expect.stringContaining('401 Unauthorized');
    await yard.until('Machine', 'unpulled', { status: { phase: 'Launching', reason: 'ImagePullFailed', message } });

    await yard.apply(podClass('private', { ...spec, startTimeout: '1ms' }));
    await yard.until('Machine', 'unpulled', { status: { phase: 'Failed', reason: 'ImagePullFailed' } });
    // The simulated host leaves a pod of another Node alone, and nodeyard does not force it.
    await expect
      .poll(async () => (await pod('unpulled')).metadata)
      .toMatchObject({ uid: made.metadata.uid, deletionGracePeriodSeconds: 1 });
    await cluster.client.delete(podPath('unpulled'), { gracePeriodSeconds: 0 });
    await expect.poll(() => leftovers(machine)).toEqual([]);
  });

  test('an evicted or restarted pod is replaced, but not without end', async () => {
    await yard.launch('fragile', inClass('pods'));
    const evict = () => setStatus('fragile', { phase: 'Failed', reason: 'Evicted', message: 'low on memory' });
    const message = expect.stringContaining('low on memory');
    expect(await replacedAfter('fragile', evict)).toMatchObject(
      condition({ type: 'Replaced', reason: 'Evicted', message }),
    );
    const machine = await replacedAfter('fragile', () => restart('fragile'));
    expect(machine).toMatchObject(condition({ type: 'Replaced', reason: 'Restarted' }));
    expect(await leftovers(machine)).toHaveLength(3);

    await restart('fragile');
    const { status } = await yard.until('Machine', 'fragile', { status: { phase: 'Failed', reason: 'Restarted' } });
    expect(status.message).toMatch(/OOMKilled.*3 pods in a row/);
    await expect.poll(() => leftovers(machine)).toEqual([]);
  });

  test('a pod that a drain of its host evicts is replaced', async () => {
    await yard.launch('drained', inClass('pods'));
    const eviction = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name: 'drained' } };
    const machine = await replacedAfter('drained', () =>
      cluster.client.create(`${podPath('drained')}/eviction`, eviction),
    );
    expect(conditionOf(machine.status, 'Replaced').message).toContain('evicted');
  });

  test('a protected Machine shows the restart and keeps its pod', async () => {
    await yard.launch('precious', inClass('pods', { protect: true }));
    await restart('precious');
    await yard.until('Machine', 'precious', { status: { phase: 'NotReady', reason: 'Restarted' } });
    expect((await pod('precious')).metadata.deletionTimestamp).toBeUndefined();
    await replacedAfter('precious', () => yard.apply(machineManifest('precious', inClass('pods'))));
  });

  test('a simulated host that starts again reports its pods as restarted', async () => {
    let other = startHost('second-host');
    await yard.apply(podClass('second', { pod: other.placement }));
    await yard.launch('survivor', inClass('second'));
    await other.stop();
    const machine = await replacedAfter('survivor', () => (other = startHost('second-host')));
    expect(machine).toMatchObject(condition({ type: 'Replaced', reason: 'Restarted' }));
    await yard.remove('Machine', 'survivor');
    await other.stop();
  });

  test('a create whose reply is lost makes one pod', async () => {
    const { kube } = yard.service().worker.clusters.get('test');
    const create = kube.create;
    const lost = new Set();
    const spy = vi.spyOn(kube, 'create').mockImplementation(async (path, body) => {
      const made = await create(path, body);
      if (!body.metadata.name.startsWith('unsure') || lost.has(path)) return made;
      lost.add(path);
      throw new Error('the reply was lost');
    });
    const machine = await yard.launch('unsure', inClass('pods'));
    spy.mockRestore();
    expect(lost.size).toBe(2);
    expect(await leftovers(machine)).toEqual(['unsure', expect.stringMatching(/^unsure-\w{6}-pod$/), 'unsure']);
  });

  test.each([
    ['early', 'before its pod', ({ id, spec, hostname, size }) => ({ id, spec, hostname, size })],
    ['late', 'with its pod', (launch) => launch],
  ])('a launch from a backup (%s, %s) makes way for the pod of a later one', async (name, _, stepBack) => {
    const { deps } = yard.service();
    const { metadata } = await yard.launch(name, inClass('pods'));
    const launch = stepBack((await deps.store.get('Machine', name)).private.launch);
    await replacedAfter(name, () => yard.call('POST', `/v1/machines/${name}/replace`));
    const [later, { uid }] = [(await deps.store.get('Machine', name)).private.launch, (await pod(name)).metadata];

    await erase(deps, await deps.store.get('Tombstone', `${metadata.uid}/${launch.id}`));
    await retryingConflicts(async () => {
      const row = await deps.store.get('Machine', name);
      await commit(deps, row, { resource: { ...row.resource, status: { phase: 'Launching' } }, private: { launch } });
    });
    await wakeUntil(name, 'Ready');
    expect((await deps.store.get('Machine', name)).private.launch.id).toBe(later.id);
    expect((await pod(name)).metadata.uid).toBe(uid);
  });

  test('a host cluster that does not answer costs no Machine its pod', async () => {
    await yard.launch('patient', inClass('pods'));
    const before = await pod('patient');
    await cluster.stopApi();
    const look = () => yard.sweep().then(() => yard.get('Machine', 'patient'));
    await expect.poll(look, { interval: 200 }).toMatchObject(condition({ type: 'Observed', status: 'False' }));
    await cluster.startApi();
    await yard.until('Machine', 'patient', { status: { phase: 'Ready', reason: 'Ready' } });
    expect((await pod('patient')).metadata.uid).toBe(before.metadata.uid);
  });
});
