import { hostnameOf, type Manifest } from '../../events/resources.ts';
import { uniqueNamesOf } from '../commit.ts';
import { type Member, wantedMembers } from '../pool/members.ts';
import { type Need, providerRules } from '../providers/rules.ts';
import { type Key, splitKey } from '../store/records.ts';
import { NameTakenError, type Row, type Store } from '../store/store.ts';
import { uniqueNodeName } from '../unique-names.ts';
import type { AdmissionDeps } from './deps.ts';

/** The unique name by which a pool keeps `uniqueName` free for a member, even while that member has no Machine. */
export const reservation = (uniqueName: string): string => `reserved:${uniqueName}`;

/** A Machine with its class's region as its own, if it names none. */
export const inRegion = <M extends Member>(machine: M, classRegion: string | undefined): M =>
  classRegion && !machine.spec.region ? { ...machine, spec: { ...machine.spec, region: classRegion } } : machine;

/** The region to which a Machine's class, if it is among these, confines it. */
export function classRegionAmong(manifests: Manifest[], { spec: { classRef } }: Member): string | undefined {
  const found = manifests.findLast(({ kind, metadata }) => kind === classRef.kind && metadata.name === classRef.name);
  return found?.kind === 'ProxmoxNodeClass' ? found.spec.region : undefined;
}

export const storedClasses = async (store: Store): Promise<Manifest[]> =>
  (await store.list('ProxmoxNodeClass')).map(({ resource }) => resource);

/** A pool's members, each in its class's region. */
export const membersInRegions = (classes: Manifest[], ...pool: Parameters<typeof wantedMembers>): Member[] =>
  wantedMembers(...pool).map((member) => inRegion(member, classRegionAmong(classes, member)));

export function needsOf(machine: Member, regions: string[]): Need[] {
  const { metadata, spec } = machine;
  const need = (field: Need['field'], what: string, uniqueName: string): Need => ({
    field,
    what,
    uniqueName,
    rivals: [uniqueName],
  });
  return [
    need('name', `the name ${metadata.name}`, `name:${metadata.name}`),
    need('hostname', `the hostname ${hostnameOf(machine)}`, uniqueNodeName(spec.cluster ?? '-', hostnameOf(machine))),
    ...(providerRules(spec).needs?.(spec, regions) ?? []),
  ];
}

/** Who holds one of a need's rivals. A Machine stored with a unique name for all regions counts only for its own. */
export async function rivalHolder(store: Store, uniqueName: string, { rivals }: Need): Promise<Key | undefined> {
  const holder = await store.holder(uniqueName);
  const { kind, name } = holder ? splitKey(holder) : {};
  const row = kind === 'Machine' && name ? await store.get(kind, name) : undefined;
  if (!row) return holder;
  const classRegion = row.private.classRegion ?? classRegionAmong(await storedClasses(store), row.resource);
  const uniqueNames = uniqueNamesOf({ ...row, private: { ...row.private, classRegion } });
  return uniqueNames.some((each) => rivals.includes(each)) ? holder : undefined;
}

export const memberTitle = (pool: string, member: string): string => `member "${member}" of MachinePool "${pool}"`;

/** Where a member's need is written in its pool's manifest. */
export function pathOfNeed(pool: Manifest<'MachinePool'>, member: string, { field }: Need): string[] {
  if (!pool.spec.machines) return ['spec', 'replicas'];
  return ['spec', 'machines', member, ...(field === 'name' ? [] : [field])];
}

export class ReservedError extends NameTakenError {
  /** In words, with its pool. */
  readonly member: string;

  constructor(uniqueName: string, holder: Key, member: string) {
    super(uniqueName, holder);
    this.member = member;
  }
}

/** The error to throw if a pool other than `own` has reserved one of a need's rivals, for a member that may be in its region. */
export async function reservedElsewhere(store: Store, uniqueName: string, { rivals }: Need, own?: string) {
  const holder = await store.holder(reservation(uniqueName));
  if (!holder) return undefined;
  const { name } = splitKey(holder);
  const pool = name === own ? undefined : await store.get('MachinePool', name);
  if (!pool) return undefined;
  const member = membersInRegions(await storedClasses(store), pool.resource, pool.private).find((each) =>
    needsOf(each, []).some((need) => rivals.includes(need.uniqueName)),
  );
  return member && new ReservedError(uniqueName, holder, memberTitle(name, member.metadata.name));
}

/** Throws if a Machine newly asks for something that a pool other than its own has reserved. */
export async function refuseReserved(
  { store, regions }: AdmissionDeps,
  machine: Row<'Machine'>['resource'],
  before: Member | undefined,
): Promise<void> {
  const { owner } = machine.metadata;
  const held = new Set(before ? needsOf(before, regions).map(({ uniqueName }) => uniqueName) : []);
  const wanted = needsOf(machine, regions).filter(({ uniqueName }) => !held.has(uniqueName));
  const ownPool = owner?.kind === 'MachinePool' ? owner.name : undefined;
  const lookups = wanted.flatMap((need) =>
    need.rivals.map((uniqueName) => reservedElsewhere(store, uniqueName, need, ownPool)),
  );
  const found = (await Promise.all(lookups)).find(Boolean);
  if (found) throw found;
}

interface Clash {
  /** The later of the two manifests. */
  manifest: Manifest;
  path: string[];
  message: string;
}

function partiesOf(manifest: Manifest): { machine: Member; title: string; pathOf(need: Need): string[] }[] {
  const { name } = manifest.metadata;
  if (manifest.kind === 'Machine') {
    const pathOf = ({ field }: Need): string[] => [field === 'name' ? 'metadata' : 'spec', field];
    return [{ machine: manifest, title: `Machine "${name}"`, pathOf }];
  }
  if (manifest.kind !== 'MachinePool') return [];
  return wantedMembers(manifest).map((machine) => ({
    machine,
    title: memberTitle(name, machine.metadata.name),
    pathOf: (need) => pathOfNeed(manifest, machine.metadata.name, need),
  }));
}

/** The names, hostnames, VMIDs and addresses that these manifests give out twice. It needs no Store. */
export function clashesAmong(manifests: Manifest[]): Clash[] {
  const classes = manifests.filter(({ kind }) => kind === 'ProxmoxNodeClass');
  const parties = manifests.flatMap((manifest) =>
    partiesOf(manifest).map(({ machine, ...party }) => ({
      ...party,
      manifest,
      machine: inRegion(machine, classRegionAmong(classes, machine)),
    })),
  );
  const regions = [...new Set(parties.flatMap(({ machine }) => machine.spec.region ?? []))];
  const holders = new Map<string, string>();
  const clashes: Clash[] = [];
  for (const { manifest, machine, title, pathOf } of parties) {
    for (const need of needsOf(machine, regions)) {
      const holder = need.rivals.map((uniqueName) => holders.get(uniqueName)).find(Boolean);
      if (!holder) {
        holders.set(need.uniqueName, title);
        continue;
      }
      clashes.push({ manifest, path: pathOf(need), message: `${title} cannot have ${need.what}: ${holder} has it` });
      // With the name goes the hostname, which would only say the same again.
      if (need.field === 'name') break;
    }
  }
  return clashes;
}
