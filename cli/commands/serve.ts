import { resolve } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { Command, Option } from 'commander';
import { type StoreFlags, storeFlags, storeSettings } from '../serve/store-flags.ts';
import { DEFAULT_PORT, examples, type ListenFlags, listenFlags } from './options.ts';

interface ServeFlags extends StoreFlags, ListenFlags {
  cloudConfig?: string;
  role?: 'api' | 'worker';
}

export function serveCommand(): Command {
  return storeFlags(listenFlags(new Command('serve'), 'info'))
    .description('run the API and the workers')
    .option('--cloud-config <file>', "the Proxmox credentials, in the Karpenter provider's format")
    .addOption(new Option('--role <role>', 'run only one of the two; needs Redis').choices(['api', 'worker']))
    .addHelpText(
      'after',
      examples(
        'serve --cloud-config proxmox.yaml',
        'serve --config nodeyard.yaml --redis redis://10.0.0.5 --role api --host 0.0.0.0',
      ),
    )
    .action(serve);
}

async function serve(flags: ServeFlags): Promise<void> {
  const { findAdminToken, interrupted, runUntil } = await import('../serve/foreground.ts');
  const end = interrupted();
  const { loadConfig } = await import('../../server/config/config.ts');
  const { createLog } = await import('../../server/log.ts');
  const { startService } = await import('../../server/service.ts');

  const { role, host, devicePort } = flags;
  const config = await loadConfig(flags.config);
  if (flags.cloudConfig) config.proxmox.cloudConfig = resolve(flags.cloudConfig);
  const backend = await storeSettings(flags, config);
  if (role && !backend.redis) {
    throw new Error('--role needs a Store that the other role can reach. Add --redis URL, or leave --role out.');
  }
  // A worker serves only probes and metrics, and several may share a machine.
  const port = flags.port ?? (role === 'worker' ? 0 : DEFAULT_PORT);
  const log = createLog(flags.logLevel);
  const adminToken = await findAdminToken(backend.dataDir);
  const service = await startService({ config, backend, log, role, host, port, devicePort, adminToken });
  // On a machine with much memory, V8 would let the heap grow to four times what is in use before it collects.
  // This comes after the imports, as a changed flag makes Node compile its own modules anew.
  setFlagsFromString('--heap-growing-percent=150');
  await runUntil(end, service, {
    dataDir: role === 'worker' ? undefined : backend.dataDir,
    onReady() {
      log.info({ url: service.url, ...service.listeners, role }, `listening on ${service.url}`);
      if (service.worker?.regions.size === 0) log.warn({}, 'no Proxmox is configured; name one with --cloud-config');
    },
  });
  log.info({}, 'stopped');
  // BullMQ can open a connection again while it closes, as after a long freeze, and that would keep the process alive.
  setTimeout(() => process.exit(), 1000).unref();
}
