import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { machineSpec } from '../../../../events/machine.ts';
import { wantedMembers } from '../../../../shared/pool/members.ts';
import { networksEffect } from '../../../../shared/providers/proxmox-effects.ts';
import { nodeIps } from '../../../../workers/bootstrap/join/kubelet.ts';
import { renderSeed } from '../../../../workers/bootstrap/seed.ts';
import { networkObjection, withNetworks } from '../../../../workers/providers/proxmox/networks.ts';
import { planNics } from '../../../../workers/providers/proxmox/placement/nics.ts';
import { parsedPool, vmNamed } from '../../../support/pools.ts';
import { networkOf, nic, readYaml, seedInput } from '../../../support/seed.ts';
import { withCondition } from '../../../support/templates.ts';
import { machineManifest, openYard, showing, type Yard, yardClient } from '../../../support/yard.ts';

const FIRST = { addresses: ['192.0.2.21/24', '2001:db8::21/64'], gateways: ['192.0.2.1'] };
const SECOND = { bridge: 'vmbr1', vlan: 40, mtu: 9000, addresses: ['198.51.100.21/24'] };

test.for([
  [{ networks: [FIRST], address: '192.0.2.9/24' }, /either networks or address/],
  [{ networks: [] }, /at least one network/],
  [{ networks: [{ addresses: [] }] }, /first NIC needs an address/],
  [{ networks: [{ addresses: ['192.0.2.21'] }] }, /with its prefix length/],
  [{ networks: [{ addresses: ['192.0.2.21/24', '192.0.2.22/24'] }] }, /at most one IPv4 and one IPv6 address/],
  [{ networks: [{}, { addresses: ['192.0.2.0/24'] }] }, /net1: 192.0.2.0 is the network/],
  [{ networks: [{ addresses: ['2001:db8::/64'] }] }, /address of its subnet/],
  [{ networks: [{ addresses: ['192.0.2.21/24'], gateways: ['2001:db8::1'] }] }, /needs an address of its family/],
  [{ networks: [FIRST, { addresses: ['2001:DB8:0::21/64'] }] }, /2001:db8::21 is listed twice/],
  [{ networks: [{ ...FIRST, mtu: 1000 }] }, /IPv6 needs an MTU/],
  [{ networks: [{}], classRef: { kind: 'PodNodeClass', name: 'a' } }, /networks is for VMs/],
] as const)('%j is refused', ([fields, message]) => {
  expect(machineSpec.safeParse({ classRef: { name: 'default' }, ...fields }).error?.message).toMatch(message);
});

test("a pool's entry adds its addresses to the template's networks, which can have none of their own", () => {
  const template = { networks: [{ gateways: ['192.0.2.1', '2001:db8::1'] }, { bridge: 'vmbr1', vlan: 40 }] };
  const machines = {
    a: { networks: [{ addresses: ['192.0.2.21/24'] }, { addresses: ['198.51.100.21/24'] }] },
    b: { networks: [{}, { bridge: 'vmbr2' }] },
    c: {},
  };
  expect(wantedMembers(parsedPool('p', { template, machines })).map(({ spec }) => spec.networks)).toEqual([
    [
      { addresses: ['192.0.2.21/24'], gateways: ['192.0.2.1'] },
      { bridge: 'vmbr1', vlan: 40, addresses: ['198.51.100.21/24'] },
    ],
    [{}, { bridge: 'vmbr2' }],
    [{}, { bridge: 'vmbr1', vlan: 40 }],
  ]);
  expect(() => parsedPool('p', { template: { networks: [FIRST] }, replicas: 2 })).toThrow(/same addresses/);
});

