import { classOptions } from '../../../../events/class-options.ts';
import { agentWaitOf, type MachineSpec } from '../../../../events/machine.ts';
import { fixedAddresses } from '../../../../events/network.ts';
import type { Manifest } from '../../../../events/resources.ts';
import { failed, listed, ok, skipped, unique, type Verdict, warning } from '../../../../shared/finding.ts';
import { sizeOf } from '../../../../shared/instance-types.ts';
import { joinOfClass } from '../../../../shared/join.ts';
import { demandOf } from '../../../../shared/providers/proxmox-hosts.ts';
import { shell } from '../../../../shared/shell.ts';
import { needsSeed } from '../../../bootstrap/seed.ts';
import { addressPoolsOf } from '../addresses.ts';
import { hostLoads } from '../capacity.ts';
import { networkMisfit } from '../class/resolve-class.ts';
import type { ProxmoxDeps } from '../deps.ts';
import { missingSecurityGroups } from '../firewall.ts';
import { isAtLeast } from '../hosts.ts';
import { lackOfPci, pciNeedsOf } from '../pci.ts';
import { tooLargeFor } from '../placement/unplaceable.ts';
import { drivesOf, storageOf } from '../vm-config.ts';
import { VM_PRIVILEGES } from './privileges.ts';
import { failsEverywhere, findStorage, storageVerdicts } from './storages.ts';
import type { Survey } from './survey.ts';
import { type Copy, vmScope } from './templates.ts';

export type Sizing = Pick<ProxmoxDeps, 'instanceTypes' | 'nodeSettings' | 'proxmox' | 'install'> & {
  regionCount: number;
};

export interface ClassUse {
  subject: string;
  nodeClass: Manifest<'ProxmoxNodeClass'>;
  machines: MachineSpec[];
  /** With a cluster configured, Machines that join it may come at any time. */
  hasCluster: boolean;
}

/** Notes the privileges on the class's VMs. Version 9 has split VM.Monitor into the VM.GuestAgent ones. */
export function noteVmNeeds(
  { needs, version }: Survey,
  { nodeClass, machines, hasCluster }: ClassUse,
  copies: Copy[],
): void {
  for (const { host } of copies) {
    needs.push({ path: `/nodes/${host.name}`, privileges: ['Sys.Audit'], purpose: 'see its CPUs and memory' });
  }
  const scope = vmScope(nodeClass.spec.resourcePool);
  const agent = (level: string): string[] => [isAtLeast(version, '9') ? `VM.GuestAgent.${level}` : 'VM.Monitor'];
  needs.push({ ...scope, privileges: VM_PRIVILEGES, purpose: 'make and remove VMs' });
  needs.push({
    ...scope,
    privileges: ['VM.Migrate'],
    purpose: 'drain hosts with --migrate, and rebalance',
    optional: true,
  });
  if (machines.some(({ staticPods }) => staticPods.length > 0)) {
    needs.push({ ...scope, privileges: agent('Unrestricted'), purpose: 'change static pods' });
  } else {
    const optional = !machines.some(agentWaitOf);
    if (classOptions(nodeClass.metadata.annotations).warmState === 'running')
      needs.push({ ...scope, privileges: agent('Audit'), purpose: 'ask a standby whether it is up' });
    needs.push({ ...scope, privileges: agent('Audit'), purpose: 'ask the guest agent for addresses', optional });
    // Unrestricted would add the kubelet's log. It amounts to root in every VM, so doctor does not advise it.
    const purpose = 'save the log of a node that does not join';
    if (hasCluster) needs.push({ ...scope, privileges: agent('FileRead'), purpose, optional: true });
  }
  if (classOptions(nodeClass.metadata.annotations).bake) {
    needs.push({ ...scope, privileges: ['VM.Clone', ...agent('Audit')], purpose: 'bake images and launch from them' });
  }
  if (nodeClass.spec.resourcePool) {
    const purpose = "count other VMs' memory and addresses";
    needs.push({ path: '/vms', privileges: ['VM.Audit'], purpose, optional: true });
  }
}

const WITHOUT_LINKED_CLONES = ['lvm', 'iscsi', 'iscsidirect'];

