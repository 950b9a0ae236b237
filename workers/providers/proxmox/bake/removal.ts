// A bake goes as any Machine does, once nothing needs its template.

import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import { showProgress } from '../../run.ts';
import type { ProxmoxDeps } from '../deps.ts';
import type { ProxmoxRun } from '../launch-state.ts';
import { userOf, userOfBake } from '../template-users.ts';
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
