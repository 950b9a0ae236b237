import { setTimeout as sleep } from 'node:timers/promises';
import { GiB } from '../../../../events/quantity.ts';
import { sameIdentity } from '../../../../shared/identity.ts';
import type { Progress } from '../../run.ts';
import { isProxmoxError } from '../client/errors.ts';
import { markerOf } from '../marker.ts';
import { refusedTagIn, sparingTags } from '../tags.ts';
import { bootDisk, difference, isCloudInitDrive, type Options, type VmConfig, vmConfig } from '../vm-config.ts';
import { ourConfig } from './locate.ts';
import { finish, type LaunchWork, vmApi, vmPath } from './vm-work.ts';

/** After this many reads of the config, the task's own outcome is waited for. */
const MAX_CONFIG_READS = 6;
const READS_PER_POLL_INTERVAL = 3;

/** Proxmox adds its size to a disc that is put into a drive. */
const withoutSizes = (config: VmConfig): VmConfig =>
  Object.fromEntries(Object.entries(config).map(([key, value]) => [key, value?.replace(/,size=[^,]*/, '')]));

/**
 * A stopped VM's config, if it soon has these options. Proxmox applies them in its task's last write, so the launch
 * need not wait for the next reading of the host's tasks. A read of a config takes the host only 2 to 3 ms.
 */
async function configWith(work: LaunchWork, options: Options): Promise<VmConfig | undefined> {
  // A new cloud-init drive is filled after that write.
  if (Object.values(options).some((volid = '') => isCloudInitDrive({ volid }))) return undefined;
  for (let reads = 0; reads < MAX_CONFIG_READS; reads++) {
    await sleep(work.deps.proxmox.taskPollInterval / READS_PER_POLL_INTERVAL, undefined, { signal: work.stop });
    const current = await vmApi(work)
      .config.$get({ current: true })
      .catch(() => undefined);
    if (!current) return undefined;
    const config = vmConfig.parse(current);
    const isOurs = sameIdentity(markerOf(config.description, work.vm.vmid), work.identity);
    if (isOurs && !difference(withoutSizes(config), options)) return config;
  }
  return undefined;
}

/**
 * Sets options on our VM. The digest makes Proxmox refuse if the VM is no longer the one that was checked. Gives the
 * new config, if that has been read.
 */
export async function configure(
  work: LaunchWork,
  wanted: (config: VmConfig) => Options | Promise<Options>,
  { progress, isStopped }: { progress?: Progress; isStopped?: boolean } = {},
): Promise<VmConfig | undefined> {
  const config = await ourConfig(work);
  const options = sparingTags(config, await wanted(config), work.vm.refusedTags);
  const params = difference(config, options);
  if (!params) return config;
  await work.intend({}, progress);
  try {
    // A task, since a synchronous call that waits for a lock holds one of the host's three API workers.
    const upid = await work.region.client.request('POST', `${vmPath(work)}/config`, params);
    const configured = isStopped ? await configWith(work, options) : undefined;
    if (!configured) await finish(work, upid);
    return configured;
  } catch (error) {
    // Most credentials cannot read the datacenter's tag policy, and a VM works without its tags.
    const { refusedTags = [] } = work.vm;
    const tag = refusedTagIn(error);
    if (!tag || refusedTags.includes(tag)) throw error;
    await work.save({ refusedTags: [...refusedTags, tag].sort() });
    return configure(work, wanted, { progress, isStopped });
  }
}

export const growDisk = (work: LaunchWork, sizeGiB: number, justRead?: VmConfig): Promise<void> =>
  growDrive(work, bootDisk, sizeGiB, justRead);

/** Grows a disk to an absolute size, which is safe to repeat. A larger disk stays as it is. */
export async function growDrive(
  work: LaunchWork,
  find: typeof bootDisk,
  sizeGiB: number,
  justRead?: VmConfig,
): Promise<void> {
  const config = justRead ?? (await ourConfig(work));
  const disk = find(config);
  if (!disk || disk.bytes >= sizeGiB * GiB) return;
  await work.intend();
  const params = { disk: disk.slot, size: `${sizeGiB}G`, digest: config.digest };
  await finish(work, await work.region.client.request('PUT', `${vmPath(work)}/resize`, params));
}

export async function start(work: LaunchWork, progress?: Progress): Promise<void> {
  await ourConfig(work);
  await work.intend({ startedAt: work.deps.now() }, progress);
  try {
    await finish(work, await vmApi(work).status.start.$post());
  } catch (error) {
    // An earlier request, whose reply was lost, got there first.
    if (!isProxmoxError(error) || !/already running/.test(error.reason)) throw error;
  }
  await work.save({ startedAt: work.deps.now() });
}
