import { messageOf } from '../../../shared/logger.ts';
import type { BootedGuest } from '../cluster/cluster.ts';
import { hasAgent } from '../cluster/hardware.ts';
import { agentAnswers } from '../cluster/power.ts';
import { changeVm, loadVm } from '../cluster/vms.ts';
import { type Call, type Route, type Routes, vmPath } from '../http/route.ts';
import { flag, integer, type Rules, required, text } from '../validation/rules.ts';

const readLimit = 16 * 2 ** 20;

async function reachAgent(call: Call): Promise<BootedGuest> {
  const { cluster } = call;
  const vm = loadVm(call);
  if (vm.config.agent === undefined) throw new Error('No QEMU guest agent configured');
  const booted = cluster.guests.get(call.vmid);
  if (!booted) throw new Error(`VM ${call.vmid} is not running`);
  // With `agent: 0` there is no channel to wait on.
  if (!hasAgent(vm.config)) throw new Error('QEMU guest agent is not running');
  if (await agentAnswers(cluster, vm)) return booted;
  await cluster.clock.sleep(cluster.durations.agentTimeout);
  throw new Error('QEMU guest agent is not running');
}

function agentRoute(
  privilege: string,
  params: Rules,
  ask: (booted: BootedGuest, call: Call) => Promise<unknown>,
): Route {
  return {
    needs: ['/vms/{vmid}', ...new Set([`VM.GuestAgent.${privilege}`, 'VM.GuestAgent.Unrestricted']), 'VM.Monitor'],
    params,
    async handle(call) {
      const booted = await reachAgent(call);
      return ask(booted, call).catch((error) => Promise.reject(new Error(`Agent error: ${messageOf(error)}`)));
    },
  };
}

/** Proxmox hands each byte on as one character, so text beyond ASCII arrives garbled. */
const byteWise = (output: string): string | undefined => Buffer.from(output).toString('latin1') || undefined;

async function exec({ guest, commands }: BootedGuest, call: Call): Promise<unknown> {
  const pid = call.cluster.nextPid++;
  changeVm(call, loadVm(call), 'agent');
  commands.set(pid, { exited: 0 });
  guest.exec(call.lists.command ?? [], call.params['input-data']).then(
    ({ exitcode, out, err }) =>
      commands.set(pid, { exited: 1, exitcode, 'out-data': byteWise(out), 'err-data': byteWise(err) }),
    (error) => commands.set(pid, { exited: 1, exitcode: 127, 'err-data': messageOf(error) }),
  );
  return { pid };
}

/** The agent reports a command's end once, and then forgets it. */
async function execStatus({ commands }: BootedGuest, { params }: Call): Promise<unknown> {
  const status = commands.get(Number(params.pid));
  if (!status) throw new Error(`PID ${params.pid} does not exist`);
  if (status.exited) commands.delete(Number(params.pid));
  return status;
}

function writeFile({ guest }: BootedGuest, call: Call): Promise<void> {
  const { file = '', content = '', encode } = call.params;
  changeVm(call, loadVm(call), 'agent');
  return guest.writeFile(file, Buffer.from(content, encode === '0' ? 'base64' : 'utf8'));
}

async function readFile({ guest }: BootedGuest, { params }: Call): Promise<unknown> {
  const rest = Buffer.from(await guest.readFile(params.file ?? '')).subarray(Number(params.offset ?? 0));
  const read = rest.subarray(0, Number(params.count ?? readLimit));
  const content = read.toString(params.decode === '0' ? 'base64' : 'latin1');
  return { content, 'bytes-read': read.length, truncated: read.length < rest.length ? 1 : undefined };
}

export const agentRoutes: Routes = {
  [`POST ${vmPath}/agent/ping`]: agentRoute('Audit', {}, async () => ({ result: {} })),
  [`GET ${vmPath}/agent/get-host-name`]: agentRoute('Audit', {}, async ({ guest }) => ({
    result: { 'host-name': await guest.hostName() },
  })),
  [`GET ${vmPath}/agent/network-get-interfaces`]: agentRoute('Audit', {}, async ({ guest }) => ({
    result: await guest.interfaces(),
  })),
  [`POST ${vmPath}/agent/exec`]: agentRoute(
    'Unrestricted',
    { command: required({ type: 'array' }), 'input-data': { maxLength: 65_536 } },
    exec,
  ),
  [`GET ${vmPath}/agent/exec-status`]: agentRoute('Unrestricted', { pid: required(integer()) }, execStatus),
  [`POST ${vmPath}/agent/file-write`]: agentRoute(
    'FileWrite',
    { file: required(text), content: required({ maxLength: 61_440 }), encode: flag },
    writeFile,
  ),
  [`GET ${vmPath}/agent/file-read`]: agentRoute(
    'FileRead',
    { file: required(text), count: integer(1, readLimit), offset: integer(0), decode: flag },
    readFile,
  ),
};
