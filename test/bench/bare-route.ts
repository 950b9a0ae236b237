// The yardstick for ingest: a Hono route that makes one write to the same Store, and nothing else.
import { randomUUID } from 'node:crypto';
import { serve } from '@hono/node-server';
import { Hono } from 'hono';
import { openPorts } from '../../server/ports.ts';
import { silentLog } from '../support/ports.ts';

const [dataDir, url] = process.argv.slice(2);
const { store } = await openPorts({ dataDir, redis: url ? { url } : undefined, log: silentLog });

const app = new Hono().post('/v1/machines', async (c) => {
  const resource = { kind: 'Machine', metadata: { name: randomUUID() }, ...(await c.req.json()) };
  await store.put({ resource, private: {}, uniqueNames: [], version: 0 });
  return c.json(resource, 201);
});

serve({ fetch: app.fetch, hostname: '127.0.0.1', port: 0 }, ({ port }) => process.send?.(`http://127.0.0.1:${port}`));
