// What a Cluster adds to the life cycle of its control-plane Machines.

import { upgradeFault } from '../../events/kubernetes-version.ts';
import { ageMs } from '../../shared/clock.ts';
import { endpointOf, isServing } from '../../shared/cluster/endpoint.ts';
import { isControlPlane } from '../../shared/cluster/members.ts';
import { again, type Outcome } from '../../shared/queue/queue.ts';
import { findIn, machinesByOwner, NameTakenError, type Row } from '../../shared/store/store.ts';
import type { ControlPlaneSeed } from '../bootstrap/cloud-init/seed-input.ts';
import { CalledOff } from '../machine/gate.ts';
import { type ControlPlane, type MachineRun, waitFor } from '../machine/run.ts';
import { isOverdue } from '../providers/deadline.ts';
import { Held, MachineFailure } from '../providers/errors.ts';
import { endsRun } from '../runner.ts';
import { probeApiServer } from './connect.ts';
import type { ClusterWorkerDeps } from './deps.ts';
import { type EtcdMember, inspectEtcd, removeMember } from './etcd.ts';
import { askEndpoint, foundingObjection } from './founding.ts';
import { addressOf, floorFor, isBeforeStop, isJoining, numberOf, outdatedBy, versionOf } from './members.ts';
import { entryOf, lostQuorum, removalObjection, stopObjection } from './quorum.ts';

type ClusterRow = Row<'Cluster'>;

const RECHECK_MS = 2000;
const ONLY_NODE =
  'it is the only control-plane node, so the API would be down. Replace it, which makes the new one first';

/** The duties of one run of a Machine, if it is part of a control plane. */
export async function controlPlaneOf(deps: ClusterWorkerDeps, row: Row<'Machine'>): Promise<ControlPlane | undefined> {
  const { owner } = row.resource.metadata;
  if (!owner || !isControlPlane(row)) return undefined;
  const cluster = await deps.store.get('Cluster', owner.name);
  if (cluster?.resource.metadata.uid !== owner.uid) return undefined;
  await deps.clusters.refresh();
  const api = deps.clusters.get(owner.name);
  if (api && !api.managed) throw new Error(`the configuration has a cluster "${owner.name}" too: rename that one`);
  return {
    cluster: isServing(cluster) ? api : undefined,
    drift: outdatedBy(cluster, row, deps.now()),
    rebootObjection: cluster.resource.spec.controlPlane.replicas === 1 ? ONLY_NODE : undefined,
    seed: (run) => seed(deps, run),
    awaitFounding: (run) => awaitFounding(run, cluster),
    checkQuorum: async (run) => void (await look(run)),
    standDown,
    endTurn: (run) => (isServing(cluster) && !isBeforeStop(run.launch) ? endTurn(run) : Promise.resolve(undefined)),
  };
}

/** A run may last for minutes, so each decision reads the Cluster and its members anew. */
async function readCluster({ deps: { store }, machine }: MachineRun) {
  const { name, owner } = machine.metadata;
  const cluster = await store.get('Cluster', owner?.name ?? '');
  const keys = cluster?.private.keys;
  if (!cluster || !keys) throw new Held('ClusterNotReady', 'its Cluster has no keys');
  const members = await findIn(store, machinesByOwner, cluster.resource.metadata.uid);
  const addresses = members.flatMap((row) => addressOf(row) ?? []);
  return { cluster, keys, addresses, others: members.filter(({ resource }) => resource.metadata.name !== name) };
}

/** One member at a time founds the cluster, leaves etcd or is stopped. The Store sees to that, by a unique name. */
async function takeTurn(run: MachineRun): Promise<void> {
  await run
    .intend(({ launch }) => Object.assign(launch, { hasEtcdTurn: true }))
    .catch((error: unknown) => {
      if (!(error instanceof NameTakenError)) throw error;
      throw new Held(
        'AwaitingTurn',
        `one control-plane node changes at a time, and now that is ${error.holder}`,
        RECHECK_MS,
      );
    });
}

