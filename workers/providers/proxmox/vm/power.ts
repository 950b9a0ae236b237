import { formatBytes, MiB, toDiskGiB } from '../../../../events/quantity.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { sizeOf } from '../../../../shared/instance-types.ts';
import { networksEffect } from '../../../../shared/providers/proxmox-effects.ts';
import { demandOf, shortfall } from '../../../../shared/providers/proxmox-hosts.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { PowerRequest } from '../../../../shared/store/machine-state.ts';
import { Held } from '../../errors.ts';
import type { Permit } from '../../provider.ts';
import { hostLoads } from '../capacity.ts';
import { isProxmoxError } from '../client/errors.ts';
import { isOlderThan } from '../hosts.ts';
import { vmSizeStatus } from '../launch-state.ts';
import { networkObjection, withNetworks } from '../networks.ts';
import { makeRoom } from '../placement/give-way.ts';
import { formatNic, hasAgent, nicsOf, type VmConfig } from '../vm-config.ts';
import { configure, growDisk, start } from './configure.ts';
import { ourConfig } from './locate.ts';
import { sizeOptions } from './vm-options.ts';
import { finish, isRunning, type LaunchWork, type VmWork, vmApi, vmPath } from './vm-work.ts';

const SHUTDOWN_SECONDS = 120;
/** For a guest that cannot be told to shut down. It is as long as Linux keeps a write in memory. */
const UNTOLD_SHUTDOWN_SECONDS = 30;
/** The HA manager takes some 20 s to act, and then gives a shutdown its time. */
const ASK_AGAIN_MS = (SHUTDOWN_SECONDS + 60) * 1000;
const POLL_MS = 1000;
const SLOW_POLL_MS = 5000;

/** Cuts the VM's power. Done once the VM is seen to be stopped. */
export const stopVm = (work: VmWork, permit: Permit): Promise<Outcome> =>
  powerOff(work, permit, 'stop', () => vmApi(work).status.stop.$post());

/** Like `stopVm`, but the guest first gets time to shut down. */
export const shutDownVm = (work: VmWork, permit: Permit): Promise<Outcome> =>
  powerOff(work, permit, 'shutdown', async (config) => {
    const timeout = (await reachGuest(work, config)) ? SHUTDOWN_SECONDS : UNTOLD_SHUTDOWN_SECONDS;
    // Those calls take time, in which another worker may have finished the reboot.
    await work.intend();
    return vmApi(work).status.shutdown.$post({ timeout, forceStop: true });
  });

/** Done once the VM is seen to run. */
export const startVm = async (work: LaunchWork): Promise<Outcome> =>
  (await isRunning(work)) ? settled(work) : request(work, 'start', () => start(work));

async function powerOff(
  work: VmWork,
  permit: Permit,
  verb: PowerRequest['verb'],
  send: (config: VmConfig) => Promise<unknown>,
): Promise<Outcome> {
  const isUp = await isRunning(work);
  await permit.use({ isRunning: isUp });
  if (!isUp) return settled(work);
  return request(work, verb, async () => {
    // The gate's last look takes time, in which the VMID may have changed hands.
    const config = await ourConfig(work);
    await work.intend({ cloned: true });
    await finish(work, await send(config));
  });
}

const settled = (work: VmWork): Promise<Outcome> => work.save({ power: undefined }).then(() => undefined);

/** For a guest under HA the task only files a request, so its end says nothing of the VM. */
async function request(work: VmWork, verb: PowerRequest['verb'], perform: () => Promise<void>): Promise<Outcome> {
  const { deps } = work;
  const earlier = work.vm.power;
  const waitedMs = earlier?.verb === verb ? ageMs(earlier.at, deps.now()) : undefined;
  if (waitedMs === undefined || waitedMs > ASK_AGAIN_MS) {
    await perform();
    if ((await isRunning(work)) === (verb === 'start')) return settled(work);
    await work.save({ power: { verb, at: deps.now() } });
  }
  return again(
    (waitedMs ?? 0) < SLOW_POLL_MS ? POLL_MS : SLOW_POLL_MS,
    `waiting for VM ${work.vm.vmid} to ${verb === 'start' ? verb : 'stop'}. If it is under HA, "ha-manager status" on ${work.vm.host} says why it has not.`,
  );
}

/**
 * Whether the guest will learn of a shutdown. Before 8.3.1, Proxmox tells only the agent of a VM that is set up for
 * one, even if none runs there. The power button is then pressed here.
 */
