import type { Identity } from '../../../shared/identity.ts';
import { messageOf } from '../../../shared/logger.ts';
import type { Row } from '../../../shared/store/store.ts';
import type { MarkedResource, Permit, SurveyResult } from '../provider.ts';
import { isBakedTemplate, unlessUnusedBake } from './bake/removal.ts';
import { hostLoads } from './capacity.ts';
import { isProxmoxError } from './client/errors.ts';
import type { ProxmoxDeps, TemplateDeps } from './deps.ts';
import { unrecordedDisks } from './disk-removal.ts';
import { diskPlaces } from './disks/volumes.ts';
import type { GuestFacts, Inventory } from './inventory.ts';
import { isoOwner, launchUuid, markerOf, TAG, wasConfigured } from './marker.ts';
import type { Region } from './region.ts';
import { hostPath } from './template/calls.ts';
import { imageOwner } from './template/image.ts';
import { builderOf } from './template/run.ts';
import { userOf } from './template-users.ts';
import { destroyVm } from './vm/destroy.ts';
import { partialCloneDisks } from './vm/partial-clone.ts';
import { finish, type VmTarget, type VmWork } from './vm/vm-work.ts';
import { deleteVolume } from './vm/volumes.ts';

/** Looks for our marks on the VMs that no record accounts for, and on every ISO and image. */
export async function surveyRegion(
  deps: ProxmoxDeps,
  region: Region,
  machines: Row<'Machine'>[],
): Promise<SurveyResult> {
  const errors: string[] = [];
  const tolerant = (search: Promise<MarkedResource[]>): Promise<MarkedResource[]> =>
    search.catch((error: unknown) => {
      if (!isProxmoxError(error, 'missing')) errors.push(messageOf(error));
      return [];
    });
  let inventory: Inventory;
  try {
    inventory = await region.inventory();
  } catch (error) {
    return { resources: [], error: messageOf(error) };
  }
  errors.push(...inventory.hosts.flatMap(({ unseen }) => unseen ?? []));

  const accounted = new Set(
    machines.flatMap(({ private: { launch } }) =>
      launch?.vm?.region === region.name && launch.vm.cloned ? launch.vm.vmid : [],
    ),
  );
  const others = [...inventory.guests.values()].filter(({ vmid, name }) => name && !accounted.has(vmid));
  // A launch removes its standby's seed with its own.
  const inherited = new Set(machines.flatMap((row) => row.private.launch?.vm?.standby?.iso.volid ?? []));
  const reads = region.lane('survey', 2);
  const partialClones = (await deps.store.list('PartialClone')).filter(
    ({ resource }) => resource.data.region === region.name,
  );
  const found = await Promise.all([
    ...others.map((guest) => tolerant(reads(() => markedGuest(deps, region, guest)))),
    ...partialClones.map((row) => tolerant(reads(() => partialCloneDisks(deps, region, row)))),
    ...diskPlaces(inventory).map((place) => tolerant(reads(() => unrecordedDisks(deps, region, place)))),
    ...storagesFor('iso', inventory).map(({ host, storage }) =>
      tolerant(markedIsos(deps, region, host, storage, inherited)),
    ),
    ...storagesFor('import', inventory).map(({ host, storage }) =>
      tolerant(leftoverImages(deps, region, host, storage)),
    ),
  ]);
  const hosts = hostLoads(region.name, inventory, machines, deps).map((host) => ({
    ...host,
    url: region.client.webUrl,
  }));
  return { resources: found.flat(), hosts, error: inOneLine(errors) };
}

const NAMED_ERRORS = 5;

/** One cause, such as a missing privilege, can fail the reading of hundreds of VMs. */
function inOneLine(errors: string[]): string | undefined {
  const distinct = [...new Set(errors)];
  const more = distinct.length - NAMED_ERRORS;
  return [...distinct.slice(0, NAMED_ERRORS), ...(more > 0 ? [`and ${more} more`] : [])].join('; ') || undefined;
}

function storagesFor(kind: string, { hosts }: Inventory): { host: string; storage: string }[] {
  const places = new Map<string, { host: string; storage: string }>();
  for (const host of hosts.filter(({ unseen }) => !unseen)) {
    for (const { name, shared } of host.storages.filter(({ content }) => content.includes(kind))) {
      places.set(shared ? name : `${host.name}/${name}`, { host: host.name, storage: name });
    }
  }
  return [...places.values()];
}

async function markedGuest(deps: ProxmoxDeps, region: Region, guest: GuestFacts): Promise<MarkedResource[]> {
  const isOfMachine = !guest.template || isBakedTemplate(await region.knownConfig(guest));
  return (isOfMachine ? markedVm : leftoverTemplate)(deps, region, guest);
}

