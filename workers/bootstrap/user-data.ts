import { mountDisks } from './cloud-init/data-disks.ts';
import { installScript } from './cloud-init/install.ts';
import { type CloudConfig, isCloudConfig, mergeCloudConfig, setsKey, UserText } from './cloud-init/merge.ts';
import { given, joinMode, SeedError, type SeedInput } from './cloud-init/seed-input.ts';
import { joinConfig, manifestFolder } from './join/methods.ts';
import { manifestFile } from './static-pods.ts';
import { resources } from './template-data.ts';

const present = <T>(parts: (T | false | undefined)[]) => parts.filter((part): part is T => Boolean(part));

/** cloud-init does not find a header behind a byte order mark. */
const withoutBom = ({ text }: UserText): string => text.replace(/^\uFEFF/, '');

/** The class's rendered template, the Machine's settings, its `userData` and the join, merged in that order. */
export function composeUserData(input: SeedInput, template: UserText | undefined): string {
  const text = given(input.userData);
  const own = text === undefined ? undefined : new UserText('spec.userData', text);
  const written = present([template, own]);
  const fields = fieldsToMerge(input);

  const unmergeable = written.find((part) => !isCloudConfig(part));
  if (unmergeable) {
    const others = [...written.filter((part) => part !== unmergeable).map(({ name }) => name), ...fields];
    if (others.length === 0) return withoutBom(unmergeable);
    throw new SeedError(
      `${unmergeable.name}: line 1, column 1: this is not cloud-config, so it cannot be merged with ${others.join(', ')}. ` +
        'Make "#cloud-config" its first line, and put a script under runcmd. Or leave the rest out, and set join: none.',
    );
  }

  const classDefaults = template ? [] : present([classUser(input), input.platform === 'vm' && hugepages(input)]);
  const adds = fields.length > 0 || classDefaults.length > 0 || input.spec.ssh || input.spec.agentTimeout;
  const [only, second] = written;
  if (only && !second && !adds) return withoutBom(only);

  const parts = present([template, ...classDefaults, ...machineSettings(input, template), own, joinConfig(input)]);
  return mergeCloudConfig(losesDefaultUser(parts, written) ? [{ users: ['default'] }, ...parts] : parts);
}

/** The fields that cannot be honoured without adding to the user-data. */
function fieldsToMerge(input: SeedInput): string[] {
  const { ssh, staticPods, disks } = input.spec;
  return present([
    (Boolean(ssh?.authorizedKeys?.length) || input.password !== undefined) && 'spec.ssh',
    staticPods.length > 0 && 'spec.staticPods',
    disks?.some(({ mount }) => mount) && 'the mount of spec.disks',
    joinMode(input.spec, input) !== 'none' && 'spec.join',
  ]);
}

/** A `users` list replaces the image's default user. User-data that has no such list may rely on that user. */
function losesDefaultUser(parts: (UserText | CloudConfig)[], written: UserText[]): boolean {
  const addsUsers = parts.some((part) => 'users' in part);
  return addsUsers && written.length > 0 && !written.some((part) => setsKey(part, 'users'));
}

function machineSettings(input: SeedInput, template: UserText | undefined): CloudConfig[] {
  const { spec, platform } = input;
  const vm = platform === 'vm';
  const folder = manifestFolder(joinMode(spec, input), input.cluster?.version);
  const manifests = spec.staticPods
    .map(manifestFile)
    .map(({ name, content }) => ({ path: `${folder}/${name}`, permissions: '0600', content }));
  return present<CloudConfig>([
    vm && !template && hostnameSettings(input),
    machineUser(input),
    vm && keepInstance,
    vm && (!template || spec.agentTimeout !== undefined || manifests.length > 0) && guestAgent(input),
    mountDisks(input),
    manifests.length > 0 && { write_files: manifests },
  ]);
}

const CRYPT_HASH = /^\$(1|2[abxy]|5|6|7|g?y)\$[^\s:]+\$[./A-Za-z0-9]{22,}$/;

const administrator = (name: string, keys: string[]) => ({
  name,
  shell: '/bin/bash',
  sudo: 'ALL=(ALL) NOPASSWD:ALL',
  ssh_authorized_keys: keys.length > 0 ? keys : undefined,
});

