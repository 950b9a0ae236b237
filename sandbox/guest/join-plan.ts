import { posix } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { z } from 'zod';
import type { JoinMethodName } from '../../shared/join.ts';
import { parseSeedYaml, RUNCMD_FILE } from './cloud-init.ts';
import type { FileSystem } from './file-system.ts';
import { type KubeletArg, taintList, withConfigFile } from './kubelet-config.ts';
import { commandsOf, optionValues, type ShellCommand } from './shell-script.ts';

/** How the seed tells a guest to join. */
export interface JoinPlan {
  /** Where the node gets the CA: from kubeadm's signed ConfigMap, or from the server's `/cacerts`, as k3s does. */
  discovery: 'cluster-info' | 'cacerts';
  /** The port of a server that registers agents apart from its API, as RKE2's does. */
  supervisorPort?: number;
  /** `host:port` with cluster-info, and otherwise a URL. */
  endpoint: string;
  token: string;
  /** One of them must be the CA's. Undefined when the seed waives that check. */
  caHashes: string[] | undefined;
  nodeName: string | undefined;
  kubeletArgs: KubeletArg[];
  manifestFolder: string;
  /** The version that the seed installs, if the image has no kubelet. */
  installs?: string | undefined;
}

const KUBEADM = { discovery: 'cluster-info', manifestFolder: '/etc/kubernetes/manifests' } as const;
const K3S = { discovery: 'cacerts', manifestFolder: '/var/lib/rancher/k3s/agent/pod-manifests' } as const;
const RKE2 = {
  discovery: 'cacerts',
  supervisorPort: 9345,
  manifestFolder: '/var/lib/rancher/rke2/agent/pod-manifests',
} as const;

const argumentList = z.array(z.object({ name: z.string(), value: z.string() }));
const argumentMap = z
  .record(z.string(), z.string())
  .transform((map) => Object.entries(map).map(([name, value]) => ({ name, value })));

const joinConfiguration = (version: string, kubeletExtraArgs: z.ZodType<KubeletArg[]>) =>
  z.object({
    apiVersion: z.literal(`kubeadm.k8s.io/${version}`),
    discovery: z.object({
      bootstrapToken: z.object({
        apiServerEndpoint: z.string(),
        token: z.string(),
        caCertHashes: z.array(z.string()).default([]),
        unsafeSkipCAVerification: z.boolean().default(false),
      }),
    }),
    nodeRegistration: z
      .object({
        name: z.string().optional(),
        taints: taintList.nullish(),
        kubeletExtraArgs: kubeletExtraArgs.nullish(),
      })
      .nullish(),
    patches: z.object({ directory: z.string() }).optional(),
  });

const joinConfigurationSchema = z.discriminatedUnion('apiVersion', [
  joinConfiguration('v1beta3', argumentMap),
  joinConfiguration('v1beta4', argumentList),
]);

const k3sConfigSchema = z.record(z.string(), z.unknown());

/** What each method's installer would make of the seed's commands and files: undefined if they do not call it. */
const INSTALLERS: Record<JoinMethodName, (commands: ShellCommand[], disk: FileSystem) => JoinPlan | undefined> = {
  kubeadm: kubeadmPlan,
  k3s: (commands, disk) => agentPlan('k3s', commands, disk),
  rke2: (commands, disk) => agentPlan('rke2', commands, disk),
};

/** Finds the join in what cloud-init left on the disk. Throws where the real installer would refuse. */
export function findJoinPlan(disk: FileSystem): JoinPlan | undefined {
  const commands = commandsOf(disk.text(RUNCMD_FILE) ?? '', disk).filter(
    ({ argv: [program] }) => program !== 'echo' && program !== 'printf',
  );
  const found = Object.values(INSTALLERS).reduce<JoinPlan | undefined>(
    (plan, read) => plan ?? read(commands, disk),
    undefined,
  );
  return found && { ...found, installs: commands.flatMap(installedVersions)[0] };
}

/** As the installers of k3s, RKE2 and pod-nodes are told it, or as apt is in `kubelet=1.34.3-*`. */
export function installedVersions({ argv, env }: ShellCommand): string[] {
  const pins = argv.flatMap((word) => /^\w*=(\d+\.\d+\.\d+)-\*$/.exec(word)?.[1] ?? []);
  const named = [env.INSTALL_K3S_VERSION, env.INSTALL_RKE2_VERSION, ...optionValues(argv, 'kubernetes-version')];
  return [...named.flatMap((version) => version ?? []), ...pins.map((version) => `v${version}`)];
}

