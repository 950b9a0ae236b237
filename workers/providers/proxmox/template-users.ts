import type { ProxmoxNodeClass } from '../../../events/resources.ts';
import { parseZone, type TemplateZone } from '../../../shared/providers/proxmox-hosts.ts';
import type { VmIntent } from '../../../shared/store/machine-state.ts';
import { ignoreMissing, isProxmoxError } from './client/errors.ts';
import { regionNamed, type TemplateDeps } from './deps.ts';
import { markerOf } from './marker.ts';
import { matchesTemplate } from './template/unmanaged.ts';
import { baseVmidOf, drivesOf, storageOf, tagsOf, type VmConfig } from './vm-config.ts';

/** Who still needs a VM template, in words. `config` has just been read, and so is everything else that decides. */
export async function userOf(deps: TemplateDeps, zone: TemplateZone, config: VmConfig): Promise<string | undefined> {
  if (config.template !== '1') return undefined;
  // The Store comes last, so that no slow answer from Proxmox lies between reading it and the removal.
  const clone = await linkedClone(deps, zone, config);
  for (const { resource } of await deps.store.list('ProxmoxNodeClass')) {
    if (await selects(deps, resource, zone, config)) return `class "${resource.metadata.name}" selects it`;
  }
  return (await machineUsing(deps, zone)) ?? (clone && `the linked clone ${clone} builds on it`);
}

/** Who needs the template of the bake with this uid, in words. Its removal deals with a failed read. */
export async function userOfBake(deps: TemplateDeps, vm: VmIntent, uid: string): Promise<string | undefined> {
  const machine = await machineUsing(deps, vm);
  if (machine) return machine;
  try {
    const config = await regionNamed(deps, vm.region).config(vm.host, vm.vmid);
    return markerOf(config.description, vm.vmid)?.uid === uid ? await userOf(deps, vm, config) : undefined;
  } catch (error) {
    if (isProxmoxError(error)) return undefined;
    throw error;
  }
}

/** The Machine that needs a VM template, in words. */
async function machineUsing({ store }: TemplateDeps, zone: TemplateZone): Promise<string | undefined> {
  for (const { resource, private: state } of await store.view('Machine')) {
    const vm = state.launch?.vm;
    if (vm?.region !== zone.region || vm.source?.vmid !== zone.vmid) continue;
    if (vm.source.linked) return `Machine "${resource.metadata.name}" is a linked clone of it`;
    if (!vm.startedAt && resource.status.phase !== 'Warm')
      return `Machine "${resource.metadata.name}" launches from it`;
  }
  return undefined;
}

/** A class's status may lag, so the template object that placement goes by counts too. */
async function selects(
  { store }: TemplateDeps,
  { spec, status }: ProxmoxNodeClass,
  { region, vmid }: TemplateZone,
  config: VmConfig,
): Promise<boolean> {
  const { kind, name } = spec.instanceTemplateRef;
  const template = (await store.get(kind, name))?.resource;
  const allows = (only: string | undefined): boolean => (only ?? region) === region;
  if (template?.kind === 'ProxmoxUnmanagedTemplate' && allows(spec.region) && allows(template.spec.region)) {
    if (matchesTemplate(template.spec, { name: config.name, tags: tagsOf(config.tags) })) return true;
  }
  const zones = [...(status.selectedZones ?? []), ...(template?.status.zones ?? [])].map(parseZone);
  return zones.some((zone) => zone.region === region && zone.vmid === vmid);
}

/** A disk that builds on one of the template's. It may be anybody's, or of a Machine that a restored Store has forgotten. */
async function linkedClone(
  deps: TemplateDeps,
  { region, host, vmid }: TemplateZone,
  config: VmConfig,
): Promise<string | undefined> {
  const bases = drivesOf(config).filter(({ volid }) => volid.includes(`base-${vmid}-`));
  for (const storage of new Set(bases.map(({ volid }) => storageOf(volid)))) {
    const disks = await regionNamed(deps, region).volumes(host, storage, { content: 'images' }).catch(ignoreMissing);
    const clone = disks?.find(({ volid }) => baseVmidOf(volid) === vmid);
    if (clone) return clone.volid;
  }
  return undefined;
}