/** The user that the Karpenter Proxmox provider's default template makes of the value `SSHAuthorizedKeys`. */
function classUser({ values }: SeedInput): CloudConfig | undefined {
  // Commas separate keys, but a key's options and its comment may hold some too.
  const keys = (values.SSHAuthorizedKeys ?? '')
    .split(/[\r\n]|,(?=\s*(?:ssh-|ecdsa-|sk-|,|$))/)
    .map((key) => key.trim())
    .filter(Boolean);
  return keys.length > 0 ? { users: [administrator('karpenter', keys)] } : undefined;
}

/** The user of `spec.ssh`, with passwordless sudo. */
function machineUser({ spec, password }: SeedInput): CloudConfig | undefined {
  if (!spec.ssh && password === undefined) return undefined;
  const { user = 'ubuntu', authorizedKeys = [] } = spec.ssh ?? {};
  const users = [administrator(user, authorizedKeys)];
  if (password === undefined) return { users };

  // A Secret made from a file ends in a line break.
  const line = password.replace(/^\uFEFF|\r?\n$/g, '');
  if (!/^\P{Cc}+$/u.test(line)) {
    throw new SeedError('spec.ssh.passwordSecretRef: the password must be one line of printable text, and not empty');
  }
  return {
    users,
    // Not under `users`: there, the image's settings for its default user would win and lock the password.
    chpasswd: { expire: false, users: [{ name: user, password: line, type: CRYPT_HASH.test(line) ? 'hash' : 'text' }] },
    ssh_pwauth: authorizedKeys.length === 0 || undefined,
  };
}

const AGENT_SCRIPT = '/var/lib/nodeyard/guest-agent.sh';
const KEEP_FILE = '/etc/cloud/cloud.cfg.d/90-nodeyard.cfg';
const KEEP_KEY = 'manual_cache_clean';

function hostnameSettings({ hostname }: SeedInput): CloudConfig {
  const qualified = hostname.includes('.') && { fqdn: hostname, prefer_fqdn_over_hostname: true };
  return { hostname, ...qualified, manage_etc_hosts: 'localhost' };
}

/** Once the seed is gone, cloud-init would take the next boot for a new instance: new host keys, and DHCP. */
const keepInstance: CloudConfig = {
  write_files: [{ path: KEEP_FILE, permissions: '0644', content: `${KEEP_KEY}: true\n` }],
};

/** `keepInstance` for user-data that is not merged. It is a script, as user-data's `write_files` would hide ours. */
export const defaultVendorData = ({ platform }: SeedInput, userData = ''): string | undefined =>
  platform === 'vm' && !userData.includes(KEEP_KEY) ? `#!/bin/sh\necho '${KEEP_KEY}: true' >${KEEP_FILE}\n` : undefined;

export const START_AGENT = `has qemu-ga || apt_install qemu-guest-agent
# Without --no-block, a VM that has no agent port would wait for one.
systemctl start --no-block qemu-guest-agent`;

/** Installs and starts the guest agent. The `packages` key would update apt even when nothing is missing. */
export const guestAgent = (input: SeedInput): CloudConfig => ({
  write_files: [{ path: AGENT_SCRIPT, permissions: '0700', content: installScript(input, START_AGENT) }],
  runcmd: [`sh ${AGENT_SCRIPT} || echo "nodeyard could not start the guest agent" >&2`],
});

/** Reserves the instance type's huge pages at every boot, before the kubelet counts them. */
function hugepages({ size }: SeedInput): CloudConfig | undefined {
  const { Hugepages1Gi, Hugepages2Mi } = resources(size);
  const lines = Object.entries({ '1048576kB': Hugepages1Gi, '2048kB': Hugepages2Mi })
    .filter(([, count]) => count > 0)
    .map(([pageSize, count]) => `w /sys/kernel/mm/hugepages/hugepages-${pageSize}/nr_hugepages - - - - ${count}\n`);
  if (lines.length === 0) return undefined;
  // The sysctl reaches only the default page size.
  const path = '/etc/tmpfiles.d/nodeyard-hugepages.conf';
  return {
    write_files: [{ path, permissions: '0644', content: lines.join('') }],
    runcmd: [`systemd-tmpfiles --create ${path}`],
  };
}
