import { classOptions } from '../../../../events/class-options.ts';
import { failed, ok, unique, type Verdict, warning } from '../../../../shared/finding.ts';
import { sizeOf } from '../../../../shared/instance-types.ts';
import { demandOf } from '../../../../shared/providers/proxmox-hosts.ts';
import { hostLoads } from '../capacity.ts';
import { classMisfit, hardwareMisfit, hardwareOf, machineMisfit, warmSpec } from '../class/standby-fit.ts';
import { tooLargeFor } from '../placement/unplaceable.ts';
import type { ClassUse, Sizing } from './classes.ts';
import type { Survey } from './survey.ts';
import type { Copy } from './templates.ts';

/** Whether a class that asks for standbys can have any, and which of its Machines would not get one. */
export function checkStandbys({ region }: Survey, use: ClassUse, copies: Copy[], sizing: Sizing): Verdict[] {
  const { subject, nodeClass, machines } = use;
  const { warm, warmState, warmSize, bake } = classOptions(nodeClass.metadata.annotations);
  if (warmState !== 'running')
    return warmSize ? [warning(`${subject}: nodeyard.dev/warm-size needs nodeyard.dev/warm-state: running.`)] : [];
  if (warm === 0) return [warning(`${subject}: it keeps no standbys until nodeyard.dev/warm says how many.`)];

  const spec = warmSpec(nodeClass.metadata.name, warmSize);
  const images = copies.map(({ config }) => config);
  const size = sizeOf(spec, sizing.instanceTypes);
  const misfit = classMisfit({ ...sizing, spec, images, templates: {}, bake });
  if (misfit || !size)
    return [(size ? warning : failed)(`${subject}: its warm VMs stay stopped, since ${misfit?.message}.`)];
  const loads = hostLoads(region.name, { hosts: copies.map(({ host }) => host), guests: new Map() }, [], sizing);
  const tooLarge = tooLargeFor(loads, demandOf(size));
  if (tooLarge) return [warning(`${subject}: for its standbys, ${tooLarge}`)];

  const standby = hardwareOf(spec, nodeClass.spec, size);
  const reasons = machines.flatMap((machine) => {
    const own = sizeOf(machine, sizing.instanceTypes);
    const wanted = own && { ...hardwareOf(machine, nodeClass.spec, own), networks: machine.networks };
    const found =
      machineMisfit(machine, machine) ?? (wanted && images[0] && hardwareMisfit(wanted, standby, images[0]));
    return found && !machine.adopt ? found.message : [];
  });
  if (reasons.length === 0) return [ok(`${subject}: ${warm} of ${size.type.name}`)];
  return unique(reasons).map((reason) => warning(`${subject}: a Machine gets no standby, since ${reason}.`));
}
