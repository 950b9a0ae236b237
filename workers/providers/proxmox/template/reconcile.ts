import { nicName, type ProxmoxTemplateSpec } from '../../../../events/proxmox-template.ts';
import { ageMs } from '../../../../shared/clock.ts';
import { timestamp, writeTombstone } from '../../../../shared/commit.ts';
import { dropCondition, setCondition } from '../../../../shared/conditions.ts';
import { formatZone } from '../../../../shared/providers/proxmox-hosts.ts';
import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { TemplateBuild } from '../../../../shared/store/template-state.ts';
import type { Reconciler } from '../../../runner.ts';
import { isNetworkAddress } from '../addresses.ts';
import { regionNamed, type TemplateDeps } from '../deps.ts';
import { tagRefusal } from '../tags.ts';
import { userOf } from '../template-users.ts';
import { hostPath, perform } from './calls.ts';
import { recoverBuilds } from './existing.ts';
import { imageFile, removeImage } from './image.ts';
import { locateBuild } from './locate.ts';
import { attempt, Busy, type Obstacle, type TemplateRun, templateRun } from './run.ts';
import { type Supply, supplyHosts } from './supply.ts';
import { offerZones } from './unmanaged.ts';

const BUSY_POLL_MS = 1000;

export function templateReconciler(deps: TemplateDeps): Reconciler {
  return { concurrency: 2, reconcile: (name, stop) => reconcile(deps, name, stop) };
}

/** Builds a template on each host, offers the builds to classes, and then removes what they replace. */
async function reconcile(deps: TemplateDeps, name: string, stop: AbortSignal): Promise<Outcome> {
  const row = await deps.store.get('ProxmoxTemplate', name);
  if (!row) return undefined;
  const run = templateRun(row, deps, stop);
  const { deletionTimestamp, deletion } = run.template.metadata;
  if (deletion?.keepInstance) return run.erase().then(() => undefined);
  const holder = deletionTimestamp && (await classUsing(deps, name));
  if (deletionTimestamp && !holder) return remove(run);
  if (holder && deletion?.force) return abandon(run);

  const supply = await supplyHosts(run);
  showSupply(run, supply, holder);
  await run.save();
  const leftovers = await retire(run, supply);
  showLeftovers(run, leftovers);
  await run.save();
  const obstacles = [...supply.obstacles, ...leftovers];
  if (supply.obstacles.length > 0 || leftovers.some(({ isBusy }) => isBusy)) return retry(deps, obstacles);
  // An old build can be in use for months, so that is left to the sweep.
  return holder || supply.zones.length === 0 ? again(deps.proxmox.inventoryAge, 'see its Ready condition') : undefined;
}

async function classUsing({ store }: TemplateDeps, name: string): Promise<string | undefined> {
  const classes = (await store.list('ProxmoxNodeClass')).map(({ resource }) => resource);
  return classes.find(({ spec: { instanceTemplateRef: ref } }) => ref.kind === 'ProxmoxTemplate' && ref.name === name)
    ?.metadata.name;
}

async function remove(run: TemplateRun): Promise<Outcome> {
  const { deps, template } = run;
  const { status, metadata, spec } = template;
  if (status.zones?.length) {
    showZones(run, [], 'Deleting', 'removing its templates and images.');
    await run.save();
  }
  for (const region of deps.regions.values()) {
    if ((spec.region ?? region.name) !== region.name) continue;
    // What has a record is verified below, so a region that is away holds up only the objects that built there.
    await attempt(run, region.name, async () => recoverBuilds(run, region, await region.inventory()));
  }
  const obstacles = await retire(run, undefined);
  if (obstacles.length === 0) return run.erase().then(() => undefined);
  if (metadata.deletion?.force && !obstacles.some(({ isBusy }) => isBusy)) return abandon(run);
  showZones(run, [], 'Deleting', inWords(obstacles));
  showLeftovers(run, []);
  await run.save();
  return retry(deps, obstacles);
}

/** A forced deletion gives up the record, and never a template that is in use. */
async function abandon(run: TemplateRun): Promise<Outcome> {
  const { deps, state, template } = run;
  const left = [
    ...state.builds.map(({ region, host, vmid }) => `template ${vmid} on ${region}/${host}`),
    ...state.images.map(({ region, host, storage, file }) => `image ${storage}:import/${file} on ${region}/${host}`),
  ];
  // As it is complete, the sweep only reports what it finds: a class or a linked clone may still need it.
  await writeTombstone(deps, template.metadata.uid, { complete: true, left });
  deps.log.warn({ left }, `ProxmoxTemplate "${template.metadata.name}" left these in Proxmox`);
  await run.erase();
  return undefined;
}

function retry({ proxmox: { inventoryAge } }: TemplateDeps, obstacles: Obstacle[]): Outcome {
  const isBusy = obstacles.some((each) => each.isBusy);
  return again(isBusy ? Math.min(BUSY_POLL_MS, inventoryAge) : inventoryAge, inWords(obstacles));
}

const inWords = (obstacles: Obstacle[]): string => obstacles.map(({ message }) => message).join(' ');

