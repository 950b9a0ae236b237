import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { simulatedGuests } from '../../../../../sandbox/guest/simulated-guests.ts';
import { type ControlPlane, lacksControlPlane, startControlPlane } from '../../../../support/control-plane.ts';
import { rewrite } from '../../../../support/records.ts';
import { builtClass, builtTemplate, expectValidRequests, withCondition } from '../../../../support/templates.ts';
import { classManifest, openYard, showing, templateManifest, type Yard } from '../../../../support/yard.ts';

const BAKE = { 'nodeyard.dev/bake': 'true' };
const LINKED = { 'nodeyard.dev/clone': 'linked' };
const VM = '/nodes/{node}/qemu/{vmid}';

describe.skipIf(lacksControlPlane())('baked images', { timeout: 120_000 }, () => {
  let cluster: ControlPlane;
  let yard: Yard;
  let version: string;
  /** What a baking guest reports in place of its success. */
  let report: string | undefined;
  let templates = 0;

  beforeAll(async () => {
    cluster = await startControlPlane();
    version = (await cluster.client.get('/version')).gitVersion.match(/\d+\.\d+\.\d+/)[0];
    const boot = simulatedGuests({ cluster: { server: cluster.server, ca: cluster.ca }, bootMs: 0 });
    function guests(vm) {
      const guest = boot(vm);
      return { ...guest, hostName: async () => report ?? guest.hostName() };
    }
    yard = await openYard({ cluster, bare: true, simulator: { guests, securityGroups: ['nodes'] } });
  });
  afterAll(async () => {
    await yard?.close();
    await cluster?.stop();
  });

  // So every test is also one of removal.
  afterEach(async () => {
    report = undefined;
    yard.sim.clearFaults();
    const own = (await yard.list('Machine')).filter(({ metadata }) => !metadata.owner);
    await Promise.all(own.map(({ metadata }) => yard.remove('Machine', metadata.name)));
    if (await yard.get('ProxmoxNodeClass', 'default')) await yard.remove('ProxmoxNodeClass', 'default');
    await expect.poll(() => yard.list('Machine')).toEqual([]);
    expect(await yard.violations()).toEqual([]);
  });

  /** A new template on each of `hosts`. It gives a function that applies the class `default` on it. */
  async function classOn(hosts: string[], options = {}) {
    const name = `image-${++templates}`;
    const vmids = hosts.map((host) => yard.sim.addVm({ name, host, template: true, ...options }).vmid);
    await yard.apply(templateManifest(name));
    const instanceTemplateRef = { kind: 'ProxmoxUnmanagedTemplate', name };
    const apply = (annotations, spec = {}) =>
      yard.apply(classManifest('default', { instanceTemplateRef, ...spec }, annotations));
    return Object.assign(apply, { vmids, template: name });
  }

  const bakes = async () =>
    (await yard.list('Machine')).filter(({ metadata }) => metadata.labels?.['nodeyard.dev/bake']);
  const classShows = (reason: string, message = /(?:)/) =>
    yard.until(
      'ProxmoxNodeClass',
      'default',
      withCondition({ type: 'Baked', reason, message: expect.stringMatching(message) }),
    );
  /** The condition shows a failure only until the next try. */
  async function classHasShown(message: RegExp) {
    const history = async () => (await yard.call('GET', '/v1/history?object=ProxmoxNodeClass/default')).body.items;
    await expect.poll(history).toContainEqual(expect.objectContaining({ message: expect.stringMatching(message) }));
  }
  async function bakesIn(...phases: string[]) {
    await expect.poll(async () => (await bakes()).map(({ status }) => status.phase)).toEqual(phases);
    return bakes();
  }
  const join = (name: string, spec = {}) => yard.launch(name, { cluster: 'test', ...spec });
  const drifted = async () =>
    (await yard.list('Machine')).flatMap(({ metadata, status }) =>
      status.conditions?.some(({ type }) => type === 'Drifted') ? metadata.name : [],
    );
  /** A config without what each VM has of its own. */
  const inherited = (vmid: number) =>
    JSON.stringify(
      Object.entries(yard.sim.vm(vmid).config)
        .filter(([key]) => !['name', 'description', 'smbios1', 'vmgenid', 'scsi0', 'tags'].includes(key))
        .sort(),
    )
      .replace(/(?:[0-9A-F]{2}:){5}[0-9A-F]{2}/g, 'MAC')
      .replace(/(vm|base)-\d+-/g, '$1-')
      .replace(/disk-\d/g, 'disk');

  test('each host bakes its copy, Machines of that version launch from it, and nothing drifts', async () => {
    const config = { ipconfig0: 'ip=192.0.2.0/24,gw=192.0.2.1', onboot: 1, agent: undefined, cores: 1 };
    const apply = await classOn(['pve-1', 'pve-2'], { config, tags: ['base'] });
    const spec = { tags: ['k8s'], securityGroups: [{ name: 'nodes' }] };
    await apply({}, spec);
    const stock = await join('stock', { zone: 'pve-1' });
    report = 'nodeyard-baking-install';
    await apply(BAKE, spec);
    const [baking] = await bakesIn('Baking', 'Baking');
    const [, address] = /ip=([^,]+)/.exec(yard.sim.vm(baking.status.vmid).config.ipconfig0);
    report = undefined;
    await classShows('Baked', new RegExp(`Kubernetes ${version} for pve-1 is template`));
    const all = await bakesIn('Baked', 'Baked');
    const here = all.find(({ status }) => status.zone === 'pve-1');
    const template = yard.sim.vm(here.status.vmid);
    expect(template).toMatchObject({ template: true, running: false, firewall: { rules: [] } });
    expect([inherited(template.vmid), template.config.tags]).toEqual([inherited(apply.vmids[0]), undefined]);
    expect(yard.isos()).toEqual([]);

    // The bakes have given their addresses and their room back.
    const fast = await join('fast', { zone: 'pve-1', address, gateway: '192.0.2.1' });
    expect(fast.status).toMatchObject({ bake: here.metadata.name, imageID: stock.status.imageID });
    expect(yard.sim.vm(fast.status.vmid).bakedFrom).toBe(template.ranAs);
    await yard.sweep();
    const machinesOnHosts = async () => (await yard.call('GET', '/v1/hosts')).body.items.map((host) => host.machines);
    await expect.poll(machinesOnHosts).toEqual([2, 0, 0]);
    expect((await yard.call('GET', '/metrics')).body).toContain(
      'nodeyard_class_bakes{class="default",state="Baked"} 1',
    );
    const history = (await yard.call('GET', '/v1/history?object=ProxmoxNodeClass/default')).body.items;
    expect(history.filter(({ type }) => type === 'Bake').map(({ message }) => message.split(':')[0])).toEqual(
      expect.arrayContaining(['Baking', 'Baked']),
    );
    expect((await yard.call('POST', `/v1/machines/${here.metadata.name}/reboot`)).body.detail).toMatch(/is a bake/);
    expect(await drifted()).toEqual([]);

    await apply({}, spec);
    await bakesIn();
    await yard.ready('ProxmoxNodeClass', 'default');
    expect([yard.sim.vm(template.vmid), await drifted()]).toEqual([undefined, []]);
    expect((await yard.get('Machine', 'fast')).status).toMatchObject({ phase: 'Ready', vmid: fast.status.vmid });
  });

  test('a Machine that wants anything else launches from the stock image, and a new version is baked', async () => {
    await (await classOn(['pve-1']))(BAKE);
    await bakesIn('Baked');
    report = 'nodeyard-baking-install';
    const older = version.replace(/\d+\.\d+$/, (rest) => `${Number.parseInt(rest, 10) - 1}.1`);
    const others = await Promise.all([
      join('older', { kubernetesVersion: older }),
      join('k3s', { join: 'k3s' }),
      join('small', { resources: { disk: '5Gi' } }),
      yard.launch('alone'),
    ]);
    expect(others.map(({ status }) => yard.sim.vm(status.vmid).bakedFrom)).toEqual(Array(4).fill(undefined));
    await classShows('Baking', /Nodes of k3s .* launch from the stock image, as only kubeadm is baked/);
    report = undefined;
    await bakesIn('Baked', 'Baked');
    const { status } = await join('older-2', { kubernetesVersion: older });
    expect(status).toMatchObject({ bake: expect.any(String), kubernetesVersion: expect.stringContaining(older) });

    await Promise.all(['older', 'older-2'].map((name) => yard.remove('Machine', name)));
    const [kept] = await bakesIn('Baked');
    expect(kept.metadata.labels['nodeyard.dev/bake']).toBe(version);
  });

  test('a bake stays while it is wanted, and the four newest while their cluster is silent', async () => {
    // On a busy machine a real answer may be late, which counts as silence too.
    const joined = yard.service().worker.clusters.get('test');
    const details = await joined.joinDetails();
    const answers = vi.spyOn(joined, 'joinDetails').mockResolvedValue(details);
    onTestFinished(() => answers.mockRestore());
    await (await classOn(['pve-1']))(BAKE);
    await bakesIn('Baked');
    const versions = [1, 2, 3, 4, 5].map((patch) =>
      version.replace(/\d+\.\d+$/, (rest) => `${Number.parseInt(rest, 10) - 1}.${patch}`),
    );
    const baked = async () => (await bakes()).map(({ metadata }) => metadata.labels['nodeyard.dev/bake']).sort();
    for (const [index, kubernetesVersion] of versions.entries()) {
      await join(`v${index}`, { kubernetesVersion });
      await classShows('Baked', new RegExp(`${kubernetesVersion} for pve-1 is template`));
    }
    expect(await baked()).toEqual(expect.arrayContaining(versions));
    await classShows('Baked', /^(?!.*stock image)/);

    answers.mockRejectedValue(new Error('no answer'));
    await expect.poll(() => yard.sweep().then(baked)).toEqual([...versions.slice(2), version].sort());
    await classShows('Waiting', /cannot be asked/);
    answers.mockRestore();
  });

  test('a bake stays while its cluster is silent, although no Machine of the class joins that', async () => {
    await (await classOn(['pve-1']))(BAKE);
    const [{ metadata }] = await bakesIn('Baked');
    await yard.launch('loner');
    await classShows('NothingToBake');
    const silence = vi
      .spyOn(yard.service().worker.clusters.get('test'), 'joinDetails')
      .mockRejectedValue(new Error('no answer'));
    onTestFinished(() => silence.mockRestore());
    await expect.poll(() => yard.sweep().then(() => silence.mock.calls.length)).toBeGreaterThan(3);
    silence.mockRestore();
    expect((await bakes()).map((bake) => bake.metadata)).toEqual([metadata]);
  });

  test('one bake on shared storage serves every host, and outlasts its class for a linked clone', async () => {
    await (await classOn(['pve-1'], { storage: 'ceph' }))({ ...BAKE, ...LINKED });
    const [{ metadata, status }] = await bakesIn('Baked');
    expect(yard.sim.vm(status.vmid).config.scsi0).toMatch(new RegExp(`^ceph:base-${status.vmid}-disk-0,`));
    const zone = status.zone === 'pve-3' ? 'pve-2' : 'pve-3';
    const linked = await join('linked', { zone });
    expect(yard.sim.vm(linked.status.vmid)).toMatchObject({
      host: zone,
      config: { scsi0: expect.stringContaining(`base-${status.vmid}-`) },
    });
    expect(await drifted()).toEqual([]);

    await yard.remove('ProxmoxNodeClass', 'default');
    await yard.until('Machine', metadata.name, showing({ reason: 'Retiring' }, /"linked" is a linked clone/));
    expect(yard.sim.vm(status.vmid).template).toBe(true);
  });

  test('a linked clone that was kept holds its bake but not the class, and is imported with another template', async () => {
    await (await classOn(['pve-1'], { storage: 'ceph' }))({ ...BAKE, ...LINKED });
    const [{ metadata }] = await bakesIn('Baked');
    const { status } = await join('kept');
    await yard.remove('Machine', 'kept', '?keepInstance=true');
    const { stdout } = await yard.cli(['import', '--name', 'kept']);
    expect([stdout.includes('templateName'), stdout.includes(metadata.name)]).toEqual([true, false]);
    await yard.remove('ProxmoxNodeClass', 'default');
    await yard.until('Machine', metadata.name, showing({ reason: 'Retiring' }, /the linked clone ceph:/));
    await yard.sim.removeVm(status.vmid);
    await cluster.client.delete('/api/v1/nodes/kept');
  });

  test('a class waits for a bake whose last linked clone has just gone', async () => {
    const apply = await classOn(['pve-1']);
    await apply({ ...BAKE, ...LINKED });
    const [{ metadata, status }] = await bakesIn('Baked');
    await join('linked');
    await apply(LINKED);
    await yard.until('Machine', metadata.name, showing({ reason: 'Retiring' }));
    await yard.remove('Machine', 'linked');
    await yard.remove('ProxmoxNodeClass', 'default');
    expect([yard.sim.vm(status.vmid), await yard.list('Machine')]).toEqual([undefined, []]);
  });

  test('a class waits for a bake that only its own warm VM has held', async () => {
    await (await classOn(['pve-1']))({ ...BAKE, ...LINKED, 'nodeyard.dev/warm': '1' });
    const [{ metadata, status }] = await bakesIn('Baked');
    const statuses = async () => (await yard.list('Machine')).map((machine) => machine.status);
    await expect.poll(statuses).toMatchObject([{ phase: 'Baked' }, { phase: 'Warm', bake: metadata.name }]);
    const destroy = yard.sim.holdTask('qmdestroy');
    const removal = yard.remove('ProxmoxNodeClass', 'default');
    await yard.until('Machine', metadata.name, showing({ reason: 'Retiring' }, /-warm-/));
    destroy.release();
    await removal;
    expect([yard.sim.vm(status.vmid), await yard.list('Machine')]).toEqual([undefined, []]);
  });

  test('a class that is deleted by force goes with its bake, although its host is away', async () => {
    await (await classOn(['pve-1']))(BAKE);
    const [{ status }] = await bakesIn('Baked');
    yard.sim.setHostOnline('pve-1', false);
    await yard
      .remove('ProxmoxNodeClass', 'default', '?force=true')
      .finally(() => yard.sim.setHostOnline('pve-1', true));
    expect(await yard.list('Machine')).toEqual([]);
    await expect.poll(() => yard.sim.vm(status.vmid)).toBeUndefined();
  });

  test('a class that changes in the middle of its run begins no bake that it never wanted', async () => {
    const apply = await classOn(['pve-1']);
    await apply({ ...BAKE, 'nodeyard.dev/join': 'k3s' });
    await classShows('NothingToBake');
    const { store } = yard.service().deps;
    const writes = vi.spyOn(store, 'put');
    onTestFinished(() => writes.mockRestore());
    const view = store.view.bind(store);
    // Of what runs here, only the search for wanted software looks at NodePools.
    const views = vi.spyOn(store, 'view').mockImplementation(async (kind) => {
      if (kind === 'NodePool') {
        views.mockRestore();
        await apply({});
      }
      return view(kind);
    });
    await yard.sweep();
    await yard.until('ProxmoxNodeClass', 'default', { status: { observedGeneration: 2 } });
    expect(writes.mock.calls.filter(([row]) => row.private.bake)).toEqual([]);
  });

  test('a backup of the template costs no bake, and one of the bake holds up no launch', async () => {
    report = 'nodeyard-baking-install';
    const apply = await classOn(['pve-1']);
    await apply(BAKE);
    const [{ metadata, status }] = await bakesIn('Baking');
    yard.sim.updateVm(apply.vmids[0], { lock: 'backup' });
    report = undefined;
    await classShows('Baked');
    expect((await join('during')).status.bake).toBe(metadata.name);
    yard.sim.updateVm(apply.vmids[0], { lock: undefined });

    yard.sim.updateVm(status.vmid, { lock: 'backup' });
    expect((await join('stock')).status.bake).toBeUndefined();
    yard.sim.updateVm(status.vmid, { lock: undefined });
    expect(await bakes()).toMatchObject([{ metadata: { name: metadata.name }, status: { phase: 'Baked' } }]);
  });

  test('a bake that cannot shed the tag by which its base is selected becomes no template', async () => {
    const apply = await classOn(['pve-1'], { tags: ['golden'] });
    await yard.apply(templateManifest(apply.template, { tags: ['golden'] }));
    yard.sim.failRequest(
      ({ params: { tags = 'golden', delete: deleted = '' } }) => !tags.includes('golden') || deleted.includes('tags'),
      { status: 403, message: "Permission check failed (/, Sys.Modify for modifying tag 'golden')", times: 99 },
    );
    const before = yard.sim.changes.length;
    await apply(BAKE);
    await classHasShown(/^BakeFailed.*would select it, since .* these tags: golden/);
    expect(yard.sim.changes.slice(before).filter(({ action }) => action === 'template')).toEqual([]);
  });

  test('a bake that was dropped by force is a stray until its linked clone has gone', async () => {
    const apply = await classOn(['pve-1']);
    await apply({ ...BAKE, ...LINKED });
    const [{ metadata, status }] = await bakesIn('Baked');
    await join('linked');
    await apply(LINKED);
    await yard.remove('Machine', metadata.name, '?force=true');
    const strays = async () => (await yard.call('GET', '/v1/strays')).body.items.map(({ description }) => description);
    await expect.poll(strays).toEqual([expect.stringContaining(`baked template ${status.vmid}`)]);
    await yard.remove('Machine', 'linked');
    await expect.poll(() => yard.sim.vm(status.vmid)).toBeUndefined();
  });

  test('an edited template is baked again without drift, and a new one drifts what came from the old bake', async () => {
    const apply = await classOn(['pve-1'], { vmid: 8000 });
    await apply(BAKE);
    const [first] = await bakesIn('Baked');
    await join('node');
    yard.sim.updateVm(8000, { cpu: 'x86-64-v3' });
    await yard.gone('Machine', first.metadata.name);
    const [second] = await bakesIn('Baked');
    expect([yard.sim.vm(second.status.vmid).config.cpu, await drifted()]).toEqual(['x86-64-v3', []]);

    yard.sim.addVm({ name: apply.template, host: 'pve-1', vmid: 7999, template: true });
    await expect.poll(drifted).toEqual(['node']);
    await yard.gone('Machine', second.metadata.name);
    const [third] = await bakesIn('Baked');
    expect(yard.sim.vm(third.status.vmid).config.description).toContain('from template 7999');
  });

  test("a ProxmoxTemplate's builds are baked, and its rebuild is held up by no clone of a bake", async () => {
    await yard.apply(builtTemplate(), builtClass({}, { ...BAKE, ...LINKED }));
    await bakesIn('Baked', 'Baked', 'Baked');
    const { status } = await join('node');
    const { zones } = (await yard.get('ProxmoxTemplate', 'noble')).status;
    await yard.apply(builtTemplate({ sourceImage: { url: 'https://images.example.com/noble-2.img' } }));
    await expect.poll(drifted).toEqual(['node']);
    await yard.until('Machine', status.bake, showing({ reason: 'Retiring' }));
    await expect.poll(() => zones.flatMap((zone) => yard.sim.vm(Number(zone.split('/')[2])) ?? [])).toEqual([]);
    await bakesIn('Baked', 'Baked', 'Baked', 'Baked');
    expect([undefined, status.bake]).not.toContain((await join('next')).status.bake);
    expectValidRequests(yard);
    await yard.remove('ProxmoxNodeClass', 'default');
    await yard.remove('ProxmoxTemplate', 'noble');
  });

  test('warm VMs come from the bake, and only a Machine that wants it takes one', async () => {
    const apply = await classOn(['pve-1']);
    const warm = async () => (await yard.list('Machine')).filter(({ status }) => status.phase === 'Warm');
    const sources = async () => (await warm()).map(({ status }) => status.bake);
    await apply({ 'nodeyard.dev/warm': '1' });
    await join('first');
    await expect.poll(sources).toEqual([undefined]);
    await apply({ ...BAKE, 'nodeyard.dev/warm': '1' });
    const [{ metadata }] = await bakesIn('Baked');
    await expect.poll(sources).toEqual([metadata.name]);
    const [{ status }] = await warm();
    expect((await yard.launch('alone')).status.vmid).not.toBe(status.vmid);
    expect((await join('second')).status).toMatchObject({ vmid: status.vmid, bake: metadata.name });
  });

  test('a warm VM that could not be cloned from the bake stays, also while the bake is dated in the future', async () => {
    const apply = await classOn(['pve-1']);
    await apply(BAKE);
    const [{ metadata, status }] = await bakesIn('Baked');
    await rewrite(yard, metadata.name, ({ resource }) => {
      resource.status.timeline.at(-1).at = new Date(Date.now() + 3_600_000).toISOString();
    });
    const refusal = { status: 403, message: 'Permission check failed', times: Number.POSITIVE_INFINITY };
    yard.sim.failRequest(new RegExp(`POST .*/qemu/${status.vmid}/clone`), refusal);
    await apply({ ...BAKE, 'nodeyard.dev/warm': '1' });
    const warm = async () => (await yard.list('Machine')).filter((machine) => machine.status.phase === 'Warm');
    await expect.poll(warm).toHaveLength(1);
    const [stock] = await warm();
    expect(stock.status.bake).toBeUndefined();
    await apply({ ...BAKE, 'nodeyard.dev/warm': '2' });
    await expect.poll(warm).toHaveLength(2);
    expect((await warm()).map((machine) => machine.metadata)).toContainEqual(stock.metadata);
  });

  test('a failed bake shows its cause and is tried ever more rarely, while launches go on', async () => {
    report = 'nodeyard-failed-install-dns';
    await (await classOn(['pve-1']))(BAKE);
    await classShows('BakeFailed', /failed while installing containerd.*A name did not resolve.*next try is at/);
    const [first] = await bakes();
    expect((await yard.call('GET', `/v1/machines/${first.metadata.name}/logs`)).body.logs).toHaveLength(1);
    expect((await join('node')).status.bake).toBeUndefined();
    await yard.gone('Machine', first.metadata.name);
    report = undefined;
    await classShows('Baked');
    const events = (await yard.call('GET', '/v1/history?object=ProxmoxNodeClass/default')).body.items;
    const failedAt = Date.parse(first.status.timeline.at(-1).at);
    const [next] = await bakesIn('Baked');
    expect(Date.parse(next.metadata.creationTimestamp) - failedAt).toBeGreaterThanOrEqual(12 * 200);
    expect(events.some(({ message }) => message.includes('A name did not resolve'))).toBe(true);
  });

  test('a guest that is shut down half-way, or whose conversion is killed, is never a bake', async () => {
    report = 'nodeyard-baking-images';
    await (await classOn(['pve-1']))(BAKE);
    const [{ metadata, status }] = await bakesIn('Baking');
    await yard.until('Machine', metadata.name, showing({ phase: 'Baking' }, /pulling images/));
    await yard.sim.setVmRunning(status.vmid, false);
    await classHasShown(/^BakeFailed.*stopped before it was done/);
    expect(yard.sim.changes.filter(({ action, vmid }) => action === 'template' && vmid === status.vmid)).toEqual([]);

    report = undefined;
    yard.sim.killTask('qmtemplate');
    await classHasShown(/^BakeFailed.*unexpected status/);
  });

  test('a launch whose bake has vanished, or may not be cloned, goes on from the stock image', async () => {
    await (await classOn(['pve-1']))(BAKE);
    const [{ metadata, status }] = await bakesIn('Baked');
    const refusal = { status: 403, message: 'Permission check failed', times: Number.POSITIVE_INFINITY };
    const denied = yard.sim.failRequest(new RegExp(`POST .*/qemu/${status.vmid}/clone`), refusal);
    expect((await join('denied')).status.bake).toBeUndefined();
    expect(denied.hits).toBeGreaterThan(0);

    report = 'nodeyard-baking-install';
    await yard.sim.removeVm(status.vmid);
    const foreign = yard.sim.addVm({ vmid: status.vmid, host: 'pve-1', name: 'other', template: true });
    const hits = denied.hits;
    expect([(await join('late')).status.bake, denied.hits]).toEqual([undefined, hits]);
    report = undefined;
    await yard.gone('Machine', metadata.name);
    await bakesIn('Baked');
    expect(yard.sim.vm(status.vmid)).toEqual(foreign);
  });

  test('a cordoned host bakes after its uncordon, and a drain gives up only a bake that is not done', async () => {
    const host = (verb: string) => yard.call('POST', `/v1/hosts/${yard.sim.region}/pve-1/${verb}`);
    report = 'nodeyard-baking-install';
    await (await classOn(['pve-1']))(BAKE);
    await bakesIn('Baking');
    await host('drain');
    await classShows('HostsCordoned');
    await bakesIn();
    report = undefined;
    await host('uncordon');
    const [{ metadata }] = await bakesIn('Baked');
    const drained = await yard.cli(['host', 'drain', `${yard.sim.region}/pve-1`, '--wait']);
    await host('uncordon');
    expect([drained.code, (await yard.get('Machine', metadata.name)).status.phase]).toEqual([0, 'Baked']);
  });

  test('makes one whole bake although each reply of its last steps is lost', async () => {
    const apply = await classOn(['pve-1'], { config: { tpmstate0: 'local-lvm:1,version=v2.0' } });
    report = 'nodeyard-baking-install';
    await apply(BAKE);
    const [{ metadata, status }] = await bakesIn('Baking');
    const usedTpm = yard.sim.vm(status.vmid).config.tpmstate0;
    const seen = new Set();
    yard.sim.loseReply(
      ({ method, path, params: { digest, ...params } }) =>
        method !== 'GET' && seen.size < seen.add(JSON.stringify([method, path, params])).size,
      { times: Number.POSITIVE_INFINITY },
    );
    report = undefined;
    await yard.until('Machine', metadata.name, { status: { phase: 'Baked', vmid: status.vmid } });
    expect(seen.size).toBeGreaterThanOrEqual(5);
    expect(inherited(status.vmid)).toBe(inherited(apply.vmids[0]));
    // The keys that its TPM made at the start are gone.
    const freed = yard.sim.changes.filter(({ action }) => action === 'destroy').map(({ volid }) => volid);
    expect(freed).toContain(usedTpm.split(',')[0]);
    expect([yard.isos(), yard.sim.volumes().filter(({ vmid }) => vmid === status.vmid).length]).toEqual([[], 3]);
  });

  test('makes one whole bake although nodeyard restarts in the middle of each of its tasks', async () => {
    const apply = await classOn(['pve-1']);
    const holds = ['qmclone', 'qmstart', 'qmshutdown', 'qmtemplate'].map((type) => yard.sim.holdTask(type));
    await apply(BAKE);
    for (const hold of holds) {
      await hold.reached;
      await yard.restart();
      hold.release();
    }
    const [{ status }] = await bakesIn('Baked');
    const stages = status.timeline.map(({ stage }) => stage);
    expect(stages).toEqual(['queue', 'clone', 'seed', 'boot', 'bake', 'baked']);
    expect(inherited(status.vmid)).toBe(inherited(apply.vmids[0]));
  });

  test('names the privilege without which it cannot hear the guest', async () => {
    const refusal = { status: 403, message: 'Permission check failed', times: Number.POSITIVE_INFINITY };
    yard.sim.failRequest(`GET ${VM}/agent/get-host-name`, refusal);
    await (await classOn(['pve-1']))(BAKE);
    await classShows('BakeFailed', /Grant VM.GuestAgent.Audit/);
  });
});
