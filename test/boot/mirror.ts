import { once } from 'node:events';
import { createReadStream, readdirSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';

/** Serves a folder of apt repositories. apt escapes the "+" and "~" in a package's name, which Hono's file server refuses. */
export async function serveMirror(folder: string, address: string) {
  const paths = new Set(readdirSync(folder, { recursive: true }).map((name) => join(folder, String(name))));
  const server = createServer((request, response) => {
    const path = join(folder, decodeURIComponent(request.url));
    if (paths.has(path))
      createReadStream(path).pipe(response.writeHead(200, { 'content-length': statSync(path).size }));
    else response.writeHead(404).end();
  }).listen(0, address);
  await once(server, 'listening');
  return { url: `http://${address}:${(server.address() as AddressInfo).port}`, close: () => void server.close() };
}
