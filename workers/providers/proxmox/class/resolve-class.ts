import { classOptions } from '../../../../events/class-options.ts';
import type { Manifest, ProxmoxNodeClass } from '../../../../events/resources.ts';
import { conditionOf } from '../../../../shared/conditions.ts';
import { messageOf } from '../../../../shared/logger.ts';
import { parseZone, type TemplateZone } from '../../../../shared/providers/proxmox-hosts.ts';
import { StoreUnavailableError } from '../../../../shared/store/store.ts';
import { TemplateError } from '../../../bootstrap/go-template/errors.ts';
import { checkTemplate } from '../../../bootstrap/go-template/render.ts';
import { readClassSecrets } from '../../../secrets.ts';
import type { Problem } from '../../provider.ts';
import { addressPoolsOf, overlaps } from '../addresses.ts';
import { type ClassDeps, regionNamed } from '../deps.ts';
import { hiddenStorage } from '../hosts.ts';
import { imageIdOf } from '../image-id.ts';
import { bootDisk, nicsOf, storageOf, type VmConfig } from '../vm-config.ts';
import { whyNotServed } from './shared-template.ts';

/** A host on which a class can launch, and how. */
export interface Zone extends TemplateZone {
  template: VmConfig;
  /** Differs from `host` where a template on shared storage serves a host without a copy. */
  templateHost: string;
  imageID: string;
  digest: string | undefined;
  storage: string;
  shared: boolean;
  linked: boolean;
  isoStorage: string | undefined;
}

/** A host without a copy of the template, and why no other host's serves it. */
export interface UnservedHost {
  region: string;
  host: string;
  message: string;
}

export interface ClassPlan {
  nodeClass: ProxmoxNodeClass | undefined;
  zones: Zone[];
  /** Why hosts that have the template cannot be used. */
  skipped: string[];
  unserved: UnservedHost[];
  /** The hosts, as `region/host`, that could not be read, and so may yet be zones. */
  unread: string[];
  templateProblem?: Problem | undefined;
  metadataProblem?: Problem | undefined;
  /** Why nothing can be launched from the class. */
  problem: Problem | undefined;
}

const TEMPLATE_KEYS = ['user-data', 'meta-data', 'network-config', 'vendor-data'];

/**
 * Where a class can launch right now. Placement asks this, not the class's status, which may lag behind a change.
 * `templateAgeMs` is how old a template's config may be, if older than the inventory.
 */
export async function resolveClass(deps: ClassDeps, name: string, templateAgeMs?: number): Promise<ClassPlan> {
  const nodeClass = (await deps.store.get('ProxmoxNodeClass', name))?.resource;
  if (!nodeClass || nodeClass.metadata.deletionTimestamp) {
    const known = (await deps.store.names('ProxmoxNodeClass')).filter((other) => other !== name).join(', ') || 'none';
    const message = `there is no ProxmoxNodeClass "${name}" (there are: ${known}). Apply it, or change spec.classRef.`;
    return {
      nodeClass: undefined,
      zones: [],
      skipped: [],
      unserved: [],
      unread: [],
      problem: { reason: 'ClassNotFound', message },
    };
  }
  const about = (reason: string, message: string | undefined): Problem | undefined =>
    message ? { reason, message: `class "${name}": ${message}` } : undefined;
  const { zones, skipped, unserved, unread } = await findZones(deps, nodeClass, templateAgeMs);
  const templateProblem = about('TemplatesNotFound', zones.length === 0 ? skipped.join(' ') : undefined);
  const metadataProblem = about('MetadataOptionsNotFound', await checkSecrets(deps, nodeClass));
  const problem = templateProblem ?? metadataProblem;
  return { nodeClass, zones, skipped, unserved, unread, templateProblem, metadataProblem, problem };
}

