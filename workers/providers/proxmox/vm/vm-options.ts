import { isDeepStrictEqual } from 'node:util';
import type { ProxmoxNodeClassSpec } from '../../../../events/proxmox-node-class.ts';
import type { Size } from '../../../../shared/instance-types.ts';
import type { Launch, NicIntent, VmIntent } from '../../../../shared/store/machine-state.ts';
import { formatProperties, parseProperties } from '../client/property-string.ts';
import { hotplugOptions, overrides } from '../inheritance.ts';
import { standbySerial, TAG } from '../marker.ts';
import { withNetworks } from '../networks.ts';
import { pinningOptions } from '../placement/pinning.ts';
import {
  drivesOf,
  formatNic,
  isCloudInitDrive,
  type Nic,
  nicsOf,
  type Options,
  tagsOf,
  type VmConfig,
} from '../vm-config.ts';

const MAX_QUEUES = 64;
const SEED_SLOTS = ['ide2', 'ide0', 'sata0', 'sata1', 'sata2', 'sata3', 'sata4', 'sata5'];

export function sizeOptions(config: VmConfig, size: Size, isPinned = false): Options {
  const balloon = Number(config.balloon ?? 0) > size.memoryMiB ? { balloon: undefined } : {};
  return {
    cores: String(size.cpu),
    sockets: '1',
    vcpus: undefined,
    memory: String(size.memoryMiB),
    ...balloon,
    ...hotplugOptions(config, size.memoryMiB, isPinned),
  };
}

/** The VM's tags with those of the class in place of those that the class had. Tags that people added stay. */
export function tagOptions(config: VmConfig, had: string[], wanted: string[]): Options {
  const ours = [...tagsOf(wanted.join(';')), TAG];
  const dropped = tagsOf(had.join(';'));
  const present = tagsOf(config.tags);
  const tags = [...new Set([...present.filter((tag) => !dropped.includes(tag)), ...ours])].sort();
  return isDeepStrictEqual(tags, present.toSorted()) ? {} : { tags: tags.join(';') };
}

/** A security group does nothing on a NIC whose own switch is off. */
export const firewallSwitch = (nic: Nic, { securityGroups = [] }: ProxmoxNodeClassSpec): Options =>
  securityGroups.some((group) => group.interface === nic.name) ? { firewall: '1' } : {};

function ipconfig({ ip, gw, ip6, gw6 }: NicIntent): string | undefined {
  return formatProperties({ ip, gw, ip6, gw6 }) || undefined;
}

function networkOptions(config: VmConfig, vm: VmIntent, { size, spec }: Launch): Options {
  const inherited = Object.keys(config).filter((key) => spec.networks && /^(?:net|ipconfig)\d+$/.test(key));
  const options: Options = Object.fromEntries(inherited.map((key) => [key, undefined]));
  for (const nic of nicsOf(withNetworks(config, spec.networks))) {
    const intent = vm.nics.find(({ name }) => name === nic.name);
    if (!intent) continue;
    const queues =
      nic.model === 'virtio' && !nic.options.queues ? { queues: String(Math.min(size.cpu, MAX_QUEUES)) } : {};
    options[nic.name] = formatNic({ ...nic, mac: intent.mac }, { ...queues, ...firewallSwitch(nic, vm.class) });
    // With a seed ISO this only tells people, and other installations, which addresses are taken.
    options[nic.name.replace('net', 'ipconfig')] = ipconfig(intent);
  }
  return options;
}

const encoded = (text: string): string => Buffer.from(text).toString('base64');

/** The Proxmox cloud controller manager reads the instance type from the SKU, and matches the UUID to the Node's. */
function smbios(launch: Launch, vm: VmIntent, isStandby: boolean): string {
  const serial = isStandby ? standbySerial(vm.vmid) : encoded(`h=${launch.hostname};i=${vm.vmid}`);
  return formatProperties({ uuid: vm.uuid, base64: true, sku: encoded(launch.size.type.name), serial });
}

