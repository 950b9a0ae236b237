import { type ChildProcess, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:net';
import { delimiter, join } from 'node:path';

const INSTALL_GROUPS: Record<string, RegExp> = {
  kubernetes: /^(etcd|kube)/,
  opentofu: /^tofu$/,
  helm: /^helm$/,
  prometheus: /^promtool$/,
  'cloud-init': /^cloud-init$/,
};

/** For `describe.skipIf`. Says how to install what is missing; in CI a missing program is a failure. */
export function lacksProgram(...names: string[]): boolean {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const missing = names.filter((name) => !folders.some((folder) => existsSync(join(folder, name))));
  if (missing.length === 0) return false;

  const groups = new Set(missing.map(installGroup));
  const message = `${missing.join(', ')} not found. Install with: sudo .ci/install ${[...groups].join(' ')}`;
  if (process.env.CI) throw new Error(message);
  // Vitest drops the console output of a file whose tests are all skipped.
  process.stderr.write(`Skipping tests: ${message}\n`);
  return true;
}

function installGroup(program: string): string {
  return Object.entries(INSTALL_GROUPS).find(([, pattern]) => pattern.test(program))?.[0] ?? 'debian';
}

const PORTS_PER_WORKER = 1000;
const FIRST_PORT = 12_000 + (Number(process.env.VITEST_POOL_ID ?? 0) % 20) * PORTS_PER_WORKER;
let portsTried = randomInt(PORTS_PER_WORKER);

/**
 * A free loopback port that nothing takes before the caller does. Each of Vitest's workers hands out a range of its own
 * in turn, below the range of outgoing connections.
 */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = FIRST_PORT + (portsTried++ % PORTS_PER_WORKER);
    const server = createServer().listen(port, '127.0.0.1');
    try {
      await once(server, 'listening');
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') continue;
      throw error;
    }
    await once(server.close(), 'close');
    return port;
  }
}

export interface Program {
  process: ChildProcess;
  running(): boolean;
  /** The last few kilobytes that it printed. */
  output(): string;
  kill(): Promise<void>;
}

/** Starts a server program that dies with this process, even when this process is killed outright. */
export function startProgram(command: string, args: string[], env: Record<string, string> = {}): Program {
  const child = spawn(command, args, { env: { ...process.env, ...env }, stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  const record = (chunk: unknown) => {
    output = `${output}${chunk}`.slice(-4000);
  };
  child.stdout.on('data', record);
  child.stderr.on('data', record);
  child.on('error', record);

  // The watchdog's input closes when this process ends, however it ends.
  const watchdog = spawn('sh', ['-c', 'read -r _; kill -9 "$0"', String(child.pid)], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  child.on('exit', () => watchdog.kill('SIGKILL'));
  const closed = new Promise((resolve) => child.on('close', resolve));

  return {
    process: child,
    running: () => child.exitCode === null && child.signalCode === null,
    output: () => output,
    async kill() {
      child.kill('SIGKILL');
      await closed;
    },
  };
}
