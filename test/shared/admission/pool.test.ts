import { describe, expect, it } from 'vitest';
import { machine, testApi } from '../../support/api.ts';
import { launchPool, poolManifest } from '../../support/pools.ts';
import { machineManifest, startYard, type Yard } from '../../support/yard.ts';

const put = (yard: Yard, manifest: { kind: string; metadata: { name: string } }) =>
  yard.call('PUT', `/v1/${manifest.kind.toLowerCase()}s/${manifest.metadata.name}`, manifest);

const CONFLICTS = [
  { what: 'VMID 300', first: { vmid: 300 }, second: { vmid: 300, region: 'sandbox' } },
  { what: 'address 192.0.2.9', first: { address: '192.0.2.9/24' }, second: { address: '192.0.2.9/25' } },
  { what: 'hostname same', first: { hostname: 'same' }, second: { hostname: 'same' } },
];

describe('applying a pool', () => {
  it.each(CONFLICTS)('is refused for $what given twice, naming both parties', async ({ what, first, second }) => {
    const yard = await startYard({ bare: true });
    async function expectRefusal(manifest: Parameters<typeof put>[1], ...parties: string[]) {
      const { status, body } = await put(yard, manifest);
      expect(status).toBe(409);
      for (const words of [what, ...parties]) expect(body.detail).toContain(words);
    }
    await expectRefusal(poolManifest('p', { machines: { a: first, b: second } }), '"a"', '"b"');

    await yard.apply(machineManifest('single', first));
    await expectRefusal(poolManifest('p', { machines: { b: second } }), 'member "b"', 'Machine "single"');
    await yard.remove('Machine', 'single');

    await yard.apply(poolManifest('p', { machines: { a: first } }));
    await expectRefusal(poolManifest('q', { machines: { b: second } }), 'member "b"', 'member "a" of MachinePool "p"');
    await expectRefusal(machineManifest('single', second), 'Machine "single"', 'member "a" of MachinePool "p"');
    expect((await yard.list('MachinePool')).map(({ metadata }) => metadata.name)).toEqual(['p']);
  });

  it('is refused for a name that a Machine or another pool has', async () => {
    const yard = await startYard({ bare: true });
    await yard.apply(machineManifest('p-2', { hostname: 'other' }), poolManifest('q', { replicas: 1 }));
    expect((await put(yard, poolManifest('p', { replicas: 2 }))).body.detail).toContain('the name p-2: Machine "p-2"');
    expect((await put(yard, poolManifest('r', { machines: { 'q-1': {} } }))).body.detail).toContain('MachinePool "q"');
    expect((await put(yard, machineManifest('q-1'))).body.detail).toContain('MachinePool "q"');
  });

  it('admits one of several pools that race for a VMID', async () => {
    const yard = await startYard({ bare: true });
    const pools = ['a', 'b', 'c', 'd'].map((name) => poolManifest(name, { machines: { [name]: { vmid: 300 } } }));
    const replies = await Promise.all(pools.map((pool) => put(yard, pool)));
    expect(replies.map(({ status }) => status).sort()).toEqual([201, 409, 409, 409]);
  });

  it('keeps its VMIDs and addresses from Machines that are given theirs, also while a member has none', async () => {
    const yard = await startYard({ simulator: { hosts: [{ name: 'pve-1' }] } });
    yard.sim.updateVm(9000, { ipconfig0: 'ip=198.51.100.0/24,gw=198.51.100.1' });
    await launchPool(yard, 'p', { machines: { a: { vmid: 20_000, address: '198.51.100.2/24' } } });
    await yard.remove('Machine', 'a', '?keepInstance=true');
    await yard.sim.removeVm(20_000);
    await yard.restart();
    const { status } = await yard.launch('b');
    expect(status).toMatchObject({ vmid: 20_001, addresses: [{ address: '198.51.100.3' }] });
  });

  it.each(CONFLICTS)('keeps $what from a Machine with a generated name, before it has a member', async (conflict) => {
    const { call } = testApi({ regions: ['sandbox'] });
    await call('PUT', '/v1/machinepools/p', poolManifest('p', { machines: { a: conflict.first } }));
    const { status, body } = await call('POST', '/v1/machines', machine(undefined, conflict.second));
    expect([status, body.detail]).toEqual([409, expect.stringContaining('member "a" of MachinePool "p" has it')]);
  });

  it('is refused for a cluster that is not configured, once', async () => {
    const yard = await startYard({ bare: true });
    const { body } = await put(yard, poolManifest('p', { replicas: 3, template: { cluster: 'typo' } }));
    expect(body.detail).toMatch(/^MachinePool "p": spec.template.cluster: there is no cluster "typo"[^;]*$/);
  });

  it('keeps user-data to itself, and keeps it when an export is applied', async () => {
    const yard = await startYard({ bare: true });
    const [shared, own] = ['#cloud-config\n# shared-secret', '#cloud-config\n# own-secret'];
    const pool = poolManifest('p', { template: { userData: shared }, machines: { a: {}, b: { userData: own } } });
    const exported = (await put(yard, pool)).body;
    expect((await put(yard, exported)).headers.get('nodeyard-result')).toBe('unchanged');

    const { store } = yard.service().deps;
    const userData = async () => (await store.list('Machine')).map((row) => row.private.userData);
    await expect.poll(userData).toEqual([shared, own]);
    const validated = await yard.cli(['validate', '-f', '-', '-o', 'json'], JSON.stringify(pool));
    expect(JSON.parse(validated.stdout)[0].spec.template.resources.cpu).toBe(8);
    const shown = [exported, validated, await yard.list('Machine'), await yard.list('MachinePool'), yard.logs];
    expect(JSON.stringify(shown)).not.toContain('-secret');

    await yard.apply(poolManifest('p', { template: { userData: '' }, machines: { a: {}, b: {} } }));
    await expect.poll(userData).toEqual([undefined, own]);
  });

  it('is stopped by validate when two documents of a file conflict', async () => {
    const yard = await startYard({ bare: true });
    const file = [poolManifest('p', { machines: { a: { vmid: 300 } } }), machineManifest('single', { vmid: 300 })];
    const { code, stderr } = await yard.cli(['validate', '-f', '-'], JSON.stringify(file));
    expect(code).toBe(1);
    expect(stderr).toMatch(/:1:\d+: .*Machine "single" cannot have VMID 300: member "a" of MachinePool "p" has it/);
  });
});
