import { randomUUID } from 'node:crypto';
import { messageOf } from '../../../shared/logger.ts';
import { badParameters } from '../api-error.ts';
import { checkClusterLock, checkQuorum, hostNamed } from '../cluster/cluster.ts';
import {
  type Drive,
  drivesOf,
  hasVolume,
  isCdrom,
  isCloudInit,
  isDriveKey,
  nicsOf,
  printNic,
  storageOf,
} from '../cluster/hardware.ts';
import { type Settings, type Vm, type Volume, volumeKey } from '../cluster/state.ts';
import { startTask, TaskAborted, type TaskRun } from '../cluster/tasks.ts';
import {
  changeVm,
  checkUnlocked,
  findVm,
  isTemplate,
  locateVm,
  patchConfig,
  patched,
  registerVm,
  unregisterVm,
  vmLock,
} from '../cluster/vms.ts';
import { allocateDisk, copyFailure, formatOf, freeVolume, loadVolume, storageOn } from '../cluster/volumes.ts';
import { TaskKilled } from '../faults.ts';
import { demand } from '../http/access.ts';
import { type Call, type Routes, vmPath } from '../http/route.ts';
import { configId, dnsName, nodeName, poolId, storageId, vmid } from '../validation/formats.ts';
import { flag, integer, oneOf, parseProperties, printProperties, required, text } from '../validation/rules.ts';
import { demandBridges, demandNewVm } from './config-checks.ts';

interface Plan {
  source: Vm;
  newid: number;
  full: boolean;
  target: string | undefined;
  drives: Drive[];
}

const isCopied = (drive: Drive): boolean => hasVolume(drive) && !isCdrom(drive);
const isAlwaysNew = (drive: Drive): boolean => isCloudInit(drive) || drive.key === 'tpmstate0';

function checkDrive(call: Call, { full, target }: Plan, drive: Drive): void {
  const storage = storageOn(call.cluster, call.host, storageOf(drive.file));
  if (target && !storage.shared) throw new Error(`can't clone VM to node '${target}' (VM uses local storage)`);
  if (!isCopied(drive)) return;
  demand(call, `/storage/${call.params.storage ?? storage.name}`, 'Datastore.AllocateSpace');
  if (!full && !isAlwaysNew(drive) && (storage.type === 'lvm' || !/[:/]base-[^/:]+$/.test(drive.file))) {
    throw new Error(`Linked clone feature is not supported for '${drive.file}' (${drive.key})`);
  }
}

/** Runs in the request, and again in the task. */
function planClone(call: Call): Plan {
  const { cluster, host, params } = call;
  const newid = Number(params.newid);
  demandNewVm(call, newid);
  checkQuorum(cluster);
  const target = params.target === host ? undefined : params.target;
  if (target) hostNamed(cluster, target);
  if (params.storage) {
    const storage = storageOn(cluster, host, params.storage);
    if (!storage.content.includes('images')) {
      throw badParameters({ storage: `storage '${storage.name}' does not support vm images` });
    }
    if (target && !storageOn(cluster, target, storage.name).shared) {
      throw new Error(`can't clone to non-shared storage '${storage.name}'`);
    }
  }
  const source = checkUnlocked(locateVm(call));
  if (params.snapname) throw new Error(`snapshot '${params.snapname}' does not exist`);
  const full = params.full ? params.full === '1' : !isTemplate(source);
  const forFullOnly = ['storage', 'format'].find((name) => name in params);
  if (!full && forFullOnly) throw new Error(`parameter '${forFullOnly}' not allowed for linked clones`);

  const drives = drivesOf(source.config).filter(({ key }) => !key.startsWith('unused'));
  const plan = { source, newid, full, target, drives };
  for (const drive of drives.filter(hasVolume)) checkDrive(call, plan, drive);
  demandBridges(call, source.config);
  if (findVm(cluster, host, newid)) throw new Error(`unable to create VM ${newid}: config file already exists`);
  return plan;
}

/** The config that a clone starts with: its source's, without the drives that have yet to be copied. */
function inheritedConfig({ params }: Call, { source, drives }: Plan): Settings {
  const { config } = source;
  const { uuid: _uuid, ...smbios } = parseProperties(config.smbios1 ?? '');
  return patched(Object.fromEntries(Object.entries(config).filter(([key]) => !isDriveKey(key))), {
    ...Object.fromEntries(drives.filter((drive) => !isCopied(drive)).map(({ key }) => [key, config[key]])),
    ...Object.fromEntries(nicsOf(config).map((nic) => [nic.key, printNic({ ...nic, mac: undefined })])),
    name: params.name ?? `Copy-of-VM-${config.name ?? source.vmid}`,
    description: params.description?.trimEnd() || config.description,
    smbios1: printProperties(`uuid=${randomUUID()}`, smbios),
    vmgenid: config.vmgenid && randomUUID(),
    template: undefined,
    lock: 'clone',
  });
}

