import { randomUUID } from 'node:crypto';
import { splitList } from '../validation/formats.ts';
import { parseProperties, printProperties } from '../validation/rules.ts';
import {
  type Drive,
  drivesOf,
  formatSize,
  hasVolume,
  isCdrom,
  isCloudInit,
  isDriveKey,
  isNicKey,
  parseDrive,
  parseNic,
  printNic,
  storageOf,
} from './hardware.ts';
import type { Settings, Vm } from './state.ts';
import { type Actor, changeVm, patchConfig, patched } from './vms.ts';
import { allocateDisk, type DiskRequest, findVolume, freeVolume, loadVolume, pathOf } from './volumes.ts';

const appliedAtOnce =
  /^(name|description|tags|protection|onboot|startup|hotplug|tablet|balloon|shares|cpulimit|cpuunits|template|ci\w+|sshkeys|nameserver|searchdomain|(ipconfig|net|scsi|virtio|usb|unused)\d+)$/;

/** A running VM can change the disc in a CD-ROM drive, but cannot gain or lose an IDE or SATA drive. */
function canApplyNow(vm: Vm, key: string, value: string | null): boolean {
  if (!vm.running) return true;
  const plugs = splitList(vm.config.hotplug ?? '1').some((feature) => feature === 'disk' || feature === '1');
  if (/^(scsi|virtio)\d/.test(key) && !plugs && !(vm.config[key] && value)) return false;
  if (appliedAtOnce.test(key)) return true;
  const values = [vm.config[key], value];
  return isDriveKey(key) && values.every((each) => each && parseDrive(key, each).options.media === 'cdrom');
}

/** The disk that a value such as `local-lvm:32` or `local-lvm:cloudinit` asks for. */
export function requestedDisk({ host, vmid }: Vm, { key, file, options }: Drive): DiskRequest | undefined {
  const size = file.match(/^[^:]+:(cloudinit|\d+(\.\d+)?)$/)?.[1];
  if (size === undefined) return undefined;
  const place = { host, vmid, storage: storageOf(file), format: options.format };
  if (size === 'cloudinit') return { ...place, size };
  if (key === 'efidisk0') return { ...place, size: (options.efitype === '4m' ? 528 : 128) * 2 ** 10 };
  return { ...place, size: key === 'tpmstate0' ? 4 * 2 ** 20 : Number(size) * 2 ** 30 };
}

function importing({ cluster }: Actor, { host }: Vm, volid: string): Pick<DiskRequest, 'size' | 'written' | 'source'> {
  const source = findVolume(cluster, host, volid);
  if (!source) throw new Error(`failed to stat '${pathOf(cluster, host, volid)}'`);
  return { size: source.diskSize ?? source.size, written: source.size, source: volid };
}

async function realizeDrive(actor: Actor, vm: Vm, drive: Drive): Promise<string> {
  if (!hasVolume(drive)) return printProperties(drive.file, drive.options);
  const { 'import-from': importFrom, format: _format, ...options } = drive.options;
  const request = requestedDisk(vm, drive);
  if (request?.size === 'cloudinit') {
    const old = drivesOf(vm.config).find(isCloudInit);
    if (old && old.key !== drive.key) {
      throw new Error(`${drive.key} - cloud-init drive is already attached at '${old.key}'`);
    }
    if (old) await applyValue(actor, vm, drive.key, null);
    return printProperties((await allocateDisk(actor, request)).volid, { ...options, media: 'cdrom' });
  }
  const volume = request
    ? await allocateDisk(actor, { ...request, ...(importFrom && importing(actor, vm, importFrom)) })
    : loadVolume(actor.cluster, vm.host, drive.file);
  return printProperties(volume.volid, { ...options, size: formatSize(volume.size) });
}

export function normalizeTags(tags: string): string {
  return [...new Set(splitList(tags.toLowerCase()))].sort().join(';');
}

/** The value as Proxmox stores it, with new disks allocated; null where nothing is left of it. */
async function realize(actor: Actor, vm: Vm, key: string, value: string): Promise<string | null> {
  if (isDriveKey(key)) return realizeDrive(actor, vm, parseDrive(key, value));
  if (isNicKey(key)) return printNic(parseNic(value));
  if (key === 'vmgenid' && value === '1') return randomUUID();
  return (key === 'tags' ? normalizeTags(value) : value.trimEnd()) || null;
}

