import { isDeepStrictEqual } from 'node:util';
import type { ProxmoxNodeClassSpec } from '../../../../events/proxmox-node-class.ts';
import type { ProxmoxNodeClass } from '../../../../events/resources.ts';
import { fieldsWith } from '../../../../shared/changes.ts';
import { holds } from '../../../../shared/conditions.ts';
import { classChanges } from '../../../../shared/providers/proxmox.ts';
import { isAlwaysReplaced } from '../../../../shared/providers/proxmox-drain.ts';
import { parseZone } from '../../../../shared/providers/proxmox-hosts.ts';
import type { Drift } from '../../provider.ts';
import { clearCondition, isStoppedWarm, isWarm, showCondition } from '../../run.ts';
import { storedGroups, syncSecurityGroups } from '../firewall.ts';
import { buildHashOf, imageIdOf } from '../image-id.ts';
import { isAdopted } from '../launch-state.ts';
import { TAG } from '../marker.ts';
import { tagRefusal } from '../tags.ts';
import { formatNic, nicsOf, tagsOf, type VmConfig } from '../vm-config.ts';
import { configure } from './configure.ts';
import { ourConfig } from './locate.ts';
import { movePool } from './pool-move.ts';
import { updateDisks } from './update-disks.ts';
import { firewallSwitch, tagOptions } from './vm-options.ts';
import { type LaunchWork, reassuringAge } from './vm-work.ts';

/** Makes the changes that need no reboot, and says whether the VM has drifted from its class. */
export async function updateVm(work: LaunchWork): Promise<Drift | undefined> {
  const nodeClass = (await work.deps.store.get('ProxmoxNodeClass', work.run.launch.spec.classRef.name))?.resource;
  await updateInPlace(work, nodeClass?.spec ?? { ...work.vm.class, ...work.vm.applied });
  if (!isWarm(work.run.machine)) await updateDisks(work);
  return driftOf(work, nodeClass);
}

export const firewallComment = (uid: string): string => `nodeyard machine=${uid}`;

export async function applySecurityGroups(
  work: LaunchWork,
  { securityGroups = [] }: ProxmoxNodeClassSpec,
): Promise<void> {
  if (isDeepStrictEqual(work.vm.applied?.securityGroups ?? [], securityGroups)) return;
  await ourConfig(work);
  await work.intend();
  await syncSecurityGroups(work.region.client, work.vm, securityGroups, {
    comment: firewallComment(work.identity.uid),
    takeOver: isAdopted(work.vm),
  });
}

/** Whether a refused tag is worth another try: the policy now lists it, or somebody has changed it by hand. */
async function mayRetryTags({ region, vm }: LaunchWork, wanted: string[]): Promise<boolean> {
  if (!vm.refusedTags) return false;
  const [{ allowed }, { guests }] = await Promise.all([region.tagPolicy(), region.inventory()]);
  const present = guests.get(vm.vmid)?.tags;
  const ours = [TAG, ...tagsOf(wanted.join(';'))];
  return vm.refusedTags.some((tag) => allowed.includes(tag) || present?.includes(tag) === ours.includes(tag));
}

async function applyTags(work: LaunchWork, wanted: string[] = []): Promise<void> {
  const { applied, refusedTags } = work.vm;
  if (applied && isDeepStrictEqual(applied.tags ?? [], wanted) && !(await mayRetryTags(work, wanted))) return;
  const had = [...(applied?.tags ?? []), ...(refusedTags ?? [])];
  if (refusedTags) await work.save({ refusedTags: undefined, applied: { ...applied, tags: had } });
  // A call of its own: where Proxmox refuses a tag, it leaves the call's other changes pending until the next start.
  await configure(work, (config) => tagOptions(config, had, wanted));
}

/**
 * Brings tags, security groups, pool and start-on-boot into line. It calls Proxmox only when one of them changed.
 * Owns the condition ChangeRefused: a VM works in any pool and with any tags, so a refusal holds nothing up.
 */
