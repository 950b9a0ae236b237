import pLimit, { type LimitFunction } from 'p-limit';
import pTimeout from 'p-timeout';
import { parseDocument } from 'yaml';
import { z } from 'zod';
import { recent } from '../../recent.ts';
import { isReachable } from './addresses.ts';
import { type AgentQueue, agentQueue } from './agent-queue.ts';
import type { ProxmoxClient } from './client/api.ts';
import { type GuestFacts, type Inventory, inventoryReader } from './inventory.ts';
import { type PciMappings, readPciMappings } from './pci.ts';
import { readTagPolicy, type TagPolicy } from './tags.ts';
import { type VmConfig, vmConfig } from './vm-config.ts';

const text = z.coerce.string().optional();
const interfaces = z.array(
  z.object({ iface: z.string(), cidr: text, gateway: text, cidr6: text, gateway6: text, mtu: text }),
);
const attachable = z.array(
  z.object({
    iface: z.string(),
    type: z.string(),
    mtu: text,
    vlanaware: text,
    bridge_vlan_aware: text,
    bridge_ports: text,
  }),
);
const volumes = z.array(z.object({ volid: z.string(), size: z.coerce.number().default(0) }));

const permissions = z.record(z.string(), z.record(z.string(), z.coerce.number().transform(Boolean)));

export type Bridge = z.infer<typeof interfaces>[number];

/** One Proxmox cluster, with the reads that many Machines share. A cached read is never the basis of a change to a VM. */
export type Region = ReturnType<typeof openRegion>;

const KNOWN_CONFIG_MS = 3_600_000;
/** A guest is asked whether its addresses have changed once in this many times `inventoryAge`. */
const ROUTINE_AGES = 120;
const HOST_NETWORK_MS = 60_000;

/** Changes whenever the list of guests suggests that the config has. */
const cacheKey = ({ vmid, host, name, running, locked, template, tags }: GuestFacts): string =>
  [vmid, host, name, running, locked, template, tags].join('/');