/** The storages for the disks and the seeds, on each host that has the template. */
export async function checkClassStorage(survey: Survey, use: ClassUse, copies: Copy[]): Promise<Verdict[]> {
  const { subject, nodeClass, machines, hasCluster } = use;
  const { spec, metadata } = nodeClass;
  const { isoStorage, clone, bake } = classOptions(metadata.annotations);
  const elsewhere = copies.filter(({ storage }) => storage !== (spec.bootDevice.storage ?? storage));
  if (clone === 'linked' && elsewhere.length > 0) {
    const verdict = elsewhere.length === copies.length ? failed : warning;
    return [
      verdict(
        `${subject}: a linked clone stays on its template's storage. Remove bootDevice.storage, or clone in full.`,
      ),
    ];
  }
  const unlinkable = copies.filter(({ storage }) =>
    WITHOUT_LINKED_CLONES.includes(survey.storageTypes.get(storage) ?? ''),
  );
  if (clone === 'linked' && unlinkable.length > 0) {
    const names = listed(unlinkable.map(({ storage }) => storage));
    return [
      failed(`${subject}: Proxmox makes no linked clones on storage ${names}. Set nodeyard.dev/clone to "full".`),
    ];
  }
  // A full clone puts every disk on one storage, and a linked one leaves each where it is.
  for (const { volid, isCdrom } of clone === 'linked' ? copies.flatMap(({ config }) => drivesOf(config)) : []) {
    if (isCdrom) continue;
    await survey.need({
      path: `/storage/${storageOf(volid)}`,
      privileges: ['Datastore.AllocateSpace'],
      purpose: 'make disks',
    });
  }
  const isSeeded =
    hasCluster ||
    bake ||
    Boolean(isoStorage) ||
    spec.metadataOptions.type === 'cdrom' ||
    machines.some((machine) =>
      needsSeed(machine, { userData: machine.userData, templates: {}, class: spec, classJoin: joinOfClass(nodeClass) }),
    );
  const disks = await Promise.all(
    copies.map(({ host, storage }) =>
      findStorage(survey, { host, content: 'images', among: [spec.bootDevice.storage ?? storage] }),
    ),
  );
  const among = isoStorage ? [isoStorage] : undefined;
  const seeds = await Promise.all(
    copies.map(({ host }) => findStorage(survey, { host, content: 'iso', among }, !isSeeded)),
  );
  return [
    ...storageVerdicts(`${subject}, disks`, disks, failsEverywhere(disks)),
    ...storageVerdicts(`${subject}, seeds`, seeds, isoStorage ? failsEverywhere(seeds) : isSeeded),
  ];
}

/** Whether the class's security groups and address ranges fit the NICs of its template. */
export function checkNetwork({ subject, nodeClass, machines }: ClassUse, copies: Copy[]): Verdict[] {
  const misfits = copies.flatMap(
    ({ host, config }) => networkMisfit(nodeClass, config, `its template on ${host.name}`) ?? [],
  );
  const verdicts = misfits.map((misfit) =>
    (misfits.length === copies.length ? failed : warning)(`${subject}: ${misfit}`),
  );
  const mayLackDhcp = machines.length > 0 && machines.every((spec) => fixedAddresses(spec).length > 0);
  const hasPools = copies.every(({ config }) => addressPoolsOf(config).length > 0);
  if (!classOptions(nodeClass.metadata.annotations).bake || !mayLackDhcp || hasPools) return verdicts;
  const advice = 'its Machines bring their own addresses, but a bake needs DHCP or an address pool in the template.';
  return [...verdicts, warning(`${subject}: ${advice}`)];
}