async function reachGuest(work: VmWork, config: VmConfig): Promise<boolean> {
  const { region, vm, deps } = work;
  if (!hasAgent(config) || !(await isOlderThan(region, vm.host, '8.3.1'))) return true;
  const refusal = (path: string, params = {}): Promise<unknown> =>
    region.client.request('POST', `${vmPath(work)}/${path}`, params).then(
      () => undefined,
      (error: unknown) => (isProxmoxError(error, 'failed', 'denied', 'missing') ? error : Promise.reject(error)),
    );
  const unanswered = await refusal('agent/ping');
  // Without the right to ask, the agent may well be there.
  if (!unanswered || isProxmoxError(unanswered, 'denied')) return true;
  // A silent agent takes seconds, so the marker is read again.
  await ourConfig(work);
  await work.intend();
  if (!(await refusal('monitor', { command: 'system_powerdown' }))) return true;
  deps.log.warn(
    { vmid: vm.vmid, host: vm.host },
    `VM ${vm.vmid} cannot be told to shut down, so its power is cut. Install qemu-guest-agent in it, or upgrade Proxmox.`,
  );
  return false;
}

/** The size that the spec now asks for. An adopted VM keeps its own until the spec's changes. */
function wantedSize({ run, deps, vm }: LaunchWork) {
  const [was, is] = [run.launch.spec, run.machine.spec].map((spec) => sizeOf(spec, deps.instanceTypes));
  const changed = is && (was?.cpu !== is.cpu || was.memoryMiB !== is.memoryMiB);
  return changed && !vm.pinning ? is : undefined;
}

/** The networks of the spec, if they differ only in what a NIC is plugged into. */
function wantedNetworks({ run, vm }: LaunchWork) {
  const { networks } = run.machine.spec;
  const effect = networks && networksEffect(vm.nics, run.launch.spec, networks, vm.compared?.links);
  return effect === 'reboot' ? networks : undefined;
}

async function reconnect(work: LaunchWork): Promise<void> {
  const networks = wantedNetworks(work);
  if (!networks) return;
  await work.save({ compared: undefined });
  await configure(work, (config) =>
    Object.fromEntries(nicsOf(withNetworks(config, networks)).map((nic) => [nic.name, formatNic(nic, {})])),
  );
  await work.run.save(({ launch }) => Object.assign(launch.spec, { networks, address: undefined, gateway: undefined }));
}

/** Why the VM could not come back at its new size or on its new networks, if it could not. The answer is final. */
export async function restartObjection(work: LaunchWork): Promise<string | undefined> {
  const { deps, region, vm, run } = work;
  const networks = wantedNetworks(work);
  const unplugged = networks && (await networkObjection(region, vm.host, await ourConfig(work), networks));
  if (unplugged) return `${vm.host}: ${unplugged}. Replace the Machine to move it.`;
  const size = wantedSize(work);
  if (!size) return undefined;
  const inventory = await region.inventory();
  // An offline host reports no memory, which would look like a lack of room.
  const unseen = inventory.hosts.find(({ name }) => name === vm.host)?.unseen;
  if (unseen) throw new Held('Unreachable', unseen);
  const loads = hostLoads(region.name, inventory, await deps.store.view('Machine'), deps);
  const host = loads.find(({ name }) => name === vm.host);
  // A host's HA state keeps new VMs away, and this one is there already.
  const lack = host && shortfall({ ...host, haState: undefined }, demandOf(size), demandOf(run.launch.size));
  if (!lack) return undefined;
  return `${vm.host} has no room for ${size.cpu} vCPUs and ${formatBytes(size.memoryMiB * MiB)}: it ${lack}. Replace the Machine to move it.`;
}

/** Shuts the VM down, and gives it the size that the spec asks for. */
export async function stopAndResize(work: LaunchWork, permit: Permit): Promise<Outcome> {
  const { run } = work;
  await ourConfig(work);
  const stopping = await shutDownVm(work, permit);
  if (stopping) return stopping;
  const size = wantedSize(work);
  const { resources, instanceType } = run.machine.spec;
  const diskGiB = Math.max(work.vm.diskGiB, resources?.disk ? toDiskGiB(resources.disk) : 0);
  if (size) await configure(work, (config) => sizeOptions(config, size));
  await reconnect(work);
  await growDisk(work, diskGiB);
  await work.save({ diskGiB });
  await run.save((draft) => {
    const { launch } = draft;
    if (size) {
      launch.size = { ...size, pods: launch.size.pods };
      launch.spec.instanceType = instanceType;
      launch.spec.resources = { ...launch.spec.resources, cpu: resources?.cpu, memory: resources?.memory };
    }
    Object.assign(draft.status, vmSizeStatus(launch.size, diskGiB));
  });
  return undefined;
}

export async function startAgain(work: LaunchWork): Promise<Outcome> {
  await ourConfig(work);
  const starting = (await makeRoom(work)) ?? (await startVm(work));
  if (!starting) work.region.forgetInventory();
  return starting;
}
