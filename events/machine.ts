import { z } from 'zod';
import { cidr, ipAddress } from './address.ts';
import { dataDisks, diskStatus } from './disk.ts';
import { duration, durationOrNever, timeToLive, toMs } from './duration.ts';
import { kubernetesVersion } from './kubernetes-version.ts';
import { baseStatus } from './metadata.ts';
import { dnsLabel, dnsName, hostname, labels, labelValue, proxmoxName, regionName, repeatsIn, taint } from './names.ts';
import { addressFaults, networkFaults, networks } from './network.ts';
import { cpuQuantity, sizeQuantity } from './quantity.ts';
import { staticPodStatus, staticPods } from './static-pod.ts';
import { text } from './text.ts';

const MAX_USER_DATA = 256 * 1024;

/** A line of authorized_keys: perhaps options, then the key's type and the key, then perhaps a comment. */
function isPublicKey(line: string): boolean {
  const words = line.split(' ').filter(Boolean);
  const startsKey = (word: string, index: number): boolean =>
    /^(?:ssh-|ecdsa-|sk-)[-\w.@]+$/.test(word) && /^[A-Za-z0-9+/]+=*$/.test(words[index + 1] ?? '');
  return !/\p{Cc}/u.test(line) && words.some(startsKey);
}

const sshKey = text(16 * 1024, 'a public key is limited to 16 KiB')
  .trim()
  .refine(isPublicKey, 'write one public key on one line, as in a .pub file: "ssh-ed25519 AAAA… comment"');

export const classRef = z.strictObject({
  kind: z.enum(['ProxmoxNodeClass', 'PodNodeClass']).default('ProxmoxNodeClass'),
  name: dnsName,
});

/** The join methods, and the two values that name none. */
export const joinMode = z.enum(['auto', 'kubeadm', 'k3s', 'rke2', 'none']);

/** Every field of a Machine spec, optional and without defaults, so that a pool can layer them. */
export const machineFields = z
  .strictObject({
    classRef,
    resources: z
      .strictObject({
        cpu: cpuQuantity,
        memory: sizeQuantity('64Mi', '64Ti', 'Mi'),
        disk: sizeQuantity('1G', '1Pi', 'Gi'),
        pods: z.int().min(1).max(10_000),
      })
      .partial(),
    instanceType: labelValue.min(1),
    cluster: dnsName.describe(
      'A Cluster, or a cluster of the configuration. Without one, a running instance is Ready.',
    ),
    join: joinMode.describe(
      "auto is the method that fits the cluster's version. Default: none with userData or without a cluster; else " +
        "the class's annotation nodeyard.dev/join; else none if the class brings user-data; else auto.",
    ),
    kubernetesVersion: kubernetesVersion.describe("The kubelet's version. Default: the cluster's, at launch."),
    hostname: hostname.describe('The VM name, hostname and Node name. Default: the name of the Machine.'),
    labels,
    taints: z.array(taint).max(64),
    startupTaints: z.array(taint).max(64).describe('The Node registers with these, and something else removes them.'),
    region: regionName,
    zone: proxmoxName.describe('The Proxmox host.'),
    allowedZones: z.array(proxmoxName).min(1).max(256),
    vmid: z.int().min(100).max(999_999_999),
    address: cidr,
    gateway: ipAddress,
    networks,
    disks: dataDisks,
    dns: z.array(ipAddress).max(8),
    searchDomains: z.array(dnsName).max(8),
    ssh: z
      .strictObject({
        user: text(64).regex(/^[a-z_][-a-z0-9_]{0,31}$/, 'use a Linux user name, such as ubuntu'),
        authorizedKeys: z.array(sshKey).max(64),
        passwordSecretRef: z.strictObject({
          name: dnsName,
          namespace: dnsLabel.default('default'),
          key: text(253).min(1).default('password'),
        }),
      })
      .partial(),
    userData: text(MAX_USER_DATA, 'user-data is limited to 256 KiB').meta({ writeOnly: true }),
    staticPods,
    startOnBoot: z.boolean().describe('Start the VM when its host boots.'),
    agentTimeout: duration.describe('If set, the Machine is Ready only once its guest agent has answered.'),
    joinTimeout: duration,
    drainTimeout: durationOrNever,
    ttl: timeToLive.describe(
      'Delete the Machine this long after its creation. A member of a pool is replaced instead.',
    ),
    keepOnFailure: z.boolean().describe('Keep an instance that failed to join, for debugging.'),
    protect: z.boolean().describe('Refuse deletion and replacement.'),
    adopt: z.boolean().describe('Take over the running VM with this VMID and name.'),
  })
  .partial();
export type MachineFields = z.infer<typeof machineFields>;

const VM_ONLY = [
  'region',
  'zone',
  'allowedZones',
  'vmid',
  'address',
  'gateway',
  'networks',
  'adopt',
  'agentTimeout',
] as const;

