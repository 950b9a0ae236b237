import { amend, erase, timestamp, wake } from '../../../../shared/commit.ts';
import { setCondition } from '../../../../shared/conditions.ts';
import { formatZone } from '../../../../shared/providers/proxmox-hosts.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import { keyOf } from '../../../../shared/store/records.ts';
import type { Row } from '../../../../shared/store/store.ts';
import type { Reconciler } from '../../../runner.ts';
import type { Problem } from '../../provider.ts';
import { type ClassDeps, type ProxmoxDeps, regionNamed } from '../deps.ts';
import { missingSecurityGroups } from '../firewall.ts';
import { userOfBake } from '../template-users.ts';
import { keepBakes, removeBakes } from './bakes.ts';
import { type ClassPlan, resolveClass } from './resolve-class.ts';
import { keepWarm } from './warm-pool.ts';

export function nodeClassReconciler(deps: ProxmoxDeps): Reconciler {
  return { concurrency: 4, reconcile: (name) => reconcile(deps, name) };
}

/** Shows where a class can launch, and keeps its bakes and warm VMs. Running Machines need nothing of it to be deleted. */
async function reconcile(deps: ProxmoxDeps, name: string): Promise<Outcome> {
  const row = await deps.store.get('ProxmoxNodeClass', name);
  if (!row) return undefined;
  if (row.resource.metadata.deletionTimestamp) return deleteClass(deps, row);
  const plan = await showClass(deps, row);
  const zones = plan.problem ? [] : plan.zones;
  const baking = await keepBakes(deps, row.resource, zones);
  const { next } = await keepWarm(deps, row.resource, { zones, unread: plan.unread });
  return plan.problem ? again(deps.proxmox.inventoryAge, plan.problem.message) : (next ?? baking);
}

/** The class goes after its warm VMs and bakes, but does not wait for a bake that a launch or a linked clone needs. */
async function deleteClass(deps: ProxmoxDeps, row: Row<'ProxmoxNodeClass'>): Promise<Outcome> {
  const bakes = await removeBakes(deps, row.resource);
  const warm = await keepWarm(deps, row.resource, { zones: [], unread: [] });
  if (warm.count > 0) return again(5000, 'its warm VMs are being removed');
  for (const { resource, private: state } of bakes) {
    const vm = state.launch?.vm;
    // The bake's own status may name a user that has gone since, such as one of those warm VMs.
    if (vm && !row.resource.metadata.deletion?.force && (await userOfBake(deps, vm, resource.metadata.uid))) continue;
    if (resource.status.reason === 'Retiring') await wake(deps, [keyOf(resource)]);
    return again(5000, 'its bakes are being removed');
  }
  await erase(deps, row);
  return undefined;
}

export async function showClass(deps: ClassDeps, row: Row<'ProxmoxNodeClass'>): Promise<ClassPlan> {
  const { name, generation } = row.resource.metadata;
  const plan = await resolveClass(deps, name);
  const groupProblem = await checkSecurityGroups(deps, plan);
  await amend(deps, row, ({ resource: { status } }) => {
    const selectedZones = plan.zones.map(formatZone);
    Object.assign(status, {
      selectedZones,
      resources: { zones: String(selectedZones.length) },
      observedGeneration: generation,
    });
    const show = (type: string, problem: Problem | undefined, message?: string): void =>
      setCondition(
        status,
        { type, holds: !problem, reason: type, message, ...problem, observedGeneration: generation },
        timestamp(deps),
      );
    const unused = [...plan.skipped, ...plan.unserved.map(({ message }) => message)];
    show('InstanceTemplateReady', plan.templateProblem, unused.join(' '));
    show('InstanceMetadataOptionsReady', plan.metadataProblem);
    show('SecurityGroupsFound', groupProblem);
    show('Ready', plan.problem);
  });
  return plan;
}

/** Proxmox attaches a group that does not exist without complaint. Reading groups takes Sys.Audit, so this only advises. */
async function checkSecurityGroups(deps: ClassDeps, { nodeClass, zones }: ClassPlan): Promise<Problem | undefined> {
  const names = nodeClass?.spec.securityGroups?.map(({ name }) => name) ?? [];
  for (const region of names.length > 0 ? new Set(zones.map((zone) => zone.region)) : []) {
    const [missing] = await missingSecurityGroups(regionNamed(deps, region).client, names).catch(() => []);
    if (!missing) continue;
    const message = `region "${region}" has no security group "${missing}", so it lets nothing in. Run "pvesh create /cluster/firewall/groups --group ${missing}".`;
    return { reason: 'SecurityGroupNotFound', message };
  }
  return undefined;
}