function showSupply(run: TemplateRun, { zones, obstacles, unfit }: Supply, holder: string | undefined): void {
  const { spec, status, metadata } = run.template;
  const wasOffered = status.observedGeneration === metadata.generation && Boolean(status.zones?.length);
  const isBusy = obstacles.some((each) => each.isBusy);
  // Were the first host offered at once, every Machine that waits would land on it.
  const offered = isBusy && !wasOffered ? [] : zones;
  const failure = isBusy ? 'Building' : 'NodeTemplateClassResolutionError';
  const notes = [
    holder && `Its deletion waits for class "${holder}". Delete that class, or point it at another template.`,
    inWords(obstacles),
    ...refusalNotes(run),
    ...(zones.length > 0 || isBusy ? hostAddressNotes(spec) : unfit),
  ];
  const reason = offered.length === 0 ? failure : holder ? 'InUse' : 'TemplatesBuilt';
  showZones(run, offered, reason, notes.filter(Boolean).join(' '));
}

/** Owns the condition Retiring, which says why something that is no longer wanted is still there. */
function showLeftovers({ deps, template: { status } }: TemplateRun, obstacles: Obstacle[]): void {
  const update = { type: 'Retiring', holds: true, reason: 'OldBuildsRemain', message: inWords(obstacles) };
  if (obstacles.length > 0) setCondition(status, update, timestamp(deps));
  else dropCondition(status, update.type);
}

function refusalNotes({ state, hash }: TemplateRun): string[] {
  return state.builds
    .filter((build) => build.hash === hash && !build.spoiled)
    .flatMap(({ host, poolRefusal, refusedTags }) =>
      [poolRefusal, refusedTags && tagRefusal(refusedTags)].flatMap((note) => (note ? `${host}: ${note}` : [])),
    );
}

function hostAddressNotes({ network }: ProxmoxTemplateSpec): string[] {
  return network.flatMap((nic, index) =>
    [nic.address4, nic.address6]
      .filter((address) => address?.includes('/') && !isNetworkAddress(address))
      .map(
        (address) => `${nicName(nic, index)} ignores ${address}: it is one host's address, and a pool is a network's.`,
      ),
  );
}

function showZones(run: TemplateRun, zones: string[], reason: string, message: string): void {
  run.template.status.imageID = imageFile(run);
  offerZones(run.template, zones, { reason, message }, timestamp(run.deps));
}

/**
 * Removes the builds and images that are no longer wanted: all of them, if there is no `supply`. An old build stays
 * until its host has the new one, so that undoing a change that failed costs nothing.
 */
async function retire(run: TemplateRun, supply: Supply | undefined): Promise<Obstacle[]> {
  const { spec } = run.template;
  const isWantedIn = (region: string): boolean =>
    supply !== undefined && ((spec.region ?? region) === region || supply.zones.length === 0);
  function isWanted(build: TemplateBuild): boolean {
    const { region, host, hash } = build;
    if (!supply || !isWantedIn(region) || build.spoiled) return false;
    const isReplaced = supply.zones.length > 0 && supply.served.has(`${region}/${host}`);
    if (hash !== run.hash) return Boolean(build.built) && !isReplaced;
    const offered = supply.zones.find((zone) => zone.startsWith(`${region}/${host}/`));
    return !isReplaced || !offered || offered === formatZone(build);
  }

  const obstacles: Obstacle[] = [];
  for (const build of run.state.builds) {
    if (isWanted(build)) Object.assign(build, { withdrawnAt: undefined, withdrawnMs: undefined });
    else obstacles.push(...(await attempt(run, build.host, () => removeBuild(run, build))));
  }
  for (const image of run.state.images) {
    const { region, host, storage, file } = image;
    if (isWantedIn(region) && file === imageFile(run) && spec.storageIDs.includes(storage)) continue;
    const isRead = run.state.builds.some((build) => build.region === region && build.call?.type === 'qmcreate');
    if (isRead) obstacles.push({ message: `${host}: an old image stays until its import has ended.`, isBusy: true });
    else obstacles.push(...(await attempt(run, host, () => removeImage(run, image))));
  }
  return obstacles;
}

async function removeBuild(run: TemplateRun, build: TemplateBuild): Promise<void> {
  const { deps } = run;
  const { vmid } = build;
  const doing = `removing template ${vmid}`;
  if (build.built && !hasBeenWithdrawn(deps, build)) throw new Busy(doing);
  const config = await locateBuild(run, build);
  if (!config) return;
  const user = await userOf(deps, build, config);
  if (user) throw new Error(`template ${vmid} stays while ${user}`);
  if (config.protection === '1') {
    throw new Error(`template ${vmid} is protected in Proxmox. Run "qm set ${vmid} --protection 0" to let it go`);
  }
  build.spoiled = true;
  await perform(run, build, { type: 'qmdestroy', id: String(vmid), doing }, () =>
    regionNamed(deps, build.region).client.request('DELETE', `${hostPath(build)}/qemu/${vmid}`, { purge: true }),
  );
  if (await locateBuild(run, build)) throw new Busy(doing);
}

/**
 * Placement may have chosen a build just before it was withdrawn, so the build stays for `inventoryAge` more. Each run
 * counts for a quarter of that at most, because a long gap between runs may mean that placement was frozen too.
 */
function hasBeenWithdrawn({ now, proxmox: { inventoryAge } }: TemplateDeps, build: TemplateBuild): boolean {
  const { withdrawnAt = now(), withdrawnMs = 0 } = build;
  if (withdrawnMs >= inventoryAge) return true;
  build.withdrawnMs = withdrawnMs + Math.min(ageMs(withdrawnAt, now()), inventoryAge / 4);
  build.withdrawnAt = now();
  return false;
}
