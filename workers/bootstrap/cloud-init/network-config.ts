import ipaddr from 'ipaddr.js';
import type { NetworkSpec } from '../../../events/network.ts';
import type { Network, NetworkInterface } from '../go-template/provider-data.ts';
import { toYaml } from './yaml-writer.ts';

const METRIC_STEP = 200;

/**
 * Network configuration version 2, with each NIC matched by its MAC address. With a Machine's `networks`, the default
 * route of an earlier NIC also wins if it comes from DHCP, so that a kubelet takes its address from the first.
 */
export function defaultNetworkConfig(network: Network, networks?: NetworkSpec[]): string {
  const isRanked = Boolean(networks);
  const nics = (network.Interfaces ?? []).map(withDerivedIpv6);
  const nameservers = { addresses: unlessEmpty(network.NameServers), search: unlessEmpty(network.SearchDomains) };

  const ethernets = nics.map((nic, index) => {
    const rank = (gateway: 'Gateway4' | 'Gateway6'): number =>
      nics.slice(0, index).filter((earlier) => isRanked || earlier[gateway]).length;
    const leaseRoutes = isRanked && index > 0 ? { 'route-metric': index * METRIC_STEP } : undefined;
    const routes = [
      defaultRoute('0.0.0.0/0', nic.Gateway4, nic.Address4, rank('Gateway4')),
      defaultRoute('::/0', nic.Gateway6, nic.Address6, rank('Gateway6')),
    ];
    const settings = {
      match: nic.MacAddr ? { macaddress: nic.MacAddr.toLowerCase() } : undefined,
      mtu: (!nic.inheritsMtu && nic.MTU) || undefined,
      dhcp4: nic.DHCPv4 || undefined,
      dhcp6: nic.DHCPv6 || undefined,
      'dhcp4-overrides': nic.DHCPv4 ? leaseRoutes : undefined,
      'dhcp6-overrides': nic.DHCPv6 ? leaseRoutes : undefined,
      'accept-ra': acceptsRouters(nic, networks?.[index]),
      addresses: unlessEmpty([...(nic.Address4 ?? []), ...(nic.Address6 ?? [])]),
      routes: unlessEmpty(routes.filter((route) => route !== undefined)),
      nameservers: nameservers.addresses || nameservers.search ? nameservers : undefined,
    };
    return [nic.Name, settings];
  });
  return toYaml({ network: { version: 2, renderer: 'networkd', ethernets: Object.fromEntries(ethernets) } });
}

function acceptsRouters(nic: NetworkInterface, asked: NetworkSpec | undefined): boolean | undefined {
  // Unless told, networkd stops listening to routers once the node forwards packets.
  if (nic.SLAAC || nic.DHCPv6) return true;
  // Where no IPv6 router answers, older versions of systemd hold up the boot for some 13 s while they ask for one.
  const needsRoute = Boolean(nic.Address6?.length) && !nic.Gateway6;
  return asked?.addresses && !needsRoute ? false : undefined;
}

const unlessEmpty = <T>(list: T[] | null) => (list?.length ? list : undefined);

function defaultRoute(to: string, via: string, addresses: string[] | null, earlierRoutes: number) {
  if (!via) return undefined;
  const gateway = ipaddr.parse(via);
  const subnets = (addresses ?? []).map((address) => ipaddr.parseCIDR(address));
  const offLink = subnets.length > 0 && !subnets.some((subnet) => gateway.match(subnet));
  // The kernel keeps one default route for each metric, so later NICs are fallbacks.
  return { to, via, 'on-link': offLink || undefined, metric: earlierRoutes * METRIC_STEP || undefined };
}

/**
 * `ip6=auto` on a bridge with a /64 of its own gets its EUI-64 address in that network without waiting for a router,
 * as with the Karpenter Proxmox provider. Failing a gateway, the host is the router.
 */
export function withDerivedIpv6(nic: NetworkInterface): NetworkInterface {
  if (!nic.SLAAC || nic.Address6?.length || !nic.MacAddr || !ipaddr.IPv6.isValidCIDR(nic.NodeAddress6)) return nic;
  const [host, prefix] = ipaddr.IPv6.parseCIDR(nic.NodeAddress6);
  if (prefix > 64 || host.range() === 'linkLocal') return nic;

  const [first = 0, ...rest] = Buffer.from(nic.MacAddr.replaceAll(':', ''), 'hex');
  const subnet = ipaddr.IPv6.networkAddressFromCIDR(nic.NodeAddress6).toByteArray().slice(0, 8);
  const address = ipaddr.fromByteArray([...subnet, first ^ 2, ...rest.toSpliced(2, 0, 0xff, 0xfe)]);
  return {
    ...nic,
    SLAAC: false,
    Address6: [`${address}/${prefix}`],
    Gateway6: nic.Gateway6 || nic.NodeGateway6 || host.toString(),
  };
}