async function markedVm(deps: ProxmoxDeps, region: Region, guest: GuestFacts): Promise<MarkedResource[]> {
  const { vmid, host, name } = guest;
  const config = await region.knownConfig(guest);
  const identity = markerOf(config.description, vmid);
  if (identity?.installation !== deps.installation) return [];
  return [
    {
      id: `vm/${region.name}/${vmid}`,
      type: 'vm',
      uid: identity.uid,
      launch: identity.launch,
      description: `${guest.template ? 'baked template' : 'VM'} ${vmid} "${name}" on ${region.name}/${host}`,
      // A VM that was adopted, or restored as "unique", has another UUID.
      isConfigured: guest.running || guest.tags.includes(TAG) || wasConfigured(config, identity, vmid),
      remove: (stop, permit) =>
        removeVm({ deps, region, identity, stop }, { host, vmid, uuid: launchUuid(identity), cloned: true }, permit),
    },
  ];
}

/** With no record to keep the intent in, it is kept in memory; an interrupted removal is found again next time. */
async function removeVm(
  context: { deps: ProxmoxDeps; region: Region; identity: Identity; stop: AbortSignal },
  vm: VmTarget,
  permit: Permit,
): Promise<void> {
  const save = async (changes: Partial<VmTarget> = {}): Promise<void> => void Object.assign(vm, changes);
  const work: VmWork = { ...context, vm, save, intend: save };
  const pending = await destroyVm(work, permit, unlessUnusedBake);
  const left = pending?.afterMs === 0 ? await destroyVm(work, permit, unlessUnusedBake) : pending;
  if (left) throw new Error(left.reason);
}

async function markedIsos(
  deps: ProxmoxDeps,
  region: Region,
  host: string,
  storage: string,
  accounted: Set<string>,
): Promise<MarkedResource[]> {
  return (await region.volumes(host, storage, { content: 'iso' })).flatMap(({ volid }): MarkedResource[] => {
    const identity = isoOwner(volid);
    if (identity?.installation !== deps.installation || accounted.has(volid)) return [];
    const { uid, launch } = identity;
    const description = `ISO ${volid} on ${region.name}/${host}`;
    const remove = (stop: AbortSignal): Promise<void> => deleteVolume({ region, stop }, host, storage, volid);
    return [{ id: `iso/${region.name}/${launch}`, type: 'iso', uid, launch, description, remove }];
  });
}

const isRecorded = async ({ store }: TemplateDeps, uid: string): Promise<boolean> =>
  (await store.list('ProxmoxTemplate')).some(({ resource }) => resource.metadata.uid === uid);

/** A VM that this installation built for a ProxmoxTemplate that is gone. */
async function leftoverTemplate(deps: TemplateDeps, region: Region, guest: GuestFacts): Promise<MarkedResource[]> {
  const { vmid, host, name } = guest;
  const builder = builderOf(await region.knownConfig(guest), vmid);
  if (builder?.installation !== deps.installation || (await isRecorded(deps, builder.uid))) return [];
  const { uid } = builder;
  async function readIfOurs() {
    const config = await region.config(host, vmid);
    const now = builderOf(config, vmid);
    return now?.installation === deps.installation && now.uid === uid ? config : undefined;
  }
  const config = await readIfOurs();
  if (!config) return [];
  const zone = { region: region.name, host, vmid };
  const user = await userOf(deps, zone, config);

  async function remove(stop: AbortSignal): Promise<void> {
    const current = await readIfOurs();
    if (!current || (await isRecorded(deps, uid))) return;
    const presentUser = await userOf(deps, zone, current);
    if (presentUser) throw new Error(`it stays while ${presentUser}`);
    await finish(
      { region, stop },
      await region.client.request('DELETE', `${hostPath(guest)}/qemu/${vmid}`, { purge: true }),
    );
  }
  const id = `template/${region.name}/${vmid}`;
  const description = `template ${vmid} "${name}" on ${region.name}/${host}${user ? `, which stays while ${user}` : ''}`;
  return [{ id, type: 'template', uid, launch: id, description, isConfigured: true, remove }];
}

/** The images on one storage that this installation downloaded for a ProxmoxTemplate that is gone. */
async function leftoverImages(
  deps: TemplateDeps,
  region: Region,
  host: string,
  storage: string,
): Promise<MarkedResource[]> {
  const images: MarkedResource[] = [];
  for (const { volid } of await region.volumes(host, storage, { content: 'import' })) {
    const uid = imageOwner(volid, deps.installation);
    if (!uid || (await isRecorded(deps, uid))) continue;
    const id = `image/${region.name}/${host}/${volid.replace(':import', '')}`;
    const remove = (stop: AbortSignal): Promise<void> => deleteVolume({ region, stop }, host, storage, volid);
    const description = `image ${volid} on ${region.name}/${host}`;
    images.push({ id, type: 'image', uid, launch: id, description, isConfigured: true, remove });
  }
  return images;
}
