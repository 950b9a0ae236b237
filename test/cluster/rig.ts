import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { appendFileSync, cpSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { expect } from 'vitest';
import { spawnNodeyard } from '../support/cli.ts';
import { proxmoxFiles } from '../support/deployed.ts';
import { serveFlannel } from '../support/flannel.ts';
import { ADMIN_TOKEN, classManifest, startTestSimulator, templateManifest, yardClient } from '../support/yard.ts';
import { CIDR, GATEWAY, LOGS, namespaceGuests } from './namespace-guests.ts';
import { watchQuorum } from './quorum-watch.ts';

const FOLDER = '/run/nodeyard';
const PORT = 8080;
const STALLED_AFTER_MS = 5 * 60_000;
const file = (name: string) => join(FOLDER, name);
const run = promisify(execFile);

/** The built nodeyard in a process that is started again whenever it dies, on a Proxmox whose guests are namespaces. */
export async function openRig() {
  const guests = namespaceGuests((guest) => quorum.beforeStop(guest));
  const quorum = watchQuorum(guests.running);
  const mirror = await serveFlannel(GATEWAY);
  const sim = await startTestSimulator({
    simulator: {
      guests: guests.factory,
      bridges: [{ name: 'vmbr0', cidr: CIDR, gateway: GATEWAY }],
      templates: [{ name: 'ubuntu-24.04', config: { ipconfig0: `ip=${CIDR},gw=${GATEWAY}` } }],
    },
  });
  const config = {
    // The mirror answers every path, which will do for the key of the apt repository.
    install: { ...mirror.install, kubernetesRepository: mirror.url },
    timeouts: { lostCall: '1s' },
    proxmox: { inventoryAge: '1s', taskPollInterval: '50ms' },
    sweepInterval: '5s',
  };
  rmSync(FOLDER, { recursive: true, force: true });
  mkdirSync(FOLDER);
  const files = { ...proxmoxFiles(sim), 'config.json': JSON.stringify(config), scene: '', steps: '' };
  for (const [name, content] of Object.entries(files)) writeFileSync(file(name), content);

  const env = {
    NODEYARD_TOKEN: ADMIN_TOKEN,
    NODEYARD_ENCRYPTION_KEY: randomUUID(),
    NODE_OPTIONS: `--import ${new URL('kill-points.mjs', import.meta.url)}`,
    KILL_POINTS: FOLDER,
  };
  const args = ['serve', '--config', 'config.json', '--cloud-config', 'proxmox.yaml', '--port', String(PORT)];
  const steps = () => readFileSync(file('steps'), 'utf8').split('\n').filter(Boolean);
  const note = (text: string) => appendFileSync(join(LOGS, 'nodeyard.log'), text);
  mkdirSync(LOGS, { recursive: true });
  const kills = new Map<string, number>();
  let server: ReturnType<typeof spawnNodeyard>;
  let whileDown: (() => void) | undefined;
  let isClosed = false;
  let fault: string | undefined;

  async function supervise() {
    while (!isClosed) {
      const known = steps().length;
      server = spawnNodeyard(args, { cwd: FOLDER, env });
      server.child.stderr.on('data', note);
      const { code, stderr } = await server.exited;
      if (code !== null) fault = `nodeyard ended by itself, with ${code}: ${stderr.slice(-2000)}`;
      if (fault) return;
      const reached = steps().slice(known);
      note(`${new Date().toISOString()} KILLED ${reached.join(', ')}\n`);
      const scene = reached[0]?.split(':')[0];
      if (scene) kills.set(scene, (kills.get(scene) ?? 0) + 1);
      // No process runs now, so a copy of the data folder is a sound backup.
      if (reached.some((step) => step.endsWith('the founder gains record')) && !existsSync(file('early'))) {
        cpSync(file('.nodeyard'), file('early'), { recursive: true });
      }
      whileDown?.();
      whileDown = undefined;
    }
  }
  const supervised = supervise();
  const client = yardClient(() => `http://127.0.0.1:${PORT}`);

  /** CI keeps only what is printed, and the cause of a join that stalls is in these logs. */
  function showNewestGuest() {
    const guest = guests.all().at(-1);
    for (const name of guest ? ['kubelet', 'console'] : []) {
      console.log(`${guest.name}, ${name}:\n${guest.log(name).slice(-2000)}`);
    }
  }

  /**
   * Tries until `attempt` no longer throws, as nodeyard may be down at any moment. It fails at once on a breach. A loaded
   * machine is only slow, so it gives up only when no step has been reached and no guest started for a long time.
   */
  async function eventually<T>(attempt: () => T | Promise<T>): Promise<T> {
    let last = { progress: -1, at: 0 };
    for (;;) {
      const progress = steps().length + guests.all().length;
      if (progress !== last.progress) last = { progress, at: performance.now() };
      expect([...quorum.breaches, ...(fault ? [fault] : [])]).toEqual([]);
      try {
        return await attempt();
      } catch (error) {
        if (performance.now() - last.at > STALLED_AFTER_MS) {
          showNewestGuest();
          throw error;
        }
      }
      await sleep(500);
    }
  }

  async function cli(...words: string[]) {
    const { code, stdout, stderr } = await client.cli(words);
    expect(code, stderr).toBe(0);
    return stdout;
  }

  async function copyWhileDown(from: string, to: string) {
    whileDown = () => {
      rmSync(file(to), { recursive: true, force: true });
      cpSync(file(from), file(to), { recursive: true });
    };
    await server.stop('SIGKILL');
    await eventually(() => expect(whileDown).toBeUndefined());
  }

  const apply = (...manifests: object[]) => eventually(() => client.apply(...manifests));
  await apply(templateManifest('ubuntu-24.04'), classManifest('default'));
  let shown = '';

  return {
    sim,
    guests,
    quorum,
    client,
    eventually,
    cli,
    apply,
    /** Waits until the Cluster's present generation has this status, and gives that. */
    untilStatus: (name: string, wanted: object) =>
      eventually(async () => {
        const { metadata, status } = await client.get('Cluster', name);
        const summary = `${status.phase} ${status.reason} ${status.message}`;
        if (summary !== shown) note(`${new Date().toISOString()} STATUS ${summary}\n`);
        shown = summary;
        expect(status, summary).toMatchObject({ observedGeneration: metadata.generation, ...wanted });
        return status;
      }),
    /** Runs `scene` while nodeyard is killed at each of its steps. Gives those steps. */
    async underKills(name: string, scene: () => Promise<unknown>) {
      writeFileSync(file('scene'), name);
      await scene();
      writeFileSync(file('scene'), '');
      await eventually(() => client.list('Cluster'));
      console.log(`${name}: nodeyard was killed ${kills.get(name)} times`);
      return steps().flatMap((step) => (step.startsWith(`${name}: `) ? step.slice(name.length + 2) : []));
    },
    saveEarlyStore: () => copyWhileDown('.nodeyard', 'early'),
    /** Takes the Store back to `saveEarlyStore`, or to the kill at which the first member had a record and no VM yet. */
    restoreEarlyStore: () => copyWhileDown('early', '.nodeyard'),
    /** Gives a kubectl that uses what `nodeyard kubeconfig` prints, and the path of that file. */
    async logIn(name: string) {
      const kubeconfig = file('kubeconfig');
      writeFileSync(kubeconfig, await cli('kubeconfig', name));
      const common = ['--kubeconfig', kubeconfig, '--cache-dir', file('cache'), '--request-timeout=10s'];
      return {
        kubeconfig,
        kubectl: async (...words: string[]) => (await run('kubectl', [...common, ...words])).stdout,
      };
    },
    snapshotFolder: file('.nodeyard/snapshots'),
    async close() {
      isClosed = true;
      quorum.close();
      await server.stop('SIGKILL');
      await supervised;
      await sim.close();
      mirror.close();
    },
  };
}

export type Rig = Awaited<ReturnType<typeof openRig>>;