/** The seed takes the place of Proxmox's own cloud-init drive, since a guest that sees both reads either. */
function seedOptions(config: VmConfig, launch: Launch, vm: VmIntent): Options {
  const drives = drivesOf(config);
  const builtIn = drives.find(isCloudInitDrive);
  const isOpen = (slot: string): boolean => drives.every((drive) => drive.slot !== slot || drive.volid === 'none');
  const seeded = drives.find(({ volid }) => volid === vm.iso?.volid || volid === vm.standby?.iso.volid);
  const slot = (seeded ?? builtIn)?.slot ?? SEED_SLOTS.find(isOpen);
  if (!slot) throw new Error(`the template has no free drive for the seed. Free one of ${SEED_SLOTS.join(', ')}.`);
  if (vm.iso) {
    const attached = drives.some(({ volid }) => volid === vm.iso?.volid);
    return attached ? {} : { [slot]: formatProperties({ file: vm.iso.volid, media: 'cdrom' }, 'file') };
  }
  const { ssh } = launch.spec;
  const keys = ssh?.authorizedKeys ?? [];
  return {
    ...(builtIn ? {} : { [slot]: `${vm.source?.storage}:cloudinit` }),
    ...(ssh?.user ? { ciuser: ssh.user } : {}),
    // Proxmox wants these percent-encoded once more than the form is.
    ...(keys.length > 0 ? { sshkeys: encodeURIComponent(keys.join('\n')) } : {}),
    // On by default, it upgrades every package before the first boot is over.
    ciupgrade: config.ciupgrade ?? '0',
  };
}

/**
 * Proxmox's own cloud-init drive appends all search domains to a name without a dot, as in `web.a.test b.test`, and
 * gives that to the guest as its FQDN. A name with a dot is taken as it is.
 */
function vmName(config: VmConfig, { hostname, spec }: Launch, vm: VmIntent): string {
  const domains = spec.searchDomains?.length ? spec.searchDomains : (config.searchdomain?.match(/[^\s,;]+/g) ?? []);
  return vm.iso || domains.length < 2 || hostname.includes('.') ? hostname : `${hostname}.${domains[0]}`;
}

/** A template that says nothing of the agent gets it only where our seed installs one, or it alone knows an address. */
function needsAgent(config: VmConfig, { spec }: Launch, vm: VmIntent): boolean {
  if (spec.agentTimeout || spec.staticPods.length > 0) return true;
  return !config.agent && (Boolean(vm.iso) || vm.nics.some(({ ip, ip6 }) => !ip?.includes('/') && !ip6?.includes('/')));
}

/** All that makes a fresh clone this launch's VM. */
export function launchOptions(config: VmConfig, launch: Launch, vm: VmIntent, isStandby = false): Options {
  const { spec, size } = launch;
  const inheritedNuma = Object.keys(config).filter((key) => /^numa\d+$/.test(key));
  const agent = formatProperties({ ...parseProperties(config.agent ?? '', 'enabled'), enabled: true }, 'enabled');
  return {
    name: vmName(config, launch, vm),
    ...Object.fromEntries(inheritedNuma.map((key) => [key, undefined])),
    ...sizeOptions(config, size, Boolean(vm.pinning)),
    ...(vm.pinning && pinningOptions(vm.pinning)),
    ...tagOptions(config, tagsOf(config.tags), vm.class.tags ?? []),
    ...networkOptions(config, vm, launch),
    ...(spec.dns?.length ? { nameserver: spec.dns.join(' ') } : {}),
    ...(spec.searchDomains?.length ? { searchdomain: spec.searchDomains.join(' ') } : {}),
    ...(spec.startOnBoot === undefined ? {} : { onboot: String(Number(spec.startOnBoot)) }),
    ...(needsAgent(config, launch, vm) ? { agent } : {}),
    ...seedOptions(config, launch, vm),
    smbios1: smbios(launch, vm, isStandby),
    ...overrides(config, vm.nics),
  };
}