describe("a template's NICs", () => {
  const template = {
    net0: 'virtio=02:00:00:00:00:01,bridge=vmbr0,tag=7,firewall=1',
    ipconfig0: 'ip=192.0.2.0/24,gw=192.0.2.1,ip6=auto',
    net1: 'virtio=02:00:00:00:00:02,bridge=vmbr1',
  };
  const planned = (networks) =>
    planNics({
      template: withNetworks(template, networks),
      bridges: [],
      spec: { networks },
      options: { addressRanges: [], addressExclude: [] },
      macOf: () => '02:00:00:00:00:09',
      allocate: () => '192.0.2.100',
    }).map(({ mac, ...intent }) => intent);

  test('lend their pool and gateway only on their own network, and a list of addresses is complete', () => {
    expect(planned([{}])).toEqual([{ name: 'net0', ip: '192.0.2.100/24', gw: '192.0.2.1', ip6: 'auto' }]);
    expect(planned([{ vlan: 8 }])).toEqual([{ name: 'net0', ip: 'dhcp' }]);
    expect(planned([{ addresses: ['192.0.2.21/24'] }, {}, {}, { addresses: [] }])).toEqual([
      { name: 'net0', ip: '192.0.2.21/24', gw: '192.0.2.1' },
      { name: 'net1' },
      { name: 'net2', ip: 'dhcp' },
      { name: 'net3' },
    ]);
  });

  test('keep their VLAN unless the bridge is named, and those past the list are dropped', () => {
    expect(withNetworks(template, [{ mtu: 1400 }]).net0).toBe(`${template.net0},mtu=1400`);
    const named = withNetworks(template, [{ bridge: 'vmbr0' }]);
    expect(named).toEqual({ net0: 'virtio=02:00:00:00:00:01,bridge=vmbr0,firewall=1', ipconfig0: 'ip=dhcp' });
  });
});

test('a VLAN needs a bridge that has a port or is VLAN aware', async () => {
  const objection = (facts) => {
    const region = { bridgesAndVnets: async () => [{ iface: 'vmbr1', type: 'bridge', bridge_ports: '', ...facts }] };
    return networkObjection(region, 'pve-1', {}, [{ bridge: 'vmbr1', vlan: 40 }]);
  };
  expect(await objection({})).toMatch(/no port and is not VLAN aware/);
  expect([await objection({ bridge_ports: 'eno1' }), await objection({ bridge_vlan_aware: '1' })]).toEqual([
    undefined,
    undefined,
  ]);
});

const NICS = [
  { name: 'net0', mac: '', ip: '192.0.2.21/24', gw: '192.0.2.1', ip6: '2001:db8::21/64' },
  { name: 'net1', mac: '', ip: '198.51.100.21/24' },
];

test.for([
  ['in-place', [{ ...FIRST, addresses: ['2001:DB8:0::21/64', '192.0.2.21/24'] }, SECOND]],
  ['reboot', [FIRST, { ...SECOND, vlan: 41 }]],
  ['replace', [FIRST, { ...SECOND, mtu: 1500 }]],
  ['replace', [FIRST, { ...SECOND, addresses: ['198.51.100.22/24'] }]],
  ['replace', [{ ...FIRST, gateways: ['192.0.2.2'] }, SECOND]],
  ['replace', [FIRST]],
] as const)('a change of networks takes %s: %j', ([effect, networks]) => {
  expect(networksEffect(NICS, { networks: [FIRST, SECOND] }, structuredClone(networks))).toBe(effect);
});

test('the first NIC has the default route and gives the Node its addresses', () => {
  const second = nic({ Name: 'eth1', Address4: ['198.51.100.21/24'], Gateway4: '198.51.100.1' });
  const leased = seedInput(
    { networks: [{}, {}, {}] },
    { network: networkOf(nic({ DHCPv4: true }), second, nic({ Name: 'eth2', DHCPv4: true })) },
  );
  const { eth0, eth1, eth2 } = readYaml(renderSeed(leased)['network-config']).network.ethernets;
  expect(eth0['dhcp4-overrides']).toBeUndefined();
  expect(eth1.routes).toEqual([{ to: '0.0.0.0/0', via: '198.51.100.1', metric: 200 }]);
  expect(eth2['dhcp4-overrides']).toEqual({ 'route-metric': 400 });
  expect(nodeIps(leased)).toEqual([]);

  const both = nic({ Address4: ['192.0.2.21/24'], Address6: ['2001:db8::21/64'] });
  const fixed = seedInput({ networks: [FIRST, SECOND] }, { network: networkOf(both, second) });
  expect(nodeIps(fixed)).toEqual(['192.0.2.21', '2001:db8::21']);
});

test('a NIC with fixed addresses asks for no IPv6 router, unless it lacks an IPv6 gateway', () => {
  const v4 = { Address4: ['192.0.2.21/24'] };
  const v6 = { Address6: ['2001:db8::21/64'] };
  const nics = [v4, { ...v6, Gateway6: '2001:db8::1' }, v6, v4, {}].map((each, at) =>
    nic({ ...each, Name: `eth${at}` }),
  );
  const networks = [
    { addresses: v4.Address4 },
    { addresses: ['2001:db8:1::21/64'] },
    { addresses: v6.Address6 },
    {},
    { addresses: [] },
  ];
  const seed = renderSeed(seedInput({ networks }, { network: networkOf(...nics) }));
  const accepted = Object.values(readYaml(seed['network-config']).network.ethernets).map((each) => each['accept-ra']);
  expect(accepted).toEqual([false, false, undefined, undefined, false]);
});

