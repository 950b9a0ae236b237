import { expect, test } from 'vitest';
import { classAnnotations, classOptions } from '../../../../../events/class-options.ts';
import { machineSpec } from '../../../../../events/machine.ts';
import { defaultInstanceTypes, sizeOf } from '../../../../../shared/instance-types.ts';
import { addressAllocator, preferring } from '../../../../../workers/providers/proxmox/addresses.ts';
import {
  classMisfit,
  hardwareMisfit,
  machineMisfit,
  warmSpec,
} from '../../../../../workers/providers/proxmox/class/standby-fit.ts';

const SIZE = 'nodeyard.dev/warm-size';
const image = { scsi0: 'local-lvm:base-9000-disk-0,size=10G', net0: 'virtio=BC:24:11:00:00:01,bridge=vmbr0' };
const specOf = (fields = {}) => machineSpec.parse({ classRef: { name: 'default' }, cluster: 'prod', ...fields });

test.each([
  ['s1.4VCPU-16GB', { instanceType: 's1.4VCPU-16GB' }],
  ['cpu=4,memory=8Gi', { resources: { cpu: '4', memory: '8Gi' } }],
  [' cpu = 4, memory = 8Gi, disk=40Gi,\n', { resources: { cpu: '4', memory: '8Gi', disk: '40Gi' } }],
])('the size %j is read', (text, size) => {
  expect(classOptions({ [SIZE]: text }).warmSize).toEqual(size);
});

test.each(['', '4 8Gi', 'cpu=4,ram=8Gi', 'cpu=4,8Gi', 'cpu=4,cpu=8', 'memory=8', 'cpu=4 memory=8Gi'])(
  'the size %j is refused with an example',
  (text) => {
    expect(classAnnotations.safeParse({ [SIZE]: text }).error?.message).toContain('cpu=2,memory=4Gi');
  },
);

test.each([
  [undefined, {}, undefined],
  [undefined, { ssh: {}, address: '192.0.2.9/24', dns: ['192.0.2.1'], startOnBoot: true }, undefined],
  [undefined, { join: 'auto' }, '\uFEFF#cloud-config\r\nusers: [default]\r\n"ssh_pwauth": false\r\n'],
  ['UserData', { join: 'auto' }, '#cloud-config\nusers: []\nwrite_files: []'],
  ['UserData', { join: 'auto' }, '#cloud-config\n<<: {runcmd: [date]}'],
  ['UserData', { join: 'auto' }, '#!/bin/sh\ndate'],
  ['UserData', { join: 'auto' }, '#cloud-config\nusers: ['],
  ['Join', { join: 'none' }, undefined],
  ['Join', { cluster: undefined }, undefined],
  ['Vmid', { vmid: 150 }, undefined],
  ['DataDisks', { disks: [{ name: 'data', size: '1Gi' }] }, undefined],
])('the misfit is %s for a Machine with %j and the user-data %j', (reason, fields, userData) => {
  expect(machineMisfit(specOf(fields), { userData })?.reason).toBe(reason);
});

test('a control-plane node never fits', () => {
  expect(machineMisfit(specOf(), { isControlPlane: true })?.reason).toBe('ControlPlane');
});

test.each([
  [undefined, { instanceType: 'c1.2VCPU-4GB' }, 30],
  [undefined, { resources: { cpu: '1500m', pods: 20 } }, 80],
  [undefined, { networks: [{ bridge: 'vmbr0', addresses: ['192.0.2.9/24'] }] }, 30],
  ['Size', { resources: { cpu: 4 } }, 30],
  ['Size', { resources: { memory: '4097Mi' } }, 30],
  ['BootDisk', {}, 29],
  ['Networks', { networks: [{ vlan: 7 }] }, 30],
  ['Networks', { networks: [{ mtu: 1400 }] }, 30],
  ['Networks', { networks: [{}, {}] }, 30],
])('the misfit is %s for the hardware %j with %i Gi', (reason, fields, diskGiB) => {
  const spec = specOf(fields);
  const wanted = { size: sizeOf(spec, defaultInstanceTypes), diskGiB, networks: spec.networks };
  expect(hardwareMisfit(wanted, { size: sizeOf({}, []), diskGiB: 30 }, image)?.reason).toBe(reason);
});

test("a smaller boot disk fits where the template's is larger than both", () => {
  const size = sizeOf({}, []);
  expect(hardwareMisfit({ size, diskGiB: 5 }, { size, diskGiB: 8 }, image)).toBeUndefined();
});

const huge = {
  ...defaultInstanceTypes[0],
  name: 'huge',
  capacity: { cpu: '2', memory: '4Gi', 'hugepages-2Mi': '1Gi' },
};

test.each([
  [undefined, { images: [{ ...image, agent: 'enabled=1,fstrim_cloned_disks=1' }], templates: { 'user-data': ' ' } }],
  ['UnknownInstanceType', { spec: warmSpec('default', { instanceType: 'typo' }) }],
  ['HugePages', { spec: warmSpec('default', { instanceType: 'huge' }) }],
  ['PinnedCpus', { proxmox: { nodePolicy: 'static' } }],
  ['PciDevice', { images: [image, { ...image, hostpci0: 'mapping=gpu' }] }],
  ['NoAgent', { images: [{ ...image, agent: '0' }] }],
  ['MirrorPassword', { install: { aptMirror: 'https://me:swordfish@mirror.example.test' } }],
  ['MirrorPassword', { install: { aptMirror: 'https://me:pw@mirror.example.test' } }],
  ['MirrorPassword', { install: { kubernetesRepository: 'https://swordfish:@mirror.example.test' } }],
  [undefined, { install: { aptMirror: 'https://mirror.example.test/@team/debian' } }],
  [undefined, { install: { aptMirror: 'https://me:swordfish@mirror.example.test' }, bake: true }],
  ['ClassTemplates', { templates: { 'network-config': 'version: 2' } }],
])('the misfit of a class is %s', (reason, facts) => {
  const plain = {
    spec: warmSpec('default'),
    images: [image],
    templates: {},
    instanceTypes: [huge],
    proxmox: {},
    install: {},
  };
  expect(classMisfit({ ...plain, ...facts })?.reason).toBe(reason);
});

test.each([
  ['192.0.2.7', ['192.0.2.7'], {}],
  ['192.0.2.7', ['192.0.2.7'], { ranges: ['2001:db8::/120'] }],
  ['192.0.2.100', ['192.0.2.7'], { ranges: ['192.0.2.100-192.0.2.199'] }],
  ['192.0.2.9', ['192.0.2.7'], { exclude: ['192.0.2.7'] }],
  ['192.0.2.9', ['2001:db8::7', '198.51.100.7'], {}],
])("a launch gets %s if its standby has %j, and the pool's limits are %j", (address, own, limits) => {
  const allocate = addressAllocator((each) => Number(each.split('.')[3]) < 9);
  expect(preferring(own, allocate)({ cidr: '192.0.2.0/24', ...limits })).toBe(address);
});