async function updateInPlace(work: LaunchWork, spec: ProxmoxNodeClassSpec): Promise<void> {
  const { run } = work;
  // A rule names its Machine, and a VM that is stopped needs none.
  const groups = isStoppedWarm(run) ? undefined : spec.securityGroups;
  const nodeClass = { ...spec, securityGroups: groups && storedGroups(groups) };
  const { tags, securityGroups, resourcePool } = nodeClass;
  const { startOnBoot } = run.machine.spec;
  const wanted = { tags, securityGroups, resourcePool, startOnBoot };
  const { applied } = work.vm;
  const isSettled = !work.vm.refusedTags && !holds(run.status, 'ChangeRefused');
  if (isSettled && JSON.stringify(applied) === JSON.stringify(wanted)) return;

  await applyTags(work, tags);
  if (startOnBoot !== applied?.startOnBoot || !isDeepStrictEqual(applied?.securityGroups, securityGroups)) {
    await configure(work, (config) => {
      const unguarded = nicsOf(config).filter(
        (nic) => firewallSwitch(nic, nodeClass).firewall && nic.options.firewall !== '1',
      );
      return {
        ...Object.fromEntries(unguarded.map((nic) => [nic.name, formatNic(nic, { firewall: '1' })])),
        ...(startOnBoot === applied?.startOnBoot ? {} : { onboot: String(Number(startOnBoot ?? false)) }),
      };
    });
    await applySecurityGroups(work, nodeClass);
  }
  const had = applied?.resourcePool;
  const poolRefusal = await movePool(work.region, work.vm.vmid, { had, wanted: resourcePool }, async () => {
    await ourConfig(work);
    await work.intend();
  });
  await work.save({ applied: { ...wanted, resourcePool: poolRefusal ? had : resourcePool } });

  const { refusedTags } = work.vm;
  const message = [poolRefusal, refusedTags && tagRefusal(refusedTags)].filter(Boolean).join(' Also, ');
  const refused = { type: 'ChangeRefused', holds: true, reason: poolRefusal ? 'PoolMoveRefused' : 'TagsRestricted' };
  await run.save(message ? showCondition({ ...refused, message }) : clearCondition(refused.type));
}

/** An older read may say that the VM's template is unchanged, and only a current one that it is not. */
async function templateOf(work: LaunchWork, host: string, vmid: number): Promise<VmConfig> {
  const { region, vm } = work;
  const known = await region.templateConfig(host, vmid, reassuringAge(work));
  return imageIdOf(vmid, known) === vm.source?.imageID ? known : region.templateConfig(host, vmid);
}

/** Why this VM should be replaced, if it should. */
async function driftOf(work: LaunchWork, nodeClass: ProxmoxNodeClass | undefined): Promise<Drift | undefined> {
  const { deps, vm } = work;
  const cordon = (await deps.store.get('Cordon', `${vm.region}/${vm.host}`))?.resource.data;
  if (cordon?.drain && (!cordon.migrate || isAlwaysReplaced(work.run.machine))) {
    return { reason: 'HostDraining', message: `host ${vm.host} is being drained` };
  }
  if (!nodeClass) return undefined;
  const fields = fieldsWith(classChanges(vm.class, nodeClass.spec), 'replace');
  if (fields.length > 0) {
    return { reason: 'NodeClassDrift', message: `${fields.join(', ')} of class "${nodeClass.metadata.name}" changed` };
  }
  return imageDrift(work, nodeClass);
}

export async function imageDrift(work: LaunchWork, nodeClass: ProxmoxNodeClass): Promise<Drift | undefined> {
  const { vm } = work;
  if (!vm.source) return undefined;
  // A bake is its base with more installed, so it drifts nothing.
  const base = vm.source.bake?.base ?? vm.source;
  const birthHost = base.target ?? base.host;
  // Copies that nodeyard did not build have nothing in common, so a VM that it has moved keeps to its first host's.
  const host = vm.movedFrom && vm.class.instanceTemplateRef.kind === 'ProxmoxUnmanagedTemplate' ? birthHost : vm.host;
  const zone = nodeClass.status.selectedZones?.find((entry) => entry.startsWith(`${vm.region}/${host}/`));
  const vmid = zone ? parseZone(zone).vmid : undefined;
  const { guests } = (await work.region.inventory(reassuringAge(work)).catch(() => undefined)) ?? {};
  const templateHost = (vmid && guests?.get(vmid)?.host) || host;
  // Another host's template says nothing of a VM that was cloned from a copy on its own host.
  if (templateHost !== host && !base.target) return undefined;
  // A template that is being rebuilt or cannot be read has not been shown to differ, nor to be the same.
  const template = vmid && (await templateOf(work, templateHost, vmid).catch(() => undefined));
  const known = work.run.status.conditions?.find(({ reason }) => reason === 'ImageDrift');
  if (!vmid || !template || template.lock) return known && { reason: known.reason, message: known.message };
  // After a migration by hand the VM is compared with the new host's copy, which only a built template shares an id with.
  const isComparable = vmid === base.vmid || host === birthHost || buildHashOf(template);
  if (!isComparable || imageIdOf(vmid, template) === vm.source.imageID) return undefined;
  return { reason: 'ImageDrift', message: `the template on ${templateHost} is now VM ${vmid}, a newer build` };
}
