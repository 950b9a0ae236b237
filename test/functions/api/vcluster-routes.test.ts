import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { CLASS, CLASS_KIND, claimMachineName, projectOfMachine } from '../../../events/vcluster.ts';
import { createApi } from '../../../functions/api/app.ts';
import { claimRoutes } from '../../../functions/api/vcluster-routes.ts';
import { createWebhooks } from '../../../functions/webhooks/app.ts';
import { callerOf, event, machine, requester, testApi, testPrincipals } from '../../support/api.ts';
import { claimPath, JOIN_SECRET, USER_DATA, vclusterVariable } from '../../support/vcluster.ts';

const PATH = claimPath();
const MACHINE = 'vcluster-62ftb.p-team.vcluster';

function claimApi() {
  const principals = testPrincipals({
    team: requester({ namespaces: ['p-team'], quota: { machines: 2 } }),
    twin: requester({ namespaces: ['p-team'] }),
    other: requester({ namespaces: ['p-other'] }),
    plain: requester(),
  });
  const api = testApi({ principals });
  const app = createApi(api.deps, claimRoutes(api.deps));
  return { ...api, call: callerOf(app, 'admin'), as: (name) => callerOf(app, name) };
}

describe('a claim', () => {
  test('becomes a Machine of the node type’s size, whose user-data stays private', async () => {
    const { call, stored } = claimApi();
    const resources = { cpu: '500m', memory: '4096M', pods: '20', 'ephemeral-storage': '60Gi', 'a.io/gpu': '0' };
    const reply = await call('PUT', PATH, vclusterVariable({ resources }));
    expect(reply.status).toBe(201);
    expect(reply.body).toMatchObject({
      metadata: { name: MACHINE, vclusterClaim: { namespace: 'p-team', name: 'vcluster-62ftb', uid: 'uid-1' } },
      spec: {
        hostname: 'vcluster-62ftb',
        join: 'none',
        resources: { cpu: '500m', memory: '4096M', pods: 20, disk: '60Gi' },
      },
    });
    expect((await stored(MACHINE)).private.userData).toBe(USER_DATA);
    expect(reply.text + (await call('GET', PATH)).text).not.toContain(JOIN_SECRET);
  });

  const pods = { 'nodeyard.dev/class': 'pods', 'nodeyard.dev/class-kind': 'PodNodeClass' };
  const requiring = (operator, ...values) => ({
    nodeClaim: { spec: { requirements: [{ key: CLASS, operator, values }] } },
  });
  const podClass = { kind: 'PodNodeClass', name: 'pods' };
  const vmClass = (name) => ({ kind: 'ProxmoxNodeClass', name });
  test.each([
    ['the node type', pods, {}, podClass],
    ['properties', {}, { properties: pods }, podClass],
    ['requirements', {}, { requirements: pods, properties: null }, podClass],
    ['the NodeClaim', {}, { nodeClaim: { spec: { properties: pods } } }, podClass],
    ['the node type before a tenant', { 'nodeyard.dev/class': 'vm' }, { properties: pods }, vmClass('vm')],
    [
      'nowhere',
      { 'nodeyard.dev/tier': 'a', 'example.com/class': 'b' },
      { userData: '', nodeClaim: undefined, kubeVersion: 'v1.34.0' },
      vmClass('default'),
    ],
    ['the start of a list', { [CLASS]: 'a, b' }, {}, vmClass('a')],
    ['a list, by a property', { [CLASS]: 'a,b' }, { properties: { [CLASS]: 'c,b' } }, vmClass('b')],
    ['a list, by a requirement', { [CLASS]: 'a,b' }, requiring('In', 'b'), vmClass('b')],
    ['a list, by an exclusion', { [CLASS]: 'a,b' }, requiring('NotIn', 'a'), vmClass('b')],
    ['a list, and never outside it', { [CLASS]: 'a,b' }, requiring('In', 'c'), vmClass('a')],
    ['the default, for "*"', { [CLASS]: '*', [CLASS_KIND]: '*' }, requiring('Exists'), vmClass('default')],
    ['the tenant, for "*"', { [CLASS]: '*', [CLASS_KIND]: '*' }, { properties: pods }, podClass],
    ['the tenant, but not its kind', { [CLASS]: '*' }, { properties: pods }, vmClass('pods')],
    ['no requirement, unless there is a choice', {}, requiring('In', 'b'), vmClass('default')],
  ])('takes its class from %s', async (_where, properties, rest, classRef) => {
    const reply = await claimApi().call('PUT', PATH, { ...vclusterVariable({ properties }), ...rest });
    expect(reply.body.spec.classRef).toEqual(classRef);
  });

  test.each([
    [PATH, { resources: { cpu: '2' } }, 'nodeType.spec.resources.memory: write a quantity'],
    [PATH, { resources: { cpu: '2', memory: '4GB' } }, 'did you mean 4Gi or 4G?'],
    [PATH, { resources: { cpu: '2', memory: '4G', pods: '1.5' } }, 'pods: write a whole number'],
    [PATH, { properties: { 'nodeyard.dev/class-kind': 'podnodeclass' } }, 'did you mean "PodNodeClass"?'],
    [PATH, { properties: { 'nodeyard.dev/classKind': 'PodNodeClass' } }, 'did you mean "nodeyard.dev/class-kind"?'],
    [PATH, { properties: { 'nodeyard.io/class': 'gpu' } }, 'did you mean "nodeyard.dev/class"?'],
    [PATH, { properties: { [CLASS]: 'a,B' } }, 'use lower-case'],
    [PATH, { namespace: 'p-other' }, 'nodeClaim.metadata.namespace: the request is for "p-team"'],
    [PATH, { userData: USER_DATA.repeat(9000) }, 'limited to 256 KiB'],
    [claimPath('a%2Fb'), {}, 'the URL: name: use lower-case'],
    [claimPath(`${'a'.repeat(63)}.b`), { name: `${'a'.repeat(63)}.b` }, 'at most 63 characters'],
  ])('that is faulty is refused with the cause (%#)', async (path, changes, words) => {
    const reply = await claimApi().call('PUT', path, vclusterVariable(changes));
    expect([reply.status, reply.body.detail]).toEqual([422, expect.stringContaining(words)]);
    expect(reply.text).not.toContain(JOIN_SECRET);
  });

  test('with a GPU gets a warning that names it, until its node type has the property that the warning names', async () => {
    const { call } = claimApi();
    const resources = { cpu: '2', memory: '4G', 'nvidia.com/gpu': '1' };
    const { status, headers } = await call('PUT', PATH, vclusterVariable({ resources }));
    expect([status, headers.get('warning')]).toEqual([201, expect.stringContaining('nvidia.com/gpu')]);
    const [, key, value] = /property (\S+): (\S+)"/.exec(headers.get('warning'));
    const vouched = await call('PUT', PATH, vclusterVariable({ resources, properties: { [key]: value } }));
    expect([vouched.status, vouched.headers.get('warning')]).toEqual([200, null]);
  });

  test('never shares its Machine with another, however alike their names', async () => {
    const { call, deps } = claimApi();
    const pairs = ['p/a-b', 'p-a/b', 'b-p/a', 'q/a-b', 'p/a.b', 'b/a', `${'p'.repeat(63)}/${'a'.repeat(63)}`];
    for (const [namespace, name] of pairs.map((pair) => pair.split('/'))) {
      const reply = await call('PUT', claimPath(name, namespace), vclusterVariable({ namespace, name }));
      expect([reply.status, reply.body.spec.hostname]).toEqual([201, name]);
    }
    expect(await deps.store.names('Machine')).toHaveLength(pairs.length);
    const label = fc.stringMatching(/^(a|-|vcluster){1,4}$/);
    fc.assert(
      fc.property(label, fc.array(label, { minLength: 1 }), (namespace, parts) => {
        expect(projectOfMachine(claimMachineName({ namespace, name: parts.join('.') }))).toBe(namespace);
      }),
      { seed: 5 },
    );
  });
});

