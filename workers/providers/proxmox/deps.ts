import type { InstanceType } from '../../../shared/instance-types.ts';
import type { InstallSettings } from '../../bootstrap/cloud-init/install.ts';
import { type BaseDeps, type ClusterDeps, configured } from '../../deps.ts';
import type { Timeouts } from '../../settings.ts';
import type { NodeSettingsFile } from './node-settings.ts';
import type { Region } from './region.ts';
import type { ProxmoxSettings } from './settings.ts';

/** What the Proxmox provider is made from. It needs clusters only to read a class's Secrets. */
export interface ProxmoxDeps extends ClusterDeps {
  regions: ReadonlyMap<string, Region>;
  instanceTypes: InstanceType[];
  nodeSettings: NodeSettingsFile;
  proxmox: ProxmoxSettings;
  timeouts: Timeouts;
  install: InstallSettings;
  /** In [0, 1). Never used for secrets. */
  random(): number;
}

/** What it takes to find and build VM templates. */
export type TemplateDeps = Pick<ProxmoxDeps, keyof BaseDeps | 'regions' | 'proxmox' | 'timeouts'>;

/** What it takes to tell where a class can launch. */
export type ClassDeps = Pick<ProxmoxDeps, keyof ClusterDeps | 'regions' | 'proxmox'>;

export const regionNamed = (deps: Pick<ProxmoxDeps, 'regions'>, name: string): Region =>
  configured('Proxmox region', deps.regions, name, 'Add it to the --cloud-config file.');
