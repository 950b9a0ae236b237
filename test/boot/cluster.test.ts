import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { classManifest, machineManifest } from '../support/yard.ts';
import { serveMirror } from './mirror.ts';
import { openNetwork } from './network.ts';
import { imagesOf, openRig, type Rig, waiting } from './rig.ts';

const REPLICAS = Number(process.env.CONTROL_PLANE_REPLICAS ?? 1);

let rig: Rig;

const run = async (program: string, args: string[]) => (await promisify(execFile)(program, args)).stdout.trim();
const kubeconfig = () => join(rig.yard.dataDir, 'prod.kubeconfig');
const kubectl = (...args: string[]) => run('kubectl', ['--kubeconfig', kubeconfig(), '--cache-dir=', ...args]);

async function applyCluster(address: string, { memory = '3Gi', ...fields } = {}) {
  const spec = {
    version: await run('kubeadm', ['version', '-o', 'short']),
    endpoint: { address },
    controlPlane: {
      replicas: REPLICAS,
      template: { classRef: { name: 'default' }, resources: { cpu: 2, memory }, ssh: rig.vmSpec.ssh },
      repairAfter: 'Never',
    },
    // The image has the bridge plug-in.
    network: { cni: 'none' },
    addons: [{ secretRef: { name: 'greeting' } }],
    ...fields,
  };
  await rig.yard.apply({ apiVersion: 'nodeyard.dev/v1alpha1', kind: 'Cluster', metadata: { name: 'prod' }, spec });
}

async function sshToControlPlane() {
  const { status } = (await rig.yard.list('Machine')).find((each) => each.metadata.owner?.kind === 'Cluster');
  const { address } = status.addresses.find(({ type }) => type === 'InternalIP');
  return (command: string) => rig.ssh(command, address);
}

/** A launch does not wait for a bake, so the Cluster first asks for nodes that fit nowhere. Gives the bake's name. */
async function bakeFor(endpoint: string) {
  await applyCluster(endpoint, { memory: '8Ti' });
  await rig.yard.apply(classManifest('default', {}, { 'nodeyard.dev/bake': 'true' }));
  const ended = async () =>
    (await rig.yard.list('Machine')).find(({ status }) => ['Baked', 'Failed'].includes(status.phase));
  await expect.poll(ended).toBeDefined();
  const { metadata, status } = await ended();
  expect(status.phase, status.message).toBe('Baked');
  return metadata.name;
}

describe.each([
  { image: 'template', subnet: 8 },
  { image: 'bake', subnet: 9 },
])(`a Cluster with ${REPLICAS} control-plane guest(s) from the class's $image`, ({ image, subnet }) => {
  const endpoint = `10.77.${subnet}.10`;
  let mirror: Awaited<ReturnType<typeof serveMirror>>;
  beforeAll(async () => {
    const network = openNetwork(subnet);
    mirror = await serveMirror(join(imagesOf('bookworm'), 'mirror'), network.gateway);
    rig = await openRig({
      name: `cluster-${image}`,
      network,
      disk: 'cluster',
      template: { ipconfig0: `ip=${network.cidr},gw=${network.gateway}` },
      // Each host would bake at once.
      ...(image === 'bake' && { hosts: [{ name: 'pve-1' }] }),
      config: { install: { aptMirror: `${mirror.url}/debian` }, timeouts: { join: '25m' } },
    });
  });
  afterAll(async () => {
    await rig?.close();
    mirror?.close();
  });

  it('is made by kubeadm init, and answers at its virtual address', async () => {
    const greeting = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'greeting' }, data: { word: 'hello' } };
    // The image has no CoreDNS, and restarts of its pods would take much of the guest's time.
    const metadata = { name: 'coredns', namespace: 'kube-system' };
    const noDns = { apiVersion: 'apps/v1', kind: 'Deployment', metadata, spec: { replicas: 0 } };
    const stringData = { 'greeting.yaml': JSON.stringify(greeting), 'dns.yaml': JSON.stringify(noDns) };
    await rig.yard.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { name: 'greeting' }, stringData });
    const bake = image === 'bake' ? await bakeFor(endpoint) : undefined;
    if (bake) mirror.close();
    await applyCluster(endpoint);
    const { status } = await rig.yard.ready('Cluster', 'prod', 40 * 60_000);
    expect(status).toMatchObject({ endpoint: `https://${endpoint}:6443`, readyReplicas: REPLICAS });
    expect((await rig.yard.get('Machine', 'prod-cp-1')).status.bake).toBe(bake);

    writeFileSync(kubeconfig(), (await rig.yard.cli(['kubeconfig', 'prod'])).stdout);
    const nodes = await kubectl('get', 'nodes', '-l', 'node-role.kubernetes.io/control-plane', '-o', 'name');
    expect(nodes.split('\n')).toHaveLength(REPLICAS);
    expect(await kubectl('get', 'configmap', 'greeting', '-o', 'jsonpath={.data.word}')).toBe('hello');
  });

  it("keeps the CA's key in kubeadm's folder and nowhere else", async () => {
    const ssh = await sshToControlPlane();
    expect(await ssh('sudo cloud-init status --wait')).toContain('status: done');
    await expect.poll(rig.yard.isos).toEqual([]);
    const copies =
      'grep -rlFf <(sed -n 3p /etc/kubernetes/pki/ca.key) /etc /run/cloud-init /run/nodeyard /tmp /var/lib/cloud /var/log';
    expect(await ssh(`sudo bash -c '${copies} || true'`)).toBe('/etc/kubernetes/pki/ca.key');
  });

  it('takes a worker, whose pod reaches the API through its Service', async () => {
    await rig.yard.apply(machineManifest('worker', { cluster: 'prod', resources: { cpu: 1, memory: '2Gi' } }));
    await rig.yard.ready('Machine', 'worker');
    const command = [
      'sh',
      '-c',
      'until nc -w 5 "$KUBERNETES_SERVICE_HOST" 443 </dev/null; do sleep 2; done; echo reached',
    ];
    const overrides = { spec: { containers: [{ ...waiting(''), command }] } };
    const start = () =>
      kubectl('run', 'probe', '--image=unused', '--restart=Never', `--overrides=${JSON.stringify(overrides)}`);
    // A pod is refused until the controller manager, which may have restarted, has made its service account.
    await expect.poll(start).toContain('created');
    await expect.poll(() => kubectl('logs', 'probe')).toMatch(/^reached$/m);
    expect(await kubectl('get', 'pod', 'probe', '-o', 'jsonpath={.spec.nodeName}')).toBe('worker');
    await rig.yard.remove('Machine', 'worker');
  });

  it('leaves nothing once it is deleted', async () => {
    await applyCluster(endpoint, { protect: false });
    await rig.yard.remove('Cluster', 'prod');
    if (image === 'bake') await rig.yard.remove('ProxmoxNodeClass', 'default');
    expect([...rig.yard.vms(), ...rig.yard.isos(), ...(await rig.yard.list('Machine'))]).toEqual([]);
  });
});
