import { expect, test, vi } from 'vitest';
import { applyManifest } from '../../../shared/admission/apply.ts';
import { parseManifest } from '../../../shared/admission/parse-manifest.ts';
import { requestDeletion } from '../../../shared/admission/remove.ts';
import { machine, testApi } from '../../support/api.ts';

const owner = { kind: 'MachinePool', name: 'workers', uid: 'pool-uid' };

test('a new Machine is Pending and woken, and the same manifest again writes nothing', async () => {
  const { put, stored, deps } = testApi();
  const wake = vi.spyOn(deps.queue, 'wake');
  const created = await put('a');
  expect([created.status, created.headers.get('nodeyard-result')]).toEqual([201, 'created']);
  expect(created.body.status).toEqual({ phase: 'Pending', timeline: [{ stage: 'queue', at: expect.any(String) }] });
  const { version } = await stored('a');
  const again = await put('a', {}, { labels: {} });
  expect([again.status, again.headers.get('nodeyard-result')]).toEqual([200, 'unchanged']);
  expect((await stored('a')).version).toBe(version);
  expect(wake.mock.calls).toEqual([['Machine/a']]);
});

test('a random name that turns out to be taken is refused, and its holder stays as it is', async () => {
  const { put, stored, deps } = testApi();
  await put('a');
  const before = await stored('a');
  const applied = applyManifest(deps, parseManifest(machine('a', { zone: 'pve-1' })), {
    createOnly: true,
    hasRandomName: true,
  });
  await expect(applied).rejects.toThrow('exists already');
  expect(await stored('a')).toEqual(before);
});

test('a request is answered once it is stored, although the Queue does not answer', async () => {
  const { put, stored, deps } = testApi();
  const wake = vi.spyOn(deps.queue, 'wake').mockReturnValue(new Promise(() => {}));
  expect((await put('a')).status).toBe(201);
  expect([await stored('a'), wake.mock.calls]).toEqual([expect.anything(), [['Machine/a']]]);
});

test('spec, annotations and user-data raise the generation, labels do not, and the status stays', async () => {
  const { put, settle } = testApi();
  await put('a');
  await settle('a', 'Ready');
  const annotations = { note: 'x' };
  const replies = [
    await put('a', { zone: 'pve-1' }),
    await put('a', { zone: 'pve-1' }, { annotations }),
    await put('a', { zone: 'pve-1', userData: '#!/bin/sh' }, { annotations }),
    await put('a', { zone: 'pve-1' }, { annotations, labels: { team: 'ml' } }),
  ];
  expect(replies.map(({ body }) => body.metadata.generation)).toEqual([2, 3, 4, 4]);
  expect(replies[3].body).toMatchObject({ metadata: { labels: { team: 'ml' } }, status: { phase: 'Ready' } });
});

test('user-data reaches no reply, survives an export, and is cleared by an empty string', async () => {
  const { put, call, stored } = testApi();
  const created = await put('a', { cluster: 'prod', userData: 'hunter2' });
  expect(created.text + (await call('GET', '/v1/machines')).text).not.toContain('hunter2');
  expect((await call('PUT', '/v1/machines/a', created.body)).headers.get('nodeyard-result')).toBe('unchanged');
  expect((await put('a', { cluster: 'prod' })).headers.get('nodeyard-result')).toBe('unchanged');
  expect((await stored('a')).private.userData).toBe('hunter2');
  await put('a', { cluster: 'prod', userData: '' });
  expect((await stored('a')).private).toEqual({});
});

test("a Secret's values are private, survive an export, and go at once", async () => {
  const { call, deps } = testApi();
  const path = '/v1/secrets/s?namespace=team';
  const created = await call('PUT', path, { data: { a: btoa('hunter2'), b: btoa('old') }, stringData: { b: 'new' } });
  expect(created.body.status).toEqual({ keys: ['a', 'b'] });
  expect(Object.keys(created.body).sort()).toEqual(['apiVersion', 'kind', 'metadata', 'status']);
  await call('PUT', path, created.body);
  expect((await deps.store.get('Secret', 'team/s'))?.private.values).toEqual({ a: 'hunter2', b: 'new' });
  expect((await call('GET', '/v1/secrets/s')).status).toBe(404);
  expect((await call('GET', '/v1/secrets?namespace=other')).body.items).toEqual([]);
  expect((await call('DELETE', path)).body).toEqual({ deleted: true, left: [] });
  expect(await deps.store.names('Secret')).toEqual([]);
});

test('an immutable Secret keeps its values, and bytes that are not text are refused', async () => {
  const { call } = testApi();
  await call('PUT', '/v1/secrets/s', { immutable: true, stringData: { a: '1' } });
  expect((await call('PUT', '/v1/secrets/s', { immutable: true, stringData: { a: '2' } })).status).toBe(409);
  expect((await call('PUT', '/v1/secrets/t', { data: { a: 'password' } })).body.detail).toContain('under stringData');
});

