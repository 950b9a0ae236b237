import { execFileSync } from 'node:child_process';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { startBoardYard } from '../../support/board-yard.ts';
import { deviceExample, deviceManifest } from '../../support/boards.ts';
import { spawnNodeyard } from '../../support/cli.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../support/control-plane.ts';
import { lacksProgram } from '../../support/programs.ts';

const NO_HARDWARE = { resources: {} };

describe.skipIf(lacksControlPlane())("an administrator's work with boards", () => {
  let cluster: ControlPlane;
  beforeAll(async () => {
    cluster = await startControlPlane({ scheduler: true, controllers: ['resourcequota'] });
  });
  afterAll(() => cluster?.stop());

  const kubectl = (line: string) => cluster.kubectl(...line.split(' '));
  const unschedulable = (yard, name: string) =>
    expect.poll(
      async () => (await yard.pod(name)).status.conditions?.find(({ status }) => status === 'False')?.message,
    );
  const waitsFor = (yard, name: string, reason: string) =>
    expect.poll(async () => (await yard.pod(name)).status.containerStatuses?.[0].state.waiting?.reason).toBe(reason);
  const daemonSet = (name: string) => cluster.client.get(`/apis/apps/v1/namespaces/iot-devices/daemonsets/${name}`);

  it('finds a board that knocks, declares it, runs the GPIO pod, and reads its logs and metrics', async () => {
    const yard = await startBoardYard(cluster);
    const simulated = spawnNodeyard(['sandbox', 'board', '--gateway', yard.url]);
    onTestFinished(() => void simulated.stop('SIGKILL'));
    await expect.poll(async () => (await yard.call('GET', '/v1/knocks')).body.items).toHaveLength(1);
    expect((await yard.cli(['get', 'knocks'])).stdout).toMatch(
      /pico-node-1 +127.0.0.1 +heartbeat +Undeclared .* apply a Device named "pico-node-1"/,
    );
    expect(await simulated.stop()).toMatchObject({ code: 0, stdout: expect.stringContaining('not heard: 403') });

    await yard.apply(deviceExample('device.yaml').replace('cluster: sandbox', 'cluster: test'));
    const board = yard.powerOn('pico-node-1');
    await yard.ready('Device', 'pico-node-1');
    expect(await kubectl('get nodes -l pico.io/workload-type=embedded')).toMatch(/pico-node-1 +Ready +<none>/);
    const { metadata, status } = await yard.node('pico-node-1');
    expect(metadata.labels).toMatchObject({ 'kubernetes.io/os': 'baremetal', 'hardware.pico.io/has-led': 'true' });
    expect(metadata.annotations['pico.io/available-ecis']).toBe('["pico/gpio-controller:v1","pico/temp-sensor:v1"]');
    expect(status.allocatable).toMatchObject({ cpu: '1800m', memory: '200Ki', pods: '10', 'pico.io/gpio-pin': '29' });

    await kubectl('run ordinary --image=nginx');
    await cluster.apply(deviceExample('gpio-pod.yaml'));
    await yard.podIsReady('gpio-controller');
    await unschedulable(yard, 'ordinary').toContain('untolerated taint');
    await yard.createPod('second');
    await unschedulable(yard, 'second').toContain('Insufficient pico.io/onboard-led');
    expect(board.running()).toEqual(['default/gpio-controller/gpio']);
    expect(await kubectl('get pods --field-selector spec.nodeName=pico-node-1')).toMatch(
      /gpio-controller +1\/1 +Running/,
    );
    const described = await kubectl('describe node pico-node-1');
    expect(described).toMatch(/OCICompatible +False.*NoContainerRuntime/);
    expect(described).toMatch(/Allocated resources:[\s\S]*500m \(27%\)[\s\S]*pico.io\/onboard-led +1 +1/);
    expect((await yard.cli(['get', 'devices'])).stdout).toMatch(
      /Ready +pico-w +127.0.0.1 +\S+ ago +1 +gpio-pin=2\/29,onb/,
    );

    board.log('default/gpio-controller/gpio', 'LED is on ✓');
    await expect.poll(() => kubectl('logs gpio-controller --tail=1')).toBe('LED is on ✓\n');
    expect(await kubectl('logs gpio-controller --timestamps --since=1h')).toMatch(/^\d{4}-\S+Z started pico\/gpio/);
    const metrics = (await yard.call('GET', '/v1/boards/metrics')).body;
    expect(metrics).toMatch(/nodeyard_board_reading{cluster="test",node="pico-node-1",name="temperature_celsius"} 2\d/);
    expect((await yard.call('GET', '/v1/devices/pico-node-1/metrics')).body).toContain('pico.io/onboard-led"} 1');
    if (!lacksProgram('promtool')) {
      execFileSync('promtool', ['check', 'metrics'], { input: metrics });
      execFileSync('promtool', ['check', 'config', '--syntax-only', 'examples/devices/prometheus.yaml']);
    }

    await kubectl('delete pod gpio-controller ordinary');
    await yard.podIsReady('second');
    expect(board.running()).toEqual(['default/second/gpio']);
    expect((await yard.call('GET', '/v1/strays')).body.items).toEqual([]);

    await yard.remove('Device', 'pico-node-1');
    expect(board.running()).toEqual([]);
    const { store } = yard.service().deps;
    const traces = [
      yard.node('pico-node-1'),
      yard.lease('pico-node-1'),
      yard.pod('second'),
      store.get('BoardLog', 'pico-node-1'),
    ];
    expect(await Promise.all(traces)).toEqual([undefined, undefined, undefined, undefined]);
  });

  it('drains a board within its budget, reflashes it with a missing image, and uncordons it', async () => {
    const yard = await startBoardYard(cluster);
    const board = await yard.board('flashed');
    await yard.createPod('guarded', { env: [{ name: 'STOP_SECONDS', value: '0.5' }] });
    await yard.createPod('matrix', { image: 'pico/led-matrix:v1', ...NO_HARDWARE });
    await yard.podIsReady('guarded');
    await waitsFor(yard, 'matrix', 'ImagePullBackOff');
    expect(await kubectl('get pod matrix')).toMatch(/0\/1 +ImagePullBackOff/);
    expect(await kubectl('describe pod matrix')).toMatch(
      /Warning +Failed .*ECI 'pico\/led-matrix:v1' not available in flash registry/,
    );

    await kubectl('create pdb guarded --selector=app=guarded --min-available=1');
    const drain = 'drain flashed --ignore-daemonsets --delete-emptydir-data --force';
    const eviction = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name: 'guarded' } };
    await expect(cluster.client.create('/api/v1/namespaces/default/pods/guarded/eviction', eviction)).rejects.toThrow(
      'disruption budget',
    );
    await kubectl('delete pdb guarded');
    expect(await kubectl(drain)).toContain('node/flashed drained');
    expect(board.running()).toEqual([]);

    await board.off();
    yard.powerOn('flashed', { version: '2.0', images: ['pico/led-matrix:v1'] });
    await expect.poll(() => yard.node('flashed')).toMatchObject({ status: { nodeInfo: { kernelVersion: '2.0' } } });
    expect(await kubectl('get node flashed')).toContain('Ready,SchedulingDisabled');
    await kubectl('uncordon flashed');
    await yard.createPod('matrix', { image: 'pico/led-matrix:v1' });
    await yard.podIsReady('matrix');
  });

  it('runs a fleet DaemonSet only with both tolerations, and only on boards that can', async () => {
    const yard = await startBoardYard(cluster);
    await yard.apply(deviceManifest('stock'));
    yard.powerOnStock('stock');
    const dark = yard.board('dark', {}, { hardware: { 'pico.io/onboard-led': 0 } });
    const boards = await Promise.all([yard.board('fleet-1'), yard.board('fleet-2'), dark]);
    await yard.ready('Device', 'stock');
    await cluster.apply(deviceExample('fleet.yaml'));
    const fleet = parseAllDocuments(deviceExample('fleet.yaml'))[1].toJS();
    const { spec } = fleet.spec.template;
    for (const [name, tolerations] of [
      ['ordinary', []],
      ['half', spec.tolerations.slice(0, 1)],
    ]) {
      const template = { ...fleet.spec.template, spec: { containers: spec.containers, tolerations } };
      await cluster.client.create('/apis/apps/v1/namespaces/iot-devices/daemonsets', {
        metadata: { name },
        spec: { ...fleet.spec, template },
      });
      await expect
        .poll(() => daemonSet(name))
        .toMatchObject({ status: { observedGeneration: 1, desiredNumberScheduled: 0 } });
    }
    await expect
      .poll(() => daemonSet('gpio-controller'))
      .toMatchObject({ status: { desiredNumberScheduled: 2, numberReady: 2 } });
    expect(boards.map((board) => board.running().length)).toEqual([1, 1, 0]);
    await kubectl('delete daemonsets --all -n iot-devices');
  });

  it('holds a namespace to its hardware quota', async () => {
    const yard = await startBoardYard(cluster);
    await cluster.apply(deviceExample('quota.yaml'));
    const pins = (name: string, count: number) =>
      yard.createPod(name, { resources: { limits: { 'pico.io/gpio-pin': count } } }, {}, 'iot-edge');
    // A quota holds only once its controller has counted.
    const quota = () => cluster.client.get('/api/v1/namespaces/iot-edge/resourcequotas/embedded-quota');
    const counted = (used: string) =>
      expect.poll(quota).toMatchObject({ status: { used: { 'requests.pico.io/gpio-pin': used } } });
    await counted('0');
    await expect.poll(() => pins('within', 90)).toBeDefined();
    await counted('90');
    await expect(pins('beyond', 11)).rejects.toThrow('exceeded quota: embedded-quota');

    // Why the example has the prefix.
    await kubectl('create quota unprefixed -n iot-edge --hard=pico.io/gpio-pin=1');
    await expect
      .poll(() => cluster.client.get('/api/v1/namespaces/iot-edge/resourcequotas/unprefixed'))
      .toMatchObject({ status: { hard: { 'pico.io/gpio-pin': '1' } } });
    await expect(pins('unhindered', 2)).resolves.toMatchObject({ metadata: { name: 'unhindered' } });
    await kubectl('delete pods --all -n iot-edge');
  });

  it('restarts by policy, follows and keeps the logs of each run, and ends a pod for good', async () => {
    const yard = await startBoardYard(cluster);
    const board = await yard.board('runner');
    await yard.createPod('crashing', { ...NO_HARDWARE, env: [{ name: 'EXIT_CODE', value: '3' }] });
    await yard.createPod('job', NO_HARDWARE, { restartPolicy: 'OnFailure' });
    await yard.podIsReady('job');
    await waitsFor(yard, 'crashing', 'CrashLoopBackOff');
    expect(await kubectl('get pod crashing')).toMatch(/CrashLoopBackOff/);

    board.log('default/job/gpio', 'failing');
    board.exit('default/job/gpio', 1);
    const restarted = { restartCount: 1, ready: true, lastState: { terminated: { exitCode: 1, reason: 'Error' } } };
    await expect.poll(() => yard.pod('job')).toMatchObject({ status: { containerStatuses: [restarted] } });
    expect(await kubectl('logs job --previous')).toMatch(/^started .*\nfailing\n$/);
    const followed = kubectl('logs job --follow');
    await kubectl('get pod job');
    board.log('default/job/gpio', 'done');
    board.exit('default/job/gpio', 0);
    expect(await followed).toMatch(/^started .*\ndone\n$/);
    await expect.poll(async () => (await yard.pod('job')).status.phase).toBe('Succeeded');
    expect(await kubectl('get pod job')).toMatch(/0\/1 +Completed/);
  });

  it('follows a changed image, and ends a pod at its deadline', async () => {
    const yard = await startBoardYard(cluster);
    const board = await yard.board('changing');
    await yard.createPod('updated', { ...NO_HARDWARE, env: [{ name: 'STOP_SECONDS', value: '0.2' }] });
    await yard.createPod('timed', NO_HARDWARE, { activeDeadlineSeconds: 2 });
    await yard.podIsReady('updated');

    await kubectl('set image pod/updated gpio=pico/temp-sensor:v1');
    const restarted = { image: 'pico/temp-sensor:v1', restartCount: 1, lastState: { terminated: { exitCode: 0 } } };
    await expect.poll(() => yard.pod('updated')).toMatchObject({ status: { containerStatuses: [restarted] } });
    await expect.poll(() => kubectl('logs updated')).toBe('started pico/temp-sensor:v1\n');
    await expect
      .poll(() => yard.pod('timed'))
      .toMatchObject({ status: { phase: 'Failed', reason: 'DeadlineExceeded' } });
    expect(board.running()).toEqual(['default/updated/gpio']);
  });

  it('runs static pods without the scheduler, and restores a deleted mirror without a restart', async () => {
    const yard = await startBoardYard(cluster);
    const staticPod = (name: string, image: string, namespace?: string) => ({
      metadata: { name, namespace },
      spec: { containers: [{ name: 'main', image }] },
    });
    const lost = staticPod('lost', 'pico/temp-sensor:v1', 'nowhere');
    const board = await yard.board('still', { staticPods: [staticPod('probe', 'pico/temp-sensor:v1'), lost] });
    await yard.podIsReady('probe-still');
    const staticPods = [
      { name: 'probe', mirrorPod: 'probe-still', phase: 'Running' },
      { name: 'lost', phase: 'Running', message: expect.stringContaining('namespaces "nowhere" not found') },
    ];
    await yard.until('Device', 'still', { status: { staticPods } });
    const first = await yard.pod('probe-still');
    expect(first.metadata.ownerReferences).toMatchObject([{ kind: 'Node', name: 'still', controller: true }]);

    await kubectl('delete pod probe-still --wait=false');
    await expect
      .poll(async () => (await yard.pod('probe-still'))?.metadata.uid ?? first.metadata.uid)
      .not.toBe(first.metadata.uid);
    await yard.podIsReady('probe-still');
    expect(await kubectl('logs probe-still')).toBe('started pico/temp-sensor:v1\n');
    expect(await kubectl('drain still')).toContain('drained');

    const apply = (...pods: object[]) =>
      yard.apply(deviceManifest('still', { sourceAddress: '127.0.0.1', staticPods: pods }));
    await apply(staticPod('probe', 'pico/gpio-controller:v1'));
    await expect.poll(() => kubectl('logs probe-still')).toBe('started pico/gpio-controller:v1\n');
    await expect.poll(board.running).toEqual(['default/probe-still/main']);
    await apply();
    await expect.poll(async () => [await yard.pod('probe-still'), board.running()]).toEqual([undefined, []]);
  });
});
