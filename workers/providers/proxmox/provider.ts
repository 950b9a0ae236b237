import { PLACEMENT } from '../../../shared/wakes.ts';
import { MachineFailure } from '../errors.ts';
import type { InstanceFacts, Provider } from '../provider.ts';
import { isWarm, type ProviderLaunch } from '../run.ts';
import { ensureWithBakes, noteBakeWanted } from './bake/launch.ts';
import { holdWhileCloned, unlessUnusedBake } from './bake/removal.ts';
import { askHostName, sealVm } from './bake/seal.ts';
import { nodeClassReconciler } from './class/reconcile.ts';
import { isProxmoxError } from './client/errors.ts';
import type { ProxmoxDeps } from './deps.ts';
import { diskReconciler } from './disk-removal.ts';
import { intentOf, isAdopted, type ProxmoxRun, type ProxmoxState } from './launch-state.ts';
import { TAG, withoutMarker } from './marker.ts';
import { moveInService, moveStopped, stopForMove, stopWithdrawn } from './migration/move.ts';
import { queueForPlacement } from './placement/place-one.ts';
import { placementReconciler } from './placement/reconcile.ts';
import { proxmoxPreview } from './preview.ts';
import { surveyRegion } from './survey.ts';
import { templateReconciler } from './template/reconcile.ts';
import { unmanagedTemplateReconciler } from './template/unmanaged.ts';
import { configure } from './vm/configure.ts';
import { holdForRetained, releaseDisks } from './vm/data-disks.ts';
import { destroyVm } from './vm/destroy.ts';
import { vmDifferences } from './vm/differences.ts';
import { examineVm } from './vm/examine.ts';
import { askAgent, askStandby, inspectVm } from './vm/inspect-vm.ts';
import { LostMarkerError, VmGoneError } from './vm/locate.ts';
import { restartObjection, shutDownVm, startAgain, stopAndResize } from './vm/power.ts';
import { removeSeedIso } from './vm/seed-iso.ts';
import { syncStaticPods } from './vm/static-pods.ts';
import { successorObstacle } from './vm/successor.ts';
import { holdWhileTaken, settleWarm } from './vm/take-over.ts';
import { awaitLostTakeOver, resumeTakeOver } from './vm/take-over-standby.ts';
import { updateVm } from './vm/update.ts';
import { type LaunchWork, workOn } from './vm/vm-work.ts';
import { tagsOf } from './vm-config.ts';

