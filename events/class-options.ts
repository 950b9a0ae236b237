import ipaddr from 'ipaddr.js';
import { z } from 'zod';
import { joinMode, type MachineFields, machineFields } from './machine.ts';
import { proxmoxName } from './names.ts';
import { MiB } from './quantity.ts';
import { listedWords, quoted, text } from './text.ts';

const MAX_ENTRY = 128;

function isAddressEntry(entry: string): boolean {
  if (entry.length > MAX_ENTRY) return false;
  const ends = entry.split('-');
  const isAddress = (end: string): boolean =>
    ipaddr.IPv4.isValidFourPartDecimal(end) || (ipaddr.IPv6.isValid(end) && !end.includes('%'));
  if (ends.length === 1)
    return isAddress(entry.replace(/\/\d+$/, '')) && (isAddress(entry) || ipaddr.isValidCIDR(entry));
  if (ends.length > 2 || !ends.every(isAddress)) return false;
  const [from = '', to = ''] = ends.map((end) => String.fromCharCode(...ipaddr.parse(end).toByteArray()));
  return from.length === to.length && from <= to;
}

const addressList = text(MiB)
  .transform((list) => listedWords(list, '-'))
  .pipe(
    z.array(
      z.string().refine(isAddressEntry, {
        error: ({ input }) =>
          `${quoted(String(input))} is not an address, a CIDR or a range such as 192.0.2.100-192.0.2.199`,
      }),
    ),
  );

const sizeFields = machineFields.pick({ instanceType: true, resources: true });

/** An instance type, or resources as in `cpu=2,memory=4Gi`. */
const warmSize = text(256).transform((size, context): Pick<MachineFields, 'instanceType' | 'resources'> => {
  const pairs = size.split(',').flatMap((pair) => (pair.trim() ? [pair.split('=').map((word) => word.trim())] : []));
  const resources = Object.fromEntries(pairs.map(([key, ...value]) => [key, value.join('=')]));
  const { data } = sizeFields.safeParse(size.includes('=') ? { resources } : { instanceType: size.trim() });
  if (data && (data.instanceType || Object.keys(resources).length === pairs.length)) return data;
  context.addIssue('give an instance type, or resources such as "cpu=2,memory=4Gi" or "cpu=2,memory=4Gi,disk=40Gi"');
  return z.NEVER;
});

export const JOIN_ANNOTATION = 'nodeyard.dev/join';

/** The option that a class of any kind takes: the default join of its Machines. */
export const joinAnnotation = z.looseObject({ [JOIN_ANNOTATION]: joinMode.optional() });

const options = {
  ...joinAnnotation.shape,
  'nodeyard.dev/clone': z.enum(['full', 'linked']).default('full'),
  'nodeyard.dev/warm': text(64)
    .regex(/^\d{1,2}$/, 'give the number of warm VMs, from "0" to "99"')
    .transform(Number)
    .default(0),
  'nodeyard.dev/bake': z.enum(['true', 'false']).default('false'),
  'nodeyard.dev/warm-state': z.enum(['stopped', 'running']).default('stopped'),
  'nodeyard.dev/warm-size': warmSize.optional(),
  'nodeyard.dev/iso-storage': proxmoxName.optional(),
  'nodeyard.dev/address-ranges': addressList.default([]),
  'nodeyard.dev/address-exclude': addressList.default([]),
};

/** The options that a ProxmoxNodeClass takes as annotations, since its spec is the Karpenter provider's. */
export const classAnnotations = z.looseObject(options).superRefine((annotations, context) => {
  for (const key of Object.keys(annotations)) {
    if (!key.startsWith('nodeyard.dev/') || key in options) continue;
    context.addIssue({
      code: 'custom',
      path: [key],
      message: `unknown option; there are ${Object.keys(options).join(', ')}`,
    });
  }
});

export type ClassOptions = ReturnType<typeof classOptions>;

export function classOptions(annotations: Record<string, string> = {}) {
  const given = classAnnotations.parse(annotations);
  return {
    clone: given['nodeyard.dev/clone'],
    warm: given['nodeyard.dev/warm'],
    bake: given['nodeyard.dev/bake'] === 'true',
    warmState: given['nodeyard.dev/warm-state'],
    warmSize: given['nodeyard.dev/warm-size'],
    isoStorage: given['nodeyard.dev/iso-storage'],
    addressRanges: given['nodeyard.dev/address-ranges'],
    addressExclude: given['nodeyard.dev/address-exclude'],
  };
}
