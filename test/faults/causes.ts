import type { Action, Entry, Spec } from './history.ts';

/** A worker may act on what it read this long ago. */
export const IN_FLIGHT_MS = 5000;
/** Between its decision and its call, a migration makes many reads, and each may have to be repeated. */
export const MIGRATION_IN_FLIGHT_MS = 6 * IN_FLIGHT_MS;
const OPEN = Number.POSITIVE_INFINITY;

/** A spec may be in force from when it is sent until the next one has been accepted. */
interface Term {
  spec: Spec;
  since: number;
  until: number;
}

interface Request {
  action: Action;
  now?: boolean;
  since: number;
  /** The number of the last launch that it can name. */
  lastLaunch: number;
  isSpent?: boolean;
  /** It was accepted, and has yet to be carried out. */
  isOwed?: boolean;
}

/** A VM that has run. */
interface Instance {
  vmid: number;
  machine: Machine;
  launch: number;
  host?: string;
  /** The calls to migrate it that have not moved it. */
  failedMigrations: number;
  /** No host drain accounts for the last call to migrate it. */
  wasOnlyRebalanced?: boolean;
  /** What it was started with and, after a restore, what the old Store may take it to have. */
  builds: Pick<Spec, 'revision' | 'memoryMiB'>[];
  startedAt: number;
  isRunning: boolean;
  hasJoined: boolean;
  isCordoned: boolean;
  isGuarded: boolean;
  /** The policy that still wanted it when nothing was left to drain. From there on it need not turn back. */
  committed?: Cause;
  /** The policies that wanted it down when it was stopped. By its start they may be met, as a move is. */
  stoppedFor?: Cause[];
}

interface Machine {
  name: string;
  terms: Term[];
  requests: Request[];
  launches: number;
  instance?: Instance;
  /** Since when its pool is known to be paused or cancelled. */
  hold?: { since: number; by: 'pause' | 'cancel' };
  /** A restart must replace the launches up to `lastOwed`, and may replace those up to `lastLaunch`. */
  restart?: { since: number; until: number; lastOwed: number; lastLaunch: number };
  /** A rebalance may move it once. */
  rebalance?: { since: number; isAnswered?: boolean; isSpent?: boolean };
  down?: { since: number; by: 'budget' | 'user' | 'test' };
}

interface Cause {
  action: Action;
  since: number;
  isBudgeted: boolean;
  request?: Request;
}

