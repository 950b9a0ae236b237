import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { BootedVm, ExecResult, Guest, GuestFactory, GuestInterface } from '../proxmox/guest-port.ts';
import { runCommand } from './agent-commands.ts';
import { simulatedBakes } from './bakes.ts';
import { bootGuest, type GuestStatus, type RunningGuest } from './boot-guest.ts';
import { HOSTNAME_FILE, NETWORK_FILE, type SeedFiles } from './cloud-init.ts';
import { createFileSystem, type FileSystem } from './file-system.ts';
import { readIso } from './iso-reader.ts';
import { configureNetwork } from './network.ts';
import type { GuestCluster } from './tls-bootstrap.ts';

export interface SimulatedGuestOptions {
  /** Without one, guests boot and join nothing. */
  cluster?: GuestCluster;
  bootMs?: number;
  heartbeatMs?: number;
  /** Asked at each boot. Without DHCP a guest has only its static addresses. */
  hasDhcp?(): boolean;
  /** Keeps the guests' disks here, so that their Nodes come back after the sandbox restarts. */
  diskFolder?: string;
  /** The version of the kubelet that a VM's image brings. A seed installs none over it. */
  imageKubelet?(vm: BootedVm): string | undefined;
  /** Called at each start, before the guest has touched its disk. */
  onBoot?(vm: BootedVm, guest: RunningGuest): void;
  /** The place to learn why a guest does not join. */
  onStatus?(vm: BootedVm, status: GuestStatus): void;
}

/** A seed with this file makes the guest wait for another, under this hostname. */
const STANDBY_FILE = 'standby';
const STANDBY_HOSTNAME = 'nodeyard-standby';

/** Guests for the Proxmox simulator that do what their seed ISO says, and nothing else. */
export function simulatedGuests(options: SimulatedGuestOptions = {}): GuestFactory {
  const diskOf = persistentDisks(options.diskFolder);
  const bakes = simulatedBakes();

  return (vm): Guest => {
    let interfaces: GuestInterface[] = [];
    function bringUpNetwork(disk: FileSystem): string[] {
      interfaces = configureNetwork(vm.vmid, vm.nics, disk.text(NETWORK_FILE), options.hasDhcp?.());
      const cards = interfaces.filter(({ name }) => name !== 'lo');
      return cards.flatMap((card) => card['ip-addresses'].map((address) => address['ip-address']));
    }

    const bakedName = bakes.run(vm, seedIn(vm.seedIso));
    let isStandby = false;
    function boot(files: SeedFiles | undefined, bootMs: number | undefined): RunningGuest {
      isStandby = Boolean(files?.has(STANDBY_FILE));
      const booted = bootGuest({
        files,
        hostname: vm.name,
        cpus: vm.cpus,
        memoryBytes: vm.memoryBytes,
        systemUUID: vm.uuid,
        kubeletVersion: bakes.kubeletOf(vm) ?? options.imageKubelet?.(vm),
        addresses: bringUpNetwork,
        disk: diskOf(vm),
        cluster: options.cluster,
        bootMs,
        heartbeatMs: options.heartbeatMs,
        onStatus: (status) => options.onStatus?.(vm, status),
      });
      options.onBoot?.(vm, booted);
      return booted;
    }
    let guest = boot(seedIn(vm.seedIso), options.bootMs);
    const isWaiting = (): boolean => isStandby && guest.status().state === 'idle';

    return {
      stop: () => guest.stop(),
      async insertSeed(iso) {
        // Only a standby looks at its drive again. It has booted, so it applies the seed at once.
        const files = isWaiting() ? seedIn(iso) : undefined;
        if (files) guest = boot(files, 0);
      },
      agentReady: async () => !['booting', 'stopped'].includes(guest.status().state),
      hostName: async () =>
        isWaiting() ? STANDBY_HOSTNAME : (bakedName ?? guest.disk.text(HOSTNAME_FILE)?.trim() ?? vm.name),
      interfaces: async () => interfaces,
      async exec(words, input) {
        const command = words[0] === 'env' ? words.slice(1) : words;
        if (command[0] === 'curl') return curl(command.at(-1) ?? '', options.cluster);
        return runCommand(guest.disk, command, input);
      },
      readFile: async (path) => guest.disk.read(path),
      async writeFile(path, content) {
        // The real agent opens the file, which empties it, and writes in a second call.
        guest.disk.write(path, '');
        await Promise.resolve();
        guest.disk.write(path, content);
      },
    };
  };
}

/** It connects to nothing. The guests' cluster counts as within reach, and no other address does. */
function curl(url: string, cluster: GuestCluster | undefined): ExecResult {
  const { origin, hostname, port } = new URL(url);
  if (cluster && origin === new URL(cluster.server).origin) return { exitcode: 0, out: '', err: '' };
  const err = `curl: (7) Failed to connect to ${hostname} port ${port} after 0 ms: Couldn't connect to server\n`;
  return { exitcode: 7, out: '', err };
}

/** To cloud-init, a disc that is unreadable or has another label is no seed at all. */
function seedIn(iso: Uint8Array | undefined): SeedFiles | undefined {
  if (!iso) return undefined;
  try {
    const { label, files } = readIso(iso);
    return label === 'cidata' || label === 'CIDATA' ? files : undefined;
  } catch {
    return undefined;
  }
}

type SavedEntry = { path: string; mode: number; base64?: string };

/** Gives each VM the same disk at every start. With a folder, the disks outlive this process too. */
function persistentDisks(folder?: string): (vm: BootedVm) => FileSystem {
  const disks = new Map<string, FileSystem>();
  return (vm) => {
    // A VMID and even a UUID may be used again, but every clone gets a new generation id and new MACs.
    const identity = [vm.vmid, vm.uuid, vm.config.vmgenid, vm.nics[0]?.mac].join();
    const key = `${vm.vmid}-${createHash('sha256').update(identity).digest('hex').slice(0, 12)}`;
    const disk = disks.get(key) ?? (folder ? savedDisk(folder, key) : createFileSystem());
    disks.set(key, disk);
    return disk;
  };
}

function savedDisk(folder: string, key: string): FileSystem {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const file = join(folder, `${key}.json`);
  const saved: SavedEntry[] | undefined = existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : undefined;
  const disk = createFileSystem(
    saved?.map(({ path, mode, base64 }) => [
      path,
      { mode, content: base64 === undefined ? undefined : Buffer.from(base64, 'base64') },
    ]),
  );

  let dirty = false;
  function save() {
    dirty = false;
    const entries = [...disk.snapshot()].map(
      ([path, { mode, content }]): SavedEntry => ({ path, mode, base64: content?.toString('base64') }),
    );
    writeFileSync(`${file}.new`, JSON.stringify(entries), { mode: 0o600 });
    renameSync(`${file}.new`, file);
  }
  disk.observe(() => {
    // One write for all that cloud-init does, so that a crash never leaves a seed half applied.
    if (!dirty) queueMicrotask(save);
    dirty = true;
  });
  return disk;
}
