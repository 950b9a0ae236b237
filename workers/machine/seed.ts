import { createHash } from 'node:crypto';
import { skewFault } from '../../events/kubernetes-version.ts';
import type { MachineSpec } from '../../events/machine.ts';
import type { Machine } from '../../events/resources.ts';
import { inKeyOrder } from '../../shared/admission/digest.ts';
import { dropCondition } from '../../shared/conditions.ts';
import { identityLabels } from '../../shared/identity.ts';
import { type JoinMode, joinInStore, joinOfClass } from '../../shared/join.ts';
import { messageOf } from '../../shared/logger.ts';
import { again, type Outcome } from '../../shared/queue/queue.ts';
import type { BakeRecipe } from '../../shared/store/machine-state.ts';
import { StoreUnavailableError } from '../../shared/store/store.ts';
import { bakeSeed } from '../bootstrap/bake.ts';
import { credentialsIn, installSettings } from '../bootstrap/cloud-init/install.ts';
import { joinMode, SeedError, type SeedFiles, type SeedInput } from '../bootstrap/cloud-init/seed-input.ts';
import { parseVersion } from '../bootstrap/join/method.ts';
import { JOIN_METHODS, joinMismatch, methodOf } from '../bootstrap/join/methods.ts';
import { previewSeeds } from '../bootstrap/preview.ts';
import { secretsOfInstall, secretsOfSeed } from '../bootstrap/redaction.ts';
import { needsToken, renderSeed } from '../bootstrap/seed.ts';
import { standbySeed } from '../bootstrap/standby.ts';
import { clusterNamed } from '../deps.ts';
import {
  deleteStaleNodePassword,
  deleteToken,
  ensureToken,
  ForeignTokenError,
  generateToken,
} from '../kubernetes/bootstrap-token.ts';
import { afterLook } from '../providers/deadline.ts';
import { MachineFailure, Relaunch } from '../providers/errors.ts';
import { type SeedTarget, showCondition } from '../providers/run.ts';
import { endsRun } from '../runner.ts';
import { type ClassSecrets, homeOf, MissingSecretError, readClassSecrets, readSecretOf } from '../secrets.ts';
import { nodeLabels } from './node.ts';
import type { MachineRun, RunDeps } from './run.ts';

/** Renders a launch's cloud-init files and, once they are sound, creates the bootstrap token that they hold. */
export async function prepareSeed(run: MachineRun, target: SeedTarget): Promise<SeedFiles> {
  const { deps } = run;
  const { userData } = run.state;
  const { id, spec, hostname, size } = run.launch;
  const { standby } = run.state;
  if (standby) {
    // One from a bake installs nothing, so it need not know the mirrors, whose URLs may hold passwords.
    const install = run.status.bake ? installSettings.parse({ sandboxImage: standby.sandboxImage }) : deps.install;
    if (credentialsIn(install).length > 0) {
      const message = 'it has no bake to boot from, and must not hold the password in a URL under "install"';
      throw new MachineFailure('MirrorPassword', message);
    }
    const input = { ...target, templates: {}, values: {}, spec, hostname, size, nodeLabels: {}, install };
    return standbySeed({ ...input, className: spec.classRef.name }, parseVersion(standby.version));
  }
  const cluster = run.cluster;
  const classJoin = joinOfClass((await deps.store.get(spec.classRef.kind, spec.classRef.name))?.resource);
  const controlPlane = await run.controlPlane?.seed(run);
  const sources = { userData, templates: target.templates, classJoin, controlPlane };
  const facts = await cluster?.joinDetails();
  const wanted = cluster && needsToken(spec, sources);
  const secret = wanted ? (run.launch.tokenSecret ?? generateToken().secret) : undefined;

  const password = await readPassword(deps, run.machine, spec);
  const files = render({
    ...target,
    spec,
    hostname,
    size,
    userData,
    classJoin,
    password,
    className: spec.classRef.name,
    nodeLabels: nodeLabels(run),
    cluster: facts && { ...facts, token: secret ? `${id}.${secret}` : '' },
    controlPlane,
    install: deps.install,
  });
  const secretsHash = hashSecrets(id, target, password);
  const found = spec.cluster && secretsOfSeed({ ...target, userData, password, install: deps.install });
  await run.save(({ launch }) => {
    if (secretsHash) launch.secretsHash = secretsHash;
    // The seed of an earlier attempt may be the one that boots.
    if (found) launch.seedSecrets = [...new Set([...(launch.seedSecrets ?? []), ...found])];
  });
  if (facts) {
    const mode = joinMode(spec, sources);
    const join = mode === 'auto' ? methodOf(mode, facts.version) : mode;
    if (join !== spec.join) await run.save(({ launch }) => Object.assign(launch, { join }));
    await removeNodePassword(run, facts.version);
  }
  await grantToken(run, secret);
  return files;
}

