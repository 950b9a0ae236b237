// Why a node did not join, from what its guest and its cluster show. It makes no call.

import { z } from 'zod';
import type { LaunchStep } from '../../events/launch-logs.ts';
import { excerpt, withoutTrailing } from '../../events/text.ts';
import { jsonAs } from '../../shared/input/parse-input.ts';
import { redact } from '../bootstrap/redaction.ts';
import type { TokenUse } from '../kubernetes/bootstrap-token.ts';
import type { GuestReport } from '../providers/provider.ts';

export interface Evidence {
  /** Absent for an instance that has no guest agent, such as a pod. */
  guest?: GuestReport | undefined;
  /** Undefined if the cluster cannot tell. */
  token?: TokenUse | undefined;
  /** The `host:port` that the seed told it to join. */
  endpoint?: string | undefined;
  /** These are taken out of whatever is quoted from the guest. */
  secrets: string[];
}

const stage = z.object({ errors: z.array(z.string()).default([]), finished: z.number().nullish() }).prefault({});
const statusFile = z.object({
  v1: z.object({
    datasource: z.string().nullish(),
    'init-local': stage,
    init: stage,
    'modules-config': stage,
    'modules-final': stage,
  }),
});

interface CloudInit {
  state: 'has not run' | 'found no seed' | 'is still running' | 'failed' | 'is done';
  errors: string[];
}

function cloudInitOf({ guest }: Evidence): CloudInit | undefined {
  const text = guest?.cloudInitStatus;
  if (text === '') return { state: 'has not run', errors: [] };
  const { datasource, ...stages } = (text && jsonAs(statusFile, text)?.v1) || { datasource: undefined };
  if (!('init' in stages)) return undefined;
  const errors = Object.values(stages).flatMap((each) => each.errors);
  if (datasource?.startsWith('DataSourceNone')) return { state: 'found no seed', errors };
  if (errors.length > 0) return { state: 'failed', errors };
  return { state: stages['modules-final'].finished ? 'is done' : 'is still running', errors };
}

