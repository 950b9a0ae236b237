import { expect, test, vi } from 'vitest';
import { machineSpec } from '../../../../../events/machine.ts';
import { proxmoxNodeClassSpec } from '../../../../../events/proxmox-node-class.ts';
import { sizeOf } from '../../../../../shared/instance-types.ts';
import { isLikeFreshClone } from '../../../../../workers/providers/proxmox/class/warm-pool.ts';
import { beginRound } from '../../../../../workers/providers/proxmox/placement/round.ts';
import { offerStandbys } from '../../../../../workers/providers/proxmox/placement/standby-offer.ts';
import { testPorts } from '../../../../support/ports.ts';

const size = sizeOf({}, []);
const source = { imageID: 'image', digest: 'digest' };
const zone = { region: 'home', host: 'pve-1', template: {}, ...source };
const nodeClass = {
  kind: 'ProxmoxNodeClass',
  metadata: { uid: 'class', annotations: { 'nodeyard.dev/warm': '1', 'nodeyard.dev/warm-state': 'running' } },
  spec: proxmoxNodeClassSpec.parse({ instanceTemplateRef: { kind: 'ProxmoxUnmanagedTemplate', name: 'ubuntu' } }),
};
const machine = {
  resource: { metadata: {}, spec: machineSpec.parse({ classRef: { name: 'default' }, cluster: 'prod' }) },
  private: {},
};
const kubeadm = (version: string) => ({ join: 'kubeadm', version });

/** Asks for offers in one round, whose only standby was made for 1.34.1. */
async function roundWith(joinDetails, bake?) {
  const vm = {
    region: 'home',
    host: 'pve-1',
    vmid: 100,
    diskGiB: 1,
    class: nodeClass.spec,
    source: { ...source, bake },
  };
  const standby = { private: { standby: kubeadm('1.34.1'), launch: { hostname: 'warm', size, vm } } };
  const deps = { ...testPorts(), clusters: new Map([['prod', { joinDetails }]]) };
  const round = {
    ...(await beginRound(deps, [], [])),
    warmVmsOf: () => [standby],
    view: async () => ({ inventory: { guests: new Map([[100, { name: 'warm' }]]) } }),
  };
  return () => offerStandbys(round, machine, nodeClass, [zone], size);
}

test('a standby from a bake has the version of that bake', async () => {
  const offerFrom = async (version: string) =>
    (await roundWith(async () => ({ version: 'v1.34.1' }), { software: kubeadm(version) }))();
  expect((await offerFrom('1.34.1')).on(zone)).toBeDefined();
  const older = await offerFrom('1.33.5');
  expect([older.on(zone), older.misfitOn(zone).reason]).toEqual([undefined, 'Version']);
});

test('a round waits for a silent cluster only once', async () => {
  const joinDetails = vi.fn(() => new Promise(() => {}));
  const offer = await roundWith(joinDetails);
  const offers = [await offer(), await offer()];
  expect(offers.map((each) => each.misfitOn(zone).reason)).toEqual(['Unreachable', 'Unreachable']);
  expect(joinDetails).toHaveBeenCalledOnce();
});

test('an edit of its template outdates a warm VM, and the lock of a backup does not', () => {
  const isFresh = (template) =>
    isLikeFreshClone({ source, class: nodeClass.spec }, { ...zone, template, digest: 'other' }, nodeClass);
  expect([isFresh({ cores: '4' }), isFresh({ lock: 'backup' })]).toEqual([false, true]);
});
