import { expect, test } from 'vitest';
import { BAKE_NOTE } from '../../../../../workers/providers/proxmox/bake/removal.ts';
import { proposeClass } from '../../../../../workers/providers/proxmox/doctor/propose-class.ts';

test('no class is proposed on a bake', async () => {
  const templates = [
    { vmid: 100, name: 'default-bake-1f0c9a2e', description: `${BAKE_NOTE} for class "default"` },
    { vmid: 9000, name: 'debian', description: '' },
  ];
  const guests = new Map(templates.map((each) => [each.vmid, { ...each, host: 'pve-1', template: true }]));
  const config = async (_host, vmid) => ({
    template: '1',
    description: guests.get(vmid).description,
    scsi0: `local-lvm:base-${vmid}-disk-0,size=8G`,
    net0: 'virtio,bridge=vmbr0',
  });
  const { text } = await proposeClass({ guests, hosts: [], region: { name: 'lab', config } });
  expect(text).toMatch(/^ {2}templateName: "debian"$/m);
});
