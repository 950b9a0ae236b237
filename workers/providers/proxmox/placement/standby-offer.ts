// Which standby placement gives a Machine, or why it gives none.

import pTimeout from 'p-timeout';
import { classOptions } from '../../../../events/class-options.ts';
import type { ProxmoxNodeClass } from '../../../../events/resources.ts';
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

/** One round places the Machines of all clusters, so it does not wait long for one. */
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
  if (warm === 0 || warmState !== 'running' || metadata.owner?.kind === nodeClass.kind) return undefined;
  const misfit = machineMisfit(spec, { userData, isControlPlane: metadata.owner?.kind === 'Cluster' });
  if (misfit) return none(misfit);

  const waiting = round.warmVmsOf(nodeClass).filter((each) => each.private.standby);
  if (waiting.length === 0) {
    const shown = conditionOf(nodeClass.status, STANDBYS_USABLE);
    const why = shown?.status === 'False' ? `: ${shown.message}` : '';
    return none({ reason: 'NoneWaiting', message: `no standby is waiting${why}` });
  }
  const asked = Promise.all([softwareOf(round.deps, { ...spec, userData }), readClassSecrets(round.deps, nodeClass)]);
  const [software, secrets] = (await pTimeout(asked, { milliseconds: CLUSTER_MS }).catch(() => undefined)) ?? [];
  if (!secrets) return none({ reason: 'Unreachable', message: `cluster "${spec.cluster}" did not tell its version` });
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

function softwareMisfit(wanted: NodeSoftware, { private: { standby } }: MachineRow): Misfit | undefined {
  if (isSameSoftware(wanted, standby)) return undefined;
  const message = `it joins with ${inWords(wanted)}, and the standbys have ${inWords(standby)}`;
  return { reason: wanted.join === standby?.join ? 'Version' : 'Join', message };
}