function kubeadmPlan(commands: ShellCommand[], disk: FileSystem): JoinPlan | undefined {
  // Not only at the start: a retry function or `timeout` may stand in front.
  const [args] = commands.flatMap(({ argv }) => {
    const at = argv.findIndex((word, index) => posix.basename(word) === 'kubeadm' && argv[index + 1] === 'join');
    return at >= 0 ? [argv.slice(at + 2)] : [];
  });
  if (!args) return undefined;
  const [nodeName] = optionValues(args, 'node-name');
  const [configFile] = optionValues(args, 'config');
  if (configFile) {
    const plan = configuredPlan(configFile, disk);
    return { ...plan, nodeName: nodeName ?? plan.nodeName };
  }
  const endpoint = args.find((arg) => /^(\[.+\]|[\w.][\w.-]*):\d{1,5}$/.test(arg));
  const [token] = optionValues(args, 'token');
  if (!endpoint || !token) throw new Error('kubeadm join needs --config, or host:port and --token');
  const hashes = optionValues(args, 'discovery-token-ca-cert-hash').flatMap((list) => list.split(','));
  const caHashes = requiredCaHashes(hashes, args.includes('--discovery-token-unsafe-skip-ca-verification'));
  return { ...KUBEADM, endpoint, token, caHashes, nodeName, kubeletArgs: [] };
}

function configuredPlan(file: string, disk: FileSystem): JoinPlan {
  const documents = parseAllDocuments(disk.read(file).toString());
  const document = documents.find((candidate) => candidate.get('kind') === 'JoinConfiguration');
  if (!document) throw new Error(`${file} holds no JoinConfiguration`);
  const { discovery, nodeRegistration, patches } = parseSeedYaml(file, String(document), joinConfigurationSchema);
  const { apiServerEndpoint, token, caCertHashes, unsafeSkipCAVerification } = discovery.bootstrapToken;

  const extraArgs = nodeRegistration?.kubeletExtraArgs ?? [];
  const taints = nodeRegistration?.taints;
  // kubeadm turns the taints into this same argument, which an explicit one replaces.
  const overridden = extraArgs.some(({ name }) => name === 'register-with-taints');
  const flags = taints && !overridden ? [{ name: 'register-with-taints', value: taints }, ...extraArgs] : extraArgs;
  return {
    ...KUBEADM,
    endpoint: apiServerEndpoint,
    token,
    caHashes: requiredCaHashes(caCertHashes, unsafeSkipCAVerification),
    nodeName: nodeRegistration?.name,
    kubeletArgs: withConfigFile(flags, disk, patches && kubeletPatch(patches.directory, disk)),
  };
}

function kubeletPatch(folder: string, disk: FileSystem): string | undefined {
  const name = disk
    .list(folder)
    .find((file) => /^kubeletconfiguration[^+]*(\+(merge|strategic))?\.(yaml|json)$/.test(file));
  return name && `${folder}/${name}`;
}

function requiredCaHashes(hashes: string[], waived: boolean): string[] | undefined {
  if (hashes.length > 0) return hashes.map((hash) => hash.toLowerCase());
  if (!waived) throw new Error('kubeadm join needs a CA certificate hash');
  return undefined;
}

/** RKE2's agent is k3s's under another name, but only k3s's installer passes its environment on. */
function agentPlan(program: 'k3s' | 'rke2', commands: ShellCommand[], disk: FileSystem): JoinPlan | undefined {
  const path = `/etc/rancher/${program}/config.yaml`;
  const file = parseSeedYaml(path, disk.text(path) ?? '', k3sConfigSchema);
  const withUrl = commands.filter(({ env }) => program === 'k3s' && env.K3S_URL);
  const { argv = [], env = {} } = withUrl.find((command) => command.argv.some(isLongK3sOption)) ?? withUrl[0] ?? {};
  const setting = (name: string, variable?: string): string[] => {
    const given = optionValues(argv, name);
    return given.length > 0 ? given : [variable || file[name] || []].flat().map(String);
  };

  const [endpoint] = setting('server', env.K3S_URL);
  if (!endpoint) return undefined;
  const [fullToken] = setting('token', env.K3S_TOKEN);
  if (!fullToken) throw new Error(`the ${program} agent needs a token`);
  const [, caHash, token = fullToken] = /^K10([^:]*)::(.*)$/.exec(fullToken) ?? [];
  const flags = [
    ...setting('node-label').map((value) => ({ name: 'node-labels', value })),
    ...setting('node-taint').map((value) => ({ name: 'register-with-taints', value })),
    ...setting('node-ip').map((value) => ({ name: 'node-ip', value })),
    ...setting('kubelet-arg').map((arg) => {
      const [, name = arg, value = 'true'] = /^-*([^-=][^=]*)=(.*)$/s.exec(arg) ?? [];
      return { name, value };
    }),
  ];
  return {
    ...{ k3s: K3S, rke2: RKE2 }[program],
    endpoint,
    token,
    caHashes: caHash ? [caHash] : undefined,
    nodeName: setting('node-name', env.K3S_NODE_NAME)[0],
    kubeletArgs: withConfigFile(flags, disk, flags.findLast(({ name }) => name === 'config')?.value),
  };
}

function isLongK3sOption(word: string): boolean {
  return /^--(kubelet-arg|node-|token)/.test(word);
}
