import { z } from 'zod';
import { isProxmoxError } from './client/errors.ts';
import type { HostFacts } from './inventory.ts';
import type { Region } from './region.ts';

const members = z.array(z.object({ node: z.string() })).min(1);
const clusterStatus = z.array(z.object({ type: z.string(), quorate: z.coerce.number().optional() }));
const hostVersion = z.object({ version: z.string() });

export const isAtLeast = (version: string, least: string): boolean =>
  version.localeCompare(least, 'en', { numeric: true }) >= 0;

/** Whether a host runs a Proxmox from before `version`, such as `8.3.1`. */
export async function isOlderThan({ client }: Region, host: string, version: string): Promise<boolean> {
  return !isAtLeast(hostVersion.parse(await client.api.nodes.$(host).version.$get()).version, version);
}

/**
 * Whether a host is known to have been removed from the cluster. A call to such a host fails in many ways, depending
 * on what its name still resolves to, so only the list of members tells.
 */
export async function hasLeft({ client }: Region, host: string): Promise<boolean> {
  try {
    const names = members.parse(await client.api.nodes.$get()).map(({ node }) => node);
    if (names.includes(host)) return false;
    if (names.length > 1) return true;
  } catch (error) {
    if (isProxmoxError(error)) return false;
    throw error;
  }
  // A host that came up without corosync also lists itself alone. Not every token may ask whether that is so.
  try {
    const rows = clusterStatus.parse(await client.api.cluster.status.$get());
    return rows.some(({ type, quorate }) => type === 'cluster' && quorate === 1);
  } catch (error) {
    if (isProxmoxError(error)) return error.kind === 'denied';
    throw error;
  }
}

/** Whether a call about a host failed because the host is no longer in the cluster. */
export const failedAsHostLeft = async (region: Region, host: string, error: unknown): Promise<boolean> =>
  isProxmoxError(error) && (await hasLeft(region, host));

/**
 * Takes a step on a host's storage. If the host has left, a shared storage is reached through another, and what was on
 * a local one has left with it.
 */
export async function onStorage<T>(
  region: Region,
  { host, storage }: { host: string; storage: string },
  step: (host: string) => Promise<T>,
): Promise<T | undefined> {
  try {
    return await step(host);
  } catch (error) {
    if (!(await failedAsHostLeft(region, host, error))) throw error;
  }
  const other = (await region.inventory()).hosts.find(
    ({ name, unseen, storages }) =>
      name !== host && !unseen && storages.some((each) => each.shared && each.name === storage),
  );
  return other && step(other.name);
}

export const DOCTOR = '"nodeyard doctor" prints the commands.';

/** Proxmox lists only what the caller has a right on. This says which of these storages may be hidden, if any. */
export async function hiddenStorage(region: Region, host: HostFacts, names: string[]): Promise<string | undefined> {
  for (const name of names.filter((each) => !host.storages.some((storage) => storage.name === each))) {
    if ('Datastore.Audit' in (await region.privileges(`/storage/${name}`))) continue;
    return `nodeyard sees no storage "${name}". If the name is right, grant Datastore.Audit on /storage/${name}: ${DOCTOR}`;
  }
  return undefined;
}

/** Says that there may be templates which our credentials cannot see, if so. */
export async function hiddenTemplates(region: Region): Promise<string | undefined> {
  if ((await region.privileges('/vms'))['VM.Audit']) return undefined;
  return `If it exists, nodeyard may not see it. Grant VM.Audit and VM.Clone on it: ${DOCTOR}`;
}
