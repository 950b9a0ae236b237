import ipaddr from 'ipaddr.js';
import { parseDocument } from 'yaml';
import { z } from 'zod';
import type { ProxmoxClient } from './client/api.ts';

const networkData = z.object({
  config: z.array(z.object({ type: z.string(), address: z.array(z.string()).catch([]) })),
});

/** A resolver that only the host itself can reach is of no use to a guest. */
const isReachable = (address: string): boolean =>
  ipaddr.isValid(address) && !['loopback', 'linkLocal'].includes(ipaddr.parse(address).range());

/**
 * The name servers that Proxmox's own cloud-init drive would give a VM: its host's, unless it names others.
 * Only a VM of the default `citype` tells.
 */
export async function readNameServers({ api }: ProxmoxClient, host: string, vmid: number): Promise<string[]> {
  const text = await api.nodes.$(host).qemu.$(vmid).cloudinit.dump.$get({ type: 'network' });
  const { config = [] } = networkData.safeParse(parseDocument(text).toJS()).data ?? {};
  return config.flatMap(({ type, address }) => (type === 'nameserver' ? address.filter(isReachable) : []));
}
