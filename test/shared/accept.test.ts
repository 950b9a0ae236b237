import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { derivedUid } from '../../shared/admission/digest.ts';
import { overwrite } from '../../shared/commit.ts';
import { event, machine, requester, testApi, testPrincipals } from '../support/api.ts';

const at = (second) => ({ time: new Date(Date.UTC(2026, 0, 1, 0, 0, second)).toISOString() });
const request = (name, spec?, attributes?) => event('machine.request', machine(name, spec), attributes);
const release = (name, attributes?) => event('machine.release', { name }, attributes);

test('a derived uid is the start of the SHA-256 of its parts, shaped as a UUID', () => {
  expect(derivedUid('event', 'admin', '/tests', '1')).toBe('fb554db4-2dda-8bb5-836c-4aa809ecfbfc');
});

test('duplicates of a request, also concurrent ones, make one Machine under one generated name', async () => {
  const { send, deps } = testApi();
  const first = event('machine.request', { metadata: { generateName: 'ci-' }, spec: machine('').spec });
  const replies = await Promise.all([send(first), send(first), send(first)]);
  expect(replies.map(({ result }) => result).sort()).toEqual(['created', 'duplicate', 'duplicate']);
  const names = await deps.store.names('Machine');
  expect(names).toEqual([expect.stringMatching(/^ci-[0-9a-f]{12}$/)]);
  expect(replies[2].key).toBe(`Machine/${names[0]}`);
});

test('an id that is reused for another request is refused, also under another name at the same moment', async () => {
  const { send, deps } = testApi();
  const replies = await Promise.all([send(request('a', {}, { id: '1' })), send(request('b', {}, { id: '1' }))]);
  expect(replies.filter(({ status }) => status === 422)).toHaveLength(1);
  expect((await send(release('a', { id: '1' }))).status).toBe(422);
  expect(await deps.store.names('Machine')).toHaveLength(1);
});

test('two senders may use one id', async () => {
  const { send, as } = testApi({ principals: testPrincipals({ ci: requester() }) });
  await send(request('a', {}, { id: '1' }));
  expect((await as('ci')('POST', '/v1/events', request('b', {}, { id: '1' }))).body.result).toBe('created');
});

test('a replayed request does not bring its Machine back, and a replayed release spares its successor', async () => {
  const { send, finishDeletion, stored, deps } = testApi();
  const [create, remove] = [request('a'), release('a')];
  await send(create);
  await send(remove);
  await finishDeletion('a');
  expect((await send(create)).result).toBe('duplicate');
  expect(await deps.store.names('Machine')).toEqual([]);
  expect((await send(request('a'))).result).toBe('created');
  expect((await send(remove)).result).toBe('duplicate');
  expect((await stored('a')).resource.metadata.deletionTimestamp).toBeUndefined();
});

test('a replayed apply or action does not undo or repeat anything', async () => {
  const { send, stored, settle } = testApi();
  const events = [1, 2, 3].map((cpu) => request('a', { resources: { cpu } }));
  events.push(event('machine.action', { name: 'a', action: 'reboot' }));
  for (const each of events) await send(each);
  await settle('a', 'Ready');
  const before = await stored('a');
  for (const each of events) expect((await send(each)).result).toBe('duplicate');
  expect(await stored('a')).toEqual(before);
});

test('a replayed apply does not bring a deleted Secret back', async () => {
  const { send, deps } = testApi();
  const apply = event('resource.apply', { apiVersion: 'v1', kind: 'Secret', metadata: { name: 's', namespace: 'n' } });
  expect(await send(apply)).toMatchObject({ key: 'Secret/n/s', result: 'created' });
  const removal = event('resource.delete', { kind: 'Secret', name: 's', namespace: 'n' });
  expect(await send(removal)).toMatchObject({ key: 'Secret/n/s', result: 'deleted' });
  await send(apply);
  expect(await deps.store.names('Secret')).toEqual([]);
});

test('a release that overtakes its request cancels it, but neither a later request nor a PUT', async () => {
  const { send, put } = testApi();
  for (const name of ['a', 'b']) expect((await send(release(name, at(10)))).result).toBe('absent');
  expect((await send(request('a', {}, at(10)))).result).toBe('ignored');
  expect((await send(request('a', {}, at(11)))).result).toBe('created');
  expect((await put('b')).status).toBe(201);
});

