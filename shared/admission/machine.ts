import { isDeepStrictEqual } from 'node:util';
import { toMs } from '../../events/duration.ts';
import type { MachineSpec } from '../../events/machine.ts';
import type { Metadata } from '../../events/metadata.ts';
import type { Machine, Manifest } from '../../events/resources.ts';
import type { Member } from '../pool/members.ts';
import { providerRules } from '../providers/rules.ts';
import { type Problem, Refusal, refusalOf } from '../refusal.ts';
import { keyOf } from '../store/records.ts';
import { NameTakenError, type Row } from '../store/store.ts';
import type { AdmissionDeps } from './deps.ts';
import { diskProblems } from './disks.ts';
import { classRegionAmong, inRegion, needsOf, refuseReserved, rivalHolder, storedClasses } from './reservations.ts';
import type { Draft } from './rules.ts';

/** User-data goes into the private part. A manifest without any, as every exported one is, keeps what is stored. */
export function draftMachine(
  manifest: Manifest<'Machine'>,
  metadata: Metadata,
  before: Row<'Machine'> | undefined,
): Draft<'Machine'> {
  const { userData: stored, ...state } = before?.private ?? {};
  const { userData = stored, ...spec } = manifest.spec;
  // The default that the schema would have given, had it seen the stored user-data.
  if (userData) spec.join ??= 'none';
  const status = before?.resource.status ?? {
    phase: 'Pending',
    timeline: [{ stage: 'queue', at: metadata.creationTimestamp }],
  };
  const resource = { apiVersion: manifest.apiVersion, kind: manifest.kind, metadata, spec, status };
  return { resource, private: userData ? { userData, ...state } : state };
}

/** Only what changes is checked, so that a Machine can still be edited after its cluster left the configuration. */
export function unknownNames(deps: AdmissionDeps, spec: MachineSpec, old: MachineSpec | undefined): Problem[] {
  function unknown(field: 'cluster' | 'instanceType' | 'region', noun: string, known: () => string[]): Problem[] {
    const name = spec[field];
    if (!name || name === old?.[field] || known().includes(name)) return [];
    const among = field === 'cluster' ? 'there are' : 'the configuration has';
    const message = `there is no ${noun} ${JSON.stringify(name)} (${among}: ${known().join(', ') || 'none'})`;
    return [{ path: ['spec', field], message }];
  }
  return [
    ...unknown('cluster', 'cluster', () => deps.clusters),
    ...unknown('instanceType', 'instance type', () => deps.instanceTypes.map(({ name }) => name)),
    // An API process knows no regions until a worker has swept.
    ...(deps.regions.length > 0 ? unknown('region', 'region', () => deps.regions) : []),
  ];
}

/** It is looked up only when the Machine's needs change, so that a change of its class never blocks an edit. */
async function classRegionOf({ store }: AdmissionDeps, machine: Member, before: Row<'Machine'> | undefined) {
  const asked = ({ spec }: Member) => [spec.classRef, providerRules(spec).needs?.(spec, [])];
  if (before && isDeepStrictEqual(asked(before.resource), asked(machine))) return before.private.classRegion;
  const hasNeeds = Boolean(providerRules(machine.spec).needs?.(machine.spec, []).length);
  return hasNeeds ? classRegionAmong(await storedClasses(store), machine) : undefined;
}

/** Whoever takes a `ttl` to count from now would lose the Machine at once. */
function spentTtl({ metadata, spec }: Machine, old: MachineSpec | undefined, now: number): Problem[] {
  const isNewTtl = old && spec.ttl !== old.ttl && !metadata.owner;
  if (!isNewTtl || !spec.ttl || Date.parse(metadata.creationTimestamp) + toMs(spec.ttl) > now) return [];
  const message = `${spec.ttl} has run out already, as a ttl counts from the Machine's creation (${metadata.creationTimestamp}). Give a longer one, or delete the Machine`;
  return [{ path: ['spec', 'ttl'], message }];
}

export async function checkMachine(
  deps: AdmissionDeps,
  { resource, private: state }: Draft<'Machine'>,
  before: Row<'Machine'> | undefined,
  hasRandomName = false,
): Promise<void> {
  const old = before?.resource.spec;
  const problems = [...unknownNames(deps, resource.spec, old), ...spentTtl(resource, old, deps.now())];
  // A pool was judged when it was applied, and must get its member back even if somebody has grown a disk since.
  const ofDisks = resource.metadata.owner ? [] : await diskProblems(deps.store, resource, before?.resource);
  for (const { path, message } of ofDisks) {
    problems.push({ path: ['spec', ...path], message });
  }
  if (problems.length > 0) throw refusalOf(`Machine "${resource.metadata.name}"`, problems);
  state.classRegion = await classRegionOf(deps, resource, before);
  const [was, is] = [
    before && inRegion(before.resource, before.private.classRegion),
    inRegion(resource, state.classRegion),
  ];
  // No pool has reserved a name that was just drawn at random, nor the hostname that follows from it.
  const asksForMore = is.spec.hostname || providerRules(is.spec).needs?.(is.spec, []).length;
  if (!hasRandomName || asksForMore) await refuseReserved(deps, is, was);

  // The Store refuses a second holder of the same unique name. What a provider needs can also be held under another one.
  const held = was ? needsOf(was, []).map(({ uniqueName }) => uniqueName) : [];
  for (const need of providerRules(is.spec).needs?.(is.spec, deps.regions) ?? []) {
    if (held.includes(need.uniqueName)) continue;
    for (const uniqueName of need.rivals) {
      const holder = await rivalHolder(deps.store, uniqueName, need);
      if (holder && holder !== keyOf(resource)) throw new NameTakenError(uniqueName, holder);
    }
  }
}

export function refuseIfProtected({ resource: { metadata, spec } }: Row<'Machine'>): void {
  if (!spec.protect) return;
  const where = metadata.owner ? ` in ${metadata.owner.kind} "${metadata.owner.name}"` : '';
  throw new Refusal(
    409,
    `Machine "${metadata.name}" is protected from deletion and replacement. First apply it with protect: false${where}.`,
  );
}
