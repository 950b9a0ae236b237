import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { V1Node, V1Pod } from '@kubernetes/client-node';
import { expect } from 'vitest';
import type { Guest } from '../../sandbox/proxmox/guest-port.ts';
import { startControlPlane } from '../support/control-plane.ts';
import { openYard } from '../support/yard.ts';
import type { Network } from './network.ts';
import { type QemuOptions, qemuGuests } from './qemu-guests.ts';

const CACHE = process.env.BOOT_IMAGES ?? '';
export const USER = 'operator-1';

/** The kernel, disks and apt mirror of a Debian release. */
export const imagesOf = (suite: string) => join(CACHE, suite);

const run = promisify(execFile);

/** A static pod that prints `word` and waits. */
export const staticPod = (name: string, word: string) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name },
  spec: { containers: [waiting(word)] },
});

export const waiting = (word: string) => ({
  name: 'main',
  image: 'localhost/busybox:1',
  imagePullPolicy: 'Never',
  command: ['sh', '-c', 'trap "exit 0" TERM; echo "$0"; sleep inf & wait', word],
});

export const isReady = expect.arrayContaining([expect.objectContaining({ type: 'Ready', status: 'True' })]);

interface RigOptions {
  /** Names its logs. */
  name: string;
  network: Network;
  disk: QemuOptions['disk'];
  suite?: string;
  config?: Record<string, unknown>;
  /** The templates' own settings. */
  template?: Record<string, string>;
  hosts?: { name: string }[];
}

/**
 * nodeyard, and a simulated Proxmox whose VMs really boot from this disk. There is a real control plane too, unless the
 * disk is the one on which nodeyard makes its own.
 */
export async function openRig({ name, network, disk, suite = 'bookworm', config, template, hosts }: RigOptions) {
  const { gateway, address, cidr } = network;
  const folder = mkdtempSync(join(tmpdir(), 'nodeyard-boot-'));
  const logs = join(CACHE, 'logs', name);
  rmSync(logs, { recursive: true, force: true });
  mkdirSync(logs, { recursive: true });
  const key = join(folder, 'key');
  await run('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-C', 'real boot', '-f', key]);

  const cluster =
    disk === 'cluster'
      ? undefined
      : await startControlPlane({
          address: gateway,
          scheduler: true,
          // An emulated guest on a busy machine may miss a few heartbeats.
          controllerFlags: { 'node-monitor-grace-period': '5m' },
        });
  const boot = qemuGuests({ images: imagesOf(suite), disk, network, folder, logs });
  const guests = new Map<number, Guest>();
  const yard = await openYard({
    buildsClusters: !cluster,
    cluster,
    config: { sweepInterval: '20s', timeouts: { join: '25m' }, ...config },
    simulator: {
      guests: (vm) => guests.set(vm.vmid, boot(vm)).get(vm.vmid),
      ...(hosts && { hosts }),
      bridges: [{ name: 'vmbr0', cidr, gateway }],
      templates: [{ name: 'ubuntu-24.04', config: template }],
    },
  });
  const sshOptions = [
    ...['BatchMode=yes', 'IdentitiesOnly=yes', 'IdentityAgent=none', 'ConnectTimeout=120', 'LogLevel=ERROR'],
    ...['StrictHostKeyChecking=accept-new', `UserKnownHostsFile=${join(folder, 'known-hosts')}`],
  ].flatMap((option) => ['-o', option]);
  const sshArguments = (command: string, to = address) => [
    '-F',
    'none',
    '-i',
    key,
    ...sshOptions,
    `${USER}@${to}`,
    command,
  ];
  const ssh = async (command: string, to = address) => (await run('ssh', sshArguments(command, to))).stdout.trim();
  const node = (name: string) => cluster.client.get<V1Node>(`/api/v1/nodes/${name}`);

  return {
    yard,
    cluster,
    address,
    node,
    /** Has each guest's console, in a file with the name that its VM had at its start. */
    logs,
    /** Runs a script as root through the guest agent, and gives what it printed. */
    async inGuest(vmid: number, script: string) {
      const { exitcode, out, err } = await guests.get(vmid).exec(['sh', '-c', script]);
      if (exitcode !== 0) throw new Error(`${script}: ${out}${err}`);
      return out.trim();
    },
    /** What every VM of the rig has in its spec. */
    vmSpec: {
      cluster: 'test',
      resources: { cpu: 1, memory: '2Gi' },
      address: `${address}/24`,
      gateway,
      ssh: { user: USER, authorizedKeys: [readFileSync(`${key}.pub`, 'utf8')] },
    },
    sshArguments,
    /** Runs a command in the VM, whose host key must stay the same. */
    ssh,
    pod: (name: string, namespace = 'default') =>
      cluster.client.get<V1Pod>(`/api/v1/namespaces/${namespace}/pods/${name}`),
    /** Reboots a Machine, and checks that it comes back as the same Node, at the same address, with the same host key. */
    async expectToSurviveReboot(machine: string, at = address) {
      const before = await node(machine);
      expect((await yard.call('POST', `/v1/machines/${machine}/reboot`)).status).toBe(202);
      await expect
        .poll(async () => (await node(machine)).status.nodeInfo.bootID)
        .not.toBe(before.status.nodeInfo.bootID);
      await yard.ready('Machine', machine);

      const after = await node(machine);
      expect(after).toMatchObject({ metadata: { uid: before.metadata.uid }, status: { conditions: isReady } });
      expect(after.status.addresses).toEqual(before.status.addresses);
      expect(after.spec.unschedulable).toBeUndefined();
      expect(await ssh('sudo cloud-init status --wait', at)).toContain('status: done');
      expect(await ssh('hostname', at)).toBe(machine);
    },
    async close() {
      writeFileSync(join(logs, 'nodeyard.log'), yard.logs.join(''));
      await yard.close();
      await cluster?.stop();
      rmSync(folder, { recursive: true });
    },
  };
}

export type Rig = Awaited<ReturnType<typeof openRig>>;
