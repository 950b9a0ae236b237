// `npm run bench:boot`: the time from a request to a Ready Node, on real guests. docs/internals/performance.md has the method.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { cpus, loadavg } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from 'vitest';
import type { MachineStatus } from '../../events/machine.ts';
import { median } from '../bench/stage.ts';
import { machineManifest } from '../support/yard.ts';
import { openStockRig, SANDBOX_IMAGE, type StockRig } from './stock-rig.ts';

const ROUNDS = Number(process.env.ROUNDS ?? 3);
const GOALS = { bakedToStock: 0.5, hotToStock: 0.15 };
const LOOK_MS = 200;

/** Each stage ends when a guest's console first shows this. */
const CONSOLE_STAGES = {
  start: /./,
  kernelAndSystemd: /running 'init-local'/,
  cloudInit: /running 'modules:final'|\[preflight\]/,
  install: /\[preflight\] Running pre-flight checks/,
};

const machine = { cpu: cpus()[0].model, cores: cpus().length, loadBefore: loadavg()[0] };
const runs = { baseline: [], stock: [], baked: [], hot: [], floor: [] };
let bakeSeconds: number;
let rig: StockRig;
beforeAll(async () => {
  rig = await openStockRig('bench', 9);
});
afterAll(() => rig?.close());

const consoles = () =>
  new Map(readdirSync(rig.logs).map((name) => [name, readFileSync(join(rig.logs, name), 'latin1')]));

