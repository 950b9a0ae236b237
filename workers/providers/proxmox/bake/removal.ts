// A bake goes as any Machine does, once nothing needs its template.

import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { VmIntent } from '../../../../shared/store/machine-state.ts';
import { showProgress } from '../../run.ts';
import type { BakeUser } from '../class/reconcile.ts';
import { isProxmoxError } from '../client/errors.ts';
import { type ProxmoxDeps, regionNamed } from '../deps.ts';
import type { ProxmoxRun } from '../launch-state.ts';
import { markerOf } from '../marker.ts';
import { machineUsing, userOf } from '../template/users.ts';
import { handMadeTemplate, type TemplateObjection } from '../vm/destroy.ts';
import type { VmConfig } from '../vm-config.ts';

/** How a bake's notes begin. They tell it from a Machine's VM that somebody else has made a template. */
export const BAKE_NOTE = 'Baked by nodeyard';

export const isBakedTemplate = ({ template, description }: VmConfig): boolean =>
  template === '1' && Boolean(description?.includes(BAKE_NOTE));

export const unlessUnusedBake: TemplateObjection = async (work, config) => {
  if (!isBakedTemplate(config)) return handMadeTemplate(work, config);
  const { host, vmid } = work.vm;
  const user = await userOf(work.deps, { region: work.region.name, host, vmid }, config);
  return user && `template ${vmid} stays while ${user}`;
};

/** What needs the bake although no Machine does, such as a VM that was kept. The removal deals with a failed read. */
async function otherUser(deps: ProxmoxDeps, vm: VmIntent, uid: string): Promise<string | undefined> {
  try {
    const config = await regionNamed(deps, vm.region).config(vm.host, vm.vmid);
    return markerOf(config.description, vm.vmid)?.uid === uid ? await userOf(deps, vm, config) : undefined;
  } catch (error) {
    if (isProxmoxError(error)) return undefined;
    throw error;
  }
}

export const userOfBake: BakeUser = async (deps, vm, uid) => (await machineUsing(deps, vm)) ?? otherUser(deps, vm, uid);

const RECHECK_AGES = 6;

/** Linked clones may need a deleted bake for months, which is no removal that is stuck. */
export async function holdWhileCloned(deps: ProxmoxDeps, run: ProxmoxRun): Promise<Outcome> {
  const { deletionTimestamp, deletion, uid } = run.machine.metadata;
  const vm = run.state.launch?.vm;
  if (!vm || run.status.phase !== 'Baked' || !deletionTimestamp || deletion?.force || deletion?.keepInstance)
    return undefined;
  const user = await userOfBake(deps, vm, uid);
  if (!user) return undefined;
  const message = `template ${vm.vmid} stays while ${user}`;
  await run.save(showProgress({ reason: 'Retiring', message }));
  return again(deps.proxmox.inventoryAge * RECHECK_AGES, message);
}
