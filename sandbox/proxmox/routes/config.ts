import { badParameters } from '../api-error.ts';
import { type ConfigChange, configure } from '../cluster/configure.ts';
import { formatSize, isDriveKey, memoryOf, parseDrive, parseSize } from '../cluster/hardware.ts';
import type { Settings } from '../cluster/state.ts';
import { awaitTask, startLockedTask, startVmTask } from '../cluster/tasks.ts';
import { changeVm, checkDigest, checkUnlocked, digestOf, findVm, loadVm, patched, vmLock } from '../cluster/vms.ts';
import { loadVolume, recordVolumeChange } from '../cluster/volumes.ts';
import { demand } from '../http/access.ts';
import { type Call, type Routes, vmPath } from '../http/route.ts';
import { configPrivileges, configRules } from '../validation/config-rules.ts';
import { configId, listOf, splitList, storageId } from '../validation/formats.ts';
import { flag, integer, oneOf, printProperties, type Rules, required } from '../validation/rules.ts';
import { checkConfigValues, demandKey, refuseSkiplock } from './config-checks.ts';
import { demandTags } from './datacenter.ts';

/** The parameters that are config keys. */
export function configValues(params: Settings): Settings {
  return Object.fromEntries(Object.entries(params).filter(([key]) => Object.hasOwn(configRules, key)));
}

function present(key: string, value: string): string | number {
  if (key === 'cipassword') return '**********';
  return configRules[key]?.type ? Number(value) : value;
}

function readConfig(call: Call): unknown {
  const { config, pending } = loadVm(call);
  if (call.params.snapshot) throw new Error(`snapshot '${call.params.snapshot}' does not exist`);
  const shown = call.params.current === '1' ? config : patched(config, pending);
  const values = Object.entries(shown).map(([key, value]) => [key, present(key, value)]);
  return { ...Object.fromEntries(values), digest: digestOf([config, pending]) };
}

function listPending(call: Call): unknown[] {
  const { config, pending } = loadVm(call);
  const rows = Object.keys({ ...config, ...pending }).map((key) => {
    const [value, next] = [config[key], pending[key]];
    return {
      key,
      value: value && present(key, value),
      ...(next === null ? { delete: 1 } : next && { pending: present(key, next) }),
    };
  });
  return [...rows, { key: 'digest', value: digestOf([config, pending]) }];
}

function readChange(call: Call): ConfigChange {
  const set = configValues(call.params);
  const remove = splitList(call.params.delete ?? '');
  const revert = splitList(call.params.revert ?? '');
  refuseSkiplock(call);
  if (Object.keys(set).length + remove.length + revert.length === 0) throw new Error('no options specified');
  const vm = findVm(call.cluster, call.host, call.vmid);
  for (const key of remove) {
    if (key in set) throw badParameters({ delete: `you can't use '-${key}' and -delete ${key}' at the same time` });
    demandKey(call, key, vm?.config[key]);
  }
  checkConfigValues(call, set);
  const { config, pending } = checkUnlocked(loadVm(call));
  const wanted = { ...patched(config, pending), ...set };
  if ((set.memory || set.balloon) && Number(wanted.balloon) * 2 ** 20 > memoryOf(wanted)) {
    throw new Error('balloon value too large (must be smaller than assigned memory)');
  }
  return { set, remove, revert, force: call.params.force === '1', checkTags: (from, to) => demandTags(call, from, to) };
}

async function writeConfig(call: Call, change: ConfigChange, work: () => Promise<void>): Promise<void> {
  await call.cluster.locks.within(vmLock(call), async () => {
    checkDigest(checkUnlocked(loadVm(call)), call.params.digest);
    await work();
    await configure(call, loadVm(call), change);
  });
}

function writeConfigNow(call: Call, change: ConfigChange): Promise<void> {
  return writeConfig(call, change, () => call.cluster.clock.sleep(call.cluster.durations.configWrite));
}

function writeConfigInTask(call: Call): Promise<string | null> {
  const change = readChange(call);
  checkDigest(loadVm(call), call.params.digest);
  const upid = startVmTask(call, 'qmconfig', (task) => {
    const { node: _node, vmid: _vmid, digest: _digest, ...given } = call.params;
    const options = Object.entries(given).map(([key, value]) => `-${key} ${key === 'cipassword' ? '<hidden>' : value}`);
    for (const line of `update VM ${call.vmid}: ${options.sort().join(' ')}`.split('\n')) task.log(line);
    return writeConfig(call, change, () => task.work(call.cluster.durations.qmconfig));
  });
  return awaitTask(call.cluster, upid, call.params.background_delay);
}

function resize(call: Call): string {
  const { cluster, params } = call;
  const { disk = '', size = '' } = params;
  refuseSkiplock(call);
  return startLockedTask(call, 'resize', async (task) => {
    const vm = checkUnlocked(loadVm(call));
    checkDigest(vm, params.digest);
    if (!vm.config[disk]) throw new Error(`disk '${disk}' does not exist`);
    const { file, options } = parseDrive(disk, vm.config[disk]);
    if (options.media === 'cdrom') throw new Error("you can't resize a cdrom");
    const volume = loadVolume(cluster, vm.host, file);
    demand(call, `/storage/${volume.storage}`, 'Datastore.AllocateSpace');
    const wanted = parseSize(size) + (size.startsWith('+') ? volume.size : 0);
    if (wanted < volume.size) throw new Error('shrinking disks is not supported');
    await task.work(cluster.durations.resize);
    if (wanted === volume.size) return;
    recordVolumeChange(call, volume, 'resize');
    volume.size = wanted;
    const resized = printProperties(file, { ...options, size: formatSize(wanted) });
    changeVm(call, vm, 'resize', { config: { ...vm.config, [disk]: resized } });
    await cluster.guests.get(vm.vmid)?.guest.growDisk?.(disk, wanted);
  });
}

const guards: Rules = { digest: { maxLength: 40 }, skiplock: flag };
const writeRules: Rules = {
  ...configRules,
  ...guards,
  delete: listOf(configId),
  revert: listOf(configId),
  force: flag,
};
const disks = Object.keys(configRules).filter((key) => isDriveKey(key) && !key.startsWith('unused'));

export const configRoutes: Routes = {
  [`GET ${vmPath}/config`]: {
    needs: ['/vms/{vmid}', 'VM.Audit'],
    params: { current: flag, snapshot: configId },
    handle: readConfig,
  },
  [`GET ${vmPath}/pending`]: { needs: ['/vms/{vmid}', 'VM.Audit'], handle: listPending },
  [`PUT ${vmPath}/config`]: {
    needs: ['/vms/{vmid}', ...configPrivileges],
    params: writeRules,
    handle: (call) => writeConfigNow(call, readChange(call)),
  },
  [`POST ${vmPath}/config`]: {
    needs: ['/vms/{vmid}', ...configPrivileges],
    params: { ...writeRules, background_delay: integer(1, 30), 'import-working-storage': storageId },
    handle: writeConfigInTask,
  },
  [`PUT ${vmPath}/unlink`]: {
    needs: ['/vms/{vmid}', 'VM.Config.Disk'],
    params: { idlist: required(listOf(configId)), force: flag },
    handle: (call) =>
      writeConfigNow(call, readChange({ ...call, params: { ...call.params, delete: call.params.idlist ?? '' } })),
  },
  [`PUT ${vmPath}/resize`]: {
    needs: ['/vms/{vmid}', 'VM.Config.Disk'],
    params: { ...guards, disk: required(oneOf(...disks)), size: required({ pattern: /^\+?\d+(\.\d+)?[KMGT]?$/ }) },
    handle: resize,
  },
};
