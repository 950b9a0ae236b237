// Which standby placement gives a Machine, or why it gives none.

import pTimeout from 'p-timeout';
import { classOptions } from '../../../../events/class-options.ts';
import type { ProxmoxNodeClass } from '../../../../events/resources.ts';
import { isMadeAhead } from '../../../../shared/bakes.ts';
import { conditionOf } from '../../../../shared/conditions.ts';
import type { Size } from '../../../../shared/instance-types.ts';
import { joinOfClass } from '../../../../shared/join.ts';
import type { NodeSoftware } from '../../../../shared/store/machine-state.ts';
import type { Row } from '../../../../shared/store/store.ts';
import { readClassSecrets } from '../../../secrets.ts';
import { isSameSoftware, softwareOf } from '../../../wanted-software.ts';
import type { Zone } from '../class/resolve-class.ts';
import { hardwareMisfit, hardwareOf, type Misfit, machineMisfit, templatesMisfit } from '../class/standby-fit.ts';
import { STANDBYS_USABLE } from '../class/standby-plan.ts';
import { isLikeFreshClone } from '../class/warm-pool.ts';
import { takesSeed } from '../inheritance.ts';
import type { Round } from './round.ts';

type MachineRow = Row<'Machine'>;

export interface Offer {
  /** A standby on this host that can serve the Machine. */
  on(zone: Zone): MachineRow | undefined;
  /** Why the Machine gets none on this host. */
  misfitOn(zone: Zone): Misfit;
}

/** One round places the Machines of all clusters, so it waits for each only once, and not for long. */
const CLUSTER_MS = 1000;

const none = (misfit: Misfit): Offer => ({ on: () => undefined, misfitOn: () => misfit });

const inWords = (software: NodeSoftware | undefined): string => `${software?.join} ${software?.version}`;

/** The standbys that a Machine may take over. Undefined unless its class asks for standbys. */
export async function offerStandbys(
  round: Round,
  row: MachineRow,
  nodeClass: ProxmoxNodeClass,
  zones: Zone[],
  size: Size,
): Promise<Offer | undefined> {
  const { spec, metadata } = row.resource;
  const { userData } = row.private;
  const { warm, warmState } = classOptions(nodeClass.metadata.annotations);
  if (warm === 0 || warmState !== 'running' || isMadeAhead(row.resource)) return undefined;
  const misfit = machineMisfit(spec, { userData, isControlPlane: metadata.owner?.kind === 'Cluster' });
  if (misfit) return none(misfit);

  const waiting = await waitingStandbys(round, nodeClass, zones);
  if (waiting.length === 0) {
    const shown = conditionOf(nodeClass.status, STANDBYS_USABLE);
    const why = shown?.status === 'False' ? `: ${shown.message}` : '';
    return none({ reason: 'NoneWaiting', message: `no standby is waiting${why}` });
  }
  const silent = none({ reason: 'Unreachable', message: `cluster "${spec.cluster}" did not tell its version` });
  if (round.silentClusters.has(spec.cluster)) return silent;
  const asked = Promise.all([softwareOf(round.deps, { ...spec, userData }), readClassSecrets(round.deps, nodeClass)]);
  const [software, secrets] = (await pTimeout(asked, { milliseconds: CLUSTER_MS }).catch(() => undefined)) ?? [];
  if (!secrets) {
    round.silentClusters.add(spec.cluster);
    return silent;
  }
  const ofTemplates = templatesMisfit(secrets.templates);
  if (ofTemplates) return none(ofTemplates);

  const wanted = { ...hardwareOf(spec, nodeClass.spec, size), networks: spec.networks };
  const sources = { userData, templates: {}, class: nodeClass.spec, classJoin: joinOfClass(nodeClass) };
  const judged = waiting.flatMap((standby) => {
    const { launch } = standby.private;
    const vm = launch?.vm;
    const zone = zones.find(({ region, host }) => region === vm?.region && host === vm.host);
    if (!vm || !zone || !isLikeFreshClone(vm, zone, nodeClass)) return [];
    const isJoined = software && takesSeed(zone.template, spec, sources);
    const misfit = isJoined
      ? (softwareMisfit(software, standby) ??
        hardwareMisfit(wanted, { size: launch.size, diskGiB: vm.diskGiB }, zone.template))
      : { reason: 'Join', message: 'nodeyard does not join it to a cluster' };
    return { standby, zone, misfit };
  });
  const fitting = judged.filter((each) => !each.misfit);
  return {
    on: (zone) => fitting.find((each) => each.zone === zone)?.standby,
    misfitOn: ({ host }) =>
      fitting.length > 0
        ? { reason: 'OtherHost', message: `it has to go on ${host}, where no standby is waiting` }
        : (judged[0]?.misfit ?? { reason: 'NoneWaiting', message: 'the standbys are of an older class or template' }),
  };
}

/**
 * A record from a backup may not know that its VM has become a node. That VM has another name. One that is locked, as
 * while Proxmox backs it up, takes no seed.
 */
async function waitingStandbys(round: Round, nodeClass: ProxmoxNodeClass, zones: Zone[]): Promise<MachineRow[]> {
  const waiting: MachineRow[] = [];
  for (const row of round.warmVmsOf(nodeClass)) {
    const { vm, hostname } = row.private.launch ?? {};
    if (!row.private.standby || !vm || !zones.some(({ region }) => region === vm.region)) continue;
    const listed = (await round.view(vm.region)).inventory.guests.get(vm.vmid);
    if ((listed?.name ?? hostname) === hostname && !listed?.locked) waiting.push(row);
  }
  return waiting;
}

function softwareMisfit(wanted: NodeSoftware, { private: { standby, launch } }: MachineRow): Misfit | undefined {
  // One from a bake installs nothing, and what its class wanted may have changed before it was cloned.
  const had = launch?.vm?.source?.bake?.software ?? standby;
  if (isSameSoftware(wanted, had)) return undefined;
  const message = `it joins with ${inWords(wanted)}, and the standbys have ${inWords(had)}`;
  return { reason: wanted.join === had?.join ? 'Version' : 'Join', message };
}
