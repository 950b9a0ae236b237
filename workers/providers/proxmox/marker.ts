import { createHash } from 'node:crypto';
import type { Identity } from '../../../shared/identity.ts';
import { parseProperties } from './client/property-string.ts';
import { uuidOf, type VmConfig } from './vm-config.ts';

const NOTE = 'Managed by nodeyard. Without the next line it will no longer change or remove this VM.';
const MARKER = /^nodeyard installation=(\w+) machine=([\w-]+) launch=(\w+) vmid=(\d+)[ \t\r]*$/gm;
const ISO_NAME = /\/nodeyard-(\w+)-([\w-]+)-(\w+)\.iso$/;

/** Every VM that nodeyard makes has this tag. Only the marker proves whose a VM is. */
export const TAG = 'nodeyard';

export const markerLine = ({ installation, uid, launch }: Identity, vmid: number): string =>
  `nodeyard installation=${installation} machine=${uid} launch=${launch} vmid=${vmid}`;

/** Whose a VM is. A clone inherits the description, so a marker counts only on the VMID that it names. */
export function markerOf(description: string | undefined, vmid: number): Identity | undefined {
  const match = [...(description ?? '').matchAll(MARKER)].find((found) => Number(found[4]) === vmid);
  const [, installation, uid, launch] = match ?? [];
  return installation && uid && launch ? { installation, uid, launch } : undefined;
}

export const withoutMarker = (description = ''): string => description.replace(MARKER, '').replaceAll(NOTE, '').trim();

/** A description with our marker below whatever else it says. */
export const withMarker = (description: string | undefined, identity: Identity, vmid: number): string =>
  [withoutMarker(description), `${NOTE}\n${markerLine(identity, vmid)}`].filter(Boolean).join('\n\n');

export const isoName = ({ installation, uid, launch }: Identity): string =>
  `nodeyard-${installation}-${uid}-${launch}.iso`;

export function isoOwner(volid: string): Identity | undefined {
  const [, installation, uid, launch] = ISO_NAME.exec(volid) ?? [];
  return installation && uid && launch ? { installation, uid, launch } : undefined;
}

const digest = ({ uid, launch }: Identity, purpose: string): string =>
  createHash('sha256').update(`${uid}/${launch}/${purpose}`).digest('hex');

/** The SMBIOS UUID of a launch. Like its MACs it is known before the clone, so the seed is uploaded meanwhile. */
export function launchUuid(identity: Identity): string {
  return digest(identity, 'uuid').replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, '$1-$2-4$3-8$4-$5');
}

/** A running VM's SMBIOS serial cannot change, so a standby's has no name. */
export const standbySerial = (vmid: number): string => Buffer.from(`i=${vmid}`).toString('base64');

/** Whether a launch has made more of a VM than a bare clone. One that was a standby keeps the standby's UUID. */
export const wasConfigured = (config: VmConfig, owner: Identity, vmid: number): boolean =>
  uuidOf(config) === launchUuid(owner) || parseProperties(config.smbios1 ?? '').serial === standbySerial(vmid);

/** A locally administered MAC. Proxmox's own prefix leaves 24 bits, in which a few thousand VMs would collide. */
export function launchMac(identity: Identity, nic: string): string {
  return `02${digest(identity, nic).slice(0, 10)}`.toUpperCase().replace(/(..)(?=.)/g, '$1:');
}
