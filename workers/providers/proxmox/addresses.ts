import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { isIpAddress } from '../../../events/address.ts';
import { nicsOf, type VmConfig } from './vm-config.ts';

interface AddressPool {
  cidr: string;
  /** Where to allocate, in order. With no entry of the pool's family, the whole of `cidr`. */
  ranges?: string[];
  exclude?: string[];
}

type Bits = 32 | 128;

interface Address {
  bits: Bits;
  value: bigint;
}

/** Both ends included. */
interface Span {
  bits: Bits;
  first: bigint;
  last: bigint;
}

/**
 * The first free address of a pool, bare and canonical, or undefined when it is full. Entries of `ranges` and `exclude`
 * are addresses, CIDRs or `a-b`.
 */
export type Allocator = (pool: AddressPool) => string | undefined;

/**
 * An allocator for one round of placement. `isUsed` is asked about canonical addresses. None becomes free during a
 * round, so each search resumes where the last one in the same pool ended.
 */
export function addressAllocator(isUsed: (address: string) => boolean): Allocator {
  const resumeAt = new Map<string, bigint>();
  return (pool) => {
    const network = parseCidr(pool.cidr);
    const { bits } = network;
    const spansOf = (entries: string[] = []) => entries.map(parseEntry).filter((span) => span.bits === bits);
    const blocked = spansOf(pool.exclude).filter(({ first, last }) => first <= network.last && network.first <= last);
    const ranges = spansOf(pool.ranges);
    // The first address is the network's (in IPv6, the routers' anycast). Only IPv4 has a broadcast address.
    const lowest = network.first + 1n;
    const highest = bits === 32 ? network.last - 1n : network.last;

    for (const range of ranges.length > 0 ? ranges : [network]) {
      const key = [network, range, ...blocked].map(({ first, last }) => `${first}-${last}`).join();
      let value = resumeAt.get(key) ?? (range.first > lowest ? range.first : lowest);
      while (value <= range.last && value <= highest) {
        const span = blocked.find(({ first, last }) => first <= value && value <= last);
        const address = format({ bits, value });
        if (!span && !isUsed(address)) return address;
        value = (span?.last ?? value) + 1n;
        resumeAt.set(key, value);
      }
    }
    return undefined;
  };
}

/** Gives the first of `addresses` that the pool allows, whoever has it, and only then asks `allocate`. */
export const preferring =
  (addresses: string[], allocate: Allocator): Allocator =>
  (pool) => {
    const { bits } = parseCidr(pool.cidr);
    const spans = (pool.ranges ?? []).map(parseEntry).filter((span) => span.bits === bits);
    const ranges = addresses.filter((address) => {
      const host = parseHost(address);
      const isInside = ({ first, last }: Span): boolean => first <= host.value && host.value <= last;
      return host.bits === bits && (spans.length === 0 || spans.some(isInside));
    });
    return (ranges.length > 0 && addressAllocator(() => false)({ ...pool, ranges })) || allocate(pool);
  };

/** Whether this is a CIDR with no host bits set, which declares a pool. False for `dhcp`, `auto` and single hosts. */
export function isNetworkAddress(cidr: string): boolean {
  const network = readCidr(cidr);
  return network !== undefined && network.value === network.first && network.first !== network.last;
}

/** The one spelling of an address, without any prefix length. */
export function canonicalAddress(addressOrCidr: string): string {
  return format(parseHost(addressOrCidr));
}

/** Whether the address (which may carry a prefix length of its own) lies in the network. */
export function contains(cidr: string, address: string): boolean {
  const network = parseCidr(cidr);
  const { bits, value } = parseHost(address);
  return bits === network.bits && network.first <= value && value <= network.last;
}

/** Whether an address, CIDR or `a-b` range has any address in the network. */
export function overlaps(cidr: string, entry: string): boolean {
  const [network, span] = [parseCidr(cidr), parseEntry(entry)];
  return span.bits === network.bits && span.first <= network.last && network.first <= span.last;
}

/** The network of a host's address, if that is a part of the pool with room for guests. */
export function subnetIn(pool: string, hostCidr: string | undefined): string | undefined {
  const [whole, part] = [parseCidr(pool), readCidr(hostCidr ?? '')];
  if (!part || !hostCidr || !contains(pool, hostCidr)) return undefined;
  const size = part.last - part.first;
  if (size < 3n || size >= whole.last - whole.first) return undefined;
  return `${format({ bits: part.bits, value: part.first })}/${prefixOf(hostCidr)}`;
}

