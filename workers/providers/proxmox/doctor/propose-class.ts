import { type Manifest, PROXMOX_API } from '../../../../events/resources.ts';
import { parseManifest } from '../../../../shared/admission/parse-manifest.ts';
import { listed, unique } from '../../../../shared/finding.ts';
import { parseDocuments } from '../../../../shared/input/documents.ts';
import { isBakedTemplate } from '../bake/removal.ts';
import { isAtLeast } from '../hosts.ts';
import { builderOf } from '../template/run.ts';
import { bootDisk, nicsOf } from '../vm-config.ts';
import { ableToHold } from './storages.ts';
import { bridgesOn, type Survey } from './survey.ts';
import { CLOUD_IMAGE, diskStorageOf, TEMPLATE_NAME } from './template-commands.ts';

export interface Proposal {
  /** What the class is based on, as a sentence. */
  basis: string;
  /** The two objects, with comments. */
  text: string;
}

/** A class `default` and its template object: one that selects a VM template if there is any, or else builds one. */
export async function proposeClass(survey: Survey, wanted?: string): Promise<Proposal> {
  const templates = await usableTemplates(survey);
  const chosen = wanted ? templates.find(({ name }) => name === wanted) : templates[0];
  if (wanted && !chosen) {
    const names = listed(templates.map(({ name }) => name));
    throw new Error(
      `region "${survey.region.name}" has no template "${wanted}" with a disk and a NIC (it has: ${names})`,
    );
  }
  const builds = !chosen && isAtLeast(survey.version, '8.4');
  const kind = builds ? 'ProxmoxTemplate' : 'ProxmoxUnmanagedTemplate';
  const basis = chosen
    ? `It clones the template "${chosen.name}", which is on ${listed(chosen.hosts)}.`
    : `No VM template was found, so ${builds ? "nodeyard will build one from Ubuntu's cloud image" : 'make one: doctor prints how'}.`;
  const spec = builds ? await buildSpec(survey) : `  templateName: ${JSON.stringify(chosen?.name ?? TEMPLATE_NAME)}`;
  const others = templates.filter((each) => each !== chosen).map(({ name }) => name);
  const storages = survey.hosts.flatMap((host) => host.storages.filter(({ content }) => content.includes('images')));
  const text = `# ${basis}
apiVersion: ${PROXMOX_API}
kind: ${kind}
metadata:
  name: default
spec:
  region: ${JSON.stringify(survey.region.name)}
${spec}${others.length > 0 ? ` # there is also: ${listed(others)}` : ''}
---
# What the VMs of a Machine with "classRef: { name: default }" are like. All fields: docs/reference/classes.md
apiVersion: ${PROXMOX_API}
kind: ProxmoxNodeClass
metadata:
  name: default
  annotations:
    nodeyard.dev/clone: full # "linked" is faster, and shares the template's disk
    # nodeyard.dev/warm: "2" # stopped clones that wait for the next Machine
spec:
  instanceTemplateRef: { kind: ${kind}, name: default }
  bootDevice:
    size: 30G
    # storage: NAME # the template's by default. There is: ${listed(storages.map(({ name }) => name))}
  tags: [nodeyard]
  # resourcePool: kubernetes # it must exist in Proxmox
`;
  return { basis, text };
}

/** The proposal as objects. */
export const objectsOf = ({ text }: Proposal): Manifest[] =>
  parseDocuments({ name: 'class.yaml', text }).documents.map(({ value }) => parseManifest(value));

/** By name, those on the most hosts first. One that nodeyard built or baked is left out, since it may remove it again. */
async function usableTemplates({ guests, region }: Survey): Promise<{ name: string; hosts: string[] }[]> {
  const templates = [...guests.values()].filter(({ template }) => template).sort((a, b) => a.vmid - b.vmid);
  const judged = templates.map(async ({ host, vmid, name }) => {
    const config = await region.config(host, vmid);
    const isLinux = !config.ostype?.startsWith('w');
    const isOurs = builderOf(config, vmid) || isBakedTemplate(config);
    return name && isLinux && bootDisk(config) && nicsOf(config).length > 0 && !isOurs ? [{ host, name }] : [];
  });
  const usable = (await Promise.all(judged)).flat();
  return unique(usable.map(({ name }) => name))
    .map((name) => ({ name, hosts: unique(usable.flatMap((each) => (each.name === name ? each.host : []))) }))
    .sort((a, b) => b.hosts.length - a.hosts.length);
}

/** Where Proxmox shows nothing, the names of a fresh installation stand in. */
async function buildSpec(survey: Survey): Promise<string> {
  const [host] = survey.hosts;
  const forFiles = host ? ableToHold(survey, host, 'import') : [];
  const forImage =
    forFiles.find(({ content }) => content.includes('import')) ??
    forFiles.find(({ name }) => name === 'local') ??
    forFiles[0];
  const storages = unique([forImage?.name ?? 'local', (host && diskStorageOf(host)) ?? 'local-lvm']);
  const bridge = host && (await bridgesOn(survey, host.name))[0];
  return `  sourceImage:
    url: ${CLOUD_IMAGE}
  storageIDs: [${storages.map((name) => JSON.stringify(name)).join(', ')}] # for the image, and for the disk
  agent: { enabled: true }
  vga: { type: serial0 }
  network:
    - bridge: ${JSON.stringify(bridge?.iface ?? 'vmbr0')}
      # Without an address, machines use DHCP. A network's address declares a pool:
      # address4: 192.0.2.0/24`;
}
