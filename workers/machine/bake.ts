// The phases of a bake after its launch: its guest installs and reports, and the provider makes an image of it.

import { again, type Outcome } from '../../shared/queue/queue.ts';
import { type BakeReport, readBakeReport } from '../bootstrap/bake.ts';
import { isOverdue, runClock, stopClock } from '../providers/deadline.ts';
import { MachineFailure } from '../providers/errors.ts';
import type { Provider } from '../providers/provider.ts';
import { clearCondition, showProgress } from '../providers/run.ts';
import { examineFailedBake } from './examine.ts';
import { passGateForBake } from './gate.ts';
import { type MachineRun, waitFor, waitUnseen } from './run.ts';
import { removeTokenAndSeed } from './seed.ts';

const bakeFailure = (message: string): MachineFailure => new MachineFailure('BakeFailed', message);

function bakerOf({ provider, machine }: MachineRun): NonNullable<Provider['bake']> {
  if (!provider.bake) throw bakeFailure(`a ${machine.spec.classRef.kind} cannot bake`);
  return provider.bake;
}

const noteStep = (run: MachineRun, bakeStep: MachineRun['launch']['bakeStep']): Promise<void> =>
  run.save(({ launch }) => Object.assign(launch, { bakeStep }));

/** Done once the guest has said that it is done, and has then been shut down. */
export async function awaitBakedGuest(run: MachineRun): Promise<Outcome> {
  const { bakeStep } = run.launch;
  if (bakeStep === 'stopped' || bakeStep === 'sealed') return undefined;
  if (run.instance.isAdopted) throw bakeFailure('its record is from a backup, and has forgotten how it began.');
  const wasOverdue = isOverdue(run, 'bake');
  const found = await run.provider.inspect(run, bakeStep ? 'direct' : 'recent');
  if (found.state === 'absent') throw new MachineFailure('InstanceGone', found.message);
  if (found.state === 'unknown') return waitUnseen(run, found.message);
  await run.save(clearCondition('Observed'));
  if (found.problem?.reason === 'InstanceStopped') {
    if (bakeStep === 'reported') return noteStep(run, 'stopped').then(() => undefined);
    throw bakeFailure(
      'it stopped before it was done. Unless somebody stopped it, it could not install qemu-guest-agent: check that it gets an address, by DHCP or from a pool, and reaches the package repositories.',
    );
  }

  const answer = await bakerOf(run).askHostName(run, wasOverdue);
  const report = answer === undefined ? undefined : readBakeReport(answer);
  // A guest that has booted again has a new identity, so an earlier report no longer counts.
  if (report) await noteStep(run, report.state === 'done' ? 'reported' : undefined);
  if (report?.state === 'done') return shutDown(run);
  if (report?.state === 'failed' || wasOverdue) throw await examined(run, report);
  const isShown = run.status.reason === 'Baking' && !report;
  return waitFor(run, {
    name: 'bake',
    timeoutMs: run.joinTimeoutMs,
    pollMs: run.deps.readAgeMs,
    phase: 'Baking',
    stage: 'bake',
    reason: 'Baking',
    message: (isShown && run.status.message) || (report?.doing ?? 'waiting for its guest agent'),
  });
}

async function shutDown(run: MachineRun): Promise<Outcome> {
  await run.save(showProgress({ phase: 'Baking', stage: 'bake', reason: 'Baking', message: 'shutting it down' }));
  const pending = await bakerOf(run).shutDown(run, passGateForBake(run));
  if (!pending) await noteStep(run, 'stopped');
  return pending;
}

async function examined(run: MachineRun, report: Exclude<BakeReport, { state: 'done' }> | undefined) {
  const what =
    report?.state === 'failed'
      ? [`it failed while ${report.doing}.`, report.cause]
      : [`it was not done within timeouts.join${report ? `, and was still ${report.doing}` : ''}.`];
  return bakeFailure(await examineFailedBake(run, what.filter(Boolean).join(' ')));
}

/** Has the provider make an image of the stopped instance. */
export async function sealBake(run: MachineRun): Promise<Outcome> {
  if (run.launch.bakeStep === 'sealed') return undefined;
  if (isOverdue(run, 'launch')) throw bakeFailure('it did not become a template within timeouts.launch.');
  const shown = showProgress({ phase: 'Baking', reason: 'Sealing', message: 'making it a template' });
  await run.save(runClock('launch', run.deps.timeouts.launch), shown);
  const pending = (await removeTokenAndSeed(run)) ?? (await bakerOf(run).seal(run));
  if (pending) return pending;
  await run.save(stopClock, showBaked(run), ({ launch, state, status }) => {
    launch.bakeStep = 'sealed';
    status.kubernetesVersion = state.bake?.software.version;
  });
  return again(0, 'it is baked');
}

const showBaked = ({ state }: MachineRun) =>
  showProgress({
    phase: 'Baked',
    stage: 'baked',
    reason: 'Baked',
    message: `a template with Kubernetes ${state.bake?.software.version}, for the Machines of its class`,
  });

/** Keeps a finished bake's status. */
export async function watchBake(run: MachineRun): Promise<Outcome> {
  const found = await run.provider.inspect(run);
  if (found.state === 'absent') throw new MachineFailure('InstanceGone', found.message);
  if (found.state === 'unknown') return waitUnseen(run, found.message);
  if (found.problem)
    throw bakeFailure(`somebody has changed ${run.instance.name}, which is no longer a whole template.`);
  await run.save(clearCondition('Observed'), showBaked(run));
  return undefined;
}
