import type { Provider } from '../providers/provider.ts';
import { holdsAdoptedVm } from './failure.ts';
import { report, stopClock } from './progress.ts';
import { beginReboot } from './reboot.ts';
import type { MachineRun } from './run.ts';

/** Turns a `retry`, `replace` or `reboot` that somebody asked for into state that the phases act on. */
export async function takeAction(run: MachineRun, provider: Provider): Promise<void> {
  const { action } = run.machine.metadata;
  if (!action) return;
  if (action === 'reboot') {
    const isUp = run.state.launch?.startedAt && !run.state.launch.abandoned && !run.state.failure;
    if (isUp) return beginReboot(run, provider);
    return run.save(({ machine }) => Object.assign(machine.metadata, { action: undefined }));
  }
  const resumes = action === 'retry' && holdsAdoptedVm(run) && !run.launch.removal;
  const message = action === 'retry' ? 'trying again' : 'replacing the instance';
  await report(run, { phase: 'Pending', reason: 'Queued', message }, (draft) => {
    const { machine, state } = draft;
    machine.metadata.action = undefined;
    Object.assign(state, { failure: undefined, attempts: undefined, lostVmids: undefined });
    if (state.launch && !resumes) state.launch.abandoned = message;
    stopClock(draft);
  });
}
