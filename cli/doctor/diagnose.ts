import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { kinds, type Manifest } from '../../events/resources.ts';
import { type BackendSettings, readCa } from '../../server/backend.ts';
import { type Config, loadConfig, snapshotFolderOf } from '../../server/config/config.ts';
import { readCredentials, readInstanceTypes, readNodeSettings } from '../../server/config/named-files.ts';
import {
  type Examination,
  examine,
  failed,
  listed,
  ok,
  type Section,
  unique,
  type Verdict,
  warning,
} from '../../shared/finding.ts';
import { messageOf } from '../../shared/logger.ts';
import type { RedisSettings } from '../../shared/redis/address.ts';
import { databasePath, keyPath, whyOutdated } from '../../shared/store/data-folder.ts';
import { type Usage, usageOf } from '../../shared/usage.ts';
import type { Sizing } from '../../workers/providers/proxmox/doctor/classes.ts';
import { checkRegion } from '../../workers/providers/proxmox/doctor/region.ts';
import { nodeSettingsWarnings } from '../../workers/providers/proxmox/node-settings.ts';
import { connect } from '../client/api-client.ts';
import { urlFile } from '../client/data-dir.ts';
import { readManifests } from '../input/manifests.ts';
import { type StoreFlags, storeSettings } from '../serve/store-flags.ts';
import { checkCluster } from './kubernetes/cluster.ts';
import { checkManagedCluster } from './managed-cluster.ts';

export interface DoctorFlags extends StoreFlags {
  cloudConfig?: string;
  filename?: string[];
}

type Settings = { config: Config; backend: BackendSettings; typeWarnings: string[] } & Pick<
  Sizing,
  'instanceTypes' | 'nodeSettings'
>;

type Subject = [subject: string, check: (exam: Examination) => Promise<void>];

/** Checks all that `serve` would use with these flags, side by side, and changes nothing. */
export async function diagnose(flags: DoctorFlags, deadlineMs: number): Promise<Section[]> {
  const own = examine(deadlineMs);
  const end = new AbortController();
  try {
    const subjects = await findSubjects(own, flags, end.signal);
    const sections = subjects.map(async ([subject, check]): Promise<Section> => {
      const exam = examine(deadlineMs);
      await check(exam);
      return { subject, findings: exam.findings };
    });
    return [{ subject: 'nodeyard', findings: own.findings }, ...(await Promise.all(sections))];
  } finally {
    end.abort();
  }
}

/** Checks nodeyard's own files, and gives what they name. */
async function findSubjects(exam: Examination, flags: DoctorFlags, stop: AbortSignal): Promise<Subject[]> {
  const settings = await exam.read('configuration', () => readSettings(flags));
  if (!settings) return [];
  const { config, backend, instanceTypes, nodeSettings } = settings;
  exam.note('configuration', ok(flags.config ?? 'the defaults'));
  exam.note(
    'configuration',
    ...[...settings.typeWarnings, ...nodeSettingsWarnings(nodeSettings)].map((message) => warning(message)),
  );
  exam.note('data folder', checkDataFolder(backend));
  const regions = await exam.read('credentials', () => readCredentials(config));

  const { filename } = flags;
  const given: Manifest[] = (filename && (await exam.read('manifests', () => readManifests(filename)))) ?? [];
  const usage = usageOf([...(await serverObjects(exam, backend.dataDir, stop)), ...given]);
  const clusters = Object.entries(config.kubernetes);
  const configured = clusters.map(([name]) => name);
  const built = usage.all('Cluster');
  if (regions) {
    const names = {
      regions: regions.map(({ region }) => region),
      clusters: [...configured, ...built.map(({ metadata }) => metadata.name)],
    };
    exam.note('objects', ...checkReferences(usage, names));
  }

  const { proxmox, install } = config;
  const sizing = { instanceTypes, nodeSettings, proxmox, install, regionCount: regions?.length ?? 0 };
  const subjects = [
    ...(regions ?? []).map(
      (credentials): Subject => [
        `Proxmox region ${credentials.region}`,
        (each) => checkRegion(each, { credentials, usage, sizing, hasCluster: clusters.length + built.length > 0 }),
      ],
    ),
    ...clusters.map(
      ([name, cluster]): Subject => [
        `Cluster ${name}`,
        (each) => checkCluster(each, { name, settings: cluster, config, usage, stop }),
      ],
    ),
    ...built.map(
      (cluster): Subject => [
        `Cluster ${cluster.metadata.name}`,
        async (each) =>
          checkManagedCluster(each, { cluster, usage, configured, folder: checkSnapshotFolder(config, backend) }),
      ],
    ),
    ...queueSubjects(config, backend, stop),
  ];
  if (regions && subjects.length === 0) {
    exam.note(
      'scope',
      failed('there is nothing to check. Give --config or --cloud-config, or make them.', 'nodeyard init'),
    );
  }
  return subjects;
}

async function readSettings(flags: DoctorFlags): Promise<Settings> {
  const config = await loadConfig(flags.config);
  if (flags.cloudConfig) config.proxmox.cloudConfig = resolve(flags.cloudConfig);
  const [types, nodeSettings] = await Promise.all([readInstanceTypes(config), readNodeSettings(config)]);
  return { config, ...types, nodeSettings, backend: await storeSettings(flags, config) };
}