async function endTurn(run: MachineRun): Promise<undefined> {
  if (run.launch.hasEtcdTurn) await run.save(({ launch }) => Object.assign(launch, { hasEtcdTurn: undefined }));
}

/** Runs a check while no other member can change what it sees. The turn is kept only if the check passes. */
async function withTurn<T>(run: MachineRun, check: () => Promise<T>): Promise<T> {
  await takeTurn(run);
  try {
    return await check();
  } catch (error) {
    if (!endsRun(error, run.stop)) await endTurn(run);
    throw error;
  }
}

async function seed(deps: ClusterWorkerDeps, run: MachineRun): Promise<ControlPlaneSeed> {
  const { cluster, keys } = await readCluster(run);
  const { metadata, spec } = cluster.resource;
  const endpoint = endpointOf(cluster);
  const version = run.launch.spec.kubernetesVersion;
  if (!endpoint || !version || metadata.deletionTimestamp)
    throw new Held('ClusterNotReady', 'its Cluster takes no node');
  const role = isServing(cluster) ? 'join' : cluster.private.restore ? 'restore' : 'init';
  if (role === 'join') await checkJoin(run, version);
  else await withTurn(run, () => checkFounding(deps, run));
  const { podCIDR, serviceCIDR } = spec.network;
  return { role, clusterName: metadata.name, version, endpoint, podCIDR, serviceCIDR, keys };
}

async function checkFounding(deps: ClusterWorkerDeps, run: MachineRun): Promise<void> {
  const { cluster, others } = await readCluster(run);
  const objection = isServing(cluster)
    ? 'the cluster has just come up'
    : await foundingObjection(deps, cluster, run.row, others);
  if (objection) throw new Held('WaitingToFound', objection, RECHECK_MS);
}

async function checkJoin(run: MachineRun, version: string): Promise<void> {
  const { cluster, keys, addresses, others } = await readCluster(run);
  const ahead = others.find(
    (other) =>
      isJoining(other) && (other.private.launch?.tokenSecret || numberOf(cluster, other) < numberOf(cluster, run.row)),
  );
  const view = await inspectEtcd(addresses, keys);
  const machineOf = (entry: EtcdMember) => others.find(({ resource }) => resource.metadata.name === entry.name);
  // Only a Store from a backup can have forgotten a member, or the cluster's version.
  const stranger = view?.members.find((entry) => !machineOf(entry));
  const running = view?.members.flatMap((entry) => machineOf(entry) ?? []).map(versionOf) ?? [];
  const objection =
    (!run.cluster && 'the cluster has just come up') ||
    (version !== cluster.private.joinVersion && `the cluster takes nodes of version ${cluster.private.joinVersion}`) ||
    (ahead && !run.launch.tokenSecret && `${ahead.resource.metadata.name} joins first`) ||
    lostQuorum(view) ||
    view?.members.find(({ healthy }) => !healthy)?.problem ||
    (stranger && `etcd has a member "${stranger.name || stranger.address}" that no other Machine stands for`) ||
    upgradeFault(version, running);
  if (objection) throw new Held('WaitingToJoin', `it cannot join yet: ${objection}`, RECHECK_MS);
}

/** Holds the first member until its Cluster has seen the API answer. */
async function awaitFounding(run: MachineRun, cluster: ClusterRow): Promise<Outcome> {
  if (run.cluster) return undefined;
  if (cluster.resource.metadata.deletionTimestamp || run.launch.joined)
    return again(RECHECK_MS, 'its control plane is being removed');
  const server = endpointOf(cluster)?.server;
  if (isOverdue(run, 'join')) {
    const check = 'Check that nodeyard can reach that address.';
    throw new MachineFailure('JoinTimeout', `the cluster's API did not come up at ${server} in time. ${check}`);
  }
  const wait = { name: 'join', timeoutMs: run.joinTimeoutMs, pollMs: 15_000, phase: 'Joining' } as const;
  return waitFor(run, { ...wait, reason: 'Founding', message: `waiting for the cluster's API at ${server}` });
}

const isToBeDestroyed = ({ machine, state, launch }: MachineRun): boolean =>
  Boolean(machine.metadata.deletionTimestamp || state.failure || launch.abandoned);

