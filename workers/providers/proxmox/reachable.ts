import ipaddr from 'ipaddr.js';

/** Whether an address is of use to others than the host or guest that has it. */
export const isReachable = (address: string): boolean =>
  ipaddr.isValid(address) && !['loopback', 'linkLocal'].includes(ipaddr.parse(address).range());
