import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { MiB, toUnits } from '../../events/quantity.ts';
import { machineManifest } from '../support/yard.ts';
import { staticPod, USER } from './rig.ts';
import { openStockRig, type StockRig } from './stock-rig.ts';

const IDENTITY = 'cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub | cut -d" " -f1,2';
const BOOT_ID = 'cat /proc/sys/kernel/random/boot_id';
/** What a node is like, apart from its own name and numbers. */
const STATE = `name=$(hostname)
{
  cat /etc/hostname /etc/hosts /etc/cloud/cloud.cfg.d/90-nodeyard.cfg /home/*/.ssh/authorized_keys
  cat /var/lib/own-script
  cut -d: -f1,7 /etc/passwd
  grep -v '^#' /etc/sudoers.d/90-cloud-init-users
  grep -v providerID /var/lib/kubelet/config.yaml
  ls /etc/kubernetes/manifests /var/lib/cloud/instance/sem
  sysctl net.ipv4.ip_forward
  systemctl is-enabled kubelet containerd
  systemctl --failed --no-legend
  df -BG --output=size /
  grep -A1 '"errors"' /run/cloud-init/result.json
} | sed "s/$name/NAME/g"`;

describe.each([
  { suite: 'bookworm', subnet: 5 },
  { suite: 'trixie', subnet: 6 },
])('a class that bakes $suite and keeps a standby', ({ suite, subnet }) => {
  let rig: StockRig;
  let cold: { identity: string; state: string; capacity: Record<string, string> };
  beforeAll(async () => {
    rig = await openStockRig(`fast-${suite}`, subnet, suite);
  });
  afterAll(() => rig?.close());

  async function launch(name: string, fields: object = {}) {
    const spec = { ...rig.nodeSpec, staticPods: [staticPod('greeter', 'hello')], ...fields };
    await rig.yard.apply(machineManifest(name, spec));
    await rig.yard.ready('Machine', name);
    const { status } = await rig.yard.until('Machine', name, { status: { staticPods: [{ phase: 'Running' }] } });
    const inGuest = (script: string) => rig.inGuest(status.vmid, script);
    await inGuest(
      'until [ -e /var/lib/cloud/instance/boot-finished -a -e /run/cloud-init/result.json ]; do sleep 1; done',
    );
    const { capacity } = (await rig.node(name)).status;
    return { status, inGuest, identity: await inGuest(IDENTITY), state: await inGuest(STATE), capacity };
  }

  it('makes a bake from which a node joins with no mirror', async () => {
    await rig.bake();
    rig.mirror.close();
    const node = await launch('cold-node', { resources: { disk: '40Gi' } });
    cold = node;
    expect(node.status.bake).toBeDefined();
    expect(await node.inGuest('ls /var/lib/cloud/instances')).toBe(String(node.status.vmid));
    await rig.yard.remove('Machine', 'cold-node');
  });

  it('has a standby that waits with containerd up, and with no user or token', async () => {
    const { status } = await rig.standby();
    expect(await rig.inGuest(status.vmid, 'systemctl is-active containerd kubelet || :')).toBe('active\ninactive');
    expect(await rig.inGuest(status.vmid, 'ls /home; grep -rls bootstrapToken /etc /run /var/lib/cloud || :')).toBe('');
  });

  it('gives the standby a name, an address and a larger disk, and it ends up like a cold node with no reboot', async () => {
    const { vmid } = (await rig.standby()).status;
    const bootId = await rig.inGuest(vmid, BOOT_ID);
    const hot = await launch('hot-node', { ...rig.ownAddress, resources: { disk: '40Gi' } });
    expect(hot.status.vmid).toBe(vmid);
    expect(await hot.inGuest(BOOT_ID)).toBe(bootId);
    expect(hot.state).toBe(cold.state);
    expect(hot.state).toContain('NAME before the join');
    // The kernel keeps a few pages more or less at each boot.
    expect(hot.capacity).toEqual({ ...cold.capacity, memory: expect.any(String) });
    expect(Math.abs(toUnits(hot.capacity.memory) - toUnits(cold.capacity.memory))).toBeLessThan(MiB);
    for (const line of cold.identity.split('\n')) expect(hot.identity).not.toContain(line);

    const [address] = rig.ownAddress.address.split('/');
    expect(await hot.inGuest('ip -4 -o address show eth0 | cut -d" " -f7')).toBe(rig.ownAddress.address);
    expect(await rig.ssh('whoami', address)).toBe(USER);
  });

  it('has a standby whose script has died say so', async () => {
    const { status } = await rig.standby();
    await rig.inGuest(status.vmid, 'systemctl kill --signal KILL nodeyard-standby');
    await expect.poll(() => rig.inGuest(status.vmid, 'hostname')).toBe('nodeyard-failed');
  });

  it('keeps the node that was a standby as it is over a reboot', async () => {
    await rig.yard.apply(rig.classWith({ 'nodeyard.dev/bake': 'true' }));
    await rig.expectToSurviveReboot('hot-node', rig.ownAddress.address.split('/')[0]);
  });

  it('leaves nothing once the Machine and the annotations are gone', async () => {
    await rig.yard.remove('Machine', 'hot-node');
    await rig.yard.apply(rig.classWith({}));
    await expect.poll(() => rig.yard.list('Machine')).toEqual([]);
    expect(rig.yard.sim.vms().map(({ config }) => config.name)).toEqual(['ubuntu-24.04']);
    expect(await rig.yard.violations()).toEqual([]);
  });
});
