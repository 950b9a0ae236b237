import pLimit from 'p-limit';
import type { Imported, ImportFilter } from '../../../../events/import.ts';
import { hostname, proxmoxTag } from '../../../../events/names.ts';
import { fixedAddresses } from '../../../../events/network.ts';
import { quoted } from '../../../../events/text.ts';
import { reservation } from '../../../../shared/admission/reservations.ts';
import { messageOf } from '../../../../shared/logger.ts';
import { uniqueAddress, uniqueVmid } from '../../../../shared/providers/proxmox.ts';
import type { Key } from '../../../../shared/store/records.ts';
import { isBakedTemplate } from '../bake/removal.ts';
import type { ProxmoxDeps } from '../deps.ts';
import type { GuestFacts } from '../inventory.ts';
import { markerOf, TAG } from '../marker.ts';
import type { Region } from '../region.ts';
import { builderOf } from '../template/run.ts';
import { bootDisk, nicsOf, storageOf, tagsOf, uuidOf, type VmConfig } from '../vm-config.ts';
import { entryOf } from './entry.ts';
import { type Adoptee, manifestsFor, stemOf } from './manifests.ts';

type Vm = GuestFacts & { name: string; config: VmConfig };

/** A host has three API workers, and its owner needs one. */
const READS_AT_ONCE = 2;
const NO_TEMPLATE = 'name-your-template';

/** Whether a name fits a pattern with `*` and `?`. After a mismatch, only the last `*` needs to take more. */
export function matchesPattern(name: string, pattern: string): boolean {
  let [at, place, star, resume] = [0, 0, -1, 0];
  while (at < name.length) {
    if (pattern[place] === '*') [star, resume] = [place++, at];
    else if (pattern[place] === '?' || pattern[place] === name[at]) [at, place] = [at + 1, place + 1];
    else if (star >= 0) [at, place] = [++resume, star + 1];
    else return false;
  }
  return [...pattern.slice(place)].every((character) => character === '*');
}

async function readRegion(
  region: Region,
  { tag, name: pattern = '*' }: ImportFilter,
  warnings: string[],
  held: Set<string>,
) {
  const { hosts, guests } = await region.inventory();
  for (const { unseen } of hosts) if (unseen) warnings.push(`${unseen}, so its VMs are left out`);
  const all = [...guests.values()].filter(({ type, name }) => type === 'qemu' && name).sort((a, b) => a.vmid - b.vmid);
  const wanted = all.filter(
    ({ vmid, template, tags, name = '' }) =>
      !template &&
      !held.has(uniqueVmid(region.name, vmid)) &&
      tagsOf(tag).every((each) => tags.includes(each)) &&
      matchesPattern(name.toLowerCase(), pattern.toLowerCase()),
  );
  const limit = pLimit(READS_AT_ONCE);
  const read = async (list: GuestFacts[]): Promise<Vm[]> => {
    const found = await limit.map(list, (guest) =>
      region.config(guest.host, guest.vmid).then(
        (config) => [{ ...guest, name: guest.name ?? '', config }],
        (error: unknown) => {
          warnings.push(`VM ${guest.vmid} cannot be read: ${messageOf(error)}`);
          return [];
        },
      ),
    );
    return found.flat();
  };
  const templates = await read(wanted.length > 0 ? all.filter(({ template }) => template) : []);
  return {
    vms: await read(wanted),
    // One that nodeyard built or baked goes when there is a newer one.
    templates: templates.filter(
      ({ config, vmid }) =>
        bootDisk(config) && nicsOf(config).length > 0 && !builderOf(config, vmid) && !isBakedTemplate(config),
    ),
  };
}

/** A linked clone names its template's disk, and a full clone has its template's creation stamp. Anything else is a guess. */
function templateOf({ config }: Vm, templates: Vm[]): { templateName: string; isGuess: boolean } {
  const volid = bootDisk(config)?.volid ?? '';
  const origin =
    templates.find(({ vmid }) => volid.includes(`base-${vmid}-`)) ??
    templates.find((each) => config.meta && each.config.meta === config.meta);
  const guess = templates.find((each) => each.config.ostype === config.ostype) ?? templates[0];
  return { templateName: (origin ?? guess)?.name ?? NO_TEMPLATE, isGuess: !origin };
}

/** The cluster in which the VM is a Node, going by its SMBIOS UUID. */
function nodeOf({ clusters }: ProxmoxDeps, { name, config }: Vm) {
  const uuid = uuidOf(config)?.toLowerCase();
  const found = [...clusters.values()].map(({ name: cluster, nodes }) => ({ cluster, node: nodes.get(name) }));
  return found.find(({ node }) => uuid && node?.status?.nodeInfo?.systemUUID?.toLowerCase() === uuid);
}

