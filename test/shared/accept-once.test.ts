import { expect, test, vi } from 'vitest';
import { accept } from '../../shared/accept.ts';
import { ADMIN } from '../../shared/access/principal.ts';
import { parseEvent } from '../../shared/admission/intent.ts';
import { StoreUnavailableError } from '../../shared/store/store.ts';
import { event, machine, testApi } from '../support/api.ts';
import { describeBackends, openForTest } from '../support/backends.ts';
import { vclusterVariable } from '../support/vcluster.ts';

const secret = (value) => ({ apiVersion: 'v1', kind: 'Secret', metadata: { name: 's' }, stringData: { value } });
const claim = (userData) => {
  const vcluster = vclusterVariable({ namespace: 'p', name: 'c', userData });
  return event('vcluster.claim', { namespace: 'p', name: 'c', vcluster });
};
const asEvent = (body) => (api) => api.call('POST', '/v1/events', body);
const keyed = (method, path) => (api) => api.call(method, path, undefined, { 'idempotency-key': 'k' });
const action = (name) => asEvent(event('machine.action', { name: 'a', action: name }));

const failed = async (api) => {
  await api.put('a');
  await api.settle('a', 'Failed');
};
const recreate = async (api) => {
  await api.finishDeletion('a');
  await api.put('a');
};
const putSecret = (api) => api.call('PUT', '/v1/secrets/s', secret('other'));

/** What there is before, the request, and what happens between its effect and its retry. */
const CASES = {
  replace: [failed, action('replace'), failed],
  reboot: [failed, action('reboot'), failed],
  retry: [failed, action('retry'), failed],
  release: [failed, asEvent(event('machine.release', { name: 'a' })), recreate],
  'early release': [() => {}, asEvent(event('machine.release', { name: 'a' })), failed],
  request: [() => {}, asEvent(event('machine.request', machine('a'))), (api) => api.finishDeletion('a')],
  update: [failed, asEvent(event('machine.request', machine('a', { labels: { a: 'b' } }))), failed],
  apply: [() => {}, asEvent(event('resource.apply', secret('one'))), putSecret],
  delete: [putSecret, asEvent(event('resource.delete', { kind: 'Secret', name: 's' })), putSecret],
  claim: [() => {}, asEvent(claim('#cloud-config\n# 1')), asEvent(claim('#cloud-config\n# 2'))],
  'POST replace': [failed, keyed('POST', '/v1/machines/a/replace'), failed],
  DELETE: [failed, keyed('DELETE', '/v1/machines/a'), recreate],
};

describeBackends((settings) => {
  const open = async () => testApi({ store: (await openForTest(settings())).store });
  const everything = ({ deps: { store } }) => Promise.all([store.list('Machine'), store.list('Secret')]);

  test.each(Object.keys(CASES))(
    '%s: the process dies after its first write, and the retry does nothing',
    async (name) => {
      const [before, request, meanwhile] = CASES[name];
      const api = await open();
      await before(api);
      let writes = 0;
      const spies = ['put', 'delete'].map((method) => {
        const write = api.deps.store[method];
        return vi.spyOn(api.deps.store, method).mockImplementation(async (...args) => {
          if (writes++ === 0) await write(...args);
          throw new StoreUnavailableError('lost');
        });
      });
      expect((await request(api)).status).toBe(503);
      for (const spy of spies) spy.mockRestore();
      await meanwhile(api);
      const rows = await everything(api);
      expect((await request(api)).status).toBeOneOf([202, 404]);
      expect(await everything(api)).toEqual(rows);
    },
  );

  test('of concurrent requests each gets its own answer, and each id, name and hostname serves once', async () => {
    const api = await open();
    const request = (name, spec?, attributes?) => event('machine.request', machine(name, spec), attributes);
    const groups = {
      repeats: Array(3).fill(request('repeated')),
      receipts: Array(3).fill(event('resource.apply', secret('one'))),
      oneId: ['a', 'b', 'c'].map((name) => request(`id-${name}`, {}, { id: 'same' })),
      oneHostname: ['a', 'b', 'c'].map((name) => request(`host-${name}`, { hostname: 'same' })),
      others: [request('x'), request('faulty', { cluster: 'unknown' }), request('y')],
    };
    const outcomes = async (events) =>
      (await Promise.all(events.map(api.send))).map(({ result, status }) => result ?? status).sort();
    expect(await Promise.all(Object.values(groups).map(outcomes))).toEqual([
      ['created', 'duplicate', 'duplicate'],
      ['created', 'duplicate', 'duplicate'],
      [422, 422, 'created'],
      [409, 409, 'created'],
      [422, 'created', 'created'],
    ]);
    const names = await api.deps.store.names('Machine');
    expect(names.map((name) => name.split('-')[0])).toEqual(['host', 'id', 'repeated', 'x', 'y']);
    expect(await api.deps.store.names('Receipt')).toHaveLength(1);
  });

  test('no request is answered before its write has been made', async () => {
    const api = await open();
    const { put } = api.deps.store;
    const written = new Set();
    vi.spyOn(api.deps.store, 'put').mockImplementation(async (...args) => {
      const row = await put(...args);
      written.add(`Machine/${row.resource.metadata.name}`);
      return row;
    });
    const isWritten = async () => written.has((await api.send(event('machine.request', machine(undefined)))).key);
    expect(await Promise.all(Array.from({ length: 60 }, isWritten))).toEqual(Array(60).fill(true));
  });

  /** Runs `meanwhile` between the checks of `stalled` and its write. */
  function stall({ deps }, stalled, meanwhile) {
    const { put } = deps.store;
    vi.spyOn(deps.store, 'put').mockImplementationOnce(async (...args) => {
      await meanwhile();
      return put(...args);
    });
    return accept(deps, parseEvent(stalled), ADMIN);
  }

  test.each([event('machine.request', machine('a')), claim('#cloud-config')])(
    'a stalled $type does not bring back the Machine that its duplicate made',
    async (request) => {
      const api = await open();
      await stall(api, request, async () => api.finishDeletion((await api.send(request)).key.split('/')[1]));
      expect(await api.deps.store.names('Machine')).toEqual([]);
    },
  );

  test.each(['request', 'release'])('a release beats the earlier request though the %s stalls', async (stalled) => {
    const api = await open();
    const request = event('machine.request', machine('a'), { time: '2026-01-01T00:00:00Z' });
    const release = event('machine.release', { name: 'a' }, { time: '2026-01-01T00:00:01Z' });
    const [first, second] = stalled === 'request' ? [request, release] : [release, request];
    await stall(api, first, () => api.send(second));
    const rows = await api.deps.store.list('Machine');
    expect(rows.filter(({ resource }) => !resource.metadata.deletionTimestamp)).toEqual([]);
  });
});

test('a repeated action with an Idempotency-Key shows its Machine, and a new key acts again', async () => {
  const api = testApi();
  const replace = (key) => api.call('POST', '/v1/machines/a/replace', undefined, { 'idempotency-key': key });
  await api.call('POST', '/v1/machines', machine('a'), { 'idempotency-key': 'k' });
  expect((await replace('k')).body.metadata).toMatchObject({ action: 'replace', generation: 2 });
  await api.settle('a', 'Ready');
  expect(await replace('k')).toMatchObject({ status: 202, body: { metadata: { generation: 2 } } });
  expect((await replace('l')).body.metadata.generation).toBe(3);
});
