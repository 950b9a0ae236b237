import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { defaultHosts } from '../../sandbox/proxmox/options.ts';
import { type Burst, burstBoundMs } from './burst-bound.ts';
import { durations, onStage, type Stage, startProxmox, USER_DATA, variation } from './stage.ts';

type Clone = Burst['clone'];

const VMS = 50;
const HOSTS = 3;
const names = Array.from({ length: VMS }, (_, index) => `burst-${index}`);

/** One copy takes all of a storage's bandwidth. So the image is small: 17 copies of 20 s would last six minutes. */
const LOAD = { durations: { ...durations, qmclone: 3000 }, variation, copiesAtFullSpeed: 1 };

function expectSameVms(sim: Awaited<ReturnType<typeof startProxmox>>['sim']) {
  const made = sim.vms().filter(({ running, config }) => running && config.cores === '2' && config.memory === '4096');
  if (made.length !== VMS) throw new Error(`${made.length} VMs of the wanted size run, not ${VMS}`);
}

/** The calls about tasks that the busiest host got in a second. */
function pollsPerSecond({ requests }: Stage['sim']) {
  const polls = requests.filter(({ route }) => route.includes('/tasks'));
  const rates = [...new Set(polls.map(({ params }) => params.node))].map((host) => {
    const times = polls.filter(({ params }) => params.node === host).map(({ at }) => at);
    return ((times.length - 1) * 1000) / (times.at(-1) - times[0]);
  });
  return Math.max(...rates);
}

interface BurstOptions {
  /** Each VM gets user-data, and so an ISO. */
  seeds?: boolean;
  redisUrl?: string;
  config?: object;
  load?: Partial<typeof LOAD>;
}

/** The times until all VMs run and until half of them do, with their lower bounds. */
export function ourBurst(clone: Clone, { seeds, load, ...options }: BurstOptions = {}) {
  const simulator = { ...LOAD, ...load };
  const spec = { resources: { cpu: 2, memory: '4Gi' }, userData: seeds ? USER_DATA : undefined };
  const annotations = { 'nodeyard.dev/clone': clone };
  return onStage({ ...options, simulator, annotations }, async ({ request, lastStart, sim }) => {
    const began = Date.now();
    await Promise.all(names.map((name) => request(name, spec)));
    const [ended, half] = [await lastStart(VMS), await lastStart(VMS / 2)];
    expectSameVms(sim);
    const seeded = sim.vms().filter(({ running, config }) => running && Object.values(config).join().includes(':iso/'));
    if (seeded.length !== (seeds ? VMS : 0)) throw new Error(`${seeded.length} VMs have a seed`);
    const burst = { ...simulator, clone, seeds, vms: VMS, hosts: defaultHosts.map(({ name }) => name) };
    return {
      ms: ended - began,
      boundMs: burstBoundMs(burst),
      halfMs: half - began,
      halfBoundMs: burstBoundMs(burst, VMS / 2),
      pollsPerSecond: pollsPerSecond(sim),
      configPollsPerVm: sim.requests.filter(({ params }) => params.current).length / VMS,
    };
  });
}

/** Ansible is given hosts and VMIDs in advance and the free strategy, and its clock starts at its first call. */
export async function ansibleBurstMs(clone: Clone, forks: number) {
  const { sim, dir, lastStart, close } = await startProxmox(LOAD);
  try {
    const hosts = names.map((name, index) => [
      name,
      { pve: `pve-${(index % HOSTS) + 1}`, source: 9000 + (index % HOSTS), id: 20_000 + index },
    ]);
    const [api_user, api_token_id] = sim.tokenId.split('!');
    const login = { api_host: new URL(sim.url).host, api_user, api_token_id, api_token_secret: sim.tokenSecret };
    const vm = {
      ...login,
      validate_certs: true,
      node: '{{ pve }}',
      name: '{{ inventory_hostname }}',
      vmid: '{{ id }}',
    };
    const steps = [
      { clone: 'ubuntu', vmid: '{{ source }}', newid: '{{ id }}', format: 'unspecified', full: clone === 'full' },
      { update: true, cores: 2, memory: 4096, ipconfig: { ipconfig0: 'ip=dhcp' } },
      { state: 'started' },
    ];
    const tasks = steps.map((step) => ({ 'community.general.proxmox_kvm': { ...vm, timeout: 300, ...step } }));
    const vars = { ansible_connection: 'local', ansible_python_interpreter: '/usr/bin/python3' };
    writeFileSync(join(dir, 'hosts.json'), JSON.stringify({ all: { vars, hosts: Object.fromEntries(hosts) } }));
    writeFileSync(
      join(dir, 'play.json'),
      JSON.stringify([{ hosts: 'all', gather_facts: false, strategy: 'free', tasks }]),
    );
    const env = {
      ...{ PATH: process.env.PATH, HOME: dir, LC_ALL: 'C.UTF-8' },
      ...{ REQUESTS_CA_BUNDLE: join(dir, 'ca.pem'), ANSIBLE_PIPELINING: 'true' },
    };
    await promisify(execFile)('ansible-playbook', ['-i', 'hosts.json', '-f', `${forks}`, 'play.json'], {
      cwd: dir,
      env,
    });
    expectSameVms(sim);
    return (await lastStart(VMS)) - sim.requests[0].at;
  } finally {
    await close();
  }
}
