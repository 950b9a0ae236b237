import { z } from 'zod';
import { ageMs } from '../../../../shared/clock.ts';
import type { PendingCall, TemplateBuild, TemplatePart } from '../../../../shared/store/template-state.ts';
import type { ProxmoxClient } from '../client/api.ts';
import { isProxmoxError } from '../client/errors.ts';
import { regionNamed } from '../deps.ts';
import { refusedTagIn } from '../tags.ts';
import { Busy, type TemplateRun } from './run.ts';

// A longer task is left to run and looked at again, so that all hosts download side by side.
const BRIEF_WAIT_MS = 500;
const FINAL_WAIT_MS = 10_000;

const taskList = z.array(z.object({ upid: z.string(), id: z.coerce.string().optional() }));

export const hostPath = ({ host }: { host: string }): string => `/nodes/${encodeURIComponent(host)}`;

/** What a call needs of the run in whose record its part is kept. */
export type CallRun = Pick<TemplateRun, 'deps' | 'stop' | 'save' | 'intend'>;

/** Saves the intent, sends a request that starts a task, and settles it. */
export async function perform(
  run: CallRun,
  part: TemplatePart,
  task: Pick<PendingCall, 'type' | 'id' | 'doing'>,
  send: () => Promise<unknown>,
): Promise<void> {
  const call: PendingCall = { ...task, at: run.deps.now() };
  part.call = call;
  await run.intend();
  try {
    call.upid = String(await send());
  } catch (error) {
    if (isProxmoxError(error, 'unknown-outcome')) throw new Busy(`${task.doing}; the reply was lost`);
    if (isProxmoxError(error)) part.call = undefined;
    throw error;
  }
  await run.save();
  await settle(run, part);
}

/** Returns once no call of this part can take effect any more, and throws the error that its task ended with. */
export async function settle(run: CallRun, part: TemplatePart): Promise<void> {
  const { call } = part;
  if (!call) return;
  const { deps, stop } = run;
  const { client } = regionNamed(deps, part.region);
  const elapsed = ageMs(call.at, deps.now());
  // A call whose reply was lost may start late, so the absence of its task counts only after a while.
  const isLate = elapsed > deps.timeouts.lostCall;
  const active = isLate || !call.upid ? await activeTask(client, part, call) : undefined;
  call.upid ??= active;
  const isOver = isLate && !active;
  if (!call.upid && !isOver) throw new Busy(`${call.doing}; the reply was lost`);
  try {
    const timeoutMs = isOver ? FINAL_WAIT_MS : BRIEF_WAIT_MS;
    if (call.upid) await client.waitForTask(call.upid, { timeoutMs, signal: stop });
  } catch (error) {
    if (!isProxmoxError(error) || stop.aborted) throw error;
    if (error.taskEnded || isOver) {
      part.call = undefined;
      if (error.taskEnded && isBuild(part)) noteFailedTask(part, call, error);
      throw error;
    }
    if (elapsed < deps.timeouts.launch) throw new Busy(call.doing);
    throw new Error(`${call.doing} has outlasted timeouts.launch. Let it run, or stop the task in Proxmox`);
  }
  part.call = undefined;
}

const isBuild = (part: TemplatePart): part is TemplateBuild => 'vmid' in part;

/** A failed import or conversion may leave half a VM, which is built anew. A template can do without a tag. */
function noteFailedTask(build: TemplateBuild, call: PendingCall, error: Error): void {
  if (!build.built && ['qmcreate', 'qmtemplate'].includes(call.type)) build.spoiled = true;
  const tag = refusedTagIn(error);
  if (!tag || build.refusedTags?.includes(tag)) return;
  build.refusedTags = [...(build.refusedTags ?? []), tag].sort();
  throw new Busy(call.doing);
}

async function activeTask(client: ProxmoxClient, part: TemplatePart, call: PendingCall): Promise<string | undefined> {
  const params = { source: 'active', typefilter: call.type, limit: 500 };
  const tasks = taskList.parse(await client.request('GET', `${hostPath(part)}/tasks`, params));
  return tasks.find(({ upid, id }) => (call.upid ? upid === call.upid : id === call.id))?.upid;
}
