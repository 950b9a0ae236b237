import { createHmac, randomBytes } from 'node:crypto';
import { expect, test, vi } from 'vitest';
import { createWebhooks } from '../../../functions/webhooks/app.ts';
import { StoreUnavailableError } from '../../../shared/store/store.ts';
import { callerOf, event, machine, requester, testApi, testPrincipals } from '../../support/api.ts';
import { silentLog } from '../../support/ports.ts';

const [current, previous, stranger] = [randomBytes(32), randomBytes(24), randomBytes(32)];
const whsec = (key) => `whsec_${key.toString('base64')}`;
const principals = testPrincipals({}, { ci: requester({ secret: whsec(current), previousSecret: whsec(previous) }) });

function signed(body, key = current, ageSeconds = 0) {
  const timestamp = String(Math.floor(Date.now() / 1000) - ageSeconds);
  const signature = createHmac('sha256', key).update(`msg_1.${timestamp}.${body}`).digest('base64');
  return { 'webhook-id': 'msg_1', 'webhook-timestamp': timestamp, 'webhook-signature': `v1,${signature}` };
}

function edge() {
  const publish = vi.fn(async (_vetted) => undefined);
  const app = createWebhooks({ principals, publish, log: silentLog });
  const post = (name) => (body, headers?) => callerOf(app, name)('POST', '/v1/events', body, headers);
  return { publish, post: post(undefined), postAsAdmin: post('admin') };
}

const binary = (id) => ({
  'content-type': 'application/json',
  'ce-specversion': '1.0',
  'ce-type': 'dev.nodeyard.machine.request',
  'ce-source': '/caf%C3%A9',
  'ce-id': id,
});
const body = JSON.stringify(event('machine.request', machine('a')));

test('both live secrets sign for their principal', async () => {
  const { post, publish } = edge();
  for (const key of [current, previous]) {
    expect(await post(body, signed(body, key))).toMatchObject({
      status: 202,
      body: { key: 'Machine/a', result: 'queued' },
    });
  }
  expect(publish.mock.calls.map(([{ principal }]) => principal.name)).toEqual(['ci', 'ci']);
});

test.each([
  ['no credentials', () => ({}), 'send a token'],
  ['an unknown secret', () => signed(body, stranger), 'no matching signature'],
  ['another body', () => signed(`${body} `), 'no matching signature'],
  ['another id', () => ({ ...signed(body), 'webhook-id': 'msg_2' }), 'no matching signature'],
  ['an old timestamp', () => signed(body, current, 400), 'too old'],
  ['a timestamp to come', () => signed(body, current, -400), 'too new'],
  ['the signing secret as a token', () => ({ authorization: `Bearer ${whsec(current)}` }), 'not one that'],
])('a request with %s publishes nothing', async (_name, headers, why) => {
  const { post, publish } = edge();
  expect((await post(body, headers())).body).toMatchObject({ status: 401, detail: expect.stringContaining(why) });
  expect(publish).not.toHaveBeenCalled();
});

test('structured, base64, binary and batch give the same event', async () => {
  const { postAsAdmin, publish } = edge();
  const structured = event('machine.request', machine('a'), { id: '1', source: '/café' });
  const encoded = { ...structured, data: undefined, data_base64: btoa(JSON.stringify(machine('a'))), extension: 'x' };
  const id = { 'x-request-id': 'r' };
  await postAsAdmin(structured, { ...id, 'content-type': 'application/cloudevents+json; charset=UTF-8' });
  await postAsAdmin(encoded, id);
  await postAsAdmin(machine('a'), { ...id, ...binary('1') });
  await postAsAdmin([structured], { ...id, 'content-type': 'application/cloudevents-batch+json' });
  expect(publish.mock.calls.map(([{ event }]) => event)).toEqual(Array(4).fill({ ...structured, requestid: 'r' }));
});

test('a signed binary event that is replayed under other unsigned headers is still a duplicate', async () => {
  const call = testApi({ principals }).as(undefined);
  const data = JSON.stringify(machine(undefined));
  const send = async (id) => (await call('POST', '/v1/events', data, { ...signed(data), ...binary(id) })).body.result;
  expect([await send('1'), await send('2')]).toEqual(['created', 'duplicate']);
});

test.each([
  [event('machine.request', machine('a', { cluster: 'prod' })), 403, 'granted clusters'],
  [event('machine.request', machine('a', { resources: { memory: '8GB' } })), 422, '8Gi or 8G'],
  [event('machine.requested', machine('a')), 422, 'did you mean "dev.nodeyard.machine.request"'],
  [event('machine.release', { name: 'a', keep: true }), 422, 'data.keep: unknown field'],
  [event('sweep', undefined, { id: undefined }), 422, 'id: this field is required'],
  [[event('sweep'), null], 422, 'event 2 of the batch (none was accepted)'],
  [Array(101).fill(event('sweep')), 413, '100 events'],
])('what needs no Store is refused before it is queued (%#)', async (content, status, why) => {
  const { post, publish } = edge();
  const text = JSON.stringify(content);
  expect((await post(text, signed(text))).body).toMatchObject({ status, detail: expect.stringContaining(why) });
  expect(publish).not.toHaveBeenCalled();
});

test('a batch stops at its first refusal, and says so', async () => {
  const { send, deps } = testApi();
  const batch = [machine('a'), machine('b', { hostname: 'a' }), machine('c')].map((data) =>
    event('machine.request', data),
  );
  expect((await send(batch)).detail).toContain('event 2 of the batch (only those before it were accepted)');
  expect(await deps.store.names('Machine')).toEqual(['a']);
});

test('an event that could not be made durable gets no 2xx', async () => {
  const { post, publish } = edge();
  publish.mockRejectedValue(new StoreUnavailableError());
  expect((await post(body, signed(body))).status).toBe(503);
});
