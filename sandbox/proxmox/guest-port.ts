import { isIPv6 } from 'node:net';

/** A network card as the VM's config describes it. */
export interface BootedNic {
  /** The config key, such as `net0`. */
  name: string;
  /** In upper case, as Proxmox stores it. */
  mac: string;
  /** The matching `ipconfigN` value, such as `ip=192.0.2.21/24,gw=192.0.2.1`. */
  ipconfig: string | undefined;
}

/** What a guest can know about the machine that it was started on. */
export interface BootedVm {
  vmid: number;
  name: string;
  host: string;
  /** The SMBIOS UUID. */
  uuid: string;
  /** The UUID of the VM that last ran on the disk from which this one was cloned, through however many templates. */
  bakedFrom?: string | undefined;
  cpus: number;
  memoryBytes: number;
  config: Readonly<Record<string, string>>;
  nics: BootedNic[];
  /** The bytes of the uploaded ISO in a CD-ROM drive, if there is one. */
  seedIso: Uint8Array | undefined;
}

/** One entry of the guest agent's `network-get-interfaces`, in the agent's own spelling. */
export interface GuestInterface {
  name: string;
  'hardware-address': string;
  'ip-addresses': { 'ip-address': string; 'ip-address-type': 'ipv4' | 'ipv6'; prefix: number }[];
}

export function guestInterface(name: string, mac: string, cidrs: string[]): GuestInterface {
  const addresses = cidrs.map((cidr): GuestInterface['ip-addresses'][number] => {
    const [address = '', prefix] = cidr.split('/');
    return { 'ip-address': address, 'ip-address-type': isIPv6(address) ? 'ipv6' : 'ipv4', prefix: Number(prefix) };
  });
  return { name, 'hardware-address': mac, 'ip-addresses': addresses };
}

export interface ExecResult {
  exitcode: number;
  out: string;
  err: string;
}

/** The operating system inside a running VM. A rejection reaches the API client as an agent error. */
export interface Guest {
  /** Called once, when the VM stops or the simulator closes. */
  stop(): Promise<void>;
  /** Called again and again during a shutdown, until it says that the system is down. Without it, that takes no time. */
  shutDown?(): Promise<boolean>;
  /** Called when the ISO in the running VM's CD-ROM drive is taken out. */
  ejectSeed?(): Promise<void>;
  /** Called when another ISO is put into the running VM's CD-ROM drive. */
  insertSeed?(iso: Uint8Array): Promise<void>;
  /** Called when a disk of the running VM, such as `scsi0`, has grown. */
  growDisk?(slot: string, bytes: number): Promise<void>;
  agentReady(): Promise<boolean>;
  /** The name that the kernel has now, which need not be the one on the disk. */
  hostName(): Promise<string>;
  interfaces(): Promise<GuestInterface[]>;
  exec(command: string[], input?: string): Promise<ExecResult>;
  writeFile(path: string, content: Uint8Array): Promise<void>;
  readFile(path: string): Promise<Uint8Array>;
}

/** Called at each start of a VM, and for each running VM when the simulator reopens its state file. */
export type GuestFactory = (vm: BootedVm) => Guest;