describe('repeated and late requests', () => {
  test.each(['uid-1', ''])('many PUTs at once make one Machine (UID "%s")', async (uid) => {
    const { call, stored } = claimApi();
    const replies = await Promise.all([1, 2, 3, 4].map(() => call('PUT', PATH, vclusterVariable({ uid }))));
    expect(replies.map(({ status }) => status).sort()).toEqual([200, 200, 200, 201]);
    expect((await stored(MACHINE)).resource.metadata.generation).toBe(1);
  });

  test.each(['', '?uid=uid-1'])('a PUT after DELETE%s revives nothing, and a new UID gets the name', async (query) => {
    const { call, finishDeletion } = claimApi();
    await call('PUT', PATH, vclusterVariable());
    expect((await call('DELETE', PATH + query)).status).toBe(202);
    const late = await call('PUT', PATH, vclusterVariable());
    expect([late.status, late.headers.get('retry-after')]).toEqual([409, null]);
    const early = await call('PUT', PATH, vclusterVariable({ uid: 'uid-2' }));
    expect([early.status, early.headers.get('retry-after')]).toEqual([409, '5']);

    await finishDeletion(MACHINE);
    expect((await call('PUT', PATH, vclusterVariable())).body.detail).toContain('has been deleted');
    expect((await call('GET', PATH)).status).toBe(404);
    expect((await call('PUT', PATH, vclusterVariable({ uid: 'uid-2' }))).status).toBe(201);
    expect((await call('DELETE', `${PATH}?uid=uid-1`)).body).toEqual({ deleted: true, left: [] });
    expect((await call('GET', PATH)).body.metadata.deletionTimestamp).toBeUndefined();
  });

  test('a new UID does not displace a claim that was never deleted', async () => {
    const { call } = claimApi();
    await call('PUT', PATH, vclusterVariable());
    const reply = await call('PUT', PATH, vclusterVariable({ uid: 'uid-2' }));
    expect([reply.status, reply.body.detail]).toEqual([409, expect.stringContaining(`delete machine ${MACHINE}`)]);
  });

  test('a DELETE of an unknown claim succeeds, and stops the PUT that it overtook', async () => {
    const { call, deps } = claimApi();
    for (const path of [PATH, `${PATH}?uid=uid-1`, `${PATH}?uid=uid-1&wait=5s`, claimPath(`${'a'.repeat(63)}.b`)]) {
      expect((await call('DELETE', path)).status).toBe(200);
    }
    expect((await call('PUT', PATH, vclusterVariable())).status).toBe(409);
    expect(await deps.store.names('Machine')).toEqual([]);
  });

  test.each(['Machine', 'Tombstone'])(
    'the DELETE wins when the other request lands just before the %s',
    async (kind) => {
      const { call, deps } = claimApi();
      const requests = [() => call('PUT', PATH, vclusterVariable()), () => call('DELETE', `${PATH}?uid=uid-1`)];
      const [first, second] = kind === 'Machine' ? requests : requests.reverse();
      const { put } = deps.store;
      deps.store.put = async (row) => {
        deps.store.put = put;
        expect(row.resource.kind).toBe(kind);
        await second();
        return put(row);
      };
      expect((await first()).status).toBe(kind === 'Machine' ? 409 : 202);
      const live = (await deps.store.list('Machine')).filter(({ resource }) => !resource.metadata.deletionTimestamp);
      expect(live).toEqual([]);
    },
  );

  test('an ordinary Machine of the same name is not taken for the claim', async () => {
    const { call, put, stored } = claimApi();
    await put(MACHINE);
    expect((await call('PUT', PATH, vclusterVariable())).status).toBe(409);
    expect((await call('GET', PATH)).status).toBe(404);
    expect((await call('DELETE', PATH)).status).toBe(200);
    expect((await stored(MACHINE)).resource.metadata.deletionTimestamp).toBeUndefined();
  });
});

