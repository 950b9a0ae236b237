import { setTimeout as sleep } from 'node:timers/promises';
import { watchCollection } from '../../shared/kubernetes/watch.ts';
import { unschedulableCondition } from '../../workers/kubernetes/pod-traits.ts';
import { pathOf } from '../../workers/mirror/objects.ts';
import { type ControlPlane, startControlPlane } from '../support/control-plane.ts';
import { installCrds, nodePoolManifest } from '../support/karpenter.ts';
import { until } from '../support/until.ts';
import { container } from '../support/workloads.ts';
import { median, onStage, type Stage } from './stage.ts';

const PODS = '/api/v1/namespaces/default/pods';
const SAMPLES = 5;
/** Longer than nodeyard keeps a list of hosts, so that no pod gains from the one before. */
const REST_MS = 5500;

/** When each pod was refused by the scheduler, and when each NodeClaim appeared, as a watch sees it. */
async function watchTimes({ client }: ControlPlane, stop: AbortSignal) {
  const times = { refused: [], claimed: [] };
  await watchCollection(client, PODS, {
    stop,
    onChange(_type, pod, previous) {
      if (unschedulableCondition(pod) && !unschedulableCondition(previous ?? {})) times.refused.push(Date.now());
    },
  }).ready;
  await watchCollection(client, pathOf('NodeClaim'), {
    stop,
    onChange: (type) => type === 'ADDED' && times.claimed.push(Date.now()),
  }).ready;
  return times;
}

async function timePods({ client }: ControlPlane, { sim, lastStart }: Stage, times) {
  const samples = [];
  for (let index = 0; index < SAMPLES; index++) {
    await sleep(REST_MS);
    // The host port keeps each pod off the nodes of the others.
    const containers = [container('500m', '128Mi', { ports: [{ containerPort: 80, hostPort: 80 }] })];
    await client.create(PODS, { metadata: { name: `pod-${index}` }, spec: { containers } });
    await lastStart(index + 1);
    const clone = sim.requests.findLast(({ route }) => route.endsWith('/clone'));
    // A launch begins by asking whether its VMID is free.
    const first = sim.requests.findLast(({ route, at }) => route.endsWith('/nextid') && at <= clone.at);
    const [toClaimMs, toFirstCallMs, toCloneMs] = [times.claimed[index], first.at, clone.at].map(
      (at) => at - times.refused[index],
    );
    samples.push({ toClaimMs, toFirstCallMs, toCloneMs });
  }
  return Object.fromEntries(Object.keys(samples[0]).map((key) => [key, median(samples.map((each) => each[key]))]));
}

/** From the scheduler's refusal of a lone pod to its NodeClaim, to its launch's first Proxmox call, and to the clone. */
export async function pendingPod({ config = {}, main }: { config?: object; main?: string } = {}) {
  const plane = await startControlPlane({ scheduler: true });
  const stop = new AbortController();
  try {
    await installCrds(plane);
    const times = await watchTimes(plane, stop.signal);
    const kubernetes = { bench: { kubeconfig: plane.kubeconfig, karpenter: true } };
    const options = { main, config: { kubernetes, ...config }, annotations: { 'nodeyard.dev/clone': 'linked' } };
    return await onStage({ ...options, simulator: { durations: { linkedClone: 0, qmstart: 0 } } }, async (stage) => {
      await plane.client.create(pathOf('NodePool'), nodePoolManifest('bench'));
      await until('the NodePool', async () => (await plane.client.get(pathOf('NodePool', 'bench'))).status);
      return timePods(plane, stage, times);
    });
  } finally {
    stop.abort();
    await plane.stop();
  }
}
