import type { InstanceType } from '../shared/instance-types.ts';
import { connectKubernetes } from '../shared/kubernetes/client.ts';
import { announcer } from '../workers/callback/announce.ts';
import { ClusterRegistry } from '../workers/cluster/registry.ts';
import type { Announce } from '../workers/deps.ts';
import type { KarpenterSettings } from '../workers/karpenter/settings.ts';
import type { RunDeps } from '../workers/machine/run.ts';
import { podNodeProvider } from '../workers/providers/pod-node/provider.ts';
import { connectProxmox } from '../workers/providers/proxmox/client/api.ts';
import type { RegionCredentials } from '../workers/providers/proxmox/client/credentials.ts';
import type { ProxmoxDeps } from '../workers/providers/proxmox/deps.ts';
import { nodeSettingsWarnings } from '../workers/providers/proxmox/node-settings.ts';
import { proxmoxProvider } from '../workers/providers/proxmox/provider.ts';
import { openRegion, type Region } from '../workers/providers/proxmox/region.ts';
import { type Config, snapshotFolderOf } from './config/config.ts';
import { clusterSource, readCredentials, readNodeSettings } from './config/named-files.ts';
import type { Meters } from './meters.ts';
import type { OpenPorts } from './ports.ts';

/** All that a worker process opens. Each reconciler's own type names the part that it uses. */
export interface WorkerDeps extends ProxmoxDeps, RunDeps {
  announce: Announce;
  batching: KarpenterSettings;
  clusters: ClusterRegistry;
  snapshotFolder: string;
}

interface WorkerSetting {
  config: Config;
  instanceTypes: InstanceType[];
  /** Regions beside those of the configuration. */
  regions: RegionCredentials[];
  dataDir: string;
  meters: Meters;
  stop: AbortSignal;
}

export const providersOf = (deps: ProxmoxDeps): RunDeps['providers'] => ({
  ProxmoxNodeClass: proxmoxProvider(deps),
  PodNodeClass: podNodeProvider(deps),
});

/** Reads the credentials, which no other role does, and makes the clients. Nothing has to answer yet. */
export async function openWorkerDeps(ports: OpenPorts, setting: WorkerSetting): Promise<WorkerDeps> {
  const { config, instanceTypes, meters, stop } = setting;
  const { store, queue, log, now, installation } = ports;
  const { proxmox, timeouts, install } = config;
  const nodeSettings = await readNodeSettings(config);
  for (const warning of nodeSettingsWarnings(nodeSettings)) log.warn({}, warning);

  const regions = new Map<string, Region>();
  for (const credentials of [...(await readCredentials(config)), ...setting.regions]) {
    const observe = meters.proxmoxCalls(credentials.region);
    const client = connectProxmox(credentials, { observe, taskPollInterval: proxmox.taskPollInterval });
    regions.set(credentials.region, openRegion(client, { inventoryAge: proxmox.inventoryAge }));
  }
  const clusters = new ClusterRegistry(ports, { observe: meters.kubernetesCalls, stop });
  for (const [name, settings] of Object.entries(config.kubernetes)) {
    const kube = await connectKubernetes(clusterSource(config, settings), meters.kubernetesCalls(name));
    clusters.addConfigured({ name, kube, settings });
  }
  await clusters.refresh();
  const deps = {
    store,
    queue,
    log,
    now,
    installation,
    random: Math.random,
    regions,
    clusters,
    instanceTypes,
    nodeSettings,
    proxmox,
    timeouts,
    install,
  };
  return Object.assign(deps, {
    providers: providersOf(deps),
    batching: config.karpenter,
    snapshotFolder: snapshotFolderOf(config, setting.dataDir),
    readAgeMs: proxmox.inventoryAge,
    announce: announcer(ports, config.callbacks),
    observeStages: meters.observeStages,
  });
}

/** Ends every call in flight. */
export async function closeClients({ regions, clusters }: WorkerDeps): Promise<void> {
  for (const { kube } of clusters.values()) kube.close();
  await Promise.all([...regions.values()].map(({ client }) => client.close()));
}