/** A replaced cloud-init drive is freed, a replaced disk becomes `unusedN`, and a deleted `unusedN` is freed. */
async function retireDrive(actor: Actor, vm: Vm, old: Drive, force: boolean): Promise<void> {
  const volume = findVolume(actor.cluster, vm.host, old.file);
  if (volume?.vmid !== vm.vmid) return;
  if (force || isCloudInit(old) || old.key.startsWith('unused')) return freeVolume(actor, vm.host, volume);
  let index = 0;
  while (`unused${index}` in vm.config) index += 1;
  patchConfig(actor, vm, { [`unused${index}`]: old.file });
}

async function applyValue(actor: Actor, vm: Vm, key: string, value: string | null, force = false): Promise<void> {
  const old = vm.config[key];
  if (old && isDriveKey(key) && parseDrive(key, old).file !== parseDrive(key, value ?? '').file) {
    await retireDrive(actor, vm, parseDrive(key, old), force);
  }
  patchConfig(actor, vm, { [key]: value });
  const guest = actor.cluster.guests.get(vm.vmid)?.guest;
  if (holdsIso(key, old) && !holdsIso(key, value)) await guest?.ejectSeed?.();
  const disc = value && holdsIso(key, value) ? parseDrive(key, value).file : undefined;
  const bytes = disc && disc !== parseDrive(key, old ?? '').file && findVolume(actor.cluster, vm.host, disc)?.bytes;
  if (bytes) await guest?.insertSeed?.(bytes);
}

function holdsIso(key: string, value: string | null | undefined): boolean {
  const drive = value && isDriveKey(key) ? parseDrive(key, value) : undefined;
  return drive !== undefined && isCdrom(drive) && hasVolume(drive);
}

async function stage(actor: Actor, vm: Vm, key: string, value: string | null, force = false): Promise<void> {
  const { [key]: _superseded, ...pending } = vm.pending;
  vm.pending = pending;
  if (value === (vm.config[key] ?? null)) return;
  if (canApplyNow(vm, key, value)) return applyValue(actor, vm, key, value, force);
  changeVm(actor, vm, 'configure', { pending: { ...pending, [key]: value } });
}

export async function applyPending(actor: Actor, vm: Vm): Promise<void> {
  for (const [key, value] of Object.entries(vm.pending)) await stage(actor, vm, key, value);
}

function bootOrderOf(config: Settings): string[] | undefined {
  return parseProperties(config.boot ?? '', 'legacy').order?.split(';');
}

export interface ConfigChange {
  set: Settings;
  remove?: string[];
  revert?: string[];
  /** Frees a removed disk instead of keeping it as `unusedN`. */
  force?: boolean;
  /** Throws if the caller may not make this change to the tags. Proxmox asks only when it comes to that key. */
  checkTags?(from: string, to: string): void;
}

/** Applies a change key by key, so a failure leaves the earlier keys changed. The caller holds the VM's lock. */
export async function configure(actor: Actor, vm: Vm, change: ConfigChange): Promise<void> {
  const { set, remove = [], revert = [], force } = change;
  const wanted = (): Settings => patched(vm.config, vm.pending);
  const setBootOrder = (order: string[]) => stage(actor, vm, 'boot', order.length ? `order=${order.join(';')}` : null);

  const absent = bootOrderOf(set)?.find((device) => !(set[device] ?? wanted()[device]) || remove.includes(device));
  if (absent) throw new Error(`invalid bootorder: device '${absent}' does not exist`);

  changeVm(actor, vm, 'configure');
  for (const key of revert) delete vm.pending[key];
  for (const key of remove) {
    if (vm.config.protection === '1' && isDriveKey(key) && key in vm.config) {
      throw new Error(`can't remove drive '${key}' - protection mode enabled`);
    }
    if (key === 'tags') change.checkTags?.(vm.config.tags ?? '', '');
    await stage(actor, vm, key, null, force);
    const order = bootOrderOf(wanted());
    if (order?.includes(key)) await setBootOrder(order.filter((device) => device !== key));
  }
  for (const [key, value] of Object.entries(set).sort(([a], [b]) => a.localeCompare(b))) {
    if (key === 'tags') change.checkTags?.(vm.config.tags ?? '', value);
    const isDisc = isDriveKey(key) && isCdrom(parseDrive(key, value));
    await stage(actor, vm, key, await realize(actor, vm, key, value));
    const order = bootOrderOf(wanted());
    if (isDisc && order && !set.boot && !order.includes(key)) await setBootOrder([...order, key]);
  }
}