export async function prepareBakeSeed(run: MachineRun, target: SeedTarget, recipe: BakeRecipe): Promise<SeedFiles> {
  const { install } = run.deps;
  const { spec, hostname, size } = run.launch;
  const seedSecrets = secretsOfInstall(install);
  await run.save(({ launch }) => Object.assign(launch, { seedSecrets }));
  const { instance, network } = target;
  return bakeSeed({ spec, hostname, size, instance, network, class: target.class, install }, recipe);
}

function hashSecrets(launch: string, { templates, values }: ClassSecrets, password?: string): string | undefined {
  if (password === undefined && Object.keys({ ...templates, ...values }).length === 0) return undefined;
  return createHash('sha256')
    .update(JSON.stringify([launch, templates, values, password], inKeyOrder))
    .digest('hex');
}

/** Whether a new seed would be made from other Secrets. Those that live in a cluster are not read for this. */
export async function secretsChanged({ deps, launch, machine }: MachineRun): Promise<boolean> {
  if (!launch.secretsHash) return false;
  const { kind, name } = launch.spec.classRef;
  const nodeClass = (await deps.store.get(kind, name))?.resource;
  if (!nodeClass || nodeClass.metadata.home) return false;
  if (launch.spec.ssh?.passwordSecretRef && (await homeOf(deps, machine))) return false;
  try {
    const secrets =
      nodeClass.kind === 'ProxmoxNodeClass' ? await readClassSecrets(deps, nodeClass) : { templates: {}, values: {} };
    return hashSecrets(launch.id, secrets, await readPassword(deps, machine, launch.spec)) !== launch.secretsHash;
  } catch (error) {
    if (error instanceof MissingSecretError) return true;
    throw error;
  }
}

/** The join that the launch's seed holds. */
export const joinOfLaunch = ({ launch }: MachineRun): JoinMode => launch.join ?? launch.spec.join ?? 'auto';

/** Frees the Node's name where the cluster reserves it. The `version` tells how user-data that joins by itself does so. */
export async function removeNodePassword(run: MachineRun, version?: string): Promise<void> {
  const { hostname } = run.launch;
  const secret = JOIN_METHODS[methodOf(joinOfLaunch(run), version)].nodePasswordSecret?.(hostname);
  if (!run.cluster || !secret) return;
  await run.intend();
  await deleteStaleNodePassword(run.cluster.kube, secret, hostname);
}

/** Makes the cluster accept the launch's token, if it has one, for as long as a launch and a join may take from now. */
export async function grantToken(run: MachineRun, secret = run.launch.tokenSecret): Promise<void> {
  const { deps } = run;
  const { id } = run.launch;
  const cluster = run.cluster;
  if (!cluster || !secret) return;
  const options = {
    labels: identityLabels(run.identity),
    expires: new Date(deps.now() + deps.timeouts.launch + run.joinTimeoutMs),
    description: `Lets the nodeyard Machine "${run.machine.metadata.name}" join`,
  };
  await run.intend(({ launch }) => Object.assign(launch, { tokenSecret: secret }));
  await ensureToken(cluster.kube, { id, secret }, options).catch((error: unknown) => {
    throw error instanceof ForeignTokenError ? new Relaunch(error.message) : error;
  });
}