/** Why an adoption would be refused, if it would. `uniqueNames` are those that the VM's entry takes. */
async function refusalOf({ store }: ProxmoxDeps, vm: Vm, uniqueNames: string[], given: Map<string, number>) {
  const { vmid, name, running, config } = vm;
  const owner = markerOf(config.description, vmid);
  if (owner) return `it has the marker of nodeyard installation ${owner.installation}`;
  if (!running) return 'it is not running';
  if (!hostname.safeParse(name).success) {
    return `a Machine's name has at most 63 lower-case letters, digits, "-" and ".". Rename it with "qm set ${vmid} --name NAME"`;
  }
  if (await store.get('Machine', name)) return 'a Machine has its name';
  for (const uniqueName of uniqueNames) {
    const holder = given.has(uniqueName)
      ? `VM ${given.get(uniqueName)}`
      : ((await store.holder(uniqueName)) ?? (await store.holder(reservation(uniqueName))));
    if (holder) return `${holder} has the same ${uniqueName.split(':')[0]}`;
  }
  return undefined;
}

/** Describes the VMs that no installation owns as pools that adopt them. It only reads. */
export async function importVms(deps: ProxmoxDeps, filter: ImportFilter): Promise<Imported> {
  const warnings = [...deps.clusters.values()]
    .filter(({ nodes }) => !nodes.synced())
    .map(
      ({ name }) => `the Nodes of cluster "${name}" cannot be read. Add "cluster: ${name}" to its VMs, or try again`,
    );
  const adoptees: Adoptee[] = [];
  const given = new Map<string, number>();
  const machines = await deps.store.view('Machine');
  const ours = new Set(machines.flatMap(({ uniqueNames }) => uniqueNames));

  async function describe(region: string, vm: Vm, templates: Vm[]): Promise<void> {
    const { vmid, name, config, pool: resourcePool } = vm;
    const notes: string[] = [];
    const entry = entryOf(config, { vmid, name, installation: deps.installation }, (note) => notes.push(note));
    const addresses = fixedAddresses(entry).map((address) => uniqueAddress(address, region));
    const uniqueNames = [`name:${name}`, uniqueVmid(region, vmid), ...addresses];
    const refusal = await refusalOf(deps, vm, uniqueNames, given);
    const title = `VM ${vmid} ${quoted(name)}`;
    if (refusal) return void warnings.push(`${title} is left out: ${refusal}`);
    for (const uniqueName of uniqueNames) given.set(uniqueName, vmid);
    warnings.push(...notes.map((note) => `${title}: ${note}`));

    const { cluster, node } = nodeOf(deps, vm) ?? {};
    const isControlPlane = node
      ? 'node-role.kubernetes.io/control-plane' in (node.metadata?.labels ?? {})
      : /(?:^|-)(?:cp|master|control|controlplane)(?:-|$)/.test(stemOf(name));
    const { templateName, isGuess } = templateOf(vm, templates);
    if (isGuess)
      warnings.push(
        `the template for successors of ${stemOf(name)} is a guess: check templateName ${quoted(templateName)}`,
      );
    const boot = bootDisk(config)?.volid;
    adoptees.push({
      name,
      isControlPlane,
      entry: { ...entry, ...(cluster && { cluster }), ...(cluster && isControlPlane && { join: 'none' }) },
      tags: vm.tags.filter((tag) => tag !== TAG && proxmoxTag.safeParse(tag).success),
      source: {
        region,
        templateName,
        storage: boot?.includes(':') && !boot.startsWith('/') ? storageOf(boot) : undefined,
        resourcePool,
      },
    });
  }

  for (const region of deps.regions.values()) {
    const { vms, templates } = await readRegion(region, filter, warnings, ours).catch((error: unknown) => {
      warnings.push(`region "${region.name}" is left out: ${messageOf(error)}`);
      return { vms: [], templates: [] };
    });
    for (const vm of vms) await describe(region.name, vm, templates);
  }
  const kinds = ['MachinePool', 'ProxmoxNodeClass', 'ProxmoxUnmanagedTemplate'] as const;
  const taken = await Promise.all(
    kinds.map(async (kind) => (await deps.store.names(kind)).map((name): Key => `${kind}/${name}`)),
  );
  return { items: manifestsFor(adoptees, new Set(taken.flat())), warnings: [...new Set(warnings)] };
}