test.each([
  [{ cluster: 'prd' }, 'prod, staging'],
  [{ instanceType: 'big' }, 'c1.4VCPU-8GB'],
  [{ region: 'north' }, 'east, west'],
])('%j is refused with the known names', async (spec, known) => {
  const { put, deps } = testApi();
  expect((await put('a', spec)).body).toMatchObject({ status: 422, detail: expect.stringContaining(known) });
  expect(await deps.store.names('Machine')).toEqual([]);
});

test.each([
  [{ vmid: 200 }, { vmid: 200 }, 'VMID 200'],
  [{ vmid: 200, region: 'east' }, { vmid: 200 }, 'VMID 200'],
  [{ vmid: 200 }, { vmid: 200, region: 'west' }, 'VMID 200'],
  [{ address: '192.0.2.5/24' }, { address: '192.0.2.5/25' }, 'the address 192.0.2.5'],
  [{}, { hostname: 'a' }, 'the hostname a'],
])('after %j, %j is refused, naming both parties', async (first, second, what) => {
  const { put } = testApi();
  await put('a', first);
  const detail = expect.stringContaining(`Machine "b" cannot have ${what}: Machine "a" has it`);
  expect((await put('b', second)).body).toMatchObject({ status: 409, detail });
});

test('two regions may each have a VMID', async () => {
  const { put } = testApi();
  await put('a', { vmid: 200, region: 'east' });
  expect((await put('b', { vmid: 200, region: 'west' })).status).toBe(201);
});

test('concurrent applies of one name all take effect, one of them as the creation', async () => {
  const { put, stored } = testApi();
  const replies = await Promise.all([1, 2, 3, 4, 5].map((cpu) => put('a', { resources: { cpu } })));
  expect(replies.map(({ status }) => status).sort()).toEqual([200, 200, 200, 200, 201]);
  expect((await stored('a')).resource.metadata.generation).toBe(5);
});

test('an owned Machine is changed only by its owner, but anybody may delete it', async () => {
  const { put, call, deps } = testApi();
  await put('free');
  await applyManifest(deps, parseManifest(machine('a')), { owner });
  expect((await put('a', { zone: 'x' })).body.detail).toContain('part of MachinePool "workers"');
  await expect(applyManifest(deps, parseManifest(machine('free')), { owner })).rejects.toMatchObject({ status: 409 });
  await expect(requestDeletion(deps, 'Machine', 'free', { owner })).rejects.toMatchObject({ status: 409 });
  expect((await applyManifest(deps, parseManifest(machine('a', { zone: 'x' })), { owner })).result).toBe('configured');
  expect((await call('DELETE', '/v1/machines/a')).status).toBe(202);
});

test('a mirrored object is changed and deleted only from its home', async () => {
  const { put, call, deps } = testApi();
  await applyManifest(deps, parseManifest(machine('a')), { home: 'prod' });
  expect((await put('a')).body.detail).toContain('lives in cluster "prod"');
  expect((await call('DELETE', '/v1/machines/a')).status).toBe(409);
  expect((await requestDeletion(deps, 'Machine', 'a', { home: 'prod' })).result).toBe('deleting');
});

test('a dry run gives the row and stores nothing', async () => {
  const { deps } = testApi();
  const { result, row } = await applyManifest(deps, parseManifest(machine('a')), { dryRun: true });
  expect([result, row.resource.metadata.name, await deps.store.names('Machine')]).toEqual(['created', 'a', []]);
});

test('deletion options add up, and a deleting Machine takes no apply or action', async () => {
  const { put, call } = testApi();
  await put('a');
  const replies = [];
  for (const query of ['', '?keepInstance', '', '?force=true'])
    replies.push(await call('DELETE', `/v1/machines/a${query}`));
  expect(replies.map(({ body }) => body.metadata.generation)).toEqual([2, 3, 3, 4]);
  expect(replies[3].body.metadata).toMatchObject({
    deletionTimestamp: replies[0].body.metadata.deletionTimestamp,
    deletion: { force: true, keepInstance: true },
  });
  const late = await put('a');
  expect([late.status, late.headers.get('retry-after')]).toEqual([409, '5']);
  expect((await call('POST', '/v1/machines/a/reboot')).status).toBe(409);
});

test('protection refuses deletion, even forced, and replacement, but not handing the instance back', async () => {
  const { put, call } = testApi();
  await put('a', { protect: true });
  expect((await call('DELETE', '/v1/machines/a?force')).body.detail).toContain('protect: false');
  expect((await call('POST', '/v1/machines/a/replace')).body.detail).toContain('protect: false');
  expect((await call('DELETE', '/v1/machines/a?keepInstance=true')).status).toBe(202);
});

test('retry needs a Failed Machine, and a pending action gives way only to replace', async () => {
  const { put, call, settle } = testApi();
  await put('a');
  expect((await call('POST', '/v1/machines/a/retry')).body.detail).toContain('is Pending');
  await settle('a', 'Failed');
  expect((await call('POST', '/v1/machines/a/retry')).body.metadata).toMatchObject({ action: 'retry', generation: 2 });
  expect((await call('POST', '/v1/machines/a/reboot')).status).toBe(409);
  expect((await call('POST', '/v1/machines/a/replace')).body.metadata.action).toBe('replace');
});