async function isRunning(run: MachineRun): Promise<boolean> {
  const found = await run.provider.inspect(run, 'direct');
  return found.state === 'unknown' || (found.state === 'present' && !found.problem);
}

/** Looks at etcd, and throws `Held` unless this member may go or stop now. Gives what removes its etcd member, if it goes. */
async function look(run: MachineRun): Promise<(() => Promise<void>) | undefined> {
  const { cluster, keys, addresses, others } = await readCluster(run);
  const { launch } = run;
  if (launch.hasLeftEtcd || cluster.resource.metadata.deletionTimestamp) return undefined;
  if (!isServing(cluster)) return checkUnfounded(run, cluster);
  const view = await inspectEtcd(addresses, keys);
  const entry = entryOf(view, launch.hostname, addressOf(run.row));
  function hold(objection: string | undefined): void {
    if (objection) throw new Held('QuorumAtRisk', `it stays for now: ${objection}`, RECHECK_MS);
  }
  if (!isToBeDestroyed(run)) {
    const objection = (await isRunning(run)) ? stopObjection(view, entry) : undefined;
    // No other node is coming that it could wait for.
    if (objection && launch.reboot && cluster.resource.spec.controlPlane.replicas === 1) throw new CalledOff(ONLY_NODE);
    return void hold(objection);
  }

  const isStarted = Boolean(launch.startedAt || run.instance.isStartSent || run.instance.isAdopted);
  if (!isStarted && !entry) return undefined;
  // A member that answers while the instance is gone is that of a later launch, which a Store from a backup has forgotten.
  const isRelaunch = launch.abandoned && !run.machine.metadata.deletionTimestamp;
  if (isRelaunch && entry?.healthy && (await run.provider.inspect(run, 'direct')).state === 'absent') return undefined;
  const isInTime = !run.state.failure && ageMs(launch.startedAt ?? run.now, run.now) < run.joinTimeoutMs;
  const mayStillJoin = !entry && isInTime && (await isRunning(run));
  const joiner = others.find((other) => isJoining(other) && other.private.launch?.startedAt)?.resource.metadata.name;
  hold(removalObjection(view, { entry, floor: floorFor(cluster, run.row), mayStillJoin, joiner }));
  if (!view || !entry) return undefined;
  if (entry.healthy) {
    const rest = view.members.filter((member) => member !== entry);
    const servers = await Promise.all(rest.map(({ address }) => probeApiServer(address, keys)));
    if (!servers.some(({ ready }) => ready)) hold('no other node has an API server that is ready');
  }
  return () => removeMember(view, entry.id, keys);
}

/** A record that says "not founded" may be from a backup, or a moment old. */
async function checkUnfounded(run: MachineRun, cluster: ClusterRow): Promise<undefined> {
  const isOfLostControlPlane = numberOf(cluster, run.row) < (cluster.private.restore?.firstMember ?? 0);
  if (isOfLostControlPlane || (await askEndpoint(cluster)).state !== 'founded') return undefined;
  throw new Held('QuorumAtRisk', 'it stays for now: the cluster has just come up', RECHECK_MS);
}

async function standDown(run: MachineRun): Promise<void> {
  const { launch } = run;
  const isStopping = launch.hasEtcdTurn && launch.disruption?.stoppedAt !== undefined && !isToBeDestroyed(run);
  if (launch.hasLeftEtcd || isStopping) return;
  const { cluster } = await readCluster(run);
  if (!isServing(cluster)) return void (await look(run));
  // A member that is down can only be mended by a restart, whoever has the turn.
  if (!isToBeDestroyed(run) && !(await isRunning(run))) return;

  const leave = await withTurn(run, () => look(run));
  if (!isToBeDestroyed(run)) return;
  await run.intend();
  await leave?.();
  await run.save(({ launch }) => Object.assign(launch, { hasLeftEtcd: true, hasEtcdTurn: undefined }));
  if (leave) await run.record({ type: 'LeftEtcd', message: 'its etcd member was removed' });
}
