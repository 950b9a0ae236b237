import { type CloudEvent, cloudEvent, eventTypes, type MachineAction } from '../../events/cloud-events.ts';
import type { Manifest, PublicKind } from '../../events/resources.ts';
import type { RolloutAction, RolloutKind } from '../../events/rollout.ts';
import { closest, isMapping, parseInput } from '../input/parse-input.ts';
import { refusalOf } from '../refusal.ts';
import { recordName } from '../store/records.ts';
import type { Move } from './move.ts';
import { parseManifest, parseManifestAs } from './parse-manifest.ts';
import { type ClaimIntent, claimIntent } from './vcluster-intent.ts';

/** What a request asks for, whether it came as an event or by a REST route. A Secret's `name` has its namespace. */
export type Intent =
  | { verb: 'apply'; manifest: Manifest; createOnly?: boolean; hasRandomName?: boolean | undefined }
  | { verb: 'delete'; kind: PublicKind; name: string; uid?: string; force?: boolean; keepInstance?: boolean }
  | { verb: 'act'; name: string; uid?: string; action: MachineAction; now?: boolean }
  | { verb: 'rollout'; kind: RolloutKind; name: string; action: RolloutAction }
  | ({ verb: 'move' } & Move)
  | ClaimIntent
  | { verb: 'hint'; about: 'Node' | 'NodeClaim'; cluster: string; name: string }
  | { verb: 'sweep' };

/** Checks a CloudEvent in its JSON form, or throws a `Refusal`. A manifest in it is left to `intentOf`. */
export function parseEvent(input: unknown): CloudEvent {
  const type = isMapping(input) ? input.type : undefined;
  if (isMapping(input) && !eventTypes.some((known) => known === type)) {
    const meant = typeof type === 'string' ? closest(type, eventTypes) : undefined;
    const message = meant ? `unknown type; did you mean "${meant}"?` : `must be one of ${eventTypes.join(', ')}`;
    throw refusalOf('event', [{ path: ['type'], message }]);
  }
  return parseInput(cloudEvent, input, 'event');
}

/** The name for a Machine that was asked for without one: its `generateName`, and the end of its uid. */
export function generatedName(request: unknown, uid: string): string {
  const prefix = isMapping(request) && isMapping(request.metadata) ? request.metadata.generateName : undefined;
  return `${typeof prefix === 'string' ? prefix : 'machine-'}${uid.slice(-12)}`;
}

/** What an event asks for. Throws a `Refusal` if it carries a faulty manifest. */
export function intentOf(event: CloudEvent): Intent {
  switch (event.type) {
    case 'dev.nodeyard.machine.request':
      return { verb: 'apply', manifest: parseManifestAs('Machine', event.data) };
    case 'dev.nodeyard.resource.apply':
      return { verb: 'apply', manifest: parseManifest(event.data) };
    case 'dev.nodeyard.machine.release':
      return { verb: 'delete', kind: 'Machine', ...event.data };
    case 'dev.nodeyard.resource.delete': {
      const { kind, name, namespace, ...options } = event.data;
      return { verb: 'delete', kind, name: recordName({ kind, metadata: { name, namespace } }), ...options };
    }
    case 'dev.nodeyard.machine.action':
      return { verb: 'act', ...event.data };
    case 'dev.nodeyard.vcluster.claim':
      return claimIntent(event.data);
    case 'dev.nodeyard.vcluster.release':
      return { verb: 'release', claim: { ...event.data, uid: event.data.uid || undefined } };
    case 'dev.nodeyard.node.changed':
      return { verb: 'hint', about: 'Node', ...event.data };
    case 'dev.nodeyard.nodeclaim.changed':
      return { verb: 'hint', about: 'NodeClaim', ...event.data };
    case 'dev.nodeyard.sweep':
      return { verb: 'sweep' };
  }
}
