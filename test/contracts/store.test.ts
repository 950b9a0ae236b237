import fc from 'fast-check';
import { expect, test } from 'vitest';
import { installationId } from '../../shared/store/installation.ts';
import { ConflictError, NameTakenError, StoreUnavailableError } from '../../shared/store/store.ts';
import { describeBackends, openForTest } from '../support/backends.ts';
import { cordonRow, secretRow } from '../support/rows.ts';

describeBackends((settings) => {
  const open = async () => (await openForTest(settings())).store;
  const namesOf = (rows) => rows.map((row) => row.resource.metadata.name);

  test('a row comes back as it was put, whatever text it holds', async () => {
    const store = await open();
    const text = 'line\none\r\n\0 "é" \\ \u2028 🙂 \'; DROP TABLE records; --';
    const row = secretRow('a', { private: { values: { text } }, uniqueNames: ['node:"é"/a b'] });
    row.resource.metadata.annotations = { text };
    const written = await store.put(row);
    expect(written).toEqual({ ...row, version: expect.any(Number) });
    expect(await store.get('Secret', 'default/a')).toEqual(written);
    expect(await store.holder('node:"é"/a b')).toBe('Secret/default/a');
    expect(await store.get('Secret', 'a')).toBeUndefined();
    expect(await store.get('Cordon', 'default/a')).toBeUndefined();
  });

  test("every row is the caller's own copy, without undefined fields", async () => {
    const store = await open();
    const row = secretRow('a', { uniqueNames: ['x'] });
    row.resource.metadata.labels = undefined;
    const written = await store.put(row);
    const expected = structuredClone(written);
    expect(written.resource.metadata).not.toHaveProperty('labels');
    row.private.values.password = 'changed';
    row.uniqueNames.push('y');
    expect(written).toEqual(expected);
    written.private.values.password = 'changed';
    (await store.list('Secret'))[0].resource.metadata.name = 'changed';
    expect(await store.get('Secret', 'default/a')).toStrictEqual(expected);
  });

  test('a view follows every write and deletion of its kind, and reads no row twice', async () => {
    const store = await open();
    expect(await store.view('Secret')).toEqual([]);
    const rows = await Promise.all(Array.from({ length: 130 }, (_, index) => store.put(secretRow(`s${index}`))));
    await store.put(cordonRow('r/h'));
    const first = await store.view('Secret');
    expect(first).toEqual(await store.list('Secret'));
    await store.put({ ...rows[0], private: { values: { password: 'changed' } } });
    await store.delete('Secret/default/s1', rows[1].version);
    await store.put(secretRow('a'));
    const second = await store.view('Secret');
    expect(second).toEqual(await store.list('Secret'));
    expect(second.filter((row) => !first.includes(row))).toHaveLength(2);
  });

  test('after any sequence of writes, an index holds what a scan finds', async () => {
    const store = await open();
    const index = {
      kind: 'Cordon',
      groupOf: ({ resource: { data } }) => data.group ?? undefined,
      order: (a, b) => a.resource.data.rank - b.resource.data.rank,
    };
    const data = fc.record({ group: fc.option(fc.constantFrom('x', 'y')), rank: fc.nat(2) }, { noNullPrototype: true });
    const writes = fc.array(fc.tuple(fc.constantFrom(...'abcdef'), fc.option(data)), { maxLength: 4 });
    for (const step of fc.sample(writes, { seed: 3, numRuns: 60 })) {
      for (const [name, data] of step) {
        const row = (await store.get('Cordon', name)) ?? cordonRow(name);
        if (data) await store.put({ ...row, resource: { ...row.resource, data } });
        else if (row.version) await store.delete(`Cordon/${name}`, row.version);
        // It is still reading when the next call comes.
        void store.view('Cordon');
      }
      const groups = new Map(await store.groups(index));
      const rows = (await store.list('Cordon')).sort(index.order);
      const scanned = ['x', 'y'].map((group) => [group, rows.filter((row) => index.groupOf(row) === group)]);
      expect(groups).toEqual(new Map(scanned.filter(([, members]) => members.length > 0)));
    }
  });

  test('a list is in name order, keeps to its kind, and pages', async () => {
    const store = await open();
    await Promise.all(['b', 'a/2', 'a-1', 'B', 'a', 'a/10'].map((name) => store.put(cordonRow(name))));
    await store.put(secretRow('a'));
    const longerKind = cordonRow('a');
    await store.put({ ...longerKind, resource: { ...longerKind.resource, kind: 'CordonPool' } });

    const ordered = ['B', 'a', 'a-1', 'a/10', 'a/2', 'b'];
    expect(await store.names('Cordon')).toEqual(ordered);
    expect(namesOf(await store.list('Cordon'))).toEqual(ordered);
    expect(namesOf(await store.list('Cordon', { limit: 2 }))).toEqual(['B', 'a']);
    expect(namesOf(await store.list('Cordon', { after: 'a', limit: 2 }))).toEqual(['a-1', 'a/10']);
    expect(namesOf(await store.list('Cordon', { after: 'a/11' }))).toEqual(['a/2', 'b']);
    expect(await store.list('Cordon', { after: 'b' })).toEqual([]);
    expect(await store.list('Machine')).toEqual([]);
  });

  test('a long list has every row once', async () => {
    const store = await open();
    const names = Array.from({ length: 500 }, (_, i) => String(1000 + i));
    await Promise.all(names.map((name) => store.put(cordonRow(name))));
    expect(namesOf(await store.list('Cordon'))).toEqual(names);
    expect(namesOf(await store.list('Cordon', { after: '1009', limit: 300 }))).toEqual(names.slice(10, 310));
  });

  test('a write or delete at any version but the present one is a conflict', async () => {
    const store = await open();
    const first = await store.put(cordonRow('a'));
    const second = await store.put(first);
    await expect(store.put(cordonRow('a'))).rejects.toThrow(ConflictError);
    await expect(store.put(first)).rejects.toThrow(ConflictError);
    await expect(store.delete('Cordon/a', first.version)).rejects.toThrow(ConflictError);
    await store.delete('Cordon/a', second.version);
    await expect(store.put(second)).rejects.toThrow(ConflictError);
    await expect(store.delete('Cordon/a', second.version)).rejects.toThrow(ConflictError);
    await expect(store.delete('Cordon/a', 0)).rejects.toThrow(ConflictError);
    expect(await store.names('Cordon')).toEqual([]);
  });

  test('of writers that race for a row or a unique name, one wins', async () => {
    const store = await open();
    const many = (put) => Promise.allSettled(Array.from({ length: 20 }, (_, i) => put(i)));
    const results = [
      await many(() => store.put(cordonRow('row'))),
      await many((i) => store.put(cordonRow(`applicant-${i}`, ['vmid']))),
    ];
    expect(results.map((all) => all.filter(({ status }) => status === 'fulfilled').length)).toEqual([1, 1]);
    expect(await store.names('Cordon')).toHaveLength(2);
  });

  test('a write that meets a taken unique name names the holder and changes nothing', async () => {
    const store = await open();
    await store.put(cordonRow('a', ['taken']));
    const b = await store.put(cordonRow('b', ['old']));
    const error = await store.put({ ...b, uniqueNames: ['free', 'taken'] }).catch((caught) => caught);
    expect(error).toBeInstanceOf(NameTakenError);
    expect(error).toMatchObject({ uniqueName: 'taken', holder: 'Cordon/a' });
    expect(await store.get('Cordon', 'b')).toEqual(b);
    expect([await store.holder('old'), await store.holder('free')]).toEqual(['Cordon/b', undefined]);
  });

  test('what goes alongside a write is made with it, or nothing is', async () => {
    const store = await open();
    const a = await store.put(cordonRow('a', ['taken']));
    const refused = [
      [{ put: [cordonRow('a')] }, ConflictError],
      [{ put: [cordonRow('c')], unchanged: [['Cordon/a', 0]] }, ConflictError],
      [{ put: [cordonRow('c', ['taken'])] }, NameTakenError],
      [{ put: [cordonRow('c', ['y']), cordonRow('d', ['y'])] }, NameTakenError],
    ];
    const b = await store.put(cordonRow('b'));
    for (const [alongside, error] of refused) {
      await expect(store.put({ ...b, uniqueNames: ['x'] }, alongside)).rejects.toThrow(error);
      await expect(store.delete('Cordon/b', b.version, alongside)).rejects.toThrow(error);
    }
    expect([await store.list('Cordon'), await store.holder('x')]).toEqual([[a, b], undefined]);
    await store.delete('Cordon/b', b.version, { put: [cordonRow('c', ['y'])], unchanged: [['Cordon/a', a.version]] });
    expect([await store.names('Cordon'), await store.holder('y')]).toEqual([['a', 'c'], 'Cordon/c']);
    expect(await store.holder('taken')).toBe('Cordon/a');
  });

  test('concurrent writes are made in order, and one that is refused leaves the others alone', async () => {
    const store = await open();
    const old = await store.put(cordonRow('old', ['x']));
    const results = await Promise.allSettled([
      store.put(cordonRow('a', ['y'])),
      store.put(cordonRow('b', ['z']), { put: [cordonRow('a')] }),
      store.put(cordonRow('c', ['z', 'x'])),
      store.put(cordonRow('d', ['z']), { unchanged: [['Cordon/a', 0]] }),
      store.delete('Cordon/old', old.version),
      store.put(cordonRow('e', ['x', 'z']), { put: [cordonRow('f')], unchanged: [['Cordon/b', 0]] }),
      store.put(cordonRow('g', ['y'])),
      store.put(cordonRow('h')),
    ]);
    expect(results.map(({ reason }) => reason)).toEqual([
      undefined,
      new ConflictError('Cordon/a'),
      new NameTakenError('x', 'Cordon/old'),
      new ConflictError('Cordon/a'),
      undefined,
      undefined,
      new NameTakenError('y', 'Cordon/a'),
      undefined,
    ]);
    expect(await store.names('Cordon')).toEqual(['a', 'e', 'f', 'h']);
    const read = await Promise.all([...'abcdegh'].map((name) => store.get('Cordon', name)));
    expect(read).toEqual(results.toSpliced(4, 1).map(({ value }) => value));
    const holders = await Promise.all([...'wxyz'].map((uniqueName) => store.holder(uniqueName)));
    expect(holders).toEqual([undefined, 'Cordon/e', 'Cordon/a', 'Cordon/e']);
  });

  test('any writes end the same at once as one after another', async () => {
    const name = fc.nat(59).map(String);
    const row = fc.tuple(name, fc.uniqueArray(name, { maxLength: 2 })).map((parts) => cordonRow(...parts));
    const rows = fc.uniqueArray(row, { minLength: 1, maxLength: 2, selector: (each) => each.resource.metadata.name });
    const writes = fc.sample(fc.tuple(rows, fc.option(name, { freq: 2 })), { seed: 11, numRuns: 130 });
    const write = (store, [[first, ...put], absent]) =>
      store.put(first, { put, unchanged: absent ? [[`Cordon/${absent}`, 0]] : [] }).then(
        ({ resource }) => resource,
        (error) => error.constructor,
      );
    const content = async (store) => (await store.view('Cordon')).map(({ version: _, ...rest }) => rest);
    const [together, apart] = [await open(), await open()];
    expect(await content(together)).toEqual([]);
    const expected = [];
    for (const each of writes) expected.push(await write(apart, each));
    expect(expected).toEqual(expect.arrayContaining([ConflictError, NameTakenError]));
    expect(await Promise.all(writes.map((each) => write(together, each)))).toEqual(expected);
    expect(await content(together)).toEqual(await content(apart));
  });

  test('a heartbeat leaves the version alone, and goes with its row', async () => {
    const store = await open();
    const row = await store.put(cordonRow('a'));
    expect(await store.lastSeen('Cordon/a')).toBeUndefined();
    await store.touch('Cordon/a', 1_800_000_000_123);
    expect(await store.lastSeen('Cordon/a')).toBe(1_800_000_000_123);
    await store.delete('Cordon/a', row.version);
    expect(await store.lastSeen('Cordon/a')).toBeUndefined();
  });

  test('any sequence of writes leaves the unique names that a model does, and never repeats a version', async () => {
    const store = await open();
    const allClaims = ['p', 'q', 'r', 's'];
    const step = fc.record({
      name: fc.constantFrom('a', 'b', 'c'),
      uniqueNames: fc.option(fc.array(fc.constantFrom(...allClaims), { maxLength: 3 })),
    });
    const model = new Map();
    const versions = [];
    const holderOf = (uniqueName) => [...model].find(([, row]) => row.uniqueNames.includes(uniqueName))?.[0];
    for (const { name, uniqueNames } of fc.sample(step, { seed: 7, numRuns: 120 })) {
      const key = `Cordon/${name}`;
      const row = { ...cordonRow(name, uniqueNames), version: model.get(key)?.version ?? 0 };
      if (!uniqueNames) {
        if (model.delete(key)) await store.delete(key, row.version);
      } else if (uniqueNames.some((uniqueName) => (holderOf(uniqueName) ?? key) !== key)) {
        await expect(store.put(row)).rejects.toThrow(NameTakenError);
      } else {
        const { version } = await store.put(row);
        model.set(key, { uniqueNames, version });
        versions.push(version);
      }
      expect(await Promise.all(allClaims.map((uniqueName) => store.holder(uniqueName)))).toEqual(
        allClaims.map(holderOf),
      );
    }
    expect(new Set(versions).size).toBe(versions.length);
  });

  test('rows, unique names, the installation id and spent versions outlive the process', async () => {
    const same = settings();
    const before = await openForTest(same);
    const kept = await before.store.put(secretRow('a', { uniqueNames: ['x'] }));
    const deleted = await before.store.put(cordonRow('b'));
    await before.store.delete('Cordon/b', deleted.version);
    await before.close();
    await expect(before.store.names('Secret')).rejects.toThrow(StoreUnavailableError);

    const { store, installation } = await openForTest(same);
    expect(installation).toBe(before.installation);
    expect(await store.list('Secret')).toEqual([kept]);
    expect(await store.holder('x')).toBe('Secret/default/a');
    expect((await store.put(cordonRow('b'))).version).toBeGreaterThan(deleted.version);
  });

  test('callers that race for the installation id all get the same one', async () => {
    const { store, installation } = await openForTest(settings());
    await store.delete('Installation/self', (await store.get('Installation', 'self')).version);
    const ids = new Set(await Promise.all(Array.from({ length: 10 }, () => installationId(store))));
    expect([...ids]).toEqual([expect.stringMatching(/^[a-z0-9]{12}$/)]);
    expect(ids).not.toContain(installation);
  });

  test('two installations see nothing of each other', async () => {
    const [one, other] = [await open(), await open()];
    await one.put(cordonRow('a', ['x']));
    await other.put(cordonRow('b', ['x']));
    expect([await one.names('Cordon'), await other.names('Cordon')]).toEqual([['a'], ['b']]);
  });

  test('another encryption key is refused on opening, with the cure', async () => {
    const same = settings();
    await (await openForTest(same)).close();
    await expect(openForTest({ ...same, encryptionKey: 'k'.repeat(32) })).rejects.toThrow(
      /is encrypted with key \w+, but the key in use is \w+\. Set NODEYARD_ENCRYPTION_KEY/,
    );
    await openForTest(same);
  });
});
