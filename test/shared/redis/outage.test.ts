import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { again } from '../../../shared/queue/queue.ts';
import { StoreUnavailableError } from '../../../shared/store/store.ts';
import { freshSettings, openForTest } from '../../support/backends.ts';
import { lacksProgram } from '../../support/programs.ts';
import { startRedis } from '../../support/redis.ts';
import { cordonRow } from '../../support/rows.ts';

const eventually = (action) => vi.waitFor(action, { timeout: 30_000, interval: 25 });

async function start(options = {}) {
  const redis = await startRedis(options);
  onTestFinished(redis.stop);
  const settings = freshSettings(redis, 1000);
  return { redis, settings, ...(await openForTest(settings)) };
}

/** Passes everything on, except that it cuts the connection in place of the reply to a command that holds `marker`. */
async function replyLosingProxy(port: number, marker: string) {
  let sent = 0;
  const proxy = createServer((client) => {
    const server = connect(port, '127.0.0.1');
    let losing = false;
    client.on('data', (bytes) => {
      losing ||= bytes.includes(marker) && ++sent === 1;
      server.write(bytes);
    });
    server.on('data', (bytes) => (losing ? client.destroy() : client.write(bytes)));
    client.on('error', () => {}).on('close', () => server.destroy());
    server.on('error', () => {}).on('close', () => client.destroy());
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  return { port: proxy.address().port, sent: () => sent };
}

describe.skipIf(lacksProgram('redis-server')).each([
  ['Redis', false],
  ['Redis Cluster', true],
])('%s', (_name, cluster) => {
  test.each([
    ['killed', 'kill', 'restart'],
    ['frozen', 'freeze', 'thaw'],
  ])('while it is %s every call fails, and afterwards all resumes by itself', async (_state, fault, cure) => {
    const { redis, store, queue } = await start({ cluster });
    const row = await store.put(cordonRow('a', ['x']));
    const runs = [];
    const run = async (key) => (runs.push(key) && key === 'Cordon/polling' ? again(20, 'waiting') : undefined);
    void queue.work('Cordon', 2, run, new AbortController().signal);
    await queue.wake('Cordon/polling');
    await expect.poll(() => runs.length).toBeGreaterThan(1);

    await redis[fault]();
    const results = await Promise.allSettled([
      store.get('Cordon', 'a'),
      store.list('Cordon'),
      store.put(cordonRow('b')),
      store.touch('Cordon/a', 1),
      queue.backlog('Cordon'),
      ...Array.from({ length: 300 }, (_, i) => queue.wake(`Secret/default/${i}`)),
    ]);
    expect(results.filter(({ reason }) => !(reason instanceof StoreUnavailableError))).toEqual([]);

    runs.length = 0;
    await redis[cure]();
    expect(await eventually(() => store.get('Cordon', 'a'))).toEqual(row);
    await eventually(() => queue.wake('Cordon/a'));
    await expect.poll(() => runs).toContain('Cordon/a');
    await expect.poll(() => runs.filter((key) => key === 'Cordon/polling').length).toBeGreaterThan(2);
  });

  test('writes whose reply is lost fail as unavailable, and are not sent again', async () => {
    const redis = await startRedis({ cluster });
    onTestFinished(redis.stop);
    const proxy = await replyLosingProxy(redis.port, 'lost-reply');
    if (cluster) await redis.command('config', 'set', 'cluster-announce-port', String(proxy.port));
    const { store } = await openForTest(freshSettings({ ...redis, url: `redis://127.0.0.1:${proxy.port}` }));
    await store.put(cordonRow('a'));
    const lost = (name) => expect(store.put(cordonRow(name))).rejects.toThrow(StoreUnavailableError);
    await Promise.all([lost('b'), lost('lost-reply')]);
    expect(await eventually(() => store.names('Cordon'))).toEqual(['a', 'b', 'lost-reply']);
    expect(proxy.sent()).toBe(1);
  });
});

describe.skipIf(lacksProgram('redis-server'))('Redis', () => {
  test('that comes back empty gets the same installation id again, and repeats no version', async () => {
    const { redis, settings, store, installation } = await start({ args: ['--appendonly', 'no'] });
    const before = await store.put(cordonRow('a'));
    await redis.restart();
    expect(await eventually(() => store.names('Cordon'))).toEqual([]);
    expect((await store.put(cordonRow('a'))).version).toBeGreaterThan(before.version);
    expect((await openForTest(settings)).installation).toBe(installation);
  });

  test('that fails over is written to at its new primary, once the name leads there', async () => {
    const [first, second] = await Promise.all([
      startRedis({ args: ['--repl-diskless-sync-delay', '0'] }),
      startRedis(),
    ]);
    onTestFinished(first.stop);
    onTestFinished(second.stop);
    let primary = first;
    const name = createServer((client) => pipeline(client, connect(primary.port, '127.0.0.1'), client, () => {}));
    await once(name.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void name.close());
    const { store } = await openForTest(freshSettings({ ...first, url: `redis://127.0.0.1:${name.address().port}` }));
    await store.put(cordonRow('a'));
    await second.command('replicaof', '127.0.0.1', String(first.port));
    await eventually(async () => expect(await second.command('info', 'replication')).toContain('link_status:up'));

    await second.command('replicaof', 'no', 'one');
    await first.command('replicaof', '127.0.0.1', String(second.port));
    primary = second;
    await expect(store.put(cordonRow('b'))).rejects.toThrow(StoreUnavailableError);
    await eventually(() => store.put(cordonRow('b')));
    expect(await store.names('Cordon')).toEqual(['a', 'b']);
  });

  test('that is full refuses a write whole, and still deletes', async () => {
    const { redis, store } = await start();
    const row = await store.put(cordonRow('a'));
    await redis.command('config', 'set', 'maxmemory', '1');
    const refused = () => expect(store.put(cordonRow('b', ['x']))).rejects.toThrow(/is unavailable: OOM/);
    await refused();
    await Promise.all([refused(), store.delete('Cordon/a', row.version)]);
    expect(await store.holder('x')).toBeUndefined();
    expect(await store.names('Cordon')).toEqual([]);
  });
});