export function openRegion(client: ProxmoxClient, { inventoryAge }: { inventoryAge: number }) {
  const inventories = recent<Inventory>();
  const templates = recent<VmConfig>();
  const known = recent<VmConfig>();
  const members = recent<VmConfig>();
  const networks = recent<Bridge[]>();
  const bridgeLists = recent<z.infer<typeof attachable>>();
  const ownedVolumes = recent<z.infer<typeof volumes>>();
  const resolvers = recent<string[]>();
  const rights = recent<Record<string, boolean>>();
  const tagPolicies = recent<TagPolicy>();
  const mappings = recent<PciMappings>();
  const agents = new Map<string, AgentQueue>();
  const readInventory = inventoryReader(client);
  const lanes = new Map<string, LimitFunction>();
  const { nodes } = client.api;

  /** Always read anew. */
  const config = async (host: string, vmid: number): Promise<VmConfig> =>
    vmConfig.parse(await nodes.$(host).qemu.$(vmid).config.$get());

  let isLagging = false;

  async function freshInventory(): Promise<Inventory> {
    const inventory = await readInventory();
    isLagging = false;
    known.keepOnly(new Set([...inventory.guests.values()].map(cacheKey)));
    members.keepOnly(new Set([...inventory.guests.keys()].map(String)));
    return inventory;
  }

  return {
    name: client.region,
    /** When this process began to use it. */
    openedAt: Date.now(),
    client,
    config,
    /** At most `maxAgeMs` old, which is `proxmox.inventoryAge` unless given. */
    inventory: (maxAgeMs = inventoryAge) => inventories.get('', maxAgeMs, freshInventory),
    /** Undefined if it fails or takes longer. */
    inventoryWithin(milliseconds: number): Promise<Inventory | undefined> {
      const read = inventories.get('', inventoryAge, freshInventory).catch(() => undefined);
      function giveUp(): undefined {
        isLagging = true;
      }
      return pTimeout(read, { milliseconds, fallback: giveUp });
    },
    /** Whether `inventoryWithin` has run out of time, and the region has not answered since. */
    isLagging: () => isLagging,
    /** The next `inventory` is read anew. */
    forgetInventory: () => inventories.forget(''),
    templateConfig: (host: string, vmid: number, maxAgeMs = inventoryAge) =>
      templates.get(`${host}/${vmid}`, maxAgeMs, () => config(host, vmid)),
    /** The config of one of our VMs, to compare with its description. */
    memberConfig: (host: string, vmid: number, maxAgeMs: number) =>
      members.get(String(vmid), maxAgeMs, () => config(host, vmid)),
    // The VMID spreads the expiries, so that no sweep reads them all.
    /** The config of a guest that is not ours, read again when the guest looks different, and otherwise rarely. */
    knownConfig: (guest: GuestFacts) =>
      known.get(cacheKey(guest), guest.locked ? 0 : KNOWN_CONFIG_MS * (1 + (guest.vmid % 60) / 60), () =>
        config(guest.host, guest.vmid),
      ),
    bridges: (host: string) =>
      networks.get(host, HOST_NETWORK_MS, async () => interfaces.parse(await nodes.$(host).network.$get())),
    /** All that a NIC can be plugged into on a host, as far as our credentials may use it. */
    bridgesAndVnets: (host: string) =>
      bridgeLists.get(host, inventoryAge, async () =>
        attachable.parse(await nodes.$(host).network.$get({ type: 'any_bridge' })),
      ),
    /** The disks that one VMID owns on a storage. */
    volumesOf: (vmid: number, host: string, storage: string, maxAgeMs = 0) =>
      ownedVolumes.get(`${vmid}/${host}/${storage}`, maxAgeMs, async () =>
        volumes.parse(await nodes.$(host).storage.$(storage).content.$get({ content: 'images', vmid })),
      ),
    /** The host's name servers, read from the cloud-init data of a VM or template there that sets none. */
    nameServers: (host: string, vmid: number) =>
      resolvers.get(host, HOST_NETWORK_MS, () => readNameServers(client, host, vmid)),
    volumes: async (host: string, storage: string, filter: { content?: string; vmid?: number }) =>
      volumes.parse(await nodes.$(host).storage.$(storage).content.$get(filter)),
    /** What our credentials hold on an ACL path, each with whether it also holds below. */
    privileges: (path: string) =>
      rights.get(
        path,
        inventoryAge,
        async () => permissions.parse(await client.request('GET', '/access/permissions', { path }))[path] ?? {},
      ),
    tagPolicy: () => tagPolicies.get('', inventoryAge, () => readTagPolicy(client)),
    pciMappings: () => mappings.get('', inventoryAge, () => readPciMappings(client)),
    agents(host: string) {
      const queue = agents.get(host) ?? agentQueue(inventoryAge * ROUTINE_AGES);
      agents.set(host, queue);
      return queue;
    },
    /** A queue for one kind of call, such as destroys on one storage. */
    lane(name: string, width: number) {
      const lane = lanes.get(name) ?? pLimit(width);
      lanes.set(name, lane);
      return lane;
    },
  };
}

const networkData = z.object({
  config: z.array(z.object({ type: z.string(), address: z.array(z.string()).catch([]) })),
});

/**
 * The name servers that Proxmox's own cloud-init drive would give a VM: its host's, unless it names others.
 * Only a VM of the default `citype` tells.
 */
async function readNameServers({ api }: ProxmoxClient, host: string, vmid: number): Promise<string[]> {
  const text = await api.nodes.$(host).qemu.$(vmid).cloudinit.dump.$get({ type: 'network' });
  const { config = [] } = networkData.safeParse(parseDocument(text).toJS()).data ?? {};
  return config.flatMap(({ type, address }) => (type === 'nameserver' ? address.filter(isReachable) : []));
}