/** Combinations that cannot work, as [field, message] pairs. */
export function contradictions(spec: MachineFields): [string, string][] {
  const found: [string, string][] = [];
  if (spec.instanceType && (spec.resources?.cpu || spec.resources?.memory)) {
    found.push(['instanceType', 'give either instanceType or resources.cpu and resources.memory, not both']);
  }
  if (spec.join && spec.join !== 'none' && !spec.cluster) {
    found.push(['join', `join: ${spec.join} needs spec.cluster, the name of a cluster`]);
  }
  if (spec.kubernetesVersion && !spec.cluster) {
    found.push(['kubernetesVersion', 'kubernetesVersion needs spec.cluster, where the version of its Node is seen']);
  }
  if (spec.adopt && !spec.vmid) found.push(['adopt', 'adopt needs spec.vmid, the VM to take over']);
  if (spec.gateway && !spec.address) found.push(['gateway', 'a gateway needs a static spec.address']);
  if (spec.zone && spec.allowedZones) found.push(['allowedZones', 'give either zone or allowedZones, not both']);
  if (spec.address && cidr.safeParse(spec.address).success) found.push(...addressFaults(spec.address, spec.gateway));
  if (spec.networks && spec.address) found.push(['address', 'give either networks or address and gateway, not both']);
  for (const fault of spec.networks ? networkFaults(spec.networks) : []) found.push(['networks', fault]);
  if (spec.classRef?.kind === 'PodNodeClass') {
    if (spec.disks?.length) found.push(['disks', 'disks are for VMs; give a pod-node volumes in its class']);
    for (const field of VM_ONLY) if (spec[field]) found.push([field, `${field} is for VMs; a pod-node has none`]);
  }
  const taints = (spec.taints ?? []).map(({ key, effect }) => `${key}:${effect}`);
  const repeated = repeatsIn(taints)[0];
  if (repeated) found.push(['taints', `${taints[repeated]} is listed twice`]);
  return found;
}

/** Fills in the defaults that depend on other fields. */
function addDependentDefaults<Spec extends MachineFields>(spec: Spec): Spec {
  if (!spec.instanceType) spec.resources = { cpu: 2, memory: '4Gi', ...spec.resources };
  // With a cluster and no userData the default depends on the class, so the launch settles it.
  if (!spec.cluster || spec.userData) spec.join ??= 'none';
  if (spec.ssh) spec.ssh = { user: 'ubuntu', authorizedKeys: [], ...spec.ssh };
  return spec;
}

const { shape } = machineFields;

export const machineSpec = machineFields
  .extend({
    classRef,
    labels: shape.labels.unwrap().default({}),
    taints: shape.taints.unwrap().default([]),
    staticPods: staticPods.default([]),
  })
  .superRefine((spec, context) => {
    for (const [field, message] of contradictions(spec)) context.addIssue({ code: 'custom', path: [field], message });
  })
  .overwrite(addDependentDefaults);
export type MachineSpec = z.infer<typeof machineSpec>;

/** The spec of fields that were checked before. What was once accepted stays valid, whatever the limits are now. */
export function withMachineDefaults(fields: MachineFields & Pick<MachineSpec, 'classRef'>): MachineSpec {
  const { labels = {}, taints = [], staticPods = [] } = fields;
  return addDependentDefaults({ ...fields, labels, taints, staticPods });
}

/** How long a launch waits for the guest agent. `0s` turns that wait off, like leaving it out. */
export const agentWaitOf = ({ agentTimeout }: Pick<MachineFields, 'agentTimeout'>): string | undefined =>
  agentTimeout && toMs(agentTimeout) > 0 ? agentTimeout : undefined;

/** The hosts that a Machine's spec confines it to, if it does. */
export const allowedHosts = ({
  zone,
  allowedZones,
}: Pick<MachineSpec, 'zone' | 'allowedZones'>): string[] | undefined => allowedZones ?? (zone ? [zone] : undefined);

export const phase = z.enum([
  'Pending',
  'Launching',
  'Joining',
  'Ready',
  'NotReady',
  'Draining',
  'Terminating',
  'Failed',
  'Warm',
  'Baking',
  'Baked',
]);
export type Phase = z.infer<typeof phase>;

export const stage = z.enum([
  'queue',
  'clone',
  'seed',
  'boot',
  'join',
  'ready',
  'drain',
  'destroy',
  'failed',
  'warm',
  'stopped',
  'bake',
  'baked',
]);
export type Stage = z.infer<typeof stage>;

export const machineStatus = baseStatus
  .extend({
    phase,
    reason: z.string(),
    message: z.string().describe('What the Machine waits for, or why it failed.'),
    deadline: z.string().describe('When the present wait runs out.'),
    expiresAt: z.string().describe('When its ttl runs out.'),
    providerID: z.string(),
    region: z.string(),
    zone: z.string(),
    vmid: z.int(),
    pod: z.object({ cluster: z.string(), namespace: z.string(), name: z.string() }),
    instanceType: z.string(),
    capacity: z.object({ cpu: z.number(), memory: z.string(), disk: z.string().optional(), pods: z.int() }),
    imageID: z.string(),
    bake: z.string().describe('The bake that its VM was cloned from.'),
    nodeName: z.string(),
    disks: z.array(diskStatus).describe("The VM's disks, but for its boot disk."),
    kubernetesVersion: z.string().describe("What the Node's kubelet reports."),
    addresses: z.array(z.object({ type: z.enum(['InternalIP', 'ExternalIP', 'Hostname']), address: z.string() })),
    staticPods: z.array(staticPodStatus),
    timeline: z.array(z.object({ stage, at: z.string() })).describe('When each stage began.'),
  })
  .partial();
export type MachineStatus = z.infer<typeof machineStatus>;
