import { afterAll, beforeAll, expect, test } from 'vitest';
import type { Simulator } from '../../../sandbox/proxmox/simulator.ts';
import { classManifest, machineManifest, startTestSimulator, templateManifest } from '../../support/yard.ts';
import { doctor } from './patient.ts';

let sim: Simulator;
beforeAll(async () => {
  sim = await startTestSimulator();
});
afterAll(() => sim.close());

const RUNNING = { 'nodeyard.dev/warm': '2', 'nodeyard.dev/warm-state': 'running' };

test.each([
  [RUNNING, [], 'ok', '2 of c1.2VCPU-4GB'],
  [RUNNING, [machineManifest('a', { vmid: 150 })], 'warning', 'gets no standby, since it names its own VMID'],
  [{ 'nodeyard.dev/warm-state': 'running' }, [], 'warning', 'until nodeyard.dev/warm says how many'],
  [{ 'nodeyard.dev/warm-size': 'cpu=4' }, [], 'warning', 'needs nodeyard.dev/warm-state: running'],
  [{ ...RUNNING, 'nodeyard.dev/warm-size': 'typo' }, [], 'failed', 'no instance type "typo"'],
  [{ ...RUNNING, 'nodeyard.dev/warm-size': 'memory=1Ti' }, [], 'warning', 'no host can ever hold'],
])('a class with %j is judged by its standbys (%#)', async (annotations, machines, status, words) => {
  const manifests = [templateManifest('ubuntu-24.04'), classManifest('default', {}, annotations), ...machines];
  const report = await doctor({ sim, manifests });
  expect(report.of('standbys')).toMatchObject([{ status, message: expect.stringContaining(words) }]);
});

test("a mirror's password rules out standbys that are not from a bake", async () => {
  const manifests = [templateManifest('ubuntu-24.04'), classManifest('default', {}, RUNNING)];
  const config = { install: { aptMirror: 'https://me:swordfish@mirror.example.test/debian' } };
  const [finding] = (await doctor({ sim, manifests, config })).of('standbys');
  expect(finding).toMatchObject({ status: 'warning', message: expect.stringContaining('has a password') });
  expect(finding.message).not.toContain('swordfish');
});
