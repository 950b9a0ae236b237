import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { machineManifest } from '../support/yard.ts';
import { serveMirror } from './mirror.ts';
import { openNetwork } from './network.ts';
import { IMAGES, openRig, type Rig, staticPod } from './rig.ts';

const VM = 'vm-2';

let rig: Rig;
let mirror: Awaited<ReturnType<typeof serveMirror>>;
beforeAll(async () => {
  const network = openNetwork(2);
  mirror = await serveMirror(join(IMAGES, 'mirror'), network.gateway);
  const install = {
    aptMirror: `${mirror.url}/debian`,
    kubernetesRepository: `${mirror.url}/kubernetes`,
    sandboxImage: 'localhost/busybox:1',
  };
  rig = await openRig({ name: 'stock', network, disk: 'stock', config: { install } });
});
afterAll(async () => {
  await rig?.close();
  mirror?.close();
});

describe('a VM from an image without containerd, kubelet or guest agent', () => {
  it('installs them from the mirrors, joins, and runs a pod', async () => {
    await rig.yard.apply(machineManifest(VM, { ...rig.vmSpec, staticPods: [staticPod('greeter', 'installed')] }));
    await rig.yard.ready('Machine', VM);
    await rig.yard.until('Machine', VM, { status: { staticPods: [{ phase: 'Running' }] } });

    const { gitVersion } = await rig.cluster.client.get<{ gitVersion: string }>('/version');
    expect((await rig.node(VM)).status.nodeInfo.kubeletVersion).toBe(gitVersion);
    expect(await rig.ssh('apt-mark showhold')).toBe('kubeadm\nkubelet');
    expect(await rig.ssh('systemctl is-active qemu-guest-agent')).toBe('active');
    expect(await rig.ssh('sudo cloud-init status --wait')).toContain('status: done');
  });

  it('keeps its address, host key and Node over a reboot without the seed', async () => {
    await expect.poll(rig.yard.isos).toEqual([]);
    await rig.expectToSurviveReboot(VM);
  });

  it('is deleted, and leaves nothing', async () => {
    await rig.yard.remove('Machine', VM);
    expect(rig.yard.vms()).toEqual([]);
    expect(await rig.yard.violations()).toEqual([]);
  });
});