export function proxmoxProvider(deps: ProxmoxDeps): Provider<ProxmoxState> {
  const work = (run: ProxmoxRun): LaunchWork => workOn(deps, run);
  return {
    schedule: (run) => noteBakeWanted(deps, run).then(() => queueForPlacement(deps, run)),
    unschedule({ state }) {
      state.awaitsPlacement = undefined;
      Object.assign(state.launch?.vm ?? {}, { slot: undefined, wantsSlot: undefined });
    },
    ensure: (run) => ensureWithBakes(work(run)),
    describe,
    inspect: (run, freshness) => inspectVm(work(run), freshness),
    askGuest: (run, isRoutine) => askAgent(work(run), isRoutine),
    askStandby: (run, isFinal) => askStandby(work(run), isFinal),
    examine: (run, wanted) => examineVm(work(run), wanted),
    // A warm VM is updated before it is inspected.
    update: (run) => (isWarm(run.machine) ? updateVm(work(run)).catch(failIfGone) : updateVm(work(run))),
    differences: (run, pending) => vmDifferences(work(run), pending),
    syncStaticPods: (run) => syncStaticPods(work(run)),
    obstacle: (run, maxAgeMs) => successorObstacle(deps, run, maxAgeMs),
    restart: {
      objection: (run) => restartObjection(work(run)),
      stop: (run, permit) => stopAndResize(work(run), permit).catch(failIfGone),
      start: (run) => startAgain(work(run)).catch(failIfGone),
    },
    move: {
      inService: (run, services) => moveInService(work(run), services),
      withdraws: (run) => stopWithdrawn(work(run)),
      stop: (run, permit) => stopForMove(work(run), permit).catch(failIfGone),
      whileStopped: (run) => moveStopped(work(run)).catch(failIfGone),
    },
    bake: {
      askHostName: (run, isFinal) => askHostName(work(run), isFinal),
      shutDown: (run, permit) => shutDownVm(work(run), permit).catch(failIfGone),
      seal: (run) => sealVm(work(run)).catch(failIfGone),
    },
    removeSeed: (run) => resumeTakeOver(work(run)).then(() => removeSeedIso(work(run))),
    async destroy(run, permit) {
      await settleWarm(work(run));
      const pending =
        awaitLostTakeOver(work(run)) ??
        (await holdForRetained(work(run))) ??
        (await destroyVm(work(run), permit, unlessUnusedBake));
      if (!pending) await releaseDisks(work(run));
      return pending;
    },
    release: (run) => removeMarker(work(run)),
    hold: async (run) => (await holdWhileTaken(deps, run)) ?? holdWhileCloned(deps, run),
    forgetFailures({ state }) {
      state.lostVmids = undefined;
      state.skipsBakes = undefined;
    },
    isUnreachable: (error) => isProxmoxError(error, 'unavailable'),
    places: async () =>
      [...deps.regions.values()].map((region) => ({
        name: `proxmox/${region.name}`,
        survey: async () => surveyRegion(deps, region, await deps.store.view('Machine')),
      })),
    forgetReads() {
      for (const region of deps.regions.values()) region.forgetInventory();
    },
    preview: proxmoxPreview(deps),
    reconcilers: {
      Placement: placementReconciler(deps),
      Disk: diskReconciler(deps),
      ProxmoxNodeClass: nodeClassReconciler(deps),
      ProxmoxTemplate: templateReconciler(deps),
      ProxmoxUnmanagedTemplate: unmanagedTemplateReconciler(deps),
    },
    swept: [PLACEMENT],
  };
}

function describe(launch: ProviderLaunch<ProxmoxState>): InstanceFacts {
  const vm = intentOf({ launch });
  return {
    name: `VM ${vm.vmid} on ${vm.region}/${vm.host}`,
    seedName: vm.iso ? `ISO ${vm.iso.volid} on ${vm.iso.host}` : `the seed of ${launch.hostname}`,
    isAdopted: isAdopted(vm),
    hasSeed: Boolean(vm.iso),
    isMigrating: Boolean(vm.move?.sent),
    isStartSent: Boolean(vm.startedAt),
    hasDynamicAddress: vm.nics.some(
      ({ ip, ip6 }, index) =>
        !launch.spec.networks?.[index]?.addresses &&
        ((!ip && !ip6) || [ip, ip6].some((each) => each && !each.includes('/'))),
    ),
    usesDhcp4: vm.nics[0]?.ip === 'dhcp',
    retryAt: launch.setbacks?.retryAt,
    labels: { 'topology.kubernetes.io/region': vm.region, 'topology.kubernetes.io/zone': vm.host },
    ownsNode({ spec, status }) {
      // Until the VM carries our marker, its Node is not ours either.
      if (!vm.cloned) return false;
      const systemUUID = status?.nodeInfo?.systemUUID;
      if (systemUUID && vm.uuid) return systemUUID.toLowerCase() === vm.uuid.toLowerCase();
      return spec?.providerID ? spec.providerID === `proxmox://${vm.region}/${vm.vmid}` : undefined;
    },
  };
}

function failIfGone(error: unknown): never {
  throw error instanceof VmGoneError ? new MachineFailure('InstanceGone', error.message) : error;
}

async function removeMarker(work: LaunchWork): Promise<void> {
  await configure(work, (config) => {
    const tags = tagsOf(config.tags).filter((tag) => tag !== TAG);
    return { description: withoutMarker(config.description) || undefined, tags: tags.join(';') || undefined };
  }).catch((error: unknown) => {
    if (!(error instanceof VmGoneError || error instanceof LostMarkerError)) throw error;
  });
}
