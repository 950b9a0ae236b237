import { dirname, join, resolve } from 'node:path';
import { z } from 'zod';
import { dnsName } from '../../events/names.ts';
import { accessFields } from '../../shared/access/config.ts';
import { deviceSettings } from '../../shared/device/settings.ts';
import { edgeSettings } from '../../shared/edge/envelope.ts';
import { readSettingsFile } from '../../shared/input/documents.ts';
import { sqsSettings } from '../../shared/sqs/settings.ts';
import { installSettings } from '../../workers/bootstrap/cloud-init/install.ts';
import { callbackSettings } from '../../workers/callback/settings.ts';
import { karpenterSettings } from '../../workers/karpenter/settings.ts';
import { proxmoxSettings } from '../../workers/providers/proxmox/settings.ts';
import { clusterSettings, milliseconds, timeoutSettings } from '../../workers/settings.ts';
import { vclusterSettings } from '../../workers/vcluster/platform.ts';

const redisSettings = z.strictObject({
  url: z.string().min(1).optional(),
  prefix: z.string().min(1).optional(),
  caFile: z.string().min(1).optional(),
  /** How long a job stays locked to a worker that has stopped answering. */
  lock: milliseconds('15s'),
});

/** The configuration file. Every key is optional. */
export const configFile = z.strictObject({
  kubernetes: z.record(dnsName, clusterSettings).default({}),
  karpenter: karpenterSettings,
  proxmox: proxmoxSettings,
  timeouts: timeoutSettings,
  install: installSettings,
  sweepInterval: milliseconds('1m'),
  redis: redisSettings.prefault({}),
  encryptionKeyFile: z.string().min(1).optional(),
  /** For the etcd snapshots of Clusters. */
  snapshotFolder: z.string().min(1).optional(),
  ...accessFields,
  edge: edgeSettings,
  sqs: sqsSettings,
  callbacks: callbackSettings,
  devices: deviceSettings,
  vcluster: vclusterSettings,
});

export type Config = z.output<typeof configFile> & {
  /** Where a path in the file leads: a relative one starts at the file's own folder. */
  resolve(path: string): string;
};

export const configIn = (folder: string, settings: z.output<typeof configFile>): Config => ({
  ...settings,
  resolve: (path) => resolve(folder, path),
});

export const snapshotFolderOf = ({ snapshotFolder, resolve }: Config, dataDir: string): string =>
  snapshotFolder ? resolve(snapshotFolder) : join(dataDir, 'snapshots');

/** Reads the configuration, or gives the defaults without a file. A mistake is an `InputError` with line and key. */
export async function loadConfig(path: string | undefined): Promise<Config> {
  if (!path) return configIn(process.cwd(), configFile.parse({}));
  return configIn(dirname(resolve(path)), await readSettingsFile(path, configFile));
}
