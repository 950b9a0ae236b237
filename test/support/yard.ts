import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { kinds, type PublicKind, type Resource } from '../../events/resources.ts';
import { type SimulatedGuestOptions, simulatedGuests } from '../../sandbox/guest/simulated-guests.ts';
import { type Simulator, type SimulatorOptions, startSimulator } from '../../sandbox/proxmox/simulator.ts';
import type { BackendSettings } from '../../server/backend.ts';
import { configFile, configIn } from '../../server/config/config.ts';
import { createLog } from '../../server/log.ts';
import { applySandboxClass, credentialsOf } from '../../server/sandbox.ts';
import { type Service, startService } from '../../server/service.ts';
import { SWEEP } from '../../shared/wakes.ts';
import { chartKubeconfig } from './chart.ts';
import { nodeyard } from './cli.ts';
import type { ControlPlane } from './control-plane.ts';
import { violations } from './invariants.ts';
import { quickDurations } from './quick-durations.ts';

export const ADMIN_TOKEN = 'admin-token-of-the-test-yard';

export interface YardOptions {
  /** As in the configuration file. `timeouts`, `proxmox` and `kubernetes` are laid over the yard's own. */
  config?: Record<string, unknown>;
  /** Becomes the cluster `test`, which simulated guests join. */
  cluster?: ControlPlane;
  karpenter?: boolean;
  objects?: boolean;
  /** Laid over the Helm chart's `cluster` values, from which nodeyard's rights in each cluster follow. */
  rights?: object;
  simulator?: SimulatorOptions;
  /** A simulator that somebody else starts and closes. */
  sim?: Simulator;
  /** Further regions, which somebody else starts and closes. */
  otherSims?: Simulator[];
  guests?: SimulatedGuestOptions;
  redis?: BackendSettings['redis'];
  /** It is removed when the yard closes. */
  dataDir?: string;
  devicePort?: number;
  /** Without the sandbox's class `default` and its template. */
  bare?: boolean;
  /** Lets nodeyard call the addresses of a Cluster's guests. They must be on loopback, or in a namespace of the test's. */
  buildsClusters?: boolean;
}

export const machineManifest = (name: string, spec: object = {}) => ({
  apiVersion: 'nodeyard.dev/v1alpha1',
  kind: 'Machine',
  metadata: { name },
  spec: { classRef: { name: 'default' }, ...spec },
});

/** A pattern for `until`: a Machine's status has this phase or reason, and a message that matches. */
export const showing = (status: object, message = /(?:)/) => ({
  status: { ...status, message: expect.stringMatching(message) },
});

export const classManifest = (name: string, spec: object = {}, annotations?: Record<string, string>) => ({
  apiVersion: 'karpenter.proxmox.sinextra.dev/v1alpha1',
  kind: 'ProxmoxNodeClass',
  metadata: { name, annotations },
  spec: { instanceTemplateRef: { kind: 'ProxmoxUnmanagedTemplate', name: 'ubuntu-24.04' }, ...spec },
});

export const templateManifest = (name: string, spec: object = { templateName: name }) => ({
  apiVersion: 'karpenter.proxmox.sinextra.dev/v1alpha1',
  kind: 'ProxmoxUnmanagedTemplate',
  metadata: { name },
  spec,
});

/** The configuration of a yard, with waits that suit the simulator's quick durations. */
export function yardConfig({ config = {}, cluster, karpenter, objects }: YardOptions) {
  const test = cluster && { test: { kubeconfig: cluster.kubeconfig, karpenter, objects } };
  const over = (key: string, own: object | undefined) => ({ [key]: { ...own, ...(config[key] as object) } });
  return {
    sweepInterval: '2s',
    ...config,
    ...over('timeouts', { lostCall: '300ms' }),
    ...over('proxmox', { inventoryAge: '200ms', taskPollInterval: '20ms' }),
    ...over('kubernetes', test),
  };
}

