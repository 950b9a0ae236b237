// A standby has booted, so it serves only a Machine that ends up on it as it would after a cold launch.

import { isDeepStrictEqual } from 'node:util';
import type { ClassOptions } from '../../../../events/class-options.ts';
import { type MachineSpec, machineSpec } from '../../../../events/machine.ts';
import type { ProxmoxNodeClassSpec } from '../../../../events/proxmox-node-class.ts';
import { GiB } from '../../../../events/quantity.ts';
import { type InstanceType, type Size, sizeOf } from '../../../../shared/instance-types.ts';
import type { InstallSettings } from '../../../bootstrap/cloud-init/install.ts';
import { credentialsIn } from '../../../bootstrap/cloud-init/install.ts';
import { keysOfCloudConfig, UserText } from '../../../bootstrap/cloud-init/merge.ts';
import { given } from '../../../bootstrap/cloud-init/seed-input.ts';
import { resources } from '../../../bootstrap/template-data.ts';
import { diskGiBOf } from '../capacity.ts';
import { withNetworks } from '../networks.ts';
import type { ProxmoxSettings } from '../settings.ts';
import { bootDisk, hasAgent, nicsOf, type VmConfig } from '../vm-config.ts';

export interface Misfit {
  reason: string;
  message: string;
}

/** A warm VM that started with its host would run unseeded, or be a standby that nobody has watched. */
export const warmSpec = (className: string, size?: ClassOptions['warmSize']): MachineSpec =>
  machineSpec.parse({ classRef: { name: className }, startOnBoot: false, ...size });

interface ClassFacts {
  /** That of its standbys. */
  spec: MachineSpec;
  /** The VM templates that it clones. */
  images: VmConfig[];
  /** Its cloud-init templates. */
  templates: Record<string, string>;
  /** Whether it bakes. */
  bake: boolean;
  install: InstallSettings;
  instanceTypes: InstanceType[];
  proxmox: Pick<ProxmoxSettings, 'nodePolicy'>;
}

/** Why no standby of a class could serve any Machine, if so. */
export function classMisfit(facts: ClassFacts): Misfit | undefined {
  const { spec, images, templates, bake, install, instanceTypes, proxmox } = facts;
  const size = sizeOf(spec, instanceTypes);
  if (!size) {
    const message = `there is no instance type "${spec.instanceType}". Correct nodeyard.dev/warm-size`;
    return { reason: 'UnknownInstanceType', message };
  }
  const { Hugepages1Gi, Hugepages2Mi } = resources(size);
  if (Hugepages1Gi + Hugepages2Mi > 0) {
    const message = `${size.type.name} has huge pages, which a guest that has been running may be unable to reserve`;
    return { reason: 'HugePages', message };
  }
  if (proxmox.nodePolicy === 'static') {
    return { reason: 'PinnedCpus', message: 'proxmox.nodePolicy is static, so a standby would hold pinned CPUs' };
  }
  if (images.some((image) => Object.keys(image).some((key) => key.startsWith('hostpci')))) {
    return { reason: 'PciDevice', message: 'its template has a PCI device, which a standby would hold' };
  }
  if (images.some((image) => image.agent && !hasAgent(image))) {
    return { reason: 'NoAgent', message: 'its template turns off the guest agent, through which a standby reports' };
  }
  if (!bake && credentialsIn(install).length > 0) {
    const message = 'a URL under "install" has a password, which a standby would hold. Set nodeyard.dev/bake: "true"';
    return { reason: 'MirrorPassword', message };
  }
  return templatesMisfit(templates);
}

export const templatesMisfit = (templates: Record<string, string>): Misfit | undefined =>
  Object.values(templates).some(given)
    ? { reason: 'ClassTemplates', message: 'the class has cloud-init templates, which are written for a first boot' }
    : undefined;

/** These do the same whether or not the system has booted and containerd runs. */
const LOGIN_KEYS = ['users', 'groups', 'ssh_authorized_keys', 'ssh_pwauth', 'password', 'chpasswd', 'disable_root'];

function userDataMisfit(userData: string | undefined): Misfit | undefined {
  const text = given(userData);
  const keys = text ? keysOfCloudConfig(new UserText('spec.userData', text)) : [];
  if (keys?.every((key) => LOGIN_KEYS.includes(key))) return undefined;
  // The user-data is write-only, so not even its keys are named.
  return { reason: 'UserData', message: 'its userData does more than set up logins, and is written for a first boot' };
}

/** What rules out every standby for a Machine, if anything does. */
export function machineMisfit(
  spec: MachineSpec,
  { userData, isControlPlane }: { userData?: string | undefined; isControlPlane?: boolean },
): Misfit | undefined {
  if (isControlPlane) return { reason: 'ControlPlane', message: 'it is a control-plane node' };
  if (spec.vmid) return { reason: 'Vmid', message: 'it names its own VMID' };
  if (spec.disks?.length) {
    return { reason: 'DataDisks', message: 'it has data disks, which have to be there before anything starts' };
  }
  const ofUserData = userDataMisfit(userData);
  if (ofUserData || (spec.cluster && spec.join !== 'none')) return ofUserData;
  return { reason: 'Join', message: 'nodeyard does not join it to a cluster' };
}

interface Hardware {
  size: Size;
  diskGiB: number;
}

export const hardwareOf = (spec: MachineSpec, nodeClass: ProxmoxNodeClassSpec, size: Size): Hardware => ({
  size,
  diskGiB: diskGiBOf(spec, nodeClass, size),
});

const linksOf = (config: VmConfig) => nicsOf(config).map(({ name, model, options }) => ({ name, model, options }));

/** What a Machine needs that Proxmox gives no running VM, if anything. A boot disk can grow. */
export function hardwareMisfit(
  wanted: Hardware & Pick<MachineSpec, 'networks'>,
  standby: Hardware,
  image: VmConfig,
): Misfit | undefined {
  // The type's name is in the SMBIOS data, from which Proxmox's cloud controller labels the Node.
  const [asked, had] = [wanted, standby].map(({ size }) => `${size.type.name}/${size.cpu}/${size.memoryMiB}`);
  if (asked !== had) {
    const message = `it is a ${wanted.size.type.name}, and the standbys are ${standby.size.type.name} (nodeyard.dev/warm-size)`;
    return { reason: 'Size', message };
  }
  if (standby.diskGiB * GiB > Math.max(wanted.diskGiB * GiB, bootDisk(image)?.bytes ?? 0)) {
    const message = `it asks for a boot disk of ${wanted.diskGiB}Gi, and a standby's ${standby.diskGiB}Gi cannot shrink`;
    return { reason: 'BootDisk', message };
  }
  if (isDeepStrictEqual(linksOf(withNetworks(image, wanted.networks)), linksOf(image))) return undefined;
  return { reason: 'Networks', message: "its networks ask for other NICs than the template's" };
}