function allocateCopy(call: Call, plan: Plan, drive: Drive): Promise<Volume> {
  const place = { host: call.host, vmid: plan.newid, storage: call.params.storage ?? storageOf(drive.file) };
  if (isCloudInit(drive)) return allocateDisk(call, { ...place, size: 'cloudinit' });
  const { volid, size, used } = loadVolume(call.cluster, call.host, drive.file);
  const copy = { written: used, source: volid, format: call.params.format ?? formatOf(volid) };
  const origin = plan.full || isAlwaysNew(drive) ? copy : { base: volid };
  return allocateDisk(call, { ...place, size, ...origin });
}

/** The config is written after each drive, so a disk that is still being copied is in no config. */
async function copyDrives(call: Call, plan: Plan, vm: Vm, task: TaskRun, made: Volume[]): Promise<void> {
  const { durations } = call.cluster;
  const config = inheritedConfig(call, plan);
  const copied = plan.drives.filter(isCopied);
  const disks = copied.filter((drive) => !isAlwaysNew(drive));
  const copyMs = (plan.full ? durations.qmclone : durations.linkedClone) / disks.length;
  await task.work(0, 'early');
  for (const drive of copied) {
    task.log(
      `create ${plan.full || isAlwaysNew(drive) ? 'full' : 'linked'} clone of drive ${drive.key} (${drive.file})`,
    );
    const volume = await allocateCopy(call, plan, drive);
    made.push(volume);
    try {
      await task.work(0, { drive: drive.key });
      if (disks.includes(drive)) {
        await (plan.full ? task.copy(copyMs, volumeKey(volume.host, volume.storage)) : task.work(copyMs));
      }
    } catch (error) {
      if (!(error instanceof TaskAborted && plan.full)) throw error;
      throw new Error(copyFailure(call.cluster, call.host, drive.file, volume.volid, 'interrupted by signal'));
    }
    config[drive.key] = printProperties(
      volume.volid,
      isCloudInit(drive) ? { ...drive.options, size: '4M' } : drive.options,
    );
    changeVm(call, vm, 'configure', { config: { ...config } });
  }
  if (disks.length === 0) await task.work(0);
  patchConfig(call, vm, { description: undefined, ...config, lock: undefined });
}

async function runClone(call: Call, task: TaskRun): Promise<void> {
  const { cluster, host, params } = call;
  const plan = planClone(call);
  if (cluster.vms.has(plan.newid)) {
    throw new Error(
      `close (rename) atomic file '/etc/pve/nodes/${host}/qemu-server/${plan.newid}.conf' failed: File exists`,
    );
  }
  const vm = registerVm(call, {
    vmid: plan.newid,
    host,
    config: { lock: 'clone', description: ' qmclone temporary file' },
    firewall: structuredClone(plan.source.firewall),
    bakedFrom: plan.source.ranAs ?? plan.source.bakedFrom,
  });
  const made: Volume[] = [];
  try {
    await copyDrives(call, plan, vm, task, made);
    if (plan.target) changeVm(call, vm, 'migrate', { host: plan.target });
    await task.work(0, 'late');
    if (params.pool) checkClusterLock(cluster, 'file-user_cfg');
  } catch (error) {
    if (error instanceof TaskKilled) throw error;
    await cluster.clock.sleep(cluster.durations.cloneCleanup);
    for (const volume of made) await freeVolume(call, host, volume).catch((cause) => task.log(messageOf(cause)));
    // The clean-up looks for the config only where it was first written.
    if (vm.host === host) unregisterVm(call, vm);
    throw new Error(`clone failed: ${messageOf(error)}`, { cause: error });
  }
  if (params.pool) changeVm(call, vm, 'pool', { pool: params.pool });
}

function clone(call: Call): string {
  const { cluster, host } = call;
  const { source, newid } = planClone(call);
  const wait = cluster.durations.cloneLockWait;
  const sourceLock = { ...vmLock(call, wait), holders: source.running ? 1 : Number.POSITIVE_INFINITY };
  const newLock = vmLock({ cluster, host, vmid: newid }, wait);
  return startTask(call, { type: 'qmclone', host, id: String(source.vmid), vmid: newid }, (task) =>
    cluster.locks.within(sourceLock, () => cluster.locks.within(newLock, () => runClone(call, task))),
  );
}

export const cloneRoutes: Routes = {
  [`POST ${vmPath}/clone`]: {
    needs: ['/vms/{vmid}', 'VM.Clone'],
    params: {
      newid: required(vmid),
      name: dnsName,
      description: text,
      pool: poolId,
      full: flag,
      storage: storageId,
      format: oneOf('raw', 'qcow2', 'vmdk'),
      target: nodeName,
      snapname: configId,
      bwlimit: integer(0),
    },
    handle: clone,
  },
};
