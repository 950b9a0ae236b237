import type { LaunchLogs } from '../../events/launch-logs.ts';
import { commit, timestamp } from '../../shared/commit.ts';
import { historyName } from '../../shared/history/write.ts';
import { messageOf } from '../../shared/logger.ts';
import { keyOf } from '../../shared/store/records.ts';
import { JOIN_METHODS, joinMismatch, methodOf } from '../bootstrap/join/methods.ts';
import { harmless, redact } from '../bootstrap/redaction.ts';
import { type TokenUse, tokenUse } from '../kubernetes/bootstrap-token.ts';
import type { ClusterFacts } from '../kubernetes/discovery.ts';
import type { GuestReport } from '../providers/provider.ts';
import { endsRun } from '../runner.ts';
import { bakeCauseOf, causeOf, type Evidence, progressOf, SILENT_AGENT } from './diagnosis.ts';
import { isOurNode } from './node.ts';
import type { MachineRun } from './run.ts';
import { joinOfLaunch } from './seed.ts';

/**
 * Finds out why a node did not join, while its instance is still there. It adds that to the failure's message, and
 * saves the guest's logs. What cannot be read in time is left out, so that the removal never waits for it.
 */
export async function examineFailedJoin(run: MachineRun): Promise<void> {
  const { failure, launch } = run.state;
  const isIntact = launch?.startedAt && !launch.removal && !launch.disruption?.stoppedAt;
  if (failure?.reason !== 'JoinTimeout' || failure.isExamined || !isIntact || run.status.phase === 'Failed') return;

  const facts = await run.cluster?.joinDetails().catch(() => undefined);
  const endpoint = launch.tokenSecret ? facts?.endpoint : undefined;
  const [guest, token] = await Promise.all([askGuest(run, endpoint), askCluster(run, facts).catch(() => undefined)]);
  const secrets = [launch.tokenSecret ?? '', ...(launch.seedSecrets ?? [])];
  const evidence = { guest, token, endpoint, secrets };
  const progress = progressOf(evidence);
  const logs = (['cloud-init', 'kubelet'] as const).flatMap((name) => {
    const text = name === 'kubelet' ? guest?.kubeletLog : guest?.cloudInitLog;
    return text?.trim() ? [{ name, text: redact(text, secrets) }] : [];
  });

  const cause = [failure.message, explain(run, evidence, facts)].filter(Boolean).join(' ');
  const message = [
    cause,
    `How far it got: ${progress.map(({ detail }) => detail).join(', ')}.`,
    logs.length > 0 ? `See "nodeyard logs ${run.machine.metadata.name}".` : guest?.missing,
    logs.length === 0 && !cause.includes(LOG_FILE) && `To learn more, ${lookInside(run)}.`,
  ];
  await saveLogs(run, { message: cause, progress, logs, missing: guest?.missing });
  await run.save(({ state }) => {
    state.failure = { ...failure, message: message.filter(Boolean).join(' '), isExamined: true };
  });
}

/** Adds what the guest of a failed bake shows to the `failure`, and saves its log. */
export async function examineFailedBake(run: MachineRun, failure: string): Promise<string> {
  const guest = await askGuest(run, undefined);
  const evidence = { guest, secrets: run.launch.seedSecrets ?? [] };
  const log = guest?.cloudInitLog?.trim() && redact(guest.cloudInitLog, evidence.secrets);
  const message = [failure, bakeCauseOf(evidence)].filter(Boolean).join(' ');
  const progress = progressOf(evidence).filter(({ step }) => step !== 'token' && step !== 'node');
  const missing = log ? undefined : guest?.missing;
  await saveLogs(run, { message, progress, logs: log ? [{ name: 'cloud-init', text: log }] : [], missing });
  return [message, log ? `See "nodeyard logs ${run.machine.metadata.name}".` : missing].filter(Boolean).join(' ');
}

async function askGuest(run: MachineRun, endpoint: string | undefined): Promise<GuestReport | undefined> {
  const { tokenSecret, userDataHash, secretsHash, seedSecrets } = run.launch;
  const hadSecrets = Boolean(tokenSecret ?? userDataHash ?? secretsHash);
  // Somebody else seeded an adopted instance, and an earlier release kept no list of a seed's secrets.
  const areSecretsKnown = !run.instance.isAdopted && (seedSecrets !== undefined || !hadSecrets);
  try {
    const report = await run.provider.examine?.(run, { endpoint, readsLogs: areSecretsKnown });
    if (!report) return undefined;
    const { cloudInitLog, kubeletLog, missing } = report;
    return {
      ...report,
      cloudInitLog: cloudInitLog && harmless(cloudInitLog),
      kubeletLog: kubeletLog && harmless(kubeletLog),
      missing: areSecretsKnown
        ? missing
        : 'Its logs were not read, as they may hold secrets that nodeyard does not know.',
    };
  } catch (error) {
    if (endsRun(error, run.stop)) throw error;
    return { agent: 'unasked', missing: `Its logs could not be read: ${messageOf(error)}.` };
  }
}

async function askCluster(run: MachineRun, facts: ClusterFacts | undefined): Promise<TokenUse | undefined> {
  const { id, hostname, tokenSecret } = run.launch;
  if (!tokenSecret) return 'none';
  if (!run.cluster || !facts) return undefined;
  const passwordSecret = JOIN_METHODS[methodOf(joinOfLaunch(run), facts.version)].nodePasswordSecret?.(hostname);
  return tokenUse(run.cluster.kube, id, passwordSecret);
}

const LOG_FILE = '/var/log/cloud-init-output.log';

function lookInside({ machine: { spec } }: MachineRun): string {
  const read = `read ${LOG_FILE} on the instance`;
  return spec.keepOnFailure || spec.protect ? read : `set spec.keepOnFailure to ${read}`;
}

function explain(run: MachineRun, evidence: Evidence, facts: ClusterFacts | undefined): string | undefined {
  const node = run.cachedNode;
  // The failure's own message says that the name is another's.
  if (node && isOurNode(run, node) === false) return undefined;
  const join = joinOfLaunch(run);
  const cause = (facts && join !== 'none' && joinMismatch(join, facts.version)) || causeOf(evidence);
  if (cause) return cause;
  // The first node of a Cluster has no API server to reach.
  if (run.controlPlane && evidence.token === 'none')
    return evidence.guest?.agent === 'silent' ? SILENT_AGENT : undefined;
  if (join === 'none' && evidence.token === 'none') {
    return `nodeyard sent no join, as spec.join is none, which is the default with user-data. Set spec.join to auto. If the user-data is meant to join it, ${lookInside(run)}.`;
  }
  if (evidence.guest?.agent === 'silent') return SILENT_AGENT;
  return evidence.guest?.reach
    ? 'It can reach the API server, but its join never got there. Check that the user-data lets it run.'
    : 'Check that it can reach the API server.';
}

/** They take the place of an earlier launch's. */
async function saveLogs(run: MachineRun, found: Omit<LaunchLogs, 'machine' | 'uid' | 'launch' | 'savedAt'>) {
  const { deps, machine } = run;
  const { uid, requester } = machine.metadata;
  const [name, at] = [historyName(machine), timestamp(deps)];
  const saved = { machine: machine.metadata.name, uid, launch: run.launch.id, savedAt: at, ...found };
  await commit<'LaunchLog'>(deps, await deps.store.get('LaunchLog', name), {
    resource: { kind: 'LaunchLog', metadata: { name }, data: { object: keyOf(machine), uid, requester, at } },
    private: { saved },
  });
}