/** Looks at a folder without making it. */
function checkFolder(folder: string, setting: string): Verdict {
  let nearest = folder;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  if (!statSync(nearest).isDirectory()) return failed(`${nearest} is a file. Choose another ${setting}.`);
  try {
    accessSync(nearest, constants.W_OK | constants.X_OK);
  } catch {
    return failed(`this user may not write to ${nearest}. Run as its owner, or choose another ${setting}.`);
  }
  return ok(nearest === folder ? `${folder} is writable` : `${folder} can be made`);
}

function checkSnapshotFolder(config: Config, { dataDir, redis }: BackendSettings): Verdict {
  const folder = snapshotFolderOf(config, dataDir);
  const verdict = checkFolder(folder, 'snapshotFolder');
  if (verdict.status !== 'ok' || config.snapshotFolder || !redis) return verdict;
  return warning(`each worker would keep its own, in ${folder}. Set snapshotFolder to a folder that all share.`);
}

/** It does not open the Store. */
function checkDataFolder({ dataDir, redis, encryptionKey }: BackendSettings): Verdict {
  const verdict = checkFolder(dataDir, '--data-dir');
  if (verdict.status !== 'ok') return verdict;
  const outdated = !redis && whyOutdated(dataDir);
  if (outdated) return failed(outdated);
  if (!redis && !encryptionKey && existsSync(databasePath(dataDir)) && !existsSync(keyPath(dataDir))) {
    return failed(`the Store has no key. Put ${keyPath(dataDir)} back, or set NODEYARD_ENCRYPTION_KEY.`);
  }
  return verdict;
}

/** The kinds that decide which rights are needed. */
const CHECKED_KINDS = [
  'Machine',
  'MachinePool',
  'Cluster',
  'ProxmoxNodeClass',
  'ProxmoxTemplate',
  'ProxmoxUnmanagedTemplate',
  'PodNodeClass',
  'Device',
  'Secret',
] as const;

/** The objects of the server that NODEYARD_URL or the data folder names. No address is guessed. */
async function serverObjects(exam: Examination, dataDir: string, stop: AbortSignal): Promise<Manifest[]> {
  if (!process.env.NODEYARD_URL && !existsSync(urlFile(dataDir))) return [];
  const read = async (): Promise<Manifest[]> => {
    const api = await connect({ dataDir });
    const lists = CHECKED_KINDS.map((kind) => api.list<Manifest>(kinds[kind].plural, { limit: 500 }, stop));
    return (await Promise.all(lists)).flat();
  };
  const objects = await exam.read('server', read, (error) => warning(`its objects are left out: ${messageOf(error)}`));
  if (objects) exam.note('server', ok(`it answers, and its objects are checked too (${objects.length})`));
  return objects ?? [];
}

// The clients of Redis and SQS are loaded only if they are used.
function queueSubjects(config: Config, { redis }: BackendSettings, stop: AbortSignal): Subject[] {
  const { edge, sqs } = config;
  const subjects: Subject[] = [];
  const addRedis = (subject: string, read: () => Promise<RedisSettings | undefined>): void =>
    void subjects.push([
      subject,
      async (exam) => {
        const settings = await exam.read('reach', read);
        if (settings) await (await import('./redis.ts')).checkRedis(exam, settings);
      },
    ]);
  if (redis) addRedis('Redis', async () => ({ ...redis, ca: redis.caFile && (await readCa(redis.caFile)) }));
  if (edge?.redis)
    addRedis("The edge's Redis", async () => (await import('../../server/parts/sqs.ts')).inboxSettings(config));
  if (sqs) subjects.push(['SQS', async (exam) => (await import('./sqs.ts')).checkSqs(exam, sqs, stop)]);
  return subjects;
}

/** Whether all that the objects name is there: regions, clusters, classes and templates. */
function checkReferences({ all, machines }: Usage, configured: { regions: string[]; clusters: string[] }): Verdict[] {
  const { regions, clusters } = configured;
  const classes = all('ProxmoxNodeClass');
  const templates = [...all('ProxmoxTemplate'), ...all('ProxmoxUnmanagedTemplate')];
  const objects = [...classes, ...templates, ...all('PodNodeClass'), ...all('Device')];
  const absent = (wanted: (string | undefined)[], known: string[]): string[] =>
    unique(wanted.flatMap((name) => (name && !known.includes(name) ? name : [])));

  const regionsNamed = [...machines, ...[...classes, ...templates].map(({ spec }) => spec)].map(({ region }) => region);
  const clustersNamed = [
    ...[...machines, ...all('Device').map(({ spec }) => spec)].map(({ cluster }) => cluster),
    ...all('PodNodeClass').map(({ spec }) => spec.hostCluster),
  ];
  const references = [
    ...machines.map(({ classRef }) => classRef),
    ...classes.map(({ spec }) => spec.instanceTemplateRef),
  ];
  const faults = [
    ...absent(regionsNamed, regions).map((name) =>
      failed(`there is no region "${name}" (there are: ${listed(regions)}). Add it to the credentials file.`),
    ),
    ...absent(clustersNamed, clusters).map((name) =>
      failed(`there is no cluster "${name}" (there are: ${listed(clusters)}). Add it under "kubernetes" in --config.`),
    ),
    ...absent(
      references.map(({ kind, name }) => `${kind}/${name}`),
      objects.map(({ kind, metadata }) => `${kind}/${metadata.name}`),
    ).map((name) => warning(`${name} is referred to, but was not found, so it is not checked. Name its file with -f.`)),
  ];
  if (regions.length === 0 && classes.length + templates.length > 0) {
    faults.push(failed('there are Proxmox classes or templates, but no region. Give --config or --cloud-config.'));
  }
  return faults.length > 0 || objects.length === 0 ? faults : [ok('all that they refer to is there')];
}
