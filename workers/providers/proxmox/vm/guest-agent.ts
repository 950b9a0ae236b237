import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { monotonicNow } from '../../../../shared/clock.ts';
import { isReachable } from '../addresses.ts';
import { isProxmoxError } from '../client/errors.ts';
import { DOCTOR } from '../hosts.ts';
import { type LaunchWork, vmPath } from './vm-work.ts';

/** What can be done inside a running VM. Each call may throw, and may then have taken effect or not. */
export type GuestAgent = ReturnType<typeof guestAgentOf>;

/** Whether Proxmox says that the agent is turned off, does not run or did not answer. An "Agent error" is an answer. */
export const isSilence = (error: unknown): boolean =>
  isProxmoxError(error) && /guest agent|command 'guest-/i.test(error.reason) && !error.reason.includes('Agent error');

export const MAY_NOT_ASK = `nodeyard may not ask its guest agent. Grant VM.GuestAgent.Audit, or VM.Monitor on Proxmox 8: ${DOCTOR}`;

/** As base64 in a form, this stays well below both the agent's 61,440 characters and a request's 64 KiB. */
const PIECE_BYTES = 15 * 1024;
const COMMAND_MS = 30_000;

const agentInterfaces = z.object({
  result: z.array(
    z.object({
      'hardware-address': z.string().default(''),
      'ip-addresses': z.array(z.object({ 'ip-address': z.ipv4().or(z.ipv6()).catch('::1') })).default([]),
    }),
  ),
});

/** Proxmox hands on each byte of a file or an output as one character. */
const bytes = z
  .string()
  .default('')
  .transform((text) => Buffer.from(text, 'latin1'));

const agentHostName = z.object({ result: z.object({ 'host-name': z.string() }) });
const started = z.object({ pid: z.coerce.number() });
const commandStatus = z.object({
  exited: z.coerce.boolean(),
  exitcode: z.coerce.number().optional(),
  'out-data': bytes,
  'err-data': bytes,
});
const fileContent = z.object({ content: bytes, truncated: z.coerce.boolean().default(false) });

type Params = Record<string, string | string[] | number | boolean>;

/** Each call goes through `inTurn`, for a caller that does not hold a turn with the host's agents already. */
export function guestAgentOf(work: LaunchWork, inTurn = (call: () => Promise<unknown>): Promise<unknown> => call()) {
  const { region, stop } = work;
  const call = (method: 'GET' | 'POST', name: string, params?: Params) =>
    inTurn(() => region.client.request(method, `${vmPath(work)}/agent/${name}`, params));

  /** Those on the VM's own NICs; those of a network plug-in are left out. */
  async function addresses(): Promise<string[]> {
    const { result } = agentInterfaces.parse(await call('GET', 'network-get-interfaces'));
    return work.vm.nics
      .flatMap(({ mac }) => result.filter((nic) => nic['hardware-address'].toUpperCase() === mac.toUpperCase()))
      .flatMap((nic) => nic['ip-addresses'].map((entry) => entry['ip-address']))
      .filter(isReachable);
  }

  /** The name that its kernel has now. By setting that, a guest can signal to credentials that may only audit it. */
  async function hostName(): Promise<string> {
    return agentHostName.parse(await call('GET', 'get-host-name')).result['host-name'];
  }

  /** Runs a program without a shell. One that a signal has ended has no exit code. */
  async function exec(...command: string[]): Promise<{ exitcode: number | undefined; out: Buffer; err: string }> {
    const { pid } = started.parse(await call('POST', 'exec', { command }));
    const deadline = monotonicNow() + COMMAND_MS;
    for (let pauseMs = 10; monotonicNow() < deadline; pauseMs = Math.min(pauseMs * 2, 1000)) {
      // The agent reports a command's end only once.
      const status = commandStatus.parse(await call('GET', 'exec-status', { pid }));
      if (status.exited) return { exitcode: status.exitcode, out: status['out-data'], err: String(status['err-data']) };
      await sleep(pauseMs, undefined, { signal: stop });
    }
    throw new Error(`"${command[0]}" did not end within ${COMMAND_MS / 1000} s`);
  }

  /** Gives what a program printed, and throws if it fails. */
  async function run(...command: string[]): Promise<string> {
    const { exitcode, out, err } = await exec(...command);
    if (exitcode !== 0) throw new Error(`"${command[0]}" failed: ${err.trim().slice(0, 300)}`);
    return out.toString();
  }

  /** A whole file, or undefined if there is none. Proxmox 8 and 9.0 cannot read a part of one. */
  async function read(file: string): Promise<Buffer | undefined> {
    try {
      const { content, truncated } = fileContent.parse(await call('GET', 'file-read', { file }));
      if (truncated) throw new Error(`${file} is larger than the 16 MiB that Proxmox reads`);
      return content;
    } catch (error) {
      if (!isProxmoxError(error) || !error.reason.includes('No such file')) throw error;
      return undefined;
    }
  }

  /** Not atomic, and the agent makes a new file writable for all: use it only inside a private folder. */
  async function write(path: string, content: string): Promise<void> {
    const whole = Buffer.from(content);
    for (let at = 0; at < whole.length; at += PIECE_BYTES) {
      const file = at === 0 ? path : `${path}.piece`;
      // Proxmox's own encoding fails on text beyond Latin-1.
      const piece = whole.subarray(at, at + PIECE_BYTES).toString('base64');
      await call('POST', 'file-write', { file, content: piece, encode: false });
      if (at > 0) await run('dd', `if=${file}`, `of=${path}`, `bs=${PIECE_BYTES}`, `seek=${at / PIECE_BYTES}`);
    }
  }

  return { addresses, hostName, exec, run, read, write };
}
