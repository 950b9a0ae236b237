import { isUtf8 } from 'node:buffer';
import { isDeepStrictEqual } from 'node:util';
import type { Metadata } from '../../events/metadata.ts';
import type { Manifest, PublicKind } from '../../events/resources.ts';
import { Refusal, refusalOf } from '../refusal.ts';
import type { Row } from '../store/store.ts';
import { clusterRules } from './cluster.ts';
import { withClusters } from './deps.ts';
import { deviceRules } from './device.ts';
import { checkMachine, draftMachine, refuseIfProtected } from './machine.ts';
import { poolRules } from './pool.ts';
import type { KindRules } from './rules.ts';

function decoded(subject: string, data: Record<string, string> = {}): Record<string, string> {
  const entries = Object.entries(data).map(([key, base64]) => {
    const bytes = Buffer.from(base64, 'base64');
    if (isUtf8(bytes)) return [key, bytes.toString()];
    const message = 'this does not decode to UTF-8 text; if it is plain text already, put it under stringData';
    throw refusalOf(subject, [{ path: ['data', key], message }]);
  });
  return Object.fromEntries(entries);
}

/** Values go into the private part. A manifest without any, as every exported one is, keeps what is stored. */
function draftSecret(
  { data, stringData, ...manifest }: Manifest<'Secret'>,
  metadata: Metadata,
  before: Row<'Secret'> | undefined,
): Pick<Row<'Secret'>, 'resource' | 'private'> {
  const subject = `Secret "${metadata.namespace}/${metadata.name}"`;
  const values = data || stringData ? { ...decoded(subject, data), ...stringData } : (before?.private.values ?? {});
  if (before?.resource.immutable && !(manifest.immutable && isDeepStrictEqual(values, before.private.values))) {
    throw new Refusal(409, `${subject} is immutable. Delete it, then apply it again.`);
  }
  return { resource: { ...manifest, metadata, status: { keys: Object.keys(values).sort() } }, private: { values } };
}

const podNodeClassRules: KindRules<'PodNodeClass'> = {
  async check(deps, { resource: { metadata, spec } }, before) {
    const clusters = deps.hostClusters ?? deps.clusters;
    if (clusters.includes(spec.hostCluster) || spec.hostCluster === before?.resource.spec.hostCluster) return;
    const message = `there is no cluster "${spec.hostCluster}" (there are: ${clusters.join(', ') || 'none'})`;
    throw refusalOf(`PodNodeClass "${metadata.name}"`, [{ path: ['spec', 'hostCluster'], message }]);
  },
};

const RULES: { [K in PublicKind]: KindRules<K> } = {
  Machine: { draft: draftMachine, check: checkMachine, checkDeletion: refuseIfProtected },
  MachinePool: poolRules,
  Cluster: clusterRules,
  PodNodeClass: podNodeClassRules,
  Device: deviceRules,
  Secret: { draft: draftSecret, inert: true },
  ProxmoxNodeClass: {},
  ProxmoxTemplate: {},
  ProxmoxUnmanagedTemplate: {},
  NodePool: {},
  NodeClaim: {},
};

/** A kind's rules. Its `check` knows the Clusters as well as the clusters of the configuration. */
export function rulesFor<K extends PublicKind>(kind: K): KindRules<K> {
  const rules = RULES[kind];
  const { check } = rules;
  if (!check) return rules;
  return {
    ...rules,
    check: async (deps, draft, ...rest) => check(await withClusters(deps, draft.resource), draft, ...rest),
  };
}