test('a release in the same second as its request counts, and one for another uid does not', async () => {
  const { send } = testApi();
  await send(request('a', {}, at(1)));
  expect((await send(event('machine.release', { name: 'a', uid: 'other' }, at(5)))).result).toBe('absent');
  expect((await send(release('a', at(1)))).result).toBe('deleting');
});

test('an event from the future is refused', async () => {
  const time = new Date(Date.now() + 3_600_000).toISOString();
  expect((await testApi().send(release('a', { time }))).detail).toContain("sender's clock");
});

test('in whatever order and however often timed events arrive, the latest decides', async () => {
  const histories = fc.array(fc.integer({ min: 0, max: 2 }), { minLength: 1, maxLength: 5 }).chain((cpus) => {
    const twice = [...cpus.keys(), ...cpus.keys()];
    return fc.tuple(fc.constant(cpus), fc.shuffledSubarray(twice, { minLength: twice.length }));
  });
  const property = fc.asyncProperty(histories, async ([cpus, order]) => {
    const { send, finishDeletion, deps } = testApi();
    const events = cpus.map((cpu, second) =>
      cpu ? request('a', { resources: { cpu } }, at(second)) : release('a', at(second)),
    );
    for (const index of order) if ((await send(events[index])).result === 'deleting') await finishDeletion('a');
    expect((await deps.store.get('Machine', 'a'))?.resource.spec.resources?.cpu ?? 0).toBe(cpus.at(-1));
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test('hints and sweeps wake keys and store nothing', async () => {
  const { send, put, deps } = testApi();
  await put('a', { cluster: 'prod', hostname: 'node-a' });
  const [wake, write] = [vi.spyOn(deps.queue, 'wake'), vi.spyOn(deps.store, 'put')];
  await send([
    event('node.changed', { cluster: 'prod', name: 'node-a' }),
    event('node.changed', { cluster: 'staging', name: 'node-a' }),
    event('sweep'),
    event('nodeclaim.changed', { cluster: 'prod', name: 'a' }),
  ]);
  expect(wake.mock.calls.flat()).toEqual(['Machine/a', 'Sweep/all', 'Machine/a']);
  expect(write).not.toHaveBeenCalled();
});

test('an Idempotency-Key gives one Machine, refuses another body, and stays spent after a deletion', async () => {
  const { call, finishDeletion } = testApi();
  const post = (spec) => call('POST', '/v1/machines', machine(undefined, spec), { 'idempotency-key': 'k' });
  const first = await post({ labels: { a: '1', b: '2' } });
  const again = await post({ labels: { b: '2', a: '1' } });
  expect([first.status, again.status, again.body]).toEqual([201, 200, first.body]);
  expect((await post({ zone: 'pve-1' })).status).toBe(422);
  await finishDeletion(first.body.metadata.name);
  expect((await post({ labels: { a: '1', b: '2' } })).body.detail).toContain('has been deleted');
});

test('a POST never overwrites, and a PUT after a deletion gets a new uid', async () => {
  const { call, put, finishDeletion } = testApi();
  const first = await put('a');
  expect((await call('POST', '/v1/machines', machine('a'))).status).toBe(409);
  await finishDeletion('a');
  expect((await put('a')).body.metadata.uid).not.toBe(first.body.metadata.uid);
});

test('an API process without Proxmox credentials takes the regions from the last sweep', async () => {
  const { deps, put } = testApi({ regions: [] });
  expect((await put('a', { region: 'east', vmid: 201 })).status).toBe(201);
  for (const name of ['proxmox/east', 'kubernetes/prod']) {
    await overwrite(deps, { kind: 'Survey', metadata: { name }, data: { at: at(0).time, hosts: [], strays: [] } });
  }
  expect((await put('b', { region: 'eats' })).body.detail).toContain('no region "eats" (the configuration has: east)');
  expect((await put('b', { vmid: 201 })).body.detail).toContain('cannot have VMID 201');
});

test("a requester's early release cancels its own request and nobody else's", async () => {
  const { as, send } = testApi({ principals: testPrincipals({ one: requester(), two: requester() }) });
  const post = async (name, body) => (await as(name)('POST', '/v1/events', body)).body;
  for (const name of ['a', 'b']) await post('one', release(name, at(10)));
  expect((await post('one', request('a', {}, at(5)))).result).toBe('ignored');
  expect((await post('two', request('a', {}, at(5)))).result).toBe('created');
  expect((await send(request('b', {}, at(5)))).result).toBe('created');
  expect((await post('one', release('a', at(1)))).status).toBe(404);
});