describe('on Proxmox', () => {
  const secret = 'ci-token-ci-token-ci-token-ci-token-ci';
  let yard: Yard;
  beforeAll(async () => {
    const bridges = [
      { name: 'vmbr0', cidr: '192.0.2.0/24', gateway: '192.0.2.1' },
      { name: 'vmbr1', mtu: 9000, vlanAware: true, hosts: ['pve-2'] },
      { name: 'blue', zone: 'lab' },
    ];
    const ci = { secret, scopes: ['request'], classes: ['default'], bridges: ['vmbr1/40'], addresses: ['10.0.0.0/8'] };
    yard = await openYard({ simulator: { bridges }, config: { tokens: { ci } } });
  });
  afterAll(() => yard.close());
  const put = (name, spec, client: Pick<Yard, 'call'> = yard) =>
    client.call('PUT', `/v1/machines/${name}`, machineManifest(name, spec));

  test('a Machine gets its NICs on a host that has the bridges, holds its addresses, and changes VLAN at a reboot', async () => {
    const { status } = await yard.launch('two', { networks: [FIRST, SECOND], agentTimeout: '1m' });
    expect(status.zone).toBe('pve-2');
    expect(status.addresses.map(({ address }) => address)).toEqual(
      expect.arrayContaining(['192.0.2.21', '2001:db8::21', '198.51.100.21']),
    );
    const { config } = vmNamed(yard, 'two');
    expect(config.net1).toMatch(/^virtio=02:.*bridge=vmbr1,mtu=9000,.*tag=40/);
    expect(config.ipconfig0).toBe('ip=192.0.2.21/24,gw=192.0.2.1,ip6=2001:db8::21/64');
    expect(config.ipconfig1).toBe('ip=198.51.100.21/24');
    for (const spec of [{ address: '198.51.100.21/24' }, { networks: [{}, { addresses: ['2001:db8:0::21/64'] }] }]) {
      expect((await put('rival', spec)).status).toBe(409);
    }

    await put('two', { networks: [FIRST, { ...SECOND, vlan: 41 }], agentTimeout: '1m' });
    await yard.until('Machine', 'two', withCondition({ type: 'RebootRequired' }));
    await yard.call('POST', '/v1/machines/two/reboot');
    const rebooted = await yard.ready('Machine', 'two');
    expect(rebooted.status.conditions.map(({ type }) => type)).not.toContain('RebootRequired');
    expect(vmNamed(yard, 'two').config.net1).toBe(config.net1.replace('tag=40', 'tag=41'));
  });

  test('rewriting address as networks changes nothing', async () => {
    await yard.launch('one', { address: '192.0.2.31/24', gateway: '192.0.2.1' });
    const networks = [{ addresses: ['192.0.2.31/24'], gateways: ['192.0.2.1'] }];
    const { status } = await yard.launch('one', { networks });
    expect(status.conditions.filter(({ type }) => /Drifted|RebootRequired/.test(type))).toEqual([]);
  });

  test.for([
    [{ bridge: 'vmbr9' }, /pve-1, pve-3: has no bridge vmbr9 for net1 .*\(it has: blue, vmbr0\)/],
    [{ mtu: 9000 }, /vmbr0 has an MTU of 1500, less than that of net1/],
    [{ bridge: 'blue', vlan: 5 }, /vnet blue is not VLAN aware/],
  ] as const)('%j waits for a host, and says why', async ([network, message]) => {
    await put('waits', { networks: [{}, network] });
    await yard.until('Machine', 'waits', showing({ reason: 'NoHostForNetwork' }, message));
  });

  test('a restricted token needs a grant for each further NIC, VLAN and address', async () => {
    const ci = yardClient(() => yard.service().url, secret);
    const denied = async (...networks) => (await put('ci', { networks }, ci)).body.detail;
    expect(await denied({}, {})).toMatch(/default is not among the granted bridges/);
    expect(await denied({ bridge: 'vmbr1', vlan: 41 })).toMatch(/vmbr1\/41 is not among/);
    expect(await denied({}, SECOND)).toMatch(/198.51.100.21\/24 is not among the granted addresses/);
    expect(await denied({}, { ...SECOND, addresses: ['10.0.0.5/24'] })).toBeUndefined();
  });
});
