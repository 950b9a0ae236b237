import type { BootedVm } from '../guest-port.ts';
import { parseProperties } from '../validation/rules.ts';
import { type Cluster, hostNamed, presentOn } from './cluster.ts';
import { applyPending } from './configure.ts';
import { checkPciDevices } from './devices.ts';
import { cpusOf, drivesOf, hasVolume, isCdrom, isCloudInit, memoryOf, nicsOf } from './hardware.ts';
import type { Settings, Vm } from './state.ts';
import { type Actor, canWrite, changeVm } from './vms.ts';
import { findVolume, loadVolume } from './volumes.ts';

const uuidOf = (config: Settings): string => parseProperties(config.smbios1 ?? '').uuid ?? '';

function describeBoot(cluster: Cluster, { vmid, host, config, bakedFrom }: Vm): BootedVm {
  const discs = drivesOf(config).filter(isCdrom);
  return {
    vmid,
    host,
    name: config.name ?? `vm${vmid}`,
    uuid: uuidOf(config),
    bakedFrom,
    cpus: cpusOf(config),
    memoryBytes: memoryOf(config),
    config: { ...config },
    nics: nicsOf(config).map(({ key, mac = '' }) => ({
      name: key,
      mac,
      ipconfig: config[key.replace('net', 'ipconfig')],
    })),
    seedIso: discs.map((disc) => findVolume(cluster, host, disc.file)?.bytes).find(Boolean),
  };
}

function checkNics(cluster: Cluster, { host, config }: Vm): void {
  for (const { key, model, options } of nicsOf(config)) {
    if (!options.bridge) continue;
    const bridge = cluster.bridges.find((each) => each.name === options.bridge && presentOn(host, each));
    if (!bridge) throw new Error(`bridge '${options.bridge}' does not exist`);
    // An MTU of 1 stands for the bridge's.
    if (model !== 'virtio' || !options.mtu || options.mtu === '1') continue;
    const [mtu, limit] = [Number(options.mtu), bridge.mtu ?? 1500];
    if (mtu < 576) throw new Error(`netdev ${key}: MTU '${mtu}' is smaller than the IP minimum MTU '576'`);
    const advice =
      ' - adjust the MTU for the network device in the VM configuration, while ensuring that the bridge is configured as desired.';
    if (mtu > limit) {
      const problem = `netdev ${key}: MTU '${mtu}' is bigger than the bridge MTU '${limit}'`;
      throw new Error(cluster.release === '8.2' ? problem : problem + advice);
    }
  }
}

/** What a host must have, beside the disks, to start a VM or to take a running one over. */
export function checkHostFits(cluster: Cluster, vm: Vm): void {
  const { cpus } = hostNamed(cluster, vm.host);
  const allCpus = Number(vm.config.cores ?? 1) * Number(vm.config.sockets ?? 1);
  if (allCpus > cpus) throw new Error(`MAX ${cpus} vcpus allowed per VM on this node`);
  checkNics(cluster, vm);
  checkPciDevices(cluster, vm);
}

/** What Proxmox refuses to start a VM with. */
export function checkBootable(cluster: Cluster, vm: Vm): void {
  const { host, config } = vm;
  checkHostFits(cluster, vm);
  for (const drive of drivesOf(config)) {
    if (hasVolume(drive) && !isCloudInit(drive) && !drive.key.startsWith('unused'))
      loadVolume(cluster, host, drive.file);
  }
}

export async function agentAnswers(cluster: Cluster, { vmid, paused }: Vm): Promise<boolean> {
  if (paused || cluster.silentAgents.has(vmid) || cluster.silentAgents.has('all')) return false;
  return (await cluster.guests.get(vmid)?.guest.agentReady()) ?? false;
}

export function bootGuest(cluster: Cluster, vm: Vm): void {
  if (vm.type === 'lxc') return;
  cluster.guests.set(vm.vmid, { guest: cluster.bootGuest(describeBoot(cluster, vm)), commands: new Map() });
}

export function powerOn(actor: Actor, vm: Vm): void {
  bootGuest(actor.cluster, vm);
  const boot = { startedAt: Date.now(), bootCount: vm.bootCount + 1, ranAs: uuidOf(vm.config) };
  changeVm(actor, vm, 'start', { running: true, ...boot });
}

export async function stopGuest(cluster: Cluster, vmid: number): Promise<void> {
  const booted = cluster.guests.get(vmid);
  cluster.guests.delete(vmid);
  await booted?.guest.stop();
}

export async function powerOff(actor: Actor, vm: Vm): Promise<void> {
  if (!vm.running) return;
  changeVm(actor, vm, 'stop', { running: false, paused: undefined });
  await Promise.all([canWrite(actor) && applyPending(actor, vm), stopGuest(actor.cluster, vm.vmid)]);
}

export function setPaused(actor: Actor, vm: Vm, paused: boolean): void {
  if (!vm.running) throw new Error(`VM ${vm.vmid} not running`);
  changeVm(actor, vm, paused ? 'suspend' : 'resume', { paused: paused || undefined });
}
