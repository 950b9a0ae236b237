import { expect, onTestFinished, test, vi } from 'vitest';
import { restoreBackup, takeBackup } from '../../../../../server/transfer.ts';
import { savedKey } from '../../../../../shared/store/data-folder.ts';
import { silentLog } from '../../../../support/ports.ts';
import { scratchFiles } from '../../../../support/scratch-files.ts';
import {
  classManifest,
  machineManifest,
  startTestSimulator,
  startYard,
  type Yard,
  type YardOptions,
} from '../../../../support/yard.ts';

const userData = '#cloud-config\nruncmd: [date]\n';
const disks = [{ name: 'data', size: '1Gi', storage: 'local-lvm', retain: true }];
const beforeClone = ({ sim }: Yard) => sim.holdRequest('GET /cluster/nextid');

/** Applies Machine `a`, takes a backup when its launch has reached `hold`, and lets the launch end. */
async function backUpAt(yard: Yard, hold: ReturnType<typeof beforeClone>, spec: object = {}) {
  await yard.apply(machineManifest('a', { userData, ...spec }));
  await hold.reached;
  const backup = await takeBackup(yard.backend, silentLog);
  hold.release();
  await yard.ready('Machine', 'a');
  return backup;
}

async function replace(yard: Yard) {
  expect((await yard.call('POST', '/v1/machines/a/replace')).status).toBe(202);
  await yard.ready('Machine', 'a');
}

/** Goes back to the backup. The Machine must end with the VM that it has now, and no other may be made for it. */
async function expectSameVmAfter(first: Yard, backup, options: YardOptions = {}) {
  await first.stop();
  const sims = [first.sim, ...(options.otherSims ?? [])];
  const vms = () => sims.flatMap((sim) => sim.vms().filter(({ config }) => config.name === 'a'));
  const clones = () =>
    sims.flatMap(({ requests }) =>
      requests.filter(({ route, params }) => route.endsWith('/clone') && params.name === 'a'),
    );
  const [[{ vmid, bootCount }], clonesBefore] = [vms(), clones().length];
  const dataDir = scratchFiles();
  await restoreBackup(backup, { dataDir, oldKey: savedKey(first.dataDir) }, silentLog);
  const yard = await startYard({ ...options, dataDir, sim: first.sim, bare: true });

  await yard.until('Machine', 'a', { status: { phase: 'Ready', vmid } });
  expect(vms()).toMatchObject([{ vmid, bootCount, running: true }]);
  expect(clones()).toHaveLength(clonesBefore);
  return yard;
}

test.each([
  ['before its clone', beforeClone, {}],
  ['before its clone, with a fixed VMID', beforeClone, { vmid: 150 }],
  ['before its clone, with a retained disk', beforeClone, { disks }],
  ['as it asked for its clone', ({ sim }) => sim.holdRequest('POST /nodes/{node}/qemu/{vmid}/clone'), {}],
  ['after its clone', ({ sim }) => sim.holdTask('qmconfig'), {}],
  ['at its start', ({ sim }) => sim.holdTask('qmstart'), {}],
])('a launch that was backed up %s makes way for the VM of a later one', async (_, holdAt, spec) => {
  const first = await startYard();
  const backup = await backUpAt(first, holdAt(first), spec);
  await replace(first);
  const yard = await expectSameVmAfter(first, backup);
  await expect.poll(yard.violations).toEqual([]);
});

test('so does one that was being removed', async () => {
  const first = await startYard();
  await first.launch('a', { userData });
  const destroy = first.sim.holdTask('qmdestroy');
  const replaced = replace(first);
  await destroy.reached;
  const backup = await takeBackup(first.backend, silentLog);
  destroy.release();
  await replaced;
  await expectSameVmAfter(first, backup);
});

test('so does one whose successor is in another region of its class', async () => {
  const other = await startTestSimulator({ simulator: { region: 'other' } });
  onTestFinished(other.close);
  const options = { otherSims: [other] };
  const first = await startYard(options);
  await first.ready('ProxmoxNodeClass', 'default');
  const backup = await backUpAt(first, beforeClone(first), { region: first.sim.region });
  await first.apply(machineManifest('a', { userData, region: 'other' }));
  await replace(first);
  const yard = await expectSameVmAfter(first, backup, options);
  expect((await yard.get('Machine', 'a')).status.region).toBe('other');
});

async function withWarmVm() {
  const yard = await startYard();
  await yard.apply(classManifest('default', {}, { 'nodeyard.dev/warm': '1' }));
  await expect.poll(() => yard.list('Machine')).toMatchObject([{ status: { phase: 'Warm' } }]);
  return { yard, warm: yard.vms()[0] };
}

test('so does one that was about to take over a warm VM', async () => {
  const { yard, warm } = await withWarmVm();
  const marking = yard.sim.holdRequest(
    ({ method, path }) => method === 'PUT' && path.endsWith(`/qemu/${warm.vmid}/config`),
  );
  const backup = await backUpAt(yard, marking);
  await replace(yard);
  await expectSameVmAfter(yard, backup);
});

test('so does one whose successor has a VM that the restored Store takes for a warm one', async () => {
  const { yard, warm } = await withWarmVm();
  // A Machine with a VMID of its own gets no warm VM.
  const backup = await backUpAt(yard, beforeClone(yard), { vmid: 150 });
  await yard.apply(machineManifest('a', { userData }));
  await replace(yard);
  expect(yard.sim.vm(warm.vmid).config.name).toBe('a');
  await expectSameVmAfter(yard, backup);
});

test('a region that lags is waited for only by Machines from before the process', async () => {
  const other = await startTestSimulator({ simulator: { region: 'other' } });
  onTestFinished(other.close);
  const yard = await startYard({ otherSims: [other] });
  await yard.ready('ProxmoxNodeClass', 'default');
  const spec = { region: yard.sim.region };
  await yard.launch('old', spec);
  await yard.restart();
  await yard.ready('ProxmoxNodeClass', 'default');
  const region = yard.service().worker.regions.get('other');
  await region.inventory();
  const hold = other.holdRequest(() => true, { times: Number.POSITIVE_INFINITY });
  onTestFinished(hold.release);
  region.forgetInventory();
  expect([await region.inventoryWithin(1), region.isLagging()]).toEqual([undefined, true]);

  const waits = vi.spyOn(region, 'inventoryWithin');
  const waitsSoFar = () => new Set(waits.mock.calls.splice(0).flat());
  await yard.launch('new', spec);
  expect(waitsSoFar()).toEqual(new Set([1]));
  await yard.call('POST', '/v1/machines/old/replace');
  await yard.ready('Machine', 'old');
  expect(waitsSoFar()).toEqual(new Set([3000]));
  hold.release();
  await expect.poll(() => region.inventory().then(() => region.isLagging())).toBe(false);
});
