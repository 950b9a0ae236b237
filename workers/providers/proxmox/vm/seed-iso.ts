import type { MachineSpec } from '../../../../events/machine.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { joinOfClass } from '../../../../shared/join.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { CloneSource, NicIntent } from '../../../../shared/store/machine-state.ts';
import { writeIso } from '../../../bootstrap/cloud-init/iso.ts';
import type { Network, NetworkInterface } from '../../../bootstrap/go-template/provider-data.ts';
import { needsSeed } from '../../../bootstrap/seed.ts';
import { readClassSecrets } from '../../../secrets.ts';
import { MachineFailure } from '../../errors.ts';
import { isProxmoxError } from '../client/errors.ts';
import { isOlderThan, onStorage } from '../hosts.ts';
import { takesSeed } from '../inheritance.ts';
import { isAdopted } from '../launch-state.ts';
import { isoName } from '../marker.ts';
import { ETHERNET_MTU, withNetworks } from '../networks.ts';
import type { Bridge } from '../region.ts';
import { drivesOf, nicsOf, storageOf, type VmConfig } from '../vm-config.ts';
import { configure } from './configure.ts';
import { newDisks } from './data-disks.ts';
import { VmGoneError } from './locate.ts';
import { finish, type LaunchWork } from './vm-work.ts';
import { deleteVolume } from './volumes.ts';

/** The launch's seed image, or undefined if it is uploaded already or Proxmox's own cloud-init drive will do. */
export async function buildSeedIso(work: LaunchWork, source: CloneSource): Promise<Uint8Array | undefined> {
  const { run, region, vm, deps } = work;
  if (vm.iso?.outcome === 'uploaded') return undefined;
  const { spec } = run.launch;
  const nodeClass = (await deps.store.get('ProxmoxNodeClass', spec.classRef.name))?.resource;
  if (!nodeClass)
    throw new MachineFailure('ClassDeleted', `class "${spec.classRef.name}" was deleted during the launch`);
  const secrets = await readClassSecrets(deps, nodeClass);
  const sources = {
    userData: run.state.userData,
    templates: secrets.templates,
    class: nodeClass.spec,
    classJoin: joinOfClass(nodeClass),
  };
  const isStandby = Boolean(run.state.standby);
  if (!isStandby && !needsSeed(spec, sources)) return undefined;
  const { host, vmid } = vm.cloned ? vm : source;
  const inherited = await (vm.cloned ? region.config(host, vmid) : region.templateConfig(host, vmid));
  const template = withNetworks(inherited, spec.networks);
  // A launch that has begun to upload a seed goes on with it.
  if (!vm.iso && !isStandby && !takesSeed(template, spec, sources)) {
    await work.save({ configuresItself: true });
    return undefined;
  }
  if (!vm.isoStorage) {
    throw new MachineFailure(
      'NoIsoStorage',
      `no storage on ${vm.host} takes the seed ISO. Allow ISO images on one, and let nodeyard see it: "nodeyard doctor" prints the commands.`,
    );
  }
  const network = guestNetwork(template, vm.nics, await region.bridges(vm.host), spec);
  await tellNarrowMtus(work, template, network);
  if (lacksNameServer(network)) {
    const isReadable = (template.citype ?? 'nocloud') === 'nocloud';
    network.NameServers = isReadable ? await region.nameServers(host, vmid) : [];
    if (network.NameServers.length === 0) run.log.warn({}, 'the VM gets no name server: set spec.dns');
  }
  const files = await run.prepareSeed({
    ...secrets,
    platform: 'vm',
    class: vm.class,
    instance: {
      id: String(vm.vmid),
      uuid: vm.uuid,
      providerID: run.status.providerID,
      region: vm.region,
      zone: vm.host,
    },
    network,
    newDisks: await newDisks(work),
  });
  return writeIso(files);
}

/** From Proxmox 9 on, a virtio NIC tells its guest the bridge's MTU. Any other guest would lose its large packets. */
async function tellNarrowMtus({ region, vm }: LaunchWork, template: VmConfig, network: Network): Promise<void> {
  for (const nic of network.Interfaces ?? []) {
    if (!nic.inheritsMtu || !nic.MTU || nic.MTU >= ETHERNET_MTU) continue;
    const model = nicsOf(template).find(({ name }) => name === nic.Name.replace('eth', 'net'))?.model;
    nic.inheritsMtu = model === 'virtio' && !(await isOlderThan(region, vm.host, '9'));
  }
}

/** Uploads the seed under a name that only this launch uses, so that sending it again can only replace it. */
export async function uploadSeedIso(work: LaunchWork, bytes: Uint8Array): Promise<void> {
  const { region, identity, deps } = work;
  const { host, isoStorage = '' } = work.vm;
  await followUpload(work);
  if (work.vm.iso?.outcome === 'uploaded') return;
  const iso = { volid: `${isoStorage}:iso/${isoName(identity)}`, host, at: deps.now() };
  const earlier = work.vm.iso && !work.vm.iso.outcome ? await findIso(work, iso) : undefined;
  if (earlier?.size === bytes.length) return work.save({ iso: { ...iso, outcome: 'uploaded' } });

  await work.intend({ iso });
  try {
    await work.save({ iso: { ...iso, upid: await region.client.upload(host, isoStorage, isoName(identity), bytes) } });
  } catch (error) {
    if (isProxmoxError(error) && error.kind !== 'unknown-outcome')
      await work.save({ iso: { ...iso, outcome: 'failed' } });
    throw error;
  }
  const failure = await followUpload(work);
  if (failure) throw failure;
}

