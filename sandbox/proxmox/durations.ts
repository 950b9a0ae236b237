import { createHash } from 'node:crypto';

/**
 * How long things take, in milliseconds: the waits of a real cluster, with tasks so short that a launch takes about 3 s.
 * A task lasts `taskStartup`, plus its own duration, plus its waits for locks.
 */
export const sandboxDurations = {
  /** From the UPID to the task's first step. */
  taskStartup: 20,
  /** The data copy of a full clone, outside the storage lock. */
  qmclone: 1400,
  /** What a linked clone does outside the storage lock. */
  linkedClone: 200,
  qmcreate: 500,
  qmconfig: 100,
  resize: 150,
  qmstart: 700,
  qmstop: 300,
  qmshutdown: 1000,
  qmreboot: 1500,
  qmdestroy: 300,
  qmtemplate: 300,
  qmigrate: 1500,
  imgcopy: 150,
  imgdel: 50,
  download: 1500,
  /** A synchronous config write, which occupies one of its host's three workers. */
  configWrite: 30,
  /** Each allocation, linked clone or deletion of a volume holds its storage's lock this long. */
  storageLockHold: 100,
  storageLockWait: 10_000,
  vmLockWait: 10_000,
  /** A clone's wait for the locks of its source and its new VMID. */
  cloneLockWait: 1000,
  /** A failed clone's pause before it cleans up. */
  cloneCleanup: 1000,
  /** How often names, states and sizes reach `/cluster/resources`. With 0 they are never stale. */
  inventoryRefresh: 10_000,
  /** How long a removed VM's name and state linger under its VMID. */
  inventoryRetention: 300_000,
  /** The delay before every 401. */
  unauthorized: 3000,
  /** How long a call to a silent guest agent occupies a worker. */
  agentTimeout: 3000,
  /** How long one second of a shutdown's `timeout` lasts. */
  shutdownSecond: 1000,
  /** From the end of an `hastart` or `hastop` task until HA acts on it. */
  haCommand: 10_000,
  /** After this, a call to a host is answered with 596, and carries on. */
  forwardTimeout: 30_000,
};

export type Durations = typeof sandboxDurations;

/** Makes each task's own duration longer or shorter. Its start-up and its time at locks stay as they are. */
export interface Variation {
  seed: number;
  /** 0.3 gives factors that are spread evenly from 0.7 to 1.3. */
  spread: number;
}

/** The factor of a host's task of one type, counted from 0. No client can change it, so it is known before a run. */
export function durationFactor({ seed, spread }: Variation, host: string, type: string, ordinal: number): number {
  const draw = createHash('sha256').update(`${seed}/${host}/${type}/${ordinal}`).digest().readUInt32BE() / 2 ** 32;
  return 1 + spread * (2 * draw - 1);
}
