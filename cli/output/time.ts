import type { MachineStatus } from '../../events/machine.ts';

/** A length of time in its one or two largest units: `0.4s`, `42s`, `3m7s`, `5h2m`, `12d`. */
export function formatDuration(ms: number): string {
  if (ms < 9950) return `${Math.round(Math.max(0, ms) / 100) / 10}s`;
  const seconds = Math.round(ms / 1000);
  const parts = [
    [Math.floor(seconds / 86_400), 'd'],
    [Math.floor(seconds / 3600) % 24, 'h'],
    [Math.floor(seconds / 60) % 60, 'm'],
    [seconds % 60, 's'],
  ] as const;
  const first = parts.findIndex(([amount]) => amount > 0);
  return parts
    .slice(first, first + 2)
    .map(([amount, unit]) => (amount > 0 ? `${amount}${unit}` : ''))
    .join('');
}

/** How long ago a time was, in whole seconds. */
export const ageOf = (time: string, now = Date.now()): string =>
  formatDuration(Math.floor((now - Date.parse(time)) / 1000) * 1000);

/** The stages of a timeline with how long each took, or has taken so far. Those in which a Machine rests have none. */
export function stagesOf(
  { timeline = [] }: MachineStatus,
  now = Date.now(),
): { stage: string; at: string; took: string }[] {
  return timeline.map(({ stage, at }, index) => {
    const next = timeline[index + 1];
    const isMoment = ['ready', 'warm', 'baked', 'stopped', 'failed'].includes(stage);
    // Earlier releases did not record when a warm clone ended, so its end has the time of its start.
    const isUntimed = next?.stage === 'warm' && next.at === at;
    const tookMs = (next ? Date.parse(next.at) : now) - Date.parse(at);
    return { stage, at, took: isMoment || isUntimed ? '' : formatDuration(tookMs) };
  });
}
