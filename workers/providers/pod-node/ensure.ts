import { toMs } from '../../../events/duration.ts';
import { labelValue } from '../../../events/names.ts';
import type { PodNodeClassSpec } from '../../../events/pod-node-class.ts';
import { identityFromLabels, identityLabels } from '../../../shared/identity.ts';
import { again } from '../../../shared/queue/queue.ts';
import type { KubePod } from '../../kubernetes/pod-watches.ts';
import { timeLeft } from '../deadline.ts';
import { MachineFailure, Relaunch } from '../errors.ts';
import type { Pending } from '../provider.ts';
import { showCondition, showProgress } from '../run.ts';
import { explain, giveUpPod } from './inspect.ts';
import { POD_DELETED, refusalIn, type Trouble, troubleWith } from './pod-health.ts';
import { classHashOf, MACHINE_ANNOTATION, podManifest, podSizeOf } from './pod-manifest.ts';
import {
  forgottenLaunch,
  hostOf,
  intentOf,
  isOurs,
  noteHostCluster,
  type PodRun,
  pathIn,
  podPath,
  readOurPod,
  watchHostPods,
} from './pod-work.ts';
import { ensureSeedSecret, secretName } from './seed-secret.ts';

const POLL_MS = 5000;

/** Makes the seed Secret and the pod, and is done once the pod's container runs. */
export async function ensurePod(run: PodRun): Promise<Pending> {
  const { name } = run.launch.spec.classRef;
  const nodeClass = (await run.deps.store.get('PodNodeClass', name))?.resource.spec;
  if (!nodeClass) {
    return { ...again(POLL_MS, `there is no PodNodeClass "${name}". Apply it.`), cause: 'ClassNotFound' };
  }
  const classHash = classHashOf(nodeClass);
  if (!run.launch.pod) await choosePlace(run, nodeClass, classHash);
  if (intentOf(run).classHash !== classHash)
    throw new Relaunch('the class changed during the launch', { counts: false });

  const trouble = await startPod(run, nodeClass).catch((error: unknown) => {
    const refusal = refusalIn(error, nodeClass.namespace);
    if (!refusal || !isFromHost(run, error)) throw error;
    return refusal;
  });
  if (!trouble)
    return run.save(showProgress({ stage: 'boot', reason: 'Started', message: 'the pod runs' })).then(() => undefined);
  if (trouble.remedy === 'replace') return giveUpPod(run, trouble);
  // The launch's own clock leaves out the time in which nobody looked.
  const { launch: launchMs } = run.deps.timeouts;
  const left = toMs(nodeClass.startTimeout) - launchMs + (timeLeft(run, 'launch') ?? launchMs);
  const deadline = run.now + left;
  if (trouble.remedy === 'fail' || left <= 0) throw new MachineFailure(trouble.reason, explain(run, trouble));
  const message = `${explain(run, trouble)} It may wait until ${new Date(Math.round(deadline / 1000) * 1000).toISOString()}.`;
  return { ...again(Math.min(POLL_MS, left), message), cause: trouble.reason };
}

/** The cluster that the node joins may refuse something too, such as its token. */
const isFromHost = (run: PodRun, error: unknown): boolean =>
  String(error).includes(`/api/v1/namespaces/${intentOf(run).namespace}/`);

function choosePlace(run: PodRun, { hostCluster, namespace }: PodNodeClassSpec, classHash: string): Promise<void> {
  const place = { cluster: hostCluster, namespace, name: run.launch.hostname };
  const progress = { phase: 'Launching', stage: 'seed', reason: 'Launching', message: 'creating the pod' } as const;
  return run.save((draft) => {
    draft.launch.pod = { ...place, classHash, since: draft.now };
    draft.status.pod = place;
    const loss = draft.state.lostPods?.at(-1);
    if (loss) showCondition({ type: 'Replaced', holds: true, reason: loss.reason, message: loss.message })(draft);
  }, showProgress(progress));
}

async function startPod(run: PodRun, nodeClass: PodNodeClassSpec): Promise<Trouble | undefined> {
  const watch = await watchHostPods(run.deps, intentOf(run));
  if (intentOf(run).uid) {
    const pod = await readOurPod(run);
    return pod ? troubleWith(pod) : POD_DELETED;
  }
  const found = await hostOf(run).get<KubePod>(podPath(run));
  if (found && isOurs(run, found)) return notePod(run, found);

  const elder = [found, ...watch.items()].find((pod) => pod && isOfAnotherLaunch(run, pod));
  if (elder) {
    const launch = await forgottenLaunch(run.deps, intentOf(run), run.identity.uid);
    if (launch && launch !== run.launch.id)
      throw new Relaunch('another launch has made a pod for it', { counts: false });
    const message = `waits for pod "${elder.metadata?.name}", which an earlier launch of this Machine left, to go. Delete that one if it stays`;
    return { remedy: 'wait', reason: 'EarlierPodRemains', message };
  }
  // Two vCluster projects may use one claim name, and so may somebody's own pod. The launch then takes this one.
  const name = `${run.launch.hostname}-${run.launch.id}`;
  const hasTakenIt = intentOf(run).name !== name && watch.get(name, intentOf(run).namespace);
  if (!found && !hasTakenIt) return notePod(run, await createPod(run, nodeClass));

  if (intentOf(run).name === name) return { remedy: 'replace', reason: 'PodNameTaken', message: 'belongs to another' };
  await run.save((draft) => {
    const { cluster, namespace } = Object.assign(intentOf(draft), { name });
    draft.status.pod = { cluster, namespace, name };
  });
  return startPod(run, nodeClass);
}

function isOfAnotherLaunch({ identity }: PodRun, { metadata }: KubePod): boolean {
  const owner = identityFromLabels(metadata?.labels);
  return (
    owner?.installation === identity.installation && owner.uid === identity.uid && owner.launch !== identity.launch
  );
}

async function notePod(run: PodRun, pod: KubePod): Promise<Trouble | undefined> {
  await run.save((draft) => Object.assign(intentOf(draft), { uid: pod.metadata?.uid }));
  await noteHostCluster(run);
  return troubleWith(pod);
}

async function createPod(run: PodRun, nodeClass: PodNodeClassSpec): Promise<KubePod> {
  const { name, vclusterClaim } = run.machine.metadata;
  const claim = labelValue.safeParse(vclusterClaim?.name).data;
  await ensureSeedSecret(run);
  const manifest = podManifest(nodeClass, {
    name: intentOf(run).name,
    hostname: run.launch.hostname,
    secret: secretName(run),
    size: podSizeOf(run.launch),
    labels: { ...(claim && { 'vcluster.loft.sh/nodeclaim': claim }), ...identityLabels(run.identity) },
    annotations: { [MACHINE_ANNOTATION]: name },
  });
  await run.intend();
  return hostOf(run).create<KubePod>(pathIn(intentOf(run), 'pods'), manifest);
}
