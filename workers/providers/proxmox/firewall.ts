import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import type { ProxmoxClient } from './client/api.ts';
import type { Params } from './client/encoding.ts';
import { isProxmoxError, ProxmoxError } from './client/errors.ts';

interface SecurityGroup {
  name: string;
  interface: string;
}

interface SyncOptions {
  /** Marks the rules that are ours. One line of ASCII, since Proxmox must hand it back unchanged. */
  comment: string;
  /** Claim group rules without a comment that equal a wanted one, as an adopted VM has them. */
  takeOver?: boolean;
  /** Claim the group rules with this comment, as a standby has them. */
  formerComment?: string;
}

interface Change {
  method: 'POST' | 'PUT' | 'DELETE';
  path: string;
  params: Params;
}

const ruleSchema = z.object({
  pos: z.coerce.number(),
  type: z.string(),
  action: z.string(),
  iface: z.string().optional(),
  comment: z.string().optional(),
  enable: z.coerce.number().default(0),
  digest: z.string(),
});

type Rule = z.output<typeof ruleSchema>;

/** Proxmox keeps a group under its name in lower case, and a rule that spells it otherwise matches nothing. */
export const storedGroupName = (name: string): string => name.toLowerCase();

export const storedGroups = (groups: SecurityGroup[]): SecurityGroup[] =>
  groups.map((group) => ({ ...group, name: storedGroupName(group.name) }));

const MAX_SETBACKS = 8;
const MAX_CHANGES = 200;

/**
 * Makes the VM's group rules that carry our comment equal `groups`, in order and enabled, and touches no other rule.
 * With any group, it turns the VM's firewall on. The caller checks that the VM is ours, and sets `firewall=1` on NICs.
 */
export async function syncSecurityGroups(
  client: ProxmoxClient,
  vm: { host: string; vmid: number },
  groups: SecurityGroup[],
  options: SyncOptions,
): Promise<void> {
  if (!/^[!-~]([ -~]*[!-~])?$/.test(options.comment)) {
    throw new Error(`the firewall comment ${JSON.stringify(options.comment)} must be one trimmed line of ASCII`);
  }
  const firewall = `/nodes/${encodeURIComponent(vm.host)}/qemu/${vm.vmid}/firewall`;

  async function nextChange(): Promise<Change | undefined> {
    const rules = z.array(ruleSchema).parse(await client.request('GET', `${firewall}/rules`));
    const change = nextRuleChange(rules, storedGroups(groups), options);
    if (change || groups.length === 0) return change;
    // Last, because an enabled firewall drops all that no rule lets in.
    const { enable, dhcp } = await client.request<Record<string, unknown>>('GET', `${firewall}/options`);
    if (Number(enable) === 1 && Number(dhcp) === 1) return undefined;
    return { method: 'PUT', path: 'options', params: { enable: true, dhcp: true } };
  }

  // Positions shift with every change, so each one is decided on a fresh read. That also settles a lost reply.
  let setbacks = 0;
  for (let changes = 0; changes < MAX_CHANGES; changes++) {
    const change = await nextChange();
    if (!change) return;
    try {
      await client.request(change.method, `${firewall}/${change.path}`, change.params);
    } catch (error) {
      if (!isProxmoxError(error, 'stale', 'unknown-outcome', 'storage-lock') || ++setbacks > MAX_SETBACKS) throw error;
      await sleep(setbacks * 50 * Math.random());
    }
  }
  throw new ProxmoxError(client.region, `security groups of VM ${vm.vmid}`, {
    kind: 'stale',
    status: 0,
    reason: 'the rules keep changing',
    cure: 'Check whether another tool manages this firewall.',
  });
}

/** Those of `names` that the cluster lacks. Proxmox accepts a rule for such a group, and it lets nothing in. */
export async function missingSecurityGroups(client: ProxmoxClient, names: string[]): Promise<string[]> {
  if (names.length === 0) return [];
  const existing = new Set((await client.api.cluster.firewall.groups.$get()).map(({ group }) => group));
  return [...new Set(names.map(storedGroupName))].filter((name) => !existing.has(name));
}

/** Adds before it removes, so that traffic which both the old and the new groups allow is never cut. */
function nextRuleChange(rules: Rule[], groups: SecurityGroup[], options: SyncOptions): Change | undefined {
  const { comment, takeOver, formerComment } = options;
  const groupRules = rules.filter((rule) => rule.type === 'group');
  const ours = groupRules.filter((rule) => rule.comment === comment);
  const matches = (rule: Rule, group: SecurityGroup) => rule.action === group.name && rule.iface === group.interface;
  const rank = (rule: Rule) => groups.findIndex((group) => matches(rule, group));
  const edit = (method: Change['method'], rule: Rule, params: Params = {}): Change => ({
    method,
    path: `rules/${rule.pos}`,
    params: { ...params, digest: rule.digest },
  });

  const inherited = formerComment && groupRules.find((rule) => rule.comment === formerComment);
  if (inherited) return edit('PUT', inherited, { comment, enable: 1 });

  // A new rule always lands on top, so the last goes in first.
  const absent = groups.findLast((group) => !ours.some((rule) => matches(rule, group)));
  if (absent) {
    const unclaimed = takeOver && groupRules.find((rule) => !rule.comment && matches(rule, absent));
    if (unclaimed) return edit('PUT', unclaimed, { comment, enable: 1 });
    const params = { type: 'group', action: absent.name, iface: absent.interface, comment, enable: 1 };
    return { method: 'POST', path: 'rules', params };
  }

  const kept = ours.filter((rule) => rank(rule) >= 0 && rule === ours.findLast((twin) => rank(twin) === rank(rule)));
  const disabled = kept.find((rule) => !rule.enable);
  if (disabled) return edit('PUT', disabled, { enable: 1 });

  const surplus = ours.find((rule) => !kept.includes(rule));
  if (surplus) return edit('DELETE', surplus);

  // Only downwards, so that reordering never lifts a rule of ours over one that somebody put above it.
  for (const rule of ours) {
    const belongsAbove = ours.findLast((other) => other.pos > rule.pos && rank(other) < rank(rule));
    if (belongsAbove) return edit('PUT', rule, { moveto: belongsAbove.pos + 1 });
  }
  return undefined;
}