async function findZones(
  deps: ClassDeps,
  nodeClass: ProxmoxNodeClass,
  templateAgeMs?: number,
): Promise<Pick<ClassPlan, 'zones' | 'skipped' | 'unserved' | 'unread'>> {
  const { instanceTemplateRef: ref, region } = nodeClass.spec;
  const none = (message: string) => ({ zones: [], skipped: [message], unserved: [], unread: [] });
  const template = (await deps.store.get(ref.kind, ref.name))?.resource;
  if (!template) return none(`there is no ${ref.kind} "${ref.name}". Apply it.`);
  if (template.status.observedGeneration !== template.metadata.generation)
    return none(`${ref.kind} "${ref.name}" is being resolved.`);
  const offered = (template.status.zones ?? []).map(parseZone);
  if (offered.length === 0)
    return none(`${ref.kind} "${ref.name}": ${conditionOf(template.status, 'Ready')?.message || 'not ready.'}`);
  const inRegion = offered.filter((zone) => (region ?? zone.region) === zone.region);
  if (inRegion.length === 0) {
    return none(
      `${ref.kind} "${ref.name}" has no template in region "${region}", only in: ${[...new Set(offered.map((zone) => zone.region))].join(', ')}.`,
    );
  }
  const firstPerHost = inRegion.filter(
    (zone) => zone === inRegion.find(({ region, host }) => region === zone.region && host === zone.host),
  );
  // nodeyard builds a ProxmoxTemplate on every host that its spec allows.
  const { served, unserved, unread } =
    ref.kind === 'ProxmoxUnmanagedTemplate'
      ? await hostsWithoutCopy(deps, nodeClass, firstPerHost, templateAgeMs)
      : { served: [], unserved: [], unread: [] as string[] };
  const found = await Promise.all(
    [...firstPerHost.map((zone) => ({ ...zone, templateHost: zone.host })), ...served].map((zone) =>
      examine(deps, nodeClass, zone, templateAgeMs).catch((error: unknown) => {
        unread.push(`${zone.region}/${zone.host}`);
        return `${messageOf(error)}.`;
      }),
    ),
  );
  return {
    zones: found.filter((zone) => typeof zone !== 'string'),
    skipped: [...new Set(found.filter((zone) => typeof zone === 'string'))],
    unserved,
    unread,
  };
}

type Pairing = TemplateZone & Pick<Zone, 'templateHost'>;

/** Pairs each host that has no copy with the template of the lowest VMID that can be cloned to it. */
async function hostsWithoutCopy(
  deps: ClassDeps,
  { spec }: ProxmoxNodeClass,
  copies: TemplateZone[],
  templateAgeMs?: number,
): Promise<{ served: Pairing[]; unserved: UnservedHost[]; unread: string[] }> {
  const served: Pairing[] = [];
  const unserved: UnservedHost[] = [];
  const unread: string[] = [];
  async function pairIn(name: string): Promise<void> {
    const region = regionNamed(deps, name);
    const { hosts } = await region.inventory();
    unread.push(...hosts.flatMap((host) => (host.unseen ? `${name}/${host.name}` : [])));
    const own = copies.filter((copy) => copy.region === name).sort((a, b) => a.vmid - b.vmid);
    const readable = own.filter(({ host }) => hosts.some((each) => each.name === host && !each.unseen));
    for (const target of hosts.filter((host) => !host.unseen && !own.some((copy) => copy.host === host.name))) {
      const objections = await Promise.all(
        readable.map(({ host, vmid }) =>
          region
            .templateConfig(host, vmid, templateAgeMs)
            .then((config) => whyNotServed(region, { host, vmid, config }, target, spec.bootDevice.storage))
            .catch((error: unknown) => `${messageOf(error)}.`),
        ),
      );
      const [copy, message] = [readable[objections.indexOf(undefined)], objections[0]];
      if (copy) served.push({ ...copy, host: target.name, templateHost: copy.host });
      else if (message) unserved.push({ region: name, host: target.name, message });
    }
  }
  // A region that cannot be read is reported with its copies.
  await Promise.allSettled([...new Set(copies.map(({ region }) => region))].map(pairIn));
  const byRegion = (a: { region: string }, b: { region: string }): number => a.region.localeCompare(b.region);
  return { served: served.sort(byRegion), unserved: unserved.sort(byRegion), unread };
}

