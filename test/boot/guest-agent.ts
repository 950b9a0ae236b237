import { setTimeout as sleep } from 'node:timers/promises';
import type { Guest } from '../../sandbox/proxmox/guest-port.ts';
import type { QemuChannel } from './qemu-channel.ts';

/** As long as Proxmox waits. */
const PING_MS = 3000;

const text = (base64 = '') => Buffer.from(base64, 'base64').toString();

/** The calls that Proxmox makes to a real qemu-guest-agent. */
export function guestAgent({ call }: QemuChannel): Omit<Guest, 'stop'> {
  async function withFile<T>(path: string, mode: string, use: (handle: number) => Promise<T>) {
    const handle = await call('guest-file-open', { path, mode });
    return use(handle).finally(() => call('guest-file-close', { handle }));
  }

  return {
    agentReady: () => call('guest-ping', {}, PING_MS).then(Boolean, () => false),
    hostName: async () => (await call('guest-get-host-name'))['host-name'],
    interfaces: () => call('guest-network-get-interfaces'),
    async exec([path, ...arg], input) {
      const data = input && Buffer.from(input).toString('base64');
      const { pid } = await call('guest-exec', { path, arg, 'input-data': data, 'capture-output': true });
      for (;;) {
        const status = await call('guest-exec-status', { pid });
        if (status.exited) {
          return { exitcode: status.exitcode, out: text(status['out-data']), err: text(status['err-data']) };
        }
        await sleep(100);
      }
    },
    writeFile: (path, content) =>
      withFile(path, 'wb', async (handle) => {
        await call('guest-file-write', { handle, 'buf-b64': Buffer.from(content).toString('base64') });
      }),
    readFile: (path) =>
      withFile(path, 'r', async (handle) => {
        const read = await call('guest-file-read', { handle, count: 16 * 2 ** 20 });
        return Buffer.from(read['buf-b64'], 'base64');
      }),
  };
}