/** The seconds from `request` until the Node is Ready, in all and for each stage that shows. */
async function timeUntilReady(name: string, request: () => Promise<unknown>) {
  const before = consoles();
  const ends = new Map<string, number>();
  const began = performance.now();
  const seen = (stage: string) => ends.has(stage) || ends.set(stage, (performance.now() - began) / 1000);
  let failure: unknown;
  const requested = request().catch((error) => {
    failure = error;
  });
  while (!ends.has('nodeReady')) {
    if (failure) throw failure;
    await sleep(LOOK_MS);
    const shown = [...consoles()].map(([file, text]) => text.slice(before.get(file)?.length)).join('');
    for (const [stage, pattern] of Object.entries(CONSOLE_STAGES)) if (pattern.test(shown)) seen(stage);
    const node = await rig.node(name);
    if (node) seen('join');
    if (node?.status.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True')) seen('nodeReady');
  }
  await requested;
  const stages = [...ends].map(([stage, end], at, all) => [stage, end - (all[at - 1]?.[1] ?? 0)]);
  const result = { seconds: ends.get('nodeReady'), stages: Object.fromEntries(stages) };
  console.log(name, JSON.stringify(result, rounded));
  return result;
}

/** Launches a Machine, and removes it again. `isOnPath` tells by its status that it took the path that is measured. */
async function launch(path: keyof typeof runs, spec: object, isOnPath: (status: MachineStatus) => boolean) {
  const name = `${path}-${runs[path].length + 1}`;
  const manifest = machineManifest(name, { ...rig.nodeSpec, ...spec });
  runs[path].push(await timeUntilReady(name, () => rig.yard.apply(manifest)));
  expect((await rig.yard.ready('Machine', name)).status).toSatisfy(isOnPath);
  await rig.yard.remove('Machine', name);
}

async function joinCommand() {
  const args = ['token', 'create', '--print-join-command', '--kubeconfig', rig.cluster.kubeconfig];
  return (await promisify(execFile)('kubeadm', args)).stdout.trim();
}

/** The steps of Kubernetes' own guide to installing kubeadm, as people put them into cloud-init. */
async function plainUserData() {
  const { gitVersion } = await rig.cluster.client.get<{ gitVersion: string }>('/version');
  const repository = `${rig.mirror.url}/kubernetes/${gitVersion.replace(/\.\d+$/, '')}/deb/`;
  return `#cloud-config
write_files:
  - { path: /etc/apt/sources.list, content: "deb ${rig.mirror.url}/debian bookworm main\\ndeb ${rig.mirror.url}/debian bookworm-updates main\\n" }
package_update: true
packages: [containerd, qemu-guest-agent]
runcmd:
  - systemctl start qemu-guest-agent
  - swapoff -a
  - modprobe -a overlay br_netfilter
  - sysctl -w net.ipv4.ip_forward=1
  - containerd config default >/etc/containerd/config.toml
  - sed -i -e 's/SystemdCgroup = false/SystemdCgroup = true/' -e 's|/usr/lib/cni|/opt/cni/bin|' -e 's|registry.k8s.io/pause:[0-9.]*|${SANDBOX_IMAGE}|' /etc/containerd/config.toml
  - systemctl restart containerd
  - curl -fsSL ${repository}Release.key | gpg --dearmor -o /etc/apt/keyrings/kubernetes.gpg
  - echo 'deb [signed-by=/etc/apt/keyrings/kubernetes.gpg] ${repository} /' >/etc/apt/sources.list.d/kubernetes.list
  - apt-get update
  - apt-get install -y kubelet kubeadm
  - apt-mark hold kubelet kubeadm
  - systemctl enable --now kubelet
  - ${await joinCommand()}
`;
}

const rounds = Array.from({ length: ROUNDS }, (_, at) => at + 1);
const rounded = (_key: string, value: unknown) => (typeof value === 'number' ? Number(value.toFixed(2)) : value);

test.for(rounds)('a plain script and nodeyard each join the stock image, round %i', async () => {
  await launch('baseline', { userData: await plainUserData(), join: 'none' }, ({ bake }) => !bake);
  await launch('stock', {}, ({ bake }) => !bake);
});

test('the image is baked', async () => {
  const began = performance.now();
  await rig.bake();
  bakeSeconds = (performance.now() - began) / 1000;
});

test.for(rounds)('the baked image joins, round %i', async () => {
  await launch('baked', {}, ({ bake }) => Boolean(bake));
});

test.for(rounds)('a standby is taken over, and another runs a bare kubeadm join, round %i', async (round) => {
  const standby = await rig.standby();
  await launch('hot', {}, ({ vmid }) => vmid === standby.status.vmid);

  const { status, metadata } = await rig.standby();
  const node = `floor-${round}`;
  const command = `${await joinCommand()} --node-name ${node}`;
  runs.floor.push(await timeUntilReady(node, () => rig.inGuest(status.vmid, command)));
  await rig.yard.remove('Machine', metadata.name);
  await rig.cluster.kubectl('delete', 'node', node);
});

test('the report is written', () => {
  const paths = Object.entries(runs).map(([path, all]) => {
    expect(all).toHaveLength(ROUNDS);
    const stages = Object.keys(all[0].stages).map((stage) => [stage, median(all.map((run) => run.stages[stage] ?? 0))]);
    const each = all.map(({ seconds }) => seconds);
    return [path, { seconds: median(each), each, stages: Object.fromEntries(stages) }];
  });
  const times = Object.fromEntries(paths);
  const ratios = {
    bakedToStock: times.baked.seconds / times.stock.seconds,
    hotToStock: times.hot.seconds / times.stock.seconds,
    floorToStock: times.floor.seconds / times.stock.seconds,
    stockToBaseline: times.stock.seconds / times.baseline.seconds,
  };
  const report = { ...ratios, ...times, bakeSeconds, proxmox: 'simulated', guests: 'emulated', machine };
  const verdicts = Object.entries(GOALS).map(
    ([key, goal]) =>
      `${key.padEnd(14)}${ratios[key].toFixed(2)}  goal ≤ ${goal}  ${ratios[key] <= goal ? 'met' : 'MISSED'}`,
  );
  const lines =
    process.env.BENCH_FORMAT === '--json'
      ? [JSON.stringify(report, rounded)]
      : [JSON.stringify(report, rounded, 2), ...verdicts];
  writeFileSync(process.env.BENCH_REPORT, `${lines.join('\n')}\n`);
});