/** The lines of a log by which a cause shows. Only such lines are ever quoted in a status. */
const SIGNS = {
  unreadable: /Failed loading yaml blob|Unhandled non-multipart|Failed at merging in cloud config/,
  noAnswer: /no route to host|connection refused|network is unreachable|i\/o timeout|no such host/i,
  install: /^E: |^curl: \(|^nodeyard: this image has no|^\[ERROR\] /,
  pull: /^ctr: |level=fatal/,
  failedCheck: /^\t\[ERROR [A-Z]/,
  failedPhase: /^(?:error: )?error execution phase /,
  command: /: not found$|command not found|syntax error|: Permission denied$|: No such file or directory$/i,
  kubelet: / E\d{4} |^E\d{4} |level=(?:error|fatal)/,
  joinBegan: /^\[preflight\]/,
};

const lastSign = (log: string | undefined, sign: RegExp): string | undefined =>
  log?.split('\n').findLast((line) => sign.test(line));

const QUOTE_LENGTH = 200;
const quote = ({ secrets }: Evidence, line: string): string =>
  `(${withoutTrailing(excerpt(redact(line, secrets).trim().split('\n')[0] ?? '', QUOTE_LENGTH), '.')})`;

function certificateCause(evidence: Evidence): string | undefined {
  switch (evidence.token) {
    case 'unapproved':
      return 'Its request for a certificate was not approved. Run "nodeyard doctor", which checks that the cluster approves new nodes.';
    case 'unsigned':
      return 'Its request for a certificate was approved and not signed. Check kube-controller-manager and its --cluster-signing-key-file.';
    case 'used': {
      const error = lastSign(evidence.guest?.kubeletLog, SIGNS.kubelet);
      return `The cluster took its token, but its kubelet registered no Node${error ? ` ${quote(evidence, error)}` : ''}. Check the kubelet's flags, the Node's name and the cluster's admission webhooks.`;
    }
    default:
      return undefined;
  }
}

function userDataCause(evidence: Evidence): string | undefined {
  const state = cloudInitOf(evidence)?.state;
  if (state === 'has not run') return 'cloud-init has not run. Use a template that has it, and in which it is enabled.';
  if (state === 'found no seed') {
    return 'cloud-init did not find its seed. In the template, allow the data source NoCloud and run "cloud-init clean".';
  }
  // The rest of this line quotes the user-data.
  const line = lastSign(evidence.guest?.cloudInitLog, SIGNS.unreadable);
  if (!line) return undefined;
  const place = /line \d+ column \d+/.exec(line)?.[0];
  return `cloud-init could not read its user-data${place ? ` at ${place}` : ''}. Correct the user-data: it must be valid YAML below "#cloud-config", or a script.`;
}

function networkCause(evidence: Evidence): string | undefined {
  const { guest, endpoint } = evidence;
  if (guest?.addresses?.length === 0) {
    return 'It has no address. Check the bridge and VLAN of its network card and the DHCP server there, or give it a static address.';
  }
  const logged = [guest?.cloudInitLog, guest?.kubeletLog]
    .flatMap((log) => log?.split('\n') ?? [])
    .findLast((line) => endpoint && line.includes(endpoint) && SIGNS.noAnswer.test(line));
  const trouble = guest?.reach === undefined ? logged : guest.reach.trouble;
  if (!trouble) return undefined;
  return `It cannot reach the API server at ${endpoint} ${quote(evidence, trouble)}. Check its gateway, DNS and any firewall on the way, and that this is the address at which nodes should join.`;
}

function scriptCause(evidence: Evidence): string | undefined {
  const { state, errors = [] } = cloudInitOf(evidence) ?? {};
  const log = evidence.guest?.cloudInitLog;
  const hasJoinBegun = lastSign(log, SIGNS.joinBegan) !== undefined;
  const refusal = lastSign(log, SIGNS.failedCheck) ?? lastSign(log, SIGNS.failedPhase);
  if (refusal) {
    return `Its join failed ${quote(evidence, refusal)}. Mend what that names, and run "nodeyard doctor" to check the cluster.`;
  }
  const download = hasJoinBegun ? undefined : lastSign(log, SIGNS.install);
  if (download) {
    return `It could not install its software ${quote(evidence, download)}. Check that it reaches the package repositories, or set mirrors under "install" in the configuration.`;
  }
  const [error] = errors;
  if (error !== undefined) {
    // An error reads as Python prints a tuple: ('scripts-user', RuntimeError(…)).
    const module = /^\('([-\w]+)'/.exec(error)?.[1]?.replaceAll('_', '-');
    const line = module === 'scripts-user' || module === 'bootcmd' ? lastSign(log, SIGNS.command) : error;
    const what = module === 'scripts-user' ? 'A command of its user-data' : `cloud-init${module ? `'s ${module}` : ''}`;
    return `${what} failed${line ? ` ${quote(evidence, line)}` : ''}. Correct the user-data.`;
  }
  const crash = lastSign(evidence.guest?.kubeletLog, SIGNS.kubelet);
  if (crash) return `Its kubelet fails ${quote(evidence, crash)}. Check its settings and the container runtime.`;
  if (state !== 'is still running') return undefined;
  return hasJoinBegun
    ? 'Its join was still under way. Run "nodeyard doctor" to check the cluster, or raise spec.joinTimeout.'
    : 'cloud-init was still running, and had not come to the join. Look for a command that hangs, or raise spec.joinTimeout.';
}

/** The cause and its cure, if the evidence shows one. What the cluster has seen outweighs what the guest says. */
export const causeOf = (evidence: Evidence): string | undefined =>
  certificateCause(evidence) ?? userDataCause(evidence) ?? networkCause(evidence) ?? scriptCause(evidence);

export const SILENT_AGENT =
  "Its guest agent never answered, so it did not boot, did not read its seed, or had no network to install qemu-guest-agent. Check the template and the VM's network.";

/** What the guest of a failed bake adds to its own report. */
export function bakeCauseOf(evidence: Evidence): string | undefined {
  const { agent, addresses, cloudInitLog } = evidence.guest ?? {};
  if (agent === 'silent') return SILENT_AGENT;
  if (addresses?.length === 0)
    return "It has no address. Give the template an address pool, or check the DHCP server on the template's bridge.";
  const line = lastSign(cloudInitLog, SIGNS.pull) ?? lastSign(cloudInitLog, SIGNS.install);
  return userDataCause(evidence) ?? (line && `Its log has an error ${quote(evidence, line)}.`);
}

const TOKEN_WORDS: Record<TokenUse, string> = {
  none: 'no token in its seed',
  unused: 'token not used',
  unapproved: 'token used',
  unsigned: 'token used',
  used: 'token used',
};

function guestSteps(evidence: Evidence, { agent, addresses }: GuestReport): LaunchStep[] {
  const state = cloudInitOf(evidence)?.state;
  const agentWords = { answers: 'agent answered', silent: 'agent silent', unasked: 'agent not asked' };
  const [address] = addresses ?? [];
  return [
    { step: 'agent', reached: agent === 'unasked' ? null : agent === 'answers', detail: agentWords[agent] },
    {
      step: 'address',
      reached: addresses ? address !== undefined : null,
      detail: addresses ? (address ? `has address ${address}` : 'no address') : 'address unknown',
    },
    { step: 'cloud-init', reached: state ? state === 'is done' : null, detail: `cloud-init ${state ?? 'unknown'}` },
  ];
}

/** How far a launch got whose Node has not registered. */
export function progressOf(evidence: Evidence): LaunchStep[] {
  const { guest, token } = evidence;
  return [
    { step: 'started', reached: true, detail: 'started' },
    ...(guest ? guestSteps(evidence, guest) : []),
    {
      step: 'token',
      reached: token === undefined || token === 'none' ? null : token !== 'unused',
      detail: token ? TOKEN_WORDS[token] : 'use of the token unknown',
    },
    { step: 'node', reached: false, detail: 'no Node registered' },
  ];
}
