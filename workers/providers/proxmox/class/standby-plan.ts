// What kind of warm VM a class keeps.

import { classOptions } from '../../../../events/class-options.ts';
import type { MachineSpec } from '../../../../events/machine.ts';
import type { ProxmoxNodeClass } from '../../../../events/resources.ts';
import type { MachineState } from '../../../../shared/store/machine-state.ts';
import { readClassSecrets } from '../../../secrets.ts';
import { softwareForWarm, softwareOfClass } from '../../../wanted-software.ts';
import type { ProxmoxDeps } from '../deps.ts';
import type { Zone } from './resolve-class.ts';
import { classMisfit, type Misfit, warmSpec } from './standby-fit.ts';

/** A class's condition: whether standbys can be made. */
export const STANDBYS_USABLE = 'StandbysUsable';
/** A Machine's condition: whether its launch got a standby, and if not, why. */
export const FROM_STANDBY = 'FromStandby';

export interface WarmPlan {
  spec: MachineSpec;
  /** Set if they are standbys. */
  standby?: MachineState['standby'];
  /** Why they are stopped clones, although the class asks for standbys. */
  misfit?: Misfit;
}

/** Undefined if there is no telling now. Then no warm VM is made, and none is replaced for its kind. */
export async function planWarm(
  deps: ProxmoxDeps,
  nodeClass: ProxmoxNodeClass,
  zones: Zone[],
  present: MachineState['standby'],
): Promise<WarmPlan | undefined> {
  const { name, annotations } = nodeClass.metadata;
  const { warm, warmState, warmSize, bake } = classOptions(annotations);
  const stopped = { spec: warmSpec(name) };
  if (warm === 0 || warmState === 'stopped') return stopped;
  if (zones.length === 0) return undefined;

  const spec = warmSpec(name, warmSize);
  const { templates } = await readClassSecrets(deps, nodeClass);
  const misfit = classMisfit({ ...deps, spec, images: zones.map((zone) => zone.template), templates, bake });
  if (misfit) return { ...stopped, misfit };
  if (zones.some(({ isoStorage }) => !isoStorage))
    return { ...stopped, misfit: { reason: 'NoIsoStorage', message: 'a host has no storage that takes a seed ISO' } };

  const ofClass = await softwareOfClass(deps, spec.classRef);
  const software = softwareForWarm(ofClass, present);
  const { sandboxImage } = deps.install;
  if (software?.join === 'kubeadm')
    return { spec, standby: { join: software.join, version: software.version, sandboxImage } };
  if (ofClass.unasked.length > 0) return undefined;
  const message = software
    ? `its Machines join with ${software.join}, and standbys are prepared only for kubeadm`
    : 'nodeyard joins its Machines to no cluster';
  return { ...stopped, misfit: { reason: 'Join', message } };
}