/** Puts the Helm chart's service account in the place of each administrator's kubeconfig. */
async function underChartAccount(options: YardOptions) {
  const config = configFile.parse(yardConfig(options));
  for (const settings of Object.values(config.kubernetes)) {
    if (!settings.kubeconfig?.endsWith('/admin.conf')) continue;
    settings.kubeconfig = await chartKubeconfig(settings.kubeconfig, {
      staticPods: true,
      devices: options.devicePort !== undefined,
      karpenter: settings.karpenter,
      podNodeNamespaces: ['default', 'kube-public'],
      classSecretNamespaces: settings.karpenter ? ['default', 'kube-system'] : [],
      ...(settings.objects && { objects: true, objectSecretNamespaces: ['default'] }),
      ...options.rights,
    });
  }
  return config;
}

export function startTestSimulator({ cluster, guests, simulator }: YardOptions = {}): Promise<Simulator> {
  return startSimulator({
    guests: simulatedGuests({ cluster: cluster && { server: cluster.server, ca: cluster.ca }, bootMs: 0, ...guests }),
    ...simulator,
    durations: { ...quickDurations, ...simulator?.durations },
  });
}

/** Talks to a nodeyard over HTTP, as a user's program would. */
export function yardClient(url: () => string, token = ADMIN_TOKEN) {
  /** Gives the status, the headers and the parsed body, whatever the status. */
  async function call(method: string, path: string, body?: unknown, headers: Record<string, string> = {}) {
    const response = await fetch(url() + path, {
      method,
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json', ...headers },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
    const text = await response.text();
    const isJson = response.headers.get('content-type')?.includes('json');
    return { status: response.status, headers: response.headers, body: isJson ? JSON.parse(text) : text };
  }

  async function must(method: string, path: string, body?: unknown) {
    const reply = await call(method, path, body);
    if (reply.status >= 300) throw new Error(`${method} ${path}: ${reply.status} ${reply.body?.detail}`);
    return reply.body;
  }

  const pathOf = (kind: PublicKind, name: string) => `/v1/${kinds[kind].plural}/${name}`;

  async function get<K extends PublicKind>(kind: K, name: string): Promise<Resource<K> | undefined> {
    const { status, body } = await call('GET', pathOf(kind, name));
    if (status !== 200 && status !== 404) throw new Error(`GET ${kind}/${name}: ${status} ${body?.detail}`);
    return status === 200 ? body : undefined;
  }

  /** Waits until the object matches, as in `toMatchObject`, and gives it. */
  async function until<K extends PublicKind>(kind: K, name: string, wanted: object, timeout?: number) {
    let last: Resource<K> | undefined;
    const read = async () => {
      last = await get(kind, name);
      return last;
    };
    await expect
      .poll(read, timeout ? { timeout } : {})
      .toMatchObject(wanted)
      .catch((error) => {
        error.message += `\n${kind}/${name} has the status ${JSON.stringify(last?.status, null, 1)}`;
        throw error;
      });
    return last as Resource<K>;
  }

  /** Waits until the present generation, or a later one, is Ready. */
  async function ready<K extends PublicKind>(kind: K, name: string, timeout?: number) {
    const generation = (await get(kind, name))?.metadata.generation;
    const observedGeneration = expect.toSatisfy((seen) => seen >= generation, `at least ${generation}`);
    const conditions = expect.arrayContaining([expect.objectContaining({ type: 'Ready', status: 'True' })]);
    return until(kind, name, { status: { observedGeneration, conditions } }, timeout);
  }

  /** Takes objects, or YAML text. */
  async function apply(...manifests: (object | string)[]) {
    const objects = manifests.flatMap((each) =>
      typeof each === 'string' ? parseAllDocuments(each).flatMap((document) => document.toJS() ?? []) : each,
    );
    for (const object of objects) {
      const { name, namespace } = object.metadata;
      const query = object.kind === 'Secret' && namespace ? `?namespace=${namespace}` : '';
      await must('PUT', pathOf(object.kind, name) + query, object);
    }
  }

  const gone = (kind: PublicKind, name: string) => expect.poll(() => get(kind, name)).toBeUndefined();

  return {
    call,
    apply,
    get,
    until,
    ready,
    gone,
    list: async <K extends PublicKind>(kind: K): Promise<Resource<K>[]> =>
      (await must('GET', `/v1/${kinds[kind].plural}`)).items,
    /** Applies a Machine of class `default` and waits until it is Ready. */
    async launch(name: string, spec: object = {}) {
      await apply(machineManifest(name, spec));
      return ready('Machine', name);
    },
    /** Deletes and waits until it is gone. `query` is such as `?force=true`. */
    async remove(kind: PublicKind, name: string, query = '') {
      await must('DELETE', pathOf(kind, name) + query);
      await gone(kind, name);
    },
    /** Runs the built command line against it. */
    cli: (args: string[], input?: string) =>
      nodeyard(args, { input, env: { NODEYARD_URL: url(), NODEYARD_TOKEN: token } }),
  };
}

/** The whole service in this process, on a simulated Proxmox. The caller closes it. Set NODEYARD_TEST_LOG to see its log. */
export async function openYard(options: YardOptions = {}) {
  const { dataDir = mkdtempSync(join(tmpdir(), 'nodeyard-yard-')), redis } = options;
  const backend = { dataDir, redis };
  const sim = options.sim ?? (await startTestSimulator(options));
  const logs: string[] = [];
  const log = createLog('debug', {
    write(line) {
      logs.push(line);
      if (process.env.NODEYARD_TEST_LOG && !line.includes('"msg":"request"')) process.stderr.write(line);
    },
  });
  const start = async (changes: YardOptions = {}) =>
    startService({
      config: configIn(dataDir, await underChartAccount({ ...options, ...changes })),
      backend,
      regions: [sim, ...(options.otherSims ?? [])].map(credentialsOf),
      devicePort: options.devicePort,
      isSandbox: !options.buildsClusters,
      ...{ log, host: '127.0.0.1', port: 0, adminToken: ADMIN_TOKEN },
    });
  let service: Service = await start();
  if (!options.bare) await applySandboxClass(service.deps);

  const client = yardClient(() => service.url);

  return {
    ...client,
    sim,
    dataDir,
    backend,
    /** The service's log, as JSON lines. */
    logs,
    service: () => service,
    /** The VMs that are not templates. */
    vms: () => sim.vms().filter(({ template }) => !template),
    isos: () => sim.volumes().filter(({ content }) => content === 'iso'),
    /** The changes that nodeyard made to what it did not create. */
    foreignTouches: () => sim.changes.filter(({ by, createdBy }) => by === sim.tokenId && createdBy !== by),
    /** Duplicates, leaks and foreign changes, as the simulator and the cluster see them. */
    violations: async () => violations({ sim, machines: await client.list('Machine'), kube: options.cluster?.client }),
    sweep: () => service.deps.queue.wake(SWEEP),
    /** Waits for a whole sweep of the sandbox's region. The first to end may have begun before the call. */
    async swept() {
      const surveyed = async () => (await service.deps.store.get('Survey', 'proxmox/sandbox'))?.version;
      for (let count = 0; count < 2; count++) {
        const before = await surveyed();
        await service.deps.queue.wake(SWEEP);
        await expect.poll(surveyed).not.toBe(before);
      }
    },
    stop: () => service.close(),
    /** Starts the service again on the same data, on another port. */
    async restart(changes?: YardOptions) {
      await service.close();
      service = await start(changes);
    },
    async close() {
      sim.clearFaults();
      await service.close();
      if (!options.sim) await sim.close();
      rmSync(dataDir, { recursive: true, force: true });
    },
  };
}

export type Yard = Awaited<ReturnType<typeof openYard>>;

/** A yard that closes when the test ends. */
export async function startYard(options?: YardOptions): Promise<Yard> {
  const yard = await openYard(options);
  onTestFinished(yard.close);
  return yard;
}
