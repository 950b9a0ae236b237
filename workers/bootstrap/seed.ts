import { isVersion } from '../../events/kubernetes-version.ts';
import type { MachineSpec } from '../../events/machine.ts';
import { UserText } from './cloud-init/merge.ts';
import { defaultNetworkConfig } from './cloud-init/network-config.ts';
import { given, joinMode, SeedError, type SeedFiles, type SeedInput, type Sources } from './cloud-init/seed-input.ts';
import { toYaml } from './cloud-init/yaml-writer.ts';
import { metadataRoot, networkRoot, userDataRoot } from './go-template/provider-data.ts';
import { renderTemplate, TemplateError, wordsOfActions } from './go-template/render.ts';
import type { GoValue } from './go-template/values.ts';
import { keyFiles } from './join/control-plane.ts';
import { templateData } from './template-data.ts';
import { composeUserData, defaultVendorData } from './user-data.ts';

/** The files that cloud-init reads at a Machine's first boot. Throws `SeedError`. */
export function renderSeed(asked: SeedInput): SeedFiles {
  const input = withNodeVersion(asked);
  const data = templateData(input);
  const template = given(render(input, 'user-data', userDataRoot(data)));
  const classPart = template ? new UserText(`${templateName(input, 'user-data')}, once rendered`, template) : undefined;
  const files: SeedFiles = {
    'user-data': composeUserData(input, classPart),
    'meta-data': render(input, 'meta-data', metadataRoot(data.Metadata)) ?? defaultMetaData(input),
    ...(input.controlPlane && keyFiles(input.controlPlane.keys)),
  };
  if (input.platform === 'vm') {
    files['network-config'] =
      render(input, 'network-config', networkRoot(data.Network)) ??
      defaultNetworkConfig(input.network, input.spec.networks);
  }
  const vendorData =
    given(render(input, 'vendor-data', metadataRoot(data.Metadata))) ?? defaultVendorData(input, files['user-data']);
  return vendorData ? { ...files, 'vendor-data': vendorData } : files;
}

/** Installers and templates go by the cluster's version, so the Machine's own takes its place. */
function withNodeVersion(input: SeedInput): SeedInput {
  const { cluster, spec } = input;
  const wanted = spec.kubernetesVersion;
  if (!cluster || !wanted || isVersion(cluster.version, wanted)) return input;
  // The suffix tells the distribution. Every release of k3s and RKE2 has a first build.
  const distribution = wanted.includes('+') ? undefined : /\+(?:k3s|rke2r)/.exec(cluster.version)?.[0];
  return { ...input, cluster: { ...cluster, version: `v${wanted}${distribution ? `${distribution}1` : ''}` } };
}

function templateName(input: SeedInput, key: string): string {
  const { namespace, name } = input.class?.metadataOptions.templatesRef ?? {};
  return `class "${input.className}": Secret ${[namespace, name].filter(Boolean).join('/')}, key ${key}`;
}

function render(input: SeedInput, key: string, root: GoValue): string | undefined {
  const source = given(input.templates[key]);
  if (!source) return undefined;
  try {
    return renderTemplate(source, root, templateName(input, key));
  } catch (error) {
    if (error instanceof TemplateError) throw new SeedError(`${error.message}. Correct the template in that Secret.`);
    throw error;
  }
}

function defaultMetaData({ platform, hostname, instance, size }: SeedInput): string {
  // A pod has its hostname from its kubelet, which owns /etc/hostname.
  if (platform === 'pod') return '{}\n';
  return toYaml({
    hostname,
    'local-hostname': hostname,
    'instance-id': instance.id,
    'instance-type': size.type.name,
    'provider-id': instance.providerID,
    region: instance.region,
    zone: instance.zone,
    'availability-zone': instance.zone,
  });
}

/** False where Proxmox's own cloud-init drive, which can carry no file or command, is enough. */
export function needsSeed(spec: MachineSpec, has: Sources): boolean {
  return (
    has.class?.metadataOptions.type === 'cdrom' ||
    joinMode(spec, has) !== 'none' ||
    spec.staticPods.length > 0 ||
    Boolean(spec.disks?.some(({ mount }) => mount)) ||
    Boolean(spec.ssh?.passwordSecretRef ?? spec.agentTimeout) ||
    [has.userData, ...Object.values(has.templates)].some(given)
  );
}

/** Whether a launch must make a bootstrap token: we join the node, or the class's template may print one. */
export function needsToken(spec: MachineSpec, has: Sources): boolean {
  if (has.controlPlane) return has.controlPlane.role === 'join';
  if (!spec.cluster) return false;
  return joinMode(spec, has) !== 'none' || reachesToken(has.templates['user-data'] ?? '');
}

/** True if the template names the token, or uses a whole value that contains it, such as `.`. In doubt, true. */
function reachesToken(template: string): boolean {
  const dotIsRoot = [true];
  for (const words of wordsOfActions(template)) {
    const [keyword = '', next] = words;
    if (keyword === 'else' || keyword === 'end') dotIsRoot.pop();

    const atRoot = dotIsRoot.at(-1) ?? true;
    if (words.some((word) => word === '$' || (word === '.' && atRoot))) return true;
    if (words.some((word) => /\.(Kubernetes|BootstrapToken)$/.test(word))) return true;

    if (keyword === 'if') dotIsRoot.push(atRoot);
    else if (keyword === 'else') dotIsRoot.push(atRoot && next !== 'with');
    else if (['with', 'range', 'define', 'block'].includes(keyword)) dotIsRoot.push(false);
  }
  return false;
}
