import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parse } from 'yaml';
import { readIso } from '../../sandbox/guest/iso-reader.ts';
import { configureNetwork } from '../../sandbox/guest/network.ts';
import type { BootedVm, GuestFactory } from '../../sandbox/proxmox/guest-port.ts';

export const TOOLS = '/opt/nodeyard-tools';
export const LOGS = process.env.CLUSTER_SUITE_LOGS ?? '';
export const GATEWAY = '10.78.0.1';
export const CIDR = '10.78.0.0/24';

const BRIDGE = 'guests';
const BOOT = fileURLToPath(new URL('guest/boot.sh', import.meta.url));

const ip = (line: string) => execFileSync('ip', line.split(' '), { encoding: 'utf8' });

/** Makes the bridge. It refuses a network namespace from which anything could lead out. */
function openBridge() {
  const links: { ifname: string; flags: string[] }[] = JSON.parse(ip('-json link'));
  if (!LOGS || links.some(({ ifname, flags }) => flags.includes('UP') && !['lo', BRIDGE].includes(ifname))) {
    throw new Error('the cluster suite runs only in namespaces of its own: start it with "npm run test:cluster"');
  }
  if (links.some(({ ifname }) => ifname === BRIDGE)) return;
  ip('link set lo up');
  // Without an address of its own, a bridge takes that of a port, and changes it when the port goes.
  ip(`link add ${BRIDGE} address 02:00:00:00:00:01 up type bridge`);
  ip(`address add ${GATEWAY}/24 dev ${BRIDGE}`);
}

function write(path: string, content: string | Uint8Array, mode = 0o644) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, { mode });
}

/** Does cloud-init's part of a boot, up to the commands, which boot.sh runs. */
function applySeed(disk: string, iso: Uint8Array) {
  const { files } = readIso(iso);
  for (const [name, content] of files) write(join(disk, 'run/cdrom', name), content);
  const { write_files: written, runcmd } = parse(String(files.get('user-data')), { version: '1.1' });
  for (const { path, content, permissions } of written)
    write(join(disk, path), content, Number.parseInt(permissions, 8));
  write(join(disk, 'run/runcmd'), runcmd.join('\n'));
  write(join(disk, 'network-config'), files.get('network-config'));
}

export interface NamespaceGuest {
  name: string;
  vmid: number;
  address: string;
  /** The folder that holds what the guest has written to /etc, /var, /usr and /run. */
  disk: string;
  running(): boolean;
  /** Its console, or the output of one of its programs, over all boots. */
  log(name: string): string;
  holds(address: string): boolean;
  /** Ends it at once and without a word to its peers, unknown to Proxmox. */
  crash(): Promise<void>;
}

let boots = 0;

function boot(vm: BootedVm, seed: Uint8Array) {
  const disk = join('/run/disks', vm.uuid);
  const logs = join(LOGS, `${vm.name}-${vm.vmid}`);
  rmSync(join(disk, 'run'), { recursive: true, force: true });
  mkdirSync(join(disk, 'run/logs'), { recursive: true });
  mkdirSync(logs, { recursive: true });
  applySeed(disk, seed);

  const interfaces = configureNetwork(vm.vmid, vm.nics, readFileSync(join(disk, 'network-config'), 'utf8'));
  const [{ 'ip-address': address, prefix }] = interfaces[1]['ip-addresses'];
  const net = `guest${++boots}`;
  ip(`netns add ${net}`);
  ip(`link add ${net} master ${BRIDGE} up type veth peer eth0 address ${vm.nics[0].mac} netns ${net}`);
  ip(`-n ${net} address add ${address}/${prefix} dev eth0`);
  // A booting machine announces itself. Without that, peers would look for this address at its last owner.
  ip(`netns exec ${net} sysctl -qw net.ipv4.conf.eth0.arp_notify=1`);
  for (const link of ['lo', 'eth0']) ip(`-n ${net} link set ${link} up`);
  ip(`-n ${net} route add default via ${GATEWAY}`);

  const output = openSync(join(logs, 'console.log'), 'a');
  const namespaces = [`--net=/run/netns/${net}`, 'unshare', '--uts', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const init = spawn('nsenter', [...namespaces, BOOT, disk, vm.name, logs], {
    env: { PATH: process.env.PATH, NODE: process.execPath, TOOLS, SYSTEM_UUID: vm.uuid },
    stdio: ['ignore', output, output],
  });
  const exited = once(init, 'exit');
  let running = true;

  const guest: NamespaceGuest = {
    name: vm.name,
    vmid: vm.vmid,
    address,
    disk,
    running: () => running,
    log: (name) => (existsSync(join(logs, `${name}.log`)) ? readFileSync(join(logs, `${name}.log`), 'utf8') : ''),
    holds: (wanted) => running && ip(`-n ${net} -oneline address show to ${wanted}`) !== '',
    async crash() {
      if (running) {
        running = false;
        ip(`link delete ${net}`);
        ip(`netns delete ${net}`);
        init.kill('SIGKILL');
      }
      await exited;
    },
  };
  return { guest, interfaces };
}

/** Guests for the Proxmox simulator that run their seed's commands for real. `beforeStop` sees each that Proxmox stops. */
export function namespaceGuests(beforeStop?: (guest: NamespaceGuest) => Promise<void>) {
  openBridge();
  /** The latest boot of every VM that has ever run, by its UUID. */
  const guests = new Map<string, NamespaceGuest>();
  const seeds = new Map<string, Uint8Array>();
  const unsupported = () => Promise.reject(new Error('the agent of these guests runs no commands'));

  const factory: GuestFactory = (vm) => {
    // Every boot gets the first one's seed, as it would after `cloud-init clean` with the CD still in the drive.
    seeds.set(vm.uuid, seeds.get(vm.uuid) ?? vm.seedIso);
    const { guest, interfaces } = boot(vm, seeds.get(vm.uuid));
    guests.set(vm.uuid, guest);
    return {
      async stop() {
        await beforeStop?.(guest);
        await guest.crash();
      },
      ejectSeed: async () => rmSync(join(guest.disk, 'run/cdrom'), { recursive: true, force: true }),
      agentReady: async () => guest.running(),
      interfaces: async () => interfaces,
      ...{ hostName: unsupported, exec: unsupported, readFile: unsupported, writeFile: unsupported },
    };
  };
  return {
    factory,
    all: () => [...guests.values()],
    running: () => [...guests.values()].filter((each) => each.running()),
  };
}