/** Whether each of the class's Machines has a host that it may use and that is large enough, were it empty. */
export function checkSizes(survey: Survey, { subject, machines }: ClassUse, copies: Copy[], sizing: Sizing): Verdict[] {
  const { name } = survey.region;
  const loads = hostLoads(name, { hosts: copies.map(({ host }) => host), guests: new Map() }, [], sizing);
  return machines.flatMap((spec) => {
    const { region = name, zone, allowedZones = zone ? [zone] : undefined, adopt } = spec;
    const size = sizeOf(spec, sizing.instanceTypes);
    if (!size) return failed(`${subject}: there is no instance type "${spec.instanceType}".`);
    if (region !== name || adopt || copies.length === 0) return [];
    const allowed = loads.filter((load) => allowedZones?.includes(load.name) ?? true);
    const fault =
      allowed.length === 0
        ? `a Machine may launch only on ${listed(allowedZones ?? [])}, and the template is on ${listed(loads.map((load) => load.name))}.`
        : tooLargeFor(allowed, demandOf(size), spec.instanceType ? sizing.instanceTypes : []);
    // Another region, or a host that is away, may have room for it.
    const isFinal = survey.unseen.length === 0 && (sizing.regionCount === 1 || spec.region !== undefined);
    return fault ? (isFinal ? failed : warning)(`${subject}: ${fault}`) : [];
  });
}

/** Whether the hosts have the devices that the template's PCI mappings stand for, be they free now or not. */
export async function checkPci({ region }: Survey, { subject }: ClassUse, copies: Copy[]): Promise<Verdict[]> {
  const lacks: string[] = [];
  for (const { host, config } of copies) {
    const needs = pciNeedsOf(config);
    const lack = needs && lackOfPci(await region.pciMappings(), host.name, needs, []);
    if (lack) lacks.push(`${subject}: ${host.name} ${lack}, so no VM is placed there.`);
  }
  return lacks.map((lack) => (lacks.length === copies.length ? failed : warning)(lack));
}

export async function checkSecurityGroups(
  { region, rights }: Survey,
  subject: string,
  names: string[],
): Promise<Verdict[]> {
  const missing = await missingSecurityGroups(region.client, names);
  const verdicts = [
    missing.length === 0
      ? ok(`${subject}: ${listed(names)}`)
      : failed(
          `${subject}: there is no security group ${listed(missing)}, so nothing would be let in. Make it, and add its rules.`,
          ...missing.map((name) => shell`pvesh create /cluster/firewall/groups --group ${name}`),
        ),
  ];
  if ('Sys.Audit' in (await rights.on('/')) && !(await region.client.api.cluster.firewall.options.$get()).enable) {
    verdicts.push(
      warning("the datacenter's firewall is off, so no rule applies. Turning it on filters the hosts too."),
    );
  }
  return verdicts;
}

/** Whether the datacenter's policy lets nodeyard set or remove these tags. VMs launch without a tag that it refuses. */
export async function checkTags({ region, rights }: Survey, wanted: string[]): Promise<Verdict[]> {
  const tags = unique(wanted).sort();
  const onRoot = await rights.on('/');
  if ('Sys.Modify' in onRoot) return [ok(listed(tags))];
  const { allowed, registered, userAllow = 'free', userAllowList } = await region.tagPolicy();
  const doubtful = tags.filter((tag) => !allowed.includes(tag));
  if (doubtful.length > 0 && !('Sys.Audit' in onRoot)) {
    return [
      skipped(`the datacenter's tag policy is hidden. If it forbids ${listed(doubtful)}, VMs launch without them.`),
    ];
  }

  const reserved = doubtful.filter((tag) => registered.includes(tag));
  const unlisted = userAllow === 'free' ? [] : doubtful.filter((tag) => !reserved.includes(tag));
  const verdicts: Verdict[] = [];
  if (reserved.length > 0) {
    verdicts.push(
      warning(
        `nodeyard cannot set or remove the registered tags ${listed(reserved)}. Use others, or take them out of Datacenter > Options > Registered Tags.`,
      ),
    );
  }
  if (unlisted.length > 0) {
    const list = unique([...userAllowList, ...unlisted]).join(';');
    const policy = `user-allow=${userAllow === 'none' ? 'list' : userAllow},user-allow-list=${list}`;
    verdicts.push(
      warning(
        `the datacenter does not let nodeyard set or remove the tags ${listed(unlisted)}.`,
        shell`pvesh set /cluster/options --user-tag-access ${policy}`,
      ),
    );
  }
  return verdicts.length > 0 ? verdicts : [ok(listed(tags))];
}