/** Why a new launch of the Machine could not be seeded, if that shows before it has a host. */
export async function seedObstacle({ machine, state, deps }: MachineRun): Promise<string | undefined> {
  const { spec } = machine;
  try {
    await readPassword(deps, machine, spec);
    const facts = spec.cluster ? await clusterNamed(deps, spec.cluster).joinDetails() : undefined;
    const skew = facts && spec.kubernetesVersion && skewFault(spec.kubernetesVersion, facts.version);
    if (skew) return skew;
    previewSeeds([{ ...machine, spec: { ...spec, userData: state.userData } }]);
    const { mode } = await joinInStore(deps.store, spec);
    const isNewJoin = mode !== (state.launch?.join ?? state.launch?.spec.join);
    const mismatch = facts && isNewJoin && joinMismatch(mode, facts.version);
    return mismatch ? `its successor could not join: ${mismatch.replace(/\.$/, '')}` : undefined;
  } catch (error) {
    if (error instanceof StoreUnavailableError) throw error;
    return `its successor could not be seeded: ${messageOf(error)}`;
  }
}

function render(input: SeedInput): SeedFiles {
  try {
    return renderSeed(input);
  } catch (error) {
    throw error instanceof SeedError ? new MachineFailure('InvalidSeed', error.message) : error;
  }
}

async function readPassword(deps: RunDeps, machine: Machine, spec: MachineSpec): Promise<string | undefined> {
  const ref = spec.ssh?.passwordSecretRef;
  if (!ref) return undefined;
  const values = await readSecretOf(deps, machine, ref);
  if (Object.hasOwn(values, ref.key)) return values[ref.key];
  throw new MissingSecretError(
    `Secret ${ref.namespace}/${ref.name} has no key "${ref.key}". Add it, or set passwordSecretRef.key.`,
  );
}

export async function removeToken(run: MachineRun): Promise<void> {
  const cluster = run.launch.tokenSecret ? run.cluster : undefined;
  if (!cluster) return;
  await run.intend();
  await deleteToken(cluster.kube, run.launch.id, identityLabels(run.identity));
  await run.save(({ launch }) => Object.assign(launch, { tokenSecret: undefined }));
}

export async function removeTokenAndSeed(run: MachineRun): Promise<Outcome> {
  if (run.launch.unseeded) return undefined;
  await removeToken(run);
  const pending = await run.provider.removeSeed(run);
  if (pending) return pending;
  await run.save(({ launch, status }) => {
    Object.assign(launch, { unseeded: true, seedWait: undefined, seedSecrets: undefined });
    dropCondition(status, 'SeedRemoved');
  });
  return undefined;
}

const SEED_POLL_MS = 5 * 60_000;

async function seedTimeLeft(run: MachineRun): Promise<number> {
  const now = run.now;
  const timeoutMs = run.joinTimeoutMs;
  const wait = afterLook(
    run.launch.seedWait,
    { name: 'seed', timeoutMs, pollMs: Math.min(timeoutMs, SEED_POLL_MS) },
    now,
  );
  await run.save(({ launch }) => Object.assign(launch, { seedWait: wait }));
  return wait.deadline - now;
}

/**
 * Removes token and seed once the node has joined. Where we cannot see it join, they stay for as long as a join may
 * take. Trouble here is shown and retried, but does not keep a working node from being Ready.
 */
export async function unseed(run: MachineRun): Promise<Outcome> {
  const { unseeded, joined } = run.launch;
  if (unseeded) return undefined;
  const left = joined ? 0 : await seedTimeLeft(run);
  try {
    run.later(
      left > 0
        ? again(Math.min(left, SEED_POLL_MS), 'the guest may still need its seed')
        : await removeTokenAndSeed(run),
    );
  } catch (error) {
    if (endsRun(error, run.stop)) throw error;
    await run.save(
      showCondition({ type: 'SeedRemoved', holds: false, reason: 'RemovalFailed', message: messageOf(error) }),
    );
    run.later(again(5000, messageOf(error)));
  }
  return undefined;
}
