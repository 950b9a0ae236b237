import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseDrive, parseSize } from '../../sandbox/proxmox/cluster/hardware.ts';
import type { BootedVm, GuestFactory } from '../../sandbox/proxmox/guest-port.ts';
import { startProgram } from '../support/programs.ts';
import { guestAgent } from './guest-agent.ts';
import type { Network } from './network.ts';
import { qemuChannel } from './qemu-channel.ts';

export interface QemuOptions {
  /** What image/build.sh made. */
  images: string;
  disk: 'prepared' | 'stock' | 'cluster';
  network: Network;
  /** Gets a folder for each VM, with its disk. */
  folder: string;
  /** Gets each VM's serial console. */
  logs: string;
}

const KERNEL_ARGUMENTS = 'root=/dev/vda rw rootflags=noinit_itable console=ttyS0 net.ifnames=0 mitigations=off';

/** Guests for the Proxmox simulator that really boot, under software emulation. A VM keeps its disk between starts. */
export function qemuGuests(options: QemuOptions): GuestFactory {
  return (vm) => {
    const file = (name: string) => join(options.folder, vm.uuid, name);
    mkdirSync(file(''), { recursive: true });
    if (!existsSync(file('disk.qcow2'))) {
      const size = parseSize(parseDrive('scsi0', vm.config.scsi0).options.size);
      const base = vm.bakedFrom
        ? ['-F', 'qcow2', '-b', join(options.folder, vm.bakedFrom, 'disk.qcow2')]
        : ['-F', 'raw', '-b', join(options.images, `${options.disk}.raw`)];
      execFileSync('qemu-img', ['create', '-f', 'qcow2', ...base, file('disk.qcow2'), String(size)]);
    }
    if (vm.seedIso) writeFileSync(file('seed.iso'), vm.seedIso);

    const taps = vm.nics.map(options.network.addTap);
    const monitor = qemuChannel(file('monitor'));
    const agent = qemuChannel(file('agent'));
    const qemu = startProgram('qemu-system-x86_64', qemuArguments(vm, options, file, taps));
    const started = monitor.call('qmp_capabilities').catch(() => {
      throw new Error(`QEMU did not start: ${qemu.output()}`);
    });
    const command = (name: string, args?: object) => started.then(() => monitor.call(name, args));
    let powerButton: Promise<unknown> | undefined;

    return {
      ...guestAgent(agent),
      ejectSeed: () => command('eject', { id: 'cdrom', force: true }),
      growDisk: (_slot, size) => command('block_resize', { device: 'virtio0', size }),
      async insertSeed(iso) {
        // The file that QEMU has open must not change under it.
        const filename = file(`${randomUUID()}.iso`);
        writeFileSync(filename, iso);
        await command('blockdev-change-medium', { id: 'cdrom', filename, format: 'raw', force: true });
      },
      async shutDown() {
        powerButton ??= command('system_powerdown');
        await powerButton;
        return !qemu.running();
      },
      async stop() {
        await qemu.kill();
        monitor.close();
        agent.close();
        taps.forEach(options.network.removeTap);
      },
    };
  };
}

function qemuArguments(vm: BootedVm, { images, logs }: QemuOptions, file: (name: string) => string, taps: string[]) {
  return [
    ['-accel', 'tcg,thread=multi', '-machine', 'pc', '-cpu', 'max', '-nodefaults', '-display', 'none'],
    ['-uuid', vm.uuid, '-smp', String(vm.cpus), '-m', `${vm.memoryBytes}B`, '-device', 'virtio-rng-pci'],
    ['-kernel', join(images, 'vmlinuz'), '-initrd', join(images, 'initrd'), '-append', KERNEL_ARGUMENTS],
    ['-chardev', `file,id=console,append=on,path=${join(logs, `${vm.name}.log`)}`, '-serial', 'chardev:console'],
    ['-drive', `file=${file('disk.qcow2')},if=virtio,cache=unsafe`],
    ['-drive', `id=seed,if=none,media=cdrom${vm.seedIso ? `,format=raw,file=${file('seed.iso')}` : ''}`],
    ['-device', 'ide-cd,id=cdrom,drive=seed,bus=ide.1'],
    ...vm.nics.flatMap(({ name, mac }, index) => [
      ['-netdev', `tap,id=${name},ifname=${taps[index]},script=no,downscript=no`],
      ['-device', `virtio-net-pci,netdev=${name},mac=${mac},romfile=`],
    ]),
    ['-qmp', `unix:${file('monitor')}`, '-chardev', `socket,id=agent,path=${file('agent')}`],
    ['-device', 'virtio-serial-pci', '-device', 'virtserialport,chardev=agent,name=org.qemu.guest_agent.0'],
  ].flat();
}
