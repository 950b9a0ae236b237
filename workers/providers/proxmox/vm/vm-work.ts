import { ageMs } from '../../../../shared/clock.ts';
import type { Identity } from '../../../../shared/identity.ts';
import type { VmIntent } from '../../../../shared/store/machine-state.ts';
import { isWarm, type Progress, showProgress } from '../../run.ts';
import { type ProxmoxDeps, regionNamed } from '../deps.ts';
import { intentOf, type ProxmoxRun } from '../launch-state.ts';
import type { Region } from '../region.ts';

/** What the steps that find and destroy a VM need to know of it. */
export type VmTarget = Pick<VmIntent, 'host' | 'vmid' | 'uuid'> & Partial<VmIntent>;

/** Work on one VM, for a Machine or for the sweep. `save` and `intend` are a run's, narrowed to the VM's intent. */
export interface VmWork<V extends VmTarget = VmTarget> {
  readonly vm: V;
  /** The name that the launch gives its VM. The sweep knows none. */
  hostname?: string;
  /** It is a warm VM, which another Machine may take over. */
  isWarm?: boolean;
  /** A node is seconds from Ready, so tasks are not left to the host's shared polling. */
  readonly isUrgent?: boolean;
  deps: ProxmoxDeps;
  region: Region;
  identity: Identity;
  stop: AbortSignal;
  save(changes: Partial<V>): Promise<void>;
  intend(changes?: Partial<V>, progress?: Progress): Promise<void>;
}

export type LaunchWork = VmWork<VmIntent> & { run: ProxmoxRun };

// A run ends at 10 minutes. A longer task is picked up again by its saved UPID.
const TASK_WAIT_MS = 8 * 60_000;

export function workOn(deps: ProxmoxDeps, run: ProxmoxRun): LaunchWork {
  const { identity, stop } = run;
  return {
    run,
    deps,
    identity,
    stop,
    hostname: run.launch.hostname,
    isWarm: isWarm(run.machine),
    get isUrgent() {
      return Boolean(run.launch.vm?.warm && run.launch.vm.standby);
    },
    region: regionNamed(deps, intentOf(run).region),
    get vm() {
      return intentOf(run);
    },
    save: (changes) =>
      run.save((draft) => {
        // Any step may be the one to find that the VM has migrated.
        draft.status.zone = Object.assign(intentOf(draft), changes).host;
      }),
    intend: (changes, progress) =>
      run.intend((draft) => {
        Object.assign(intentOf(draft), changes);
        if (progress) showProgress(progress)(draft);
      }),
  };
}

/** A sweep of a large fleet outlasts `proxmox.inventoryAge`, and must not read Proxmox again and again meanwhile. */
const READY_AGE_FACTOR = 6;

/** How old a shared read may be, if all that it does is to leave this Machine as it is. */
export const reassuringAge = ({ run, deps }: LaunchWork): number =>
  deps.proxmox.inventoryAge * (run.status.phase === 'Ready' ? READY_AGE_FACTOR : 1);

/** A VM's config is read again after this many times `inventoryAge`, or later where that keeps to the budget. */
const CONFIG_AGES = 6;
/** The configs that a region is asked for in each `inventoryAge`, at most. */
const CONFIGS_PER_AGE = 10;

/** How old a read of the VM's config may be. No list of VMs shows a change by hand, so each is read now and then. */
export async function configAge({ run, region, deps, vm }: LaunchWork): Promise<number> {
  const { guests } = await region.inventory(Number.POSITIVE_INFINITY);
  // The VMID spreads the readings over the sweeps.
  const ages = Math.max(CONFIG_AGES, guests.size / CONFIGS_PER_AGE) * (1 + (vm.vmid % 60) / 60);
  const lastStart = Math.max(vm.startedAt ?? 0, run.launch.startedAt ?? 0);
  return Math.min(ages * deps.proxmox.inventoryAge, ageMs(lastStart, deps.now()));
}

/** The typed API below the VM's own path. */
export const vmApi = ({ region, vm }: VmWork) => region.client.api.nodes.$(vm.host).qemu.$(vm.vmid);

export const vmPath = ({ vm }: VmWork): string => `/nodes/${encodeURIComponent(vm.host)}/qemu/${vm.vmid}`;

/** Waits for the task that a call started, if it started one: older versions do some of this work in the call. */
export async function finish(
  { region, stop, isUrgent }: Pick<VmWork, 'region' | 'stop' | 'isUrgent'>,
  upid: unknown,
  patienceMs?: number,
): Promise<void> {
  if (typeof upid === 'string')
    await region.client.waitForTask(upid, { timeoutMs: TASK_WAIT_MS, patienceMs, isUrgent, signal: stop });
}

export async function isRunning(work: VmWork): Promise<boolean> {
  return (await vmApi(work).status.current.$get()).status === 'running';
}