/** A host with its template as a zone, or why it is none. It throws if the host cannot be read. */
async function examine(
  deps: ClassDeps,
  nodeClass: ProxmoxNodeClass,
  zone: Pairing,
  templateAgeMs?: number,
): Promise<Zone | string> {
  const region = regionNamed(deps, zone.region);
  if (deps.proxmox.nodePolicy === 'static' && !region.client.isRoot) {
    return `proxmox.nodePolicy is static, and Proxmox lets only root@pam pin CPUs. Give region "${zone.region}" that username and its password, or use the policy simple.`;
  }
  const host = (await region.inventory()).hosts.find(({ name }) => name === zone.host);
  if (!host) return `there is no host ${zone.host}.`;
  if (host.unseen) throw new Error(host.unseen);
  const template = await region.templateConfig(zone.templateHost, zone.vmid, templateAgeMs);
  const where = `template ${zone.vmid} on ${zone.templateHost}`;
  const disk = bootDisk(template);
  if (template.template !== '1') return `VM ${zone.vmid} on ${zone.templateHost} is no longer a template.`;
  if (!disk) return `${where} has no boot disk.`;
  if (nicsOf(template).length === 0)
    return `${where} has no network card. Add one: "qm set ${zone.vmid} --net0 virtio,bridge=vmbr0".`;
  const misfit = networkMisfit(nodeClass, template, where);
  if (misfit) return misfit;

  const options = classOptions(nodeClass.metadata.annotations);
  const linked = options.clone === 'linked';
  const name = nodeClass.spec.bootDevice.storage ?? storageOf(disk.volid);
  if (linked && name !== storageOf(disk.volid)) {
    return `a linked clone stays on the storage of ${where}, ${storageOf(disk.volid)}. Remove bootDevice.storage, or clone in full.`;
  }
  const holding = (content: string): string[] =>
    host.storages.filter((each) => each.content.includes(content)).map((each) => each.name);
  const storage = host.storages.find((each) => each.name === name && each.content.includes('images'));
  const lacking = async (wanted: string, otherwise: string): Promise<string> =>
    host.inactiveStorages.includes(wanted)
      ? `storage "${wanted}" is not active on ${zone.host}.`
      : ((await hiddenStorage(region, host, [wanted])) ?? otherwise);
  if (!storage) {
    return lacking(
      name,
      `${zone.host} has no storage "${name}" for disks (it has: ${holding('images').join(', ') || 'none'}). Set bootDevice.storage.`,
    );
  }
  if (options.isoStorage && !holding('iso').includes(options.isoStorage)) {
    return lacking(
      options.isoStorage,
      `${zone.host} has no storage "${options.isoStorage}" for ISOs (it has: ${holding('iso').join(', ') || 'none'}).`,
    );
  }
  const isoStorage = options.isoStorage ?? holding('iso')[0];
  return {
    ...zone,
    template,
    imageID: imageIdOf(zone.vmid, template),
    digest: template.digest,
    storage: name,
    shared: storage.shared,
    linked,
    isoStorage,
  };
}

async function checkSecrets(deps: ClassDeps, nodeClass: ProxmoxNodeClass): Promise<string | undefined> {
  const { type, templatesRef: secret } = nodeClass.spec.metadataOptions;
  if (type === 'cdrom' && secret?.namespace && !secret.name) return 'metadataOptions.templatesRef has no name. Add it.';
  try {
    const { templates } = await readClassSecrets(deps, nodeClass);
    for (const key of TEMPLATE_KEYS) checkTemplate(templates[key] ?? '', key);
    return undefined;
  } catch (error) {
    if (error instanceof StoreUnavailableError) throw error;
    return error instanceof TemplateError
      ? `Secret ${secret?.namespace}/${secret?.name}: ${error.message}`
      : messageOf(error);
  }
}

/** A restriction of the class that would restrict nothing on this template's NICs, which is most likely a typing slip. */
export function networkMisfit(
  { spec, metadata }: Manifest<'ProxmoxNodeClass'>,
  template: VmConfig,
  where: string,
): string | undefined {
  const nics = nicsOf(template).map(({ name }) => name);
  const stray = spec.securityGroups?.find((group) => !nics.includes(group.interface));
  if (stray) {
    return `security group "${stray.name}" is for ${stray.interface}, but ${where} has only ${nics.join(', ')}. Name one of those.`;
  }
  const pools = addressPoolsOf(template);
  const ranges = classOptions(metadata.annotations).addressRanges;
  if (pools.length === 0 || ranges.length === 0) return undefined;
  if (pools.some((pool) => ranges.some((range) => overlaps(pool, range)))) return undefined;
  return `nodeyard.dev/address-ranges lies outside the address pools of ${where} (${pools.join(', ')}). Add a range inside one.`;
}