export const prefixOf = (cidr: string): number => Number(cidr.split('/')[1]);

/** The address after the network's own, where routers usually are. */
export function firstHost(cidr: string): string {
  const { bits, first } = parseCidr(cidr);
  return format({ bits, value: first + 1n });
}

/** The bare EUI-64 address of a NIC in an IPv6 network. */
export function slaacAddress(mac: string, cidr: string): string {
  const { bits, first, last } = parseCidr(cidr);
  if (bits !== 128 || last - first < 0xffffn) throw new Error(`"${cidr}" is not an IPv6 network of /112 or larger`);
  if (!/^[0-9a-f]{2}([:-][0-9a-f]{2}){5}$/i.test(mac)) throw new Error(`"${mac}" is not a MAC address`);
  const hex = mac.replace(/[:-]/g, '');
  const interfaceId = BigInt(`0x${hex.slice(0, 6)}fffe${hex.slice(6)}`) ^ (0x02n << 56n);
  return format({ bits, value: first | (interfaceId & (last - first)) });
}

function parseEntry(entry: string): Span {
  const cidr = readCidr(entry);
  if (cidr) return cidr;
  const ends = entry.split('-').map(readAddress);
  const [from, to] = [ends[0], ends.at(-1)];
  if (!from || !to || ends.length > 2) {
    throw new Error(`"${entry}" is not an address, a CIDR or a range such as 192.0.2.10-192.0.2.50`);
  }
  if (from.bits !== to.bits) throw new Error(`the range "${entry}" mixes IPv4 and IPv6. Give each its own range`);
  if (from.value > to.value) throw new Error(`the range "${entry}" runs backwards. Put the lower address first`);
  return { bits: from.bits, first: from.value, last: to.value };
}

function parseCidr(text: string): Span {
  const cidr = readCidr(text);
  if (!cidr) throw new Error(`"${text}" is not a CIDR such as 192.0.2.0/24 or 2001:db8::/64`);
  return cidr;
}

function parseHost(text: string): Address {
  const address = readHost(text);
  if (!address) throw new Error(`"${text}" is not an IP address`);
  return address;
}

function readHost(text: string): Address | undefined {
  return readCidr(text) ?? readAddress(text);
}

function readCidr(text: string): (Span & Address) | undefined {
  const [, host = '', prefix] = /^([^/]+)\/(\d{1,3})$/.exec(text) ?? [];
  const address = readAddress(host);
  if (!address || Number(prefix) > address.bits) return undefined;
  const hostMask = (1n << BigInt(address.bits - Number(prefix))) - 1n;
  return { ...address, first: address.value & ~hostMask, last: address.value | hostMask };
}

function readAddress(text: string): Address | undefined {
  // ipaddr.js alone would read "10.1" and the octal "010.0.0.1" as addresses.
  if (!isIP(text) || text.includes('%')) return undefined;
  const bytes = Buffer.from(ipaddr.parse(text).toByteArray());
  return { bits: bytes.length === 4 ? 32 : 128, value: BigInt(`0x${bytes.toString('hex')}`) };
}

function format({ bits, value }: Address): string {
  const bytes = Buffer.from(value.toString(16).padStart(bits / 4, '0'), 'hex');
  return ipaddr.fromByteArray([...bytes]).toString();
}

/** Whether an address is of use to others than the host or guest that has it. */
export const isReachable = (address: string): boolean =>
  isIpAddress(address) && !['loopback', 'linkLocal'].includes(ipaddr.parse(address).range());

export const isPool = (ip: string | undefined): boolean => Boolean(ip?.includes('/') && isNetworkAddress(ip));

/** A template declares an address pool by giving a NIC the address of a network, such as 192.0.2.0/24. */
export const addressPoolsOf = (template: VmConfig): string[] =>
  nicsOf(template)
    .flatMap(({ ipconfig }) => [ipconfig.ip ?? '', ipconfig.ip6 ?? ''])
    .filter(isPool);

export const staticAddresses = (nics: { ip?: string | undefined; ip6?: string | undefined }[]): string[] =>
  nics
    .flatMap(({ ip, ip6 }) => [ip, ip6])
    .flatMap((ip) => (ip?.includes('/') && !isNetworkAddress(ip) ? canonicalAddress(ip) : []));