/** Judges a history by invariant 8, entry by entry. An entry costs no more than its pool is large. */
export function causeChecker() {
  const objections = new Set<string>();
  const machines = new Map<string, Machine>();
  const wanted = new Set<Machine>();
  const instances = new Map<number, Instance>();
  const unanswered = new Map<string, (accepted: boolean) => void>();
  const templatesLostAt = new Map<string | undefined, number>();
  const drains = new Map<string | undefined, { since: number; until: number }>();
  let backup = {
    at: 0,
    drained: [] as (string | undefined)[],
    machines: new Map<Machine, { specs: Spec[]; builds: Instance['builds'] }>(),
  };
  let now = 0;
  let processStart = 0;

  function machineNamed(name: string) {
    const machine = machines.get(name) ?? { name, terms: [], requests: [], launches: 0 };
    machines.set(name, machine);
    return machine;
  }

  const mayStillActOn = (until: number) => until > processStart && until > now - IN_FLIGHT_MS;
  const specsOf = ({ terms }: Machine) => terms.filter(({ until }) => mayStillActOn(until)).map(({ spec }) => spec);
  const latestSpec = ({ terms }: Machine) => terms.at(-1)?.spec;

  function isUp({ instance, terms }: Machine) {
    if (!instance?.isRunning || instance.isCordoned) return false;
    return instance.hasJoined || terms.at(-1)?.spec.joins === 'no Node';
  }

  function rollFor({ builds }: Instance, spec: Spec): Action | undefined {
    if (!spec.pool?.rolling) return undefined;
    if (!spec.protect && builds.some(({ revision }) => revision !== spec.revision)) return 'replace';
    return spec.memoryMiB && builds.some(({ memoryMiB }) => memoryMiB !== spec.memoryMiB) ? 'reboot' : undefined;
  }

  function policyFor(instance: Instance, spec: Spec): Action | undefined {
    const { hold, restart, name } = instance.machine;
    if (spec.pool?.extras?.includes(name) || (spec.expires && !spec.protect)) return 'replace';
    if (hold && !mayStillActOn(hold.since)) return undefined;
    const isRestarted = restart && instance.launch <= restart.lastLaunch && mayStillActOn(restart.until);
    return isRestarted && !spec.protect ? 'replace' : rollFor(instance, spec);
  }

  /** Since when a host drain or a rebalance has wanted it off its host. */
  function movesOf({ host, machine: { rebalance } }: Instance): number[] {
    const drain = drains.get(host);
    const isDrained = drain && drain.until > now - MIGRATION_IN_FLIGHT_MS;
    return [...(isDrained ? [drain.since] : []), ...(rebalance && !rebalance.isSpent ? [rebalance.since] : [])];
  }

  /** Maintenance stops only what cannot move while it runs, and a rebalance stops nothing that is tied. */
  function maintenance(instance: Instance): Cause[] {
    const drain = drains.get(instance.host);
    const isTied = specsOf(instance.machine).some((spec) => spec.isTied);
    const tiedSince = drain && mayStillActOn(drain.until) ? [drain.since] : [];
    const reasons = isTied ? tiedSince : instance.failedMigrations >= 2 ? movesOf(instance) : [];
    return reasons.map((since) => ({ action: 'reboot', since, isBudgeted: true }));
  }

  const policies = (instance: Instance): Cause[] => [...poolPolicies(instance), ...maintenance(instance)];

  function poolPolicies(instance: Instance): Cause[] {
    return instance.machine.terms.flatMap(({ spec, since, until }) => {
      const action = policyFor(instance, spec);
      const lostAt = action === 'replace' ? (templatesLostAt.get(spec.className) ?? OPEN) : OPEN;
      const hasSuccessor = spec.joins !== 'never' && lostAt > since && mayStillActOn(lostAt);
      return action && hasSuccessor && mayStillActOn(until) ? { action, since, isBudgeted: true } : [];
    });
  }

  function requests({ machine, launch }: Instance): Cause[] {
    return machine.requests
      .filter(({ isSpent, lastLaunch }) => !isSpent && launch <= lastLaunch)
      .map((request) => ({ ...request, request, isBudgeted: !request.now && request.action !== 'release' }));
  }

  function failedLaunch({ machine, hasJoined }: Instance): Cause[] {
    const hasFailed = !hasJoined && specsOf(machine).some(({ joins }) => joins === 'never');
    return hasFailed ? [{ action: 'replace', since: 0, isBudgeted: false }] : [];
  }

  /** The causes that allow this step. It objects if there are none. */
  function demandCause(instance: Instance, step: Entry['type']): Cause[] {
    const { machine, vmid, committed, isGuarded } = instance;
    const specs = specsOf(machine);
    const isDrain = step === 'cordon' || step === 'eviction';
    const isFinal = step === 'destroy' || step === 'Node deletion';
    const tests: [string, (cause: Cause) => unknown][] = [
      ['had no cause', ({ action }) => !isFinal || action !== 'reboot'],
      ['broke its protection', ({ action }) => action === 'reboot' || specs.some(({ protect }) => !protect)],
      [
        'overrode a PodDisruptionBudget',
        ({ request }) => isDrain || !isGuarded || request || specs.some(({ hasDrainTimeout }) => hasDrainTimeout),
      ],
    ];
    let causes = [...policies(instance), ...(committed ? [committed] : []), ...failedLaunch(instance)];
    causes.push(...requests(instance));
    for (const [fault, passes] of tests) {
      causes = causes.filter(passes);
      if (causes.length > 0) continue;
      objections.add(`${machine.name}: the ${step} (VM ${vmid}) ${fault}`);
      break;
    }
    return causes;
  }

  /** Members that the budget took down always count. Others count if they were down before the cause arose. */
  function checkBudget(machine: Machine, causes: Cause[]) {
    const pools = specsOf(machine).flatMap(({ pool }) => pool ?? []);
    const allowed = Math.max(...pools.map(({ maxUnavailable }) => maxUnavailable));
    // A surge member that is about to go counts here, and so needs room in the budget like any other.
    const surge = pools.at(-1)?.extras?.filter((name) => isUp(machineNamed(name))).length ?? 0;
    const arose = Math.min(...causes.map(({ since }) => since));
    const others = pools.at(-1)?.members.filter((name) => {
      const { down } = machineNamed(name);
      return down?.by === 'budget' || (down?.by === 'user' && down.since < arose);
    });
    if (others && others.length >= allowed + surge) {
      const beside = others.join(', ') || 'no other';
      const budget = `maxUnavailable ${allowed}${surge ? ` and a surge of ${surge}` : ''}`;
      objections.add(`${machine.name}: taken down beside ${beside}, with ${budget}`);
    }
  }

  function disrupt(instance: Instance, step: Entry['type']): Cause[] {
    const { machine } = instance;
    const causes = demandCause(instance, step);
    if (!machine.down && step !== 'call to stop') {
      const isBudgeted = causes.every((cause) => cause.isBudgeted);
      if (isBudgeted) checkBudget(machine, causes);
      machine.down = { since: now, by: isBudgeted ? 'budget' : 'user' };
    }
    commit(instance);
    return causes;
  }

  function commit(instance: Instance) {
    if (instance.isGuarded) return;
    const causes = policies(instance);
    instance.committed = causes.find(({ action }) => action === 'replace') ?? instance.committed ?? causes[0];
  }

  /** One request pays for one launch or one boot, unless something else does. The rest are only no longer owed. */
  function spend(causes: Cause[]) {
    const asked = causes.flatMap(({ request }) => request ?? []);
    for (const request of asked) request.isOwed = false;
    const first = asked.find(({ action }) => action !== 'release') ?? asked[0];
    if (first && asked.length === causes.length) first.isSpent = true;
  }

  function apply({ id, machines: names, spec }: Extract<Entry, { type: 'apply' }>) {
    const added = [...names, ...(spec.pool?.extras ?? [])].map(machineNamed).map((machine) => {
      const term = { spec, since: now, until: OPEN };
      const earlier = machine.terms.filter(({ until }) => mayStillActOn(until));
      machine.terms = [...earlier, term];
      if (!isUp(machine)) machine.down ??= { since: now, by: 'user' };
      if (names.includes(machine.name) && (spec.pool || !spec.expires)) wanted.add(machine);
      if (machine.hold?.by === 'cancel') machine.hold = undefined;
      return { machine, term, earlier };
    });
    unanswered.set(id, (accepted) => {
      for (const { machine, term, earlier } of added) {
        if (accepted) for (const each of earlier) each.until = Math.min(each.until, now);
        else machine.terms = machine.terms.filter((each) => each !== term);
      }
    });
  }

  function ask({ id, machine: name, action, now: isNow }: Extract<Entry, { type: 'ask' }>) {
    const machine = machineNamed(name);
    const { instance } = machine;
    const request: Request = { action, now: isNow, since: now, lastLaunch: OPEN, isOwed: Boolean(instance) };
    machine.requests.push(request);
    const wasWanted = action === 'release' && wanted.delete(machine);
    unanswered.set(id, (accepted) => {
      // With no VM that has run, it may have met a launch that was about to start one.
      request.lastLaunch = accepted ? machine.launches + (machine.instance ? 0 : 1) : 0;
      if (!accepted && wasWanted) wanted.add(machine);
    });
  }

  function steer({ id, machines: names, action }: Extract<Entry, { type: 'rollout' }>) {
    const members = names.map(machineNamed);
    for (const machine of members) {
      if (action === 'resume' || action === 'restart') machine.hold = undefined;
      if (action === 'restart')
        machine.restart = { since: now, until: OPEN, lastOwed: machine.launches, lastLaunch: OPEN };
    }
    unanswered.set(id, (accepted) => {
      for (const machine of members) {
        const { restart } = machine;
        if (restart && action === 'restart') {
          restart.lastLaunch = accepted ? machine.launches + (isUp(machine) ? 0 : 1) : 0;
        }
        if (!accepted || (action !== 'pause' && action !== 'cancel')) continue;
        machine.hold ??= { since: now, by: action };
        if (action === 'pause') continue;
        if (restart) Object.assign(restart, { until: Math.min(restart.until, now), lastOwed: 0 });
        for (const request of machine.requests) request.isOwed = false;
      }
    });
  }

  function rebalance({ id, machines: names }: Extract<Entry, { type: 'rebalance' }>) {
    const asked = names
      .map(machineNamed)
      .map((machine) => Object.assign(machine, { rebalance: { since: now } }).rebalance);
    unanswered.set(id, (accepted) => {
      for (const each of asked) Object.assign(each, { isAnswered: true, isSpent: !accepted });
    });
  }

  function start({ vmid, machine: name, host, revision, memoryMiB }: Extract<Entry, { type: 'start' }>) {
    const machine = machineNamed(name);
    const known = instances.get(vmid);
    const state = { startedAt: now, isRunning: true, hasJoined: false, committed: undefined, stoppedFor: undefined };
    if (known) {
      const causes = [...(known.stoppedFor ?? []), ...policies(known), ...requests(known)];
      spend(causes.filter(({ action }) => action === 'reboot'));
      Object.assign(known, state, { builds: known.builds.map((build) => ({ ...build, memoryMiB })) });
      return;
    }
    const launch = ++machine.launches;
    const builds = [{ revision, memoryMiB }];
    machine.instance = {
      vmid,
      machine,
      launch,
      host,
      builds,
      failedMigrations: 0,
      isCordoned: false,
      isGuarded: false,
      ...state,
    };
    machine.requests = machine.requests.filter(({ lastLaunch }) => lastLaunch >= launch);
    instances.set(vmid, machine.instance);
  }

  function end(instance: Instance, { type, byTest }: Extract<Entry, { type: 'stop' | 'destroy' }>) {
    const { machine } = instance;
    if (byTest) machine.down ??= { since: now, by: 'test' };
    const causes = byTest ? [] : disrupt(instance, type);
    instance.isRunning = false;
    instance.stoppedFor = byTest ? [] : policies(instance);
    if (type === 'stop') return;
    spend(causes);
    for (const request of machine.requests) request.isOwed = false;
    instances.delete(instance.vmid);
    if (machine.instance === instance) machine.instance = undefined;
  }

  /** The old specs are in force again. Requests since may be lost, and a stored reboot still names its launch. */
  function restore() {
    for (const host of backup.drained) drains.set(host, { since: backup.at, until: OPEN });
    for (const [machine, { specs, builds }] of backup.machines) {
      machine.hold = undefined;
      if (machine.rebalance) machine.rebalance.isSpent = false;
      if (machine.restart)
        Object.assign(machine.restart, { until: OPEN, lastOwed: 0, lastLaunch: machine.launches + 1 });
      for (const term of machine.terms) term.until = Math.min(term.until, now);
      machine.terms.push(...specs.map((spec) => ({ spec, since: backup.at, until: OPEN })));
      if (machine.instance && machine.instance.startedAt > backup.at) machine.instance.builds.push(...specs, ...builds);
      for (const request of machine.requests) {
        request.isOwed = false;
        if (request.action === 'reboot') request.isSpent = false;
      }
    }
  }

  function migrate(instance: Instance, host: string) {
    const { rebalance } = instance.machine;
    // A migration that a drain began may end after a rebalance was asked for.
    if (rebalance?.isAnswered && instance.wasOnlyRebalanced) rebalance.isSpent = true;
    Object.assign(instance, { host, failedMigrations: instance.failedMigrations - 1 });
  }

  function callToMigrate(instance: Instance) {
    const { machine, vmid } = instance;
    const moves = movesOf(instance);
    instance.wasOnlyRebalanced = moves.every((since) => since === machine.rebalance?.since);
    if (moves.length === 0) objections.add(`${machine.name}: the migration (VM ${vmid}) had no cause`);
    instance.failedMigrations++;
  }

  function seeOnVm(instance: Instance, entry: Extract<Entry, { vmid: number }>) {
    if (entry.type === 'join') instance.hasJoined = true;
    if (entry.type === 'call to migrate') callToMigrate(instance);
    if (entry.type === 'migration') migrate(instance, entry.host);
    if (entry.type === 'call to stop') disrupt(instance, entry.type);
    if (entry.type === 'stop' || entry.type === 'destroy') end(instance, entry);
  }

  function seeOnNode(instance: Instance, type: Entry['type']) {
    if (type === 'guard' || type === 'unguard') {
      instance.isGuarded = type === 'guard';
      if (instance.isCordoned) commit(instance);
    } else if (type === 'uncordon') {
      Object.assign(instance, { isCordoned: false, committed: undefined });
    } else {
      disrupt(instance, type);
      instance.isCordoned = true;
    }
  }

  function dispatch(entry: Entry) {
    switch (entry.type) {
      case 'apply':
        return apply(entry);
      case 'ask':
        return ask(entry);
      case 'rollout':
        return steer(entry);
      case 'rebalance':
        return rebalance(entry);
      case 'host drain':
        return drains.set(entry.host, { since: now, until: OPEN });
      case 'host uncordon':
        return unanswered.set(entry.id, (accepted) => {
          const drain = drains.get(entry.host);
          if (drain && accepted) drain.until = Math.min(drain.until, now);
        });
      case 'delete disk':
      case 'drives':
      case 'volume made':
      case 'volume lost':
        return;
      case 'answer':
        unanswered.get(entry.id)?.(entry.accepted);
        return unanswered.delete(entry.id);
      case 'template':
        return templatesLostAt.set(entry.className, entry.exists ? OPEN : now);
      case 'backup': {
        const saved = (each: Machine) => ({ specs: specsOf(each), builds: [...(each.instance?.builds ?? [])] });
        const drained = [...drains].flatMap(([host, { until }]) =>
          until > now - MIGRATION_IN_FLIGHT_MS ? [host] : [],
        );
        backup = { at: now, drained, machines: new Map([...wanted].map((each) => [each, saved(each)])) };
        return;
      }
      case 'restore':
        return restore();
      case 'new process':
        processStart = now;
        return;
      default: {
        if (entry.type === 'start') start(entry);
        const instance = 'vmid' in entry ? instances.get(entry.vmid) : machines.get(entry.machine)?.instance;
        if (!instance) return;
        if ('vmid' in entry) seeOnVm(instance, entry);
        else seeOnNode(instance, entry.type);
        if (isUp(instance.machine)) instance.machine.down = undefined;
      }
    }
  }

  function lack(machine: Machine): string | undefined {
    const { instance, requests } = machine;
    const spec = latestSpec(machine);
    if (!spec || (spec.joins === 'never' && !spec.pool)) return undefined;
    if (!instance || !isUp(machine)) return instance?.isCordoned ? 'is cordoned' : 'is not up';
    const owed = requests.find(({ isOwed, lastLaunch }) => isOwed && lastLaunch > 0);
    if (owed) return `has yet to ${owed.action}`;
    if (machine.hold) return undefined;
    if (!spec.protect && instance.launch <= (machine.restart?.lastOwed ?? 0)) return 'has yet to restart';
    const isSure = instance.builds.length === 1 && spec.joins !== 'never';
    return isSure && rollFor(instance, spec) ? 'has yet to roll' : undefined;
  }

  return {
    /** `at` is in milliseconds, and rises. */
    take(entry: Entry, at: number) {
      now = at;
      dispatch(entry);
    },
    /** What was done without cause, against protection or past a budget. */
    objections: () => [...objections],
    /** What was asked for and is not so. At the end of a run there must be none. */
    unfinished: () => [
      ...[...wanted].flatMap((machine, _, __, what = lack(machine)) => (what ? `${machine.name} ${what}` : [])),
      ...[...instances.values()].flatMap(({ machine }) =>
        wanted.has(machine) ? [] : `${machine.name} is still there`,
      ),
    ],
  };
}
