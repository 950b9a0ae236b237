import { GiB, MiB } from '../../events/quantity.ts';
import type { HostReport } from '../store/records.ts';

// What the API and the workers both know of Proxmox hosts: how much room one has, and how a status names it.

export interface Demand {
  cpu: number;
  memory: number;
}

export const demandOf = ({ cpu, memoryMiB }: { cpu: number; memoryMiB: number }): Demand => ({
  cpu,
  memory: memoryMiB * MiB,
});

const inGiB = (bytes: number): string => `${Number((bytes / GiB).toFixed(1))}Gi`;

export const HA_STATES = { maintenance: 'is in HA maintenance', fence: 'is being fenced by HA' };

/** The largest VM that a host could hold if it ran nothing else. */
export const largestVm = ({ cpu, threads = cpu, memory, physicalMemory = memory }: HostReport): Demand => ({
  cpu: Math.min(cpu, threads),
  memory: physicalMemory,
});

/** The host as it is if none of its standbys gives way. */
export const keepingStandbys = (host: HostReport): HostReport => ({ ...host, standbyCpu: 0, standbyMemory: 0 });

/** Why a new VM cannot go on a host, even in place of standbys. `freed` is what the VM that it replaces has there. */
export function shortfall(host: HostReport, demand: Demand, freed: Demand = { cpu: 0, memory: 0 }): string | undefined {
  const { name, online, haState, threads, cpu, memory, physicalMemory } = host;
  const usedCpu = host.usedCpu - (host.standbyCpu ?? 0);
  const usedMemory = host.usedMemory - (host.standbyMemory ?? 0);
  if (haState) return HA_STATES[haState];
  if (online && threads === 0) return `hides its CPUs and memory until nodeyard has Sys.Audit on /nodes/${name}`;
  if (threads && demand.cpu > threads) return `has ${threads} threads, and Proxmox starts no VM with more vCPUs`;
  if (physicalMemory && demand.memory > physicalMemory) return `has only ${inGiB(physicalMemory)} of real memory`;
  const lacks = (added: number, free: number): boolean => added > 0 && added > free;
  if (lacks(demand.memory - freed.memory, memory - usedMemory)) {
    return `has ${inGiB(Math.max(0, memory - usedMemory))} of ${inGiB(memory)} memory free`;
  }
  if (lacks(demand.cpu - freed.cpu, cpu - usedCpu)) return `has ${usedCpu} of its ${cpu} vCPUs given to running guests`;
  return undefined;
}

export interface TemplateZone {
  region: string;
  host: string;
  vmid: number;
}

/** `region/host/vmid`, as the Karpenter provider writes it in a status. */
export const formatZone = ({ region, host, vmid }: TemplateZone): string => `${region}/${host}/${vmid}`;

export function parseZone(text: string): TemplateZone {
  const parts = text.split('/');
  return { region: parts.slice(0, -2).join('/'), host: parts.at(-2) ?? '', vmid: Number(parts.at(-1)) };
}

/** Those of `zones` that lie in a region, or on one host of it. */
export const zonesIn = (zones: string[], region: string, host?: string): string[] =>
  zones.filter((text) => {
    const zone = parseZone(text);
    return zone.region === region && (host ?? zone.host) === zone.host;
  });
