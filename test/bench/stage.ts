import { randomUUID } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import {
  type Durations,
  type SimulatorOptions,
  sandboxDurations,
  startSimulator,
} from '../../sandbox/proxmox/simulator.ts';
import { spawnNodeyard } from '../support/cli.ts';
import { until } from '../support/until.ts';

/** Within the times that people report for real clusters. Lock waits and the inventory's lag are the real ones. */
export const durations: Durations = {
  ...sandboxDurations,
  taskStartup: 50,
  qmclone: 20_000,
  linkedClone: 2000,
  storageLockHold: 100,
  configWrite: 30,
  qmconfig: 100,
  resize: 300,
  imgcopy: 300,
  qmstart: 2000,
};

export const variation = { seed: 1, spread: 0.3 };

export const TOKEN = 'token-of-the-benchmark';
export const USER_DATA = '#cloud-config\nruncmd: [date]\n';
const PROXMOX_API = 'karpenter.proxmox.sinextra.dev/v1alpha1';

export const median = (values: number[]) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
export const note = (text: string) => process.stderr.write(`${text}\n`);

/** A simulated Proxmox whose template has the class's disk size, in a folder with its credentials. */
export async function startProxmox(options: SimulatorOptions = {}) {
  const templates = [{ name: 'ubuntu', config: { scsi0: 'local-lvm:30' } }];
  const sim = await startSimulator({ durations, variation, templates, logLimit: 1_000_000, ...options });
  const dir = mkdtempSync(join(tmpdir(), 'nodeyard-bench-'));
  const login = { token_id: sim.tokenId, token_secret: sim.tokenSecret };
  writeFileSync(join(dir, 'ca.pem'), sim.ca);
  writeFileSync(
    join(dir, 'proxmox.json'),
    JSON.stringify({ clusters: [{ region: sim.region, url: sim.url, ca_file: 'ca.pem', ...login }] }),
  );
  const running = () => sim.changes.filter(({ action }) => action === 'start');
  return {
    sim,
    dir,
    /** When the simulator itself saw the last of `count` VMs start. */
    async lastStart(count: number) {
      await until(`${count} running VMs`, () => running().length >= count, { pollMs: 100 });
      return running()[count - 1].at;
    },
    async close() {
      await sim.close();
      rmSync(dir, { recursive: true });
    },
  };
}

interface StageOptions {
  simulator?: SimulatorOptions;
  redisUrl?: string;
  annotations?: Record<string, string>;
  config?: object;
  /** The `main.js` of another build. */
  main?: string;
}

/** Runs `measure` against the built program in a process of its own, with a class `default` that is Ready. */
export async function onStage<T>(options: StageOptions, measure: (stage: Stage) => Promise<T>): Promise<T> {
  const stage = await startStage(options);
  try {
    await stage.call('PUT', '/v1/proxmoxunmanagedtemplates/ubuntu', { spec: { templateName: 'ubuntu' } });
    await stage.call('PUT', '/v1/proxmoxnodeclasses/default?wait=60s', {
      apiVersion: PROXMOX_API,
      metadata: { annotations: options.annotations },
      spec: { instanceTemplateRef: { kind: 'ProxmoxUnmanagedTemplate', name: 'ubuntu' } },
    });
    return await measure(stage);
  } finally {
    await stage.close();
  }
}

export type Stage = Awaited<ReturnType<typeof startStage>>;

async function startStage({ simulator, redisUrl, config, main }: StageOptions) {
  const proxmox = await startProxmox(simulator);
  const redis = redisUrl && { url: redisUrl, prefix: randomUUID() };
  writeFileSync(join(proxmox.dir, 'config.json'), JSON.stringify({ redis, ...config }));
  const flags = ['--port', '0', '--config', 'config.json', '--cloud-config', 'proxmox.json'];
  const server = spawnNodeyard(['serve', ...flags], { main, cwd: proxmox.dir, env: { NODEYARD_TOKEN: TOKEN } });
  await until('nodeyard to listen', () => server.stderr().includes('listening on'), { timeoutMs: 60_000 });
  const url = /listening on ([^"]+)/.exec(server.stderr())?.[1] ?? '';
  const proc = (file: string) => readFileSync(`/proc/${server.child.pid}/${file}`, 'utf8');
  const megabytes = (field: string) =>
    (Number(new RegExp(`${field}:\\s+(\\d+)`).exec(proc('status'))?.[1]) * 1024) / 1e6;

  async function call(method: string, path: string, body?: object) {
    const headers = { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json' };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`${method} ${path}: ${await response.text()}`);
    return response.json();
  }

  return {
    ...proxmox,
    url,
    call,
    request: (name: string, spec: object = {}, query = '') =>
      call('PUT', `/v1/machines/${name}${query}`, { spec: { classRef: { name: 'default' }, ...spec } }),
    /** The value of each series of `/metrics`, by its name and labels. */
    async metrics() {
      const response = await fetch(`${url}/metrics`, { headers: { authorization: `Bearer ${TOKEN}` } });
      const series = (await response.text()).matchAll(/^(nodeyard_\S+) (\S+)$/gm);
      return Object.fromEntries([...series].map(([, name, value]) => [name, Number(value)]));
    },
    /** How many Machines have logged that they are Ready. */
    readyCount: () => server.stderr().split('"phase":"Ready"').length - 1,
    residentMB: () => megabytes('VmRSS'),
    peakMB: () => megabytes('VmHWM'),
    /** The processor time of its main thread so far. */
    busyMs: () => Number(proc('schedstat').split(' ')[0]) / 1e6,
    async close() {
      await server.stop();
      await proxmox.close();
    },
  };
}
