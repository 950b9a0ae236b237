import { type BootedNic, type BootedVm, type Guest, type GuestInterface, guestInterface } from '../guest-port.ts';

function interfaceOf(vmid: number, nic: BootedNic, index: number): GuestInterface {
  const leased = `192.0.2.${100 + (vmid % 150)}/24`;
  const cidr = nic.ipconfig?.match(/\bip=([\d.]+\/\d+)/)?.[1] ?? leased;
  return guestInterface(`eth${index}`, nic.mac.toLowerCase(), [cidr]);
}

const loopback = guestInterface('lo', '00:00:00:00:00:00', ['127.0.0.1/8']);

/** A guest that only answers the agent: it keeps files in memory and runs no program. */
export function builtInGuest(vm: BootedVm): Guest {
  const files = new Map<string, Uint8Array>();
  const interfaces = [loopback, ...vm.nics.map((nic, index) => interfaceOf(vm.vmid, nic, index))];
  return {
    stop: async () => {},
    agentReady: async () => true,
    hostName: async () => vm.name,
    interfaces: async () => interfaces,
    exec: async ([program]) => ({ exitcode: 127, out: '', err: `${program}: this simulated guest runs no programs\n` }),
    writeFile: async (path, content) => void files.set(path, content),
    async readFile(path) {
      const content = files.get(path);
      if (!content) throw new Error(`failed to open file '${path}' (mode: 'r'): No such file or directory`);
      return content;
    },
  };
}