/** Follows the saved upload task, and gives the error that it ended with, if any. */
async function followUpload(work: LaunchWork): Promise<Error | undefined> {
  if (!work.vm.iso?.upid) return undefined;
  const { upid, ...iso } = work.vm.iso;
  try {
    await finish(work, upid);
  } catch (error) {
    if (!isProxmoxError(error) || work.stop.aborted) throw error;
    await work.save({ iso: { ...iso, outcome: error.taskEnded ? 'failed' : undefined } });
    return error;
  }
  await work.save({ iso: { ...iso, outcome: 'uploaded' } });
  return undefined;
}

async function findIso({ region }: LaunchWork, { host, volid }: { host: string; volid: string }) {
  const images = await region.volumes(host, storageOf(volid), { content: 'iso' });
  return images.find((image) => image.volid === volid);
}

/** Ejects the seed, since a VM whose ISO is missing does not start, then deletes it and checks that it is gone. */
export async function removeSeedIso(work: LaunchWork): Promise<Outcome> {
  return (await removeOwnSeed(work)) ?? removeStandbySeed(work);
}

/** The seed of a standby that was taken over is in no drive. With it, the launch lets go of the standby's addresses. */
async function removeStandbySeed(work: LaunchWork): Promise<Outcome> {
  const { standby, warm } = work.vm;
  if (!standby || warm) return undefined;
  const { volid, host } = standby.iso;
  const place = { host, storage: storageOf(volid) };
  const pending = await onStorage(work.region, place, (via) => deleteIso(work, { volid, host: via, at: 0 }));
  if (!pending) await work.save({ standby: undefined });
  return pending;
}

async function removeOwnSeed(work: LaunchWork): Promise<Outcome> {
  await followUpload(work);
  const { iso, cloned } = work.vm;
  // The seed of a VM that was to be adopted is ours only once the VM is.
  if (!iso || (isAdopted(work.vm) && !cloned)) return undefined;
  if (cloned && work.run.launch.removal !== 'destroyed') {
    await configure(work, (config) => {
      const drive = drivesOf(config).find(({ volid }) => volid === iso.volid);
      return drive ? { [drive.slot]: 'none,media=cdrom' } : {};
    }).catch((error: unknown) => {
      if (!(error instanceof VmGoneError)) throw error;
    });
  }
  const place = { host: iso.host, storage: storageOf(iso.volid) };
  const pending = await onStorage(work.region, place, (host) => deleteIso(work, { ...iso, host }));
  if (!pending) await work.save({ iso: undefined });
  return pending;
}

async function deleteIso(work: LaunchWork, iso: NonNullable<LaunchWork['vm']['iso']>): Promise<Outcome> {
  if (iso.outcome === 'uploaded' || (await findIso(work, iso))) {
    await work.intend();
    await deleteVolume(work, iso.host, storageOf(iso.volid), iso.volid);
    if (await findIso(work, iso)) return again(1000, `${iso.volid} is still on ${iso.host}`);
  } else if (!iso.outcome && ageMs(iso.at, work.deps.now()) < work.deps.timeouts.lostCall) {
    return again(500, 'an upload whose reply was lost may still arrive');
  }
  return undefined;
}

/** The network as cloud-init templates see it: the template's NICs, with this launch's MACs and addresses. */
function guestNetwork(template: VmConfig, intents: NicIntent[], bridges: Bridge[], spec: MachineSpec): Network {
  const interfaces = nicsOf(template).flatMap(({ name, options }): NetworkInterface[] => {
    const intent = intents.find((candidate) => candidate.name === name);
    if (!intent) return [];
    const { ip, ip6, gw = '', gw6 = '' } = intent;
    const bridge = bridges.find(({ iface }) => iface === options.bridge);
    // An MTU of 1 means the bridge's. That of a bridge which the host does not list, such as an SDN vnet, is unknown.
    const inheritsMtu = !(Number(options.mtu) > 1);
    const mtu = inheritsMtu ? bridge && (bridge.mtu ?? ETHERNET_MTU) : options.mtu;
    return [
      {
        Name: name.replace('net', 'eth'),
        MacAddr: intent.mac,
        DHCPv4: ip === 'dhcp',
        DHCPv6: ip6 === 'dhcp',
        SLAAC: ip6 === 'auto',
        Address4: ip?.includes('/') ? [ip] : null,
        Address6: ip6?.includes('/') ? [ip6] : null,
        Gateway4: gw,
        Gateway6: gw6,
        MTU: Number(mtu ?? 0),
        inheritsMtu,
        NodeAddress4: bridge?.cidr ?? '',
        NodeAddress6: bridge?.cidr6 ?? '',
        NodeGateway4: bridge?.gateway ?? '',
        NodeGateway6: bridge?.gateway6 ?? '',
      },
    ];
  });
  const words = (text: string | undefined): string[] | null => text?.match(/[^\s,;]+/g) ?? null;
  return {
    Interfaces: interfaces,
    NameServers: spec.dns?.length ? spec.dns : words(template.nameserver),
    SearchDomains: spec.searchDomains?.length ? spec.searchDomains : words(template.searchdomain),
  };
}

/** Without DHCP, nothing else would tell such a guest of one. */
const lacksNameServer = ({ NameServers, Interfaces }: Network): boolean =>
  !NameServers && !Interfaces?.some((nic) => nic.DHCPv4 || nic.DHCPv6);
