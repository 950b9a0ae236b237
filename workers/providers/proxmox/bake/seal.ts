// From a VM whose guest is installing to a template that clones as its base does.

import { again, type Outcome } from '../../../../shared/queue/queue.ts';
import type { TemplatePart } from '../../../../shared/store/template-state.ts';
import { MachineFailure, Relaunch } from '../../errors.ts';
import { wasEdited } from '../class/bake-choice.ts';
import { ignoreMissing, isProxmoxError } from '../client/errors.ts';
import { formatProperties, parseProperties } from '../client/property-string.ts';
import { DOCTOR } from '../hosts.ts';
import { withMarker } from '../marker.ts';
import { tagRefusal } from '../tags.ts';
import { type CallRun, perform, settle } from '../template/calls.ts';
import { Busy } from '../template/run.ts';
import { matchesTemplate } from '../template/unmanaged.ts';
import { configure } from '../vm/configure.ts';
import { guestAgentOf, MAY_NOT_ASK } from '../vm/guest-agent.ts';
import { ourConfig } from '../vm/locate.ts';
import { applySecurityGroups } from '../vm/update.ts';
import { isRunning, type LaunchWork, vmPath } from '../vm/vm-work.ts';
import {
  drivesOf,
  formatNic,
  isCloudInitDrive,
  nicsOf,
  type Options,
  storageOf,
  tagsOf,
  type VmConfig,
} from '../vm-config.ts';
import { BAKE_NOTE } from './removal.ts';

const CONVERSION_POLL_MS = 500;

const bakeFailure = (message: string): MachineFailure => new MachineFailure('BakeFailed', message);

/** A silent agent is costly to ask, so only the last question passes over the host's budget. */
export async function askHostName(work: LaunchWork, isFinal: boolean): Promise<string | undefined> {
  const { region, vm } = work;
  try {
    const reply = await region.agents(vm.host)(vm.vmid, isFinal ? 'final' : 'background', guestAgentOf(work).hostName);
    return reply.asked ? reply.answer : undefined;
  } catch (error) {
    if (!isProxmoxError(error) || (isFinal && error.kind === 'unavailable')) throw error;
    if (error.kind !== 'denied') return undefined;
    throw bakeFailure(MAY_NOT_ASK);
  }
}

/** What each VM has of its own, what no clone keeps, and what would keep the bake from being removed. */
const NOT_FROM_BASE =
  /^(?:name|description|digest|smbios1|vmgenid|meta|parent|template|lock|cipassword|protection|freeze)$/;

/**
 * The options that undo the launch, so that a clone of the bake inherits what one of the base would. The bake has no
 * tag, by which a ProxmoxUnmanagedTemplate might select it.
 */
export function optionsOfBase(config: VmConfig, base: VmConfig, storage: string): Options {
  const slots = new Set([...drivesOf(config), ...drivesOf(base)].map(({ slot }) => slot));
  const keys = Object.keys({ ...config, ...base }).filter((key) => !slots.has(key) && !NOT_FROM_BASE.test(key));
  const options: Options = Object.fromEntries(keys.map((key) => [key, base[key]]));
  for (const nic of nicsOf(base)) {
    const mac = nicsOf(config).find(({ name }) => name === nic.name)?.mac ?? nic.mac;
    options[nic.name] = formatNic({ ...nic, mac }, {});
  }
  for (const { slot, volid } of drivesOf(config)) {
    const was = drivesOf(base).find((drive) => drive.slot === slot);
    if (slot.startsWith('unused')) options[slot] = undefined;
    // The seed was here. A guest's kernel may see only the kind of drive that its template came with.
    else if (volid === 'none') options[slot] = was && isCloudInitDrive(was) ? `${storage}:cloudinit` : base[slot];
  }
  return { ...options, tags: undefined };
}

/** A TPM makes its keys at the first start, and every clone would have a copy of them. */
function blankTpm({ tpmstate0 }: VmConfig, storage: string): Options {
  const version = tpmstate0 && parseProperties(tpmstate0, 'file').version;
  return tpmstate0 ? { tpmstate0: formatProperties({ file: `${storage}:1`, version }, 'file') } : {};
}