describe('grants', () => {
  const claim = { namespace: 'p-team', name: 'vcluster-62ftb' };

  test.each(['other', 'plain'])('"%s" reaches the claims of p-team by no route', async (name) => {
    const { as } = claimApi();
    await as('team')('PUT', PATH, vclusterVariable());
    const replies = await Promise.all([
      as(name)('PUT', PATH, vclusterVariable()),
      as(name)('GET', PATH),
      as(name)('DELETE', PATH),
      as(name)('POST', '/v1/events', event('vcluster.claim', { ...claim, vcluster: vclusterVariable() })),
      as(name)('POST', '/v1/events', event('vcluster.release', claim)),
      as(name)('DELETE', `/v1/machines/${MACHINE}`),
      as(name)('PUT', '/v1/machines/next.p-team.vcluster', machine('next.p-team.vcluster')),
    ]);
    expect(replies.map(({ status }) => status)).toEqual(Array(7).fill(403));
    expect((await as(name)('GET', `/v1/machines/${MACHINE}`)).status).toBe(404);
    expect((await as(name)('GET', '/v1/machines')).body.items).toEqual([]);
  });

  test('a second token of the project is told that its DELETE did nothing', async () => {
    const { as } = claimApi();
    await as('team')('PUT', PATH, vclusterVariable());
    expect((await as('twin')('DELETE', `${PATH}?uid=uid-1`)).body.detail).toContain('made with another token');
    expect((await as('team')('PUT', PATH, vclusterVariable())).status).toBe(200);
  });

  test('classes and quotas hold for requests and for events', async () => {
    const team = claimApi().as('team');
    const viaPut = (options) => team('PUT', claimPath(options.name), vclusterVariable(options));
    const viaEvent = (options) =>
      team(
        'POST',
        '/v1/events',
        event('vcluster.claim', { ...claim, name: options.name, vcluster: vclusterVariable(options) }),
      );
    expect([(await viaPut({ name: 'a' })).status, (await viaEvent({ name: 'b' })).status]).toEqual([201, 202]);
    for (const send of [viaPut, viaEvent]) {
      const gpu = await send({ name: 'c', properties: { 'nodeyard.dev/class': 'gpu' } });
      expect(gpu.body.detail).toContain('gpu is not among the granted classes');
      expect((await send({ name: 'c' })).body.detail).toContain('its quota is 2');
    }
  });
});

test('without a Store, claims are vetted and queued, only with what is read of them, and never waited for', async () => {
  const published = [];
  const { deps } = claimApi();
  const edge = createWebhooks({ ...deps, publish: async ({ event }) => void published.push(event) });
  const team = callerOf(edge, 'team');
  const queued = { status: 202, body: { result: 'queued', key: `Machine/${MACHINE}` } };
  expect(await team('PUT', `${PATH}?wait=1h`, vclusterVariable())).toMatchObject(queued);
  expect(await team('DELETE', `${PATH}?uid=uid-1`)).toMatchObject(queued);
  expect((await team('GET', PATH)).status).toBe(405);
  expect((await callerOf(edge, 'other')('PUT', PATH, vclusterVariable())).status).toBe(403);
  expect(published.map(({ type }) => type)).toEqual(['dev.nodeyard.vcluster.claim', 'dev.nodeyard.vcluster.release']);
  expect(Object.keys(published[0].data.vcluster)).toEqual(['userData', 'nodeClaim', 'nodeType']);
});
