import type { View } from './view.ts';

export type Tone = 'bad' | 'warn' | 'busy' | 'near' | 'good' | 'idle' | 'spare';

/** In the order in which they deserve a look. */
export const PHASES: Record<string, Tone> = {
  Failed: 'bad',
  Unavailable: 'bad',
  NotReady: 'bad',
  Degraded: 'warn',
  Unseen: 'warn',
  Pending: 'warn',
  Restoring: 'busy',
  Creating: 'busy',
  Upgrading: 'busy',
  Progressing: 'busy',
  Launching: 'busy',
  Baking: 'busy',
  Joining: 'near',
  Draining: 'idle',
  Terminating: 'idle',
  Ready: 'good',
  Warm: 'spare',
  Baked: 'spare',
};

const ORDER = Object.keys(PHASES);
const byName = new Intl.Collator('en', { numeric: true }).compare;

function worstFirst<T extends { name: string }>(items: T[], rank: (item: T) => number): T[] {
  return items.toSorted((a, b) => rank(a) - rank(b) || byName(a.name, b.name));
}

const urgency = ({ stuck, phase }: { stuck: boolean; phase: string }): number =>
  ORDER.indexOf(phase) + (stuck ? 0 : ORDER.length);

export const inOrder = ({ machines, pools, clusters, inventory, ...rest }: View): View => ({
  ...rest,
  machines: worstFirst(machines, urgency),
  pools: worstFirst(pools, urgency),
  clusters: worstFirst(clusters, urgency),
  inventory: inventory && {
    ...inventory,
    hosts: worstFirst(inventory.hosts, ({ online }) => Number(online)),
    boards: worstFirst(inventory.boards, ({ ready }) => Number(ready)),
  },
});