/** Proxmox calls a VM a template before it has converted the disks, and leaves it so if that is cut short. */
function hasUnconvertedDisk(config: VmConfig, base: VmConfig): boolean {
  const isConverted = (volid: string): boolean => /[:/]base-[^/:]+$/.test(volid);
  return drivesOf(base).some(({ slot, volid }) => {
    const own = drivesOf(config).find((drive) => drive.slot === slot && !slot.startsWith('unused'))?.volid;
    return own && storageOf(own) === storageOf(volid) && isConverted(volid) && !isConverted(own);
  });
}

/** Makes the stopped VM a template, from wherever the last run left off. */
export async function sealVm(work: LaunchWork): Promise<Outcome> {
  try {
    await seal(work);
    return undefined;
  } catch (error) {
    if (error instanceof Busy) return again(CONVERSION_POLL_MS, error.message);
    throw isProxmoxError(error, 'denied', 'invalid', 'refused', 'exists') ? bakeFailure(`${error.message}.`) : error;
  }
}

async function seal(work: LaunchWork): Promise<void> {
  const { region, run, identity } = work;
  const { vmid, source } = work.vm;
  await followConversion(work, settle);
  const base = source && (await region.config(source.host, source.vmid).catch(ignoreMissing));
  if (!base || wasEdited(base, source)) throw new Relaunch('its template has changed', { counts: false });

  const note = `${BAKE_NOTE} for class "${run.launch.spec.classRef.name}", from template ${source.vmid}.`;
  const description = withMarker(note, identity, vmid);
  const restored = (config: VmConfig): Options => ({ ...optionsOfBase(config, base, source.storage), description });
  if ((await ourConfig(work)).template !== '1') {
    if (await isRunning(work)) throw bakeFailure(`somebody has started VM ${vmid} again, which gave it an identity.`);
    // A clone would inherit these rules, and take them for somebody else's.
    await applySecurityGroups(work, { ...work.vm.class, securityGroups: [] });
    await configure(work, (config) => blankTpm(config, source.storage));
    // Until it is a template, it must not start with its host.
    await configure(work, (config) => ({ ...restored(config), onboot: config.onboot }));
    await refuseIfSelected(work, await ourConfig(work));
    const task = { type: 'qmtemplate', id: String(vmid), doing: `making VM ${vmid} a template` };
    const send = () => region.client.request('POST', `${vmPath(work)}/template`);
    await followConversion(work, (calls, part) => perform(calls, part, task, send));
  }
  const config = await ourConfig(work);
  if (config.template !== '1' || hasUnconvertedDisk(config, base))
    throw bakeFailure(`the conversion of VM ${vmid} to a template was cut short.`);
  await configure(work, restored);
  if (!('VM.Clone' in (await region.privileges(`/vms/${vmid}`))))
    throw bakeFailure(`nodeyard may not clone what it has baked. Grant VM.Clone on the class's VMs: ${DOCTOR}`);

  await work.save({ nics: [], pci: undefined, pinning: undefined });
  await run.save(({ status }) => Object.assign(status, { addresses: undefined, providerID: undefined }));
  region.forgetInventory();
}

/** With a tag that it could not shed, a bake might become a class's template, and drift that class's nodes. */
async function refuseIfSelected({ deps }: LaunchWork, config: VmConfig): Promise<void> {
  const tags = tagsOf(config.tags);
  for (const { resource } of await deps.store.list('ProxmoxUnmanagedTemplate')) {
    if (!matchesTemplate(resource.spec, { name: config.name, tags })) continue;
    throw bakeFailure(`${resource.kind} "${resource.metadata.name}" would select it, since ${tagRefusal(tags)}`);
  }
}

/** Takes a step of the conversion's call, which the launch keeps until its outcome is known. */
async function followConversion(
  work: LaunchWork,
  step: (calls: CallRun, part: TemplatePart) => Promise<void>,
): Promise<void> {
  const { region, host, source, conversion } = work.vm;
  const part: TemplatePart = { region, host, storage: source?.storage ?? '', call: conversion && { ...conversion } };
  const save = () => work.save({ conversion: part.call });
  const intend = () => work.intend({ conversion: part.call });
  try {
    await step({ deps: work.deps, stop: work.stop, save, intend }, part);
  } catch (error) {
    if (isProxmoxError(error) && error.taskEnded) throw bakeFailure(`${error.message}.`);
    if (isProxmoxError(error)) await save();
    throw error;
  }
  await save();
}
