import type { MachineAction } from '../../events/cloud-events.ts';
import type { MachineSpec } from '../../events/machine.ts';
import type { ProxmoxNodeClassSpec } from '../../events/proxmox-node-class.ts';
import type { Size } from '../instance-types.ts';
import type { JoinMethodName, JoinMode } from '../join.ts';
import type { PendingCall } from './template-state.ts';

/** As stored: the life cycle's fields, and beside them those of each provider. */
export interface MachinePrivate extends MachineState, ProxmoxMachineState, PodMachineState {
  launch?: Launch;
}

export interface Launch extends LaunchState, ProxmoxLaunchState, PodLaunchState {}

/** What the life cycle keeps of a Machine. */
export interface MachineState {
  userData?: string;
  /** A digest of the repeatable request that created the Machine, whose uid was derived from that request's id. */
  requestHash?: string;
  /** Its class's region when its VMID or address was accepted. It holds them there, unless the spec names a region. */
  classRegion?: string | undefined;
  launch?: LaunchState;
  /** Launches given up since the Machine was last Ready. */
  attempts?: number;
  /** The instance that `spec.adopt` names was taken over, so a later launch makes a new one. */
  adopted?: boolean;
  /** Set first, so that the clean-up which follows survives a crash. */
  failure?: { reason: string; message: string; isExamined?: boolean };
  wait?: Wait;
  /** The last stretch of its `ttl`, which nodeyard has to see pass. */
  expiry?: { notice: Wait; isOver: boolean } | undefined;
  /** The terms of `metadata.action`. */
  action?: ActionTerms;
  /** For a warm Machine whose instance runs while it waits: what it has installed. */
  standby?: (NodeSoftware & { sandboxImage?: string | undefined }) | undefined;
  /** The id of the last callback that was stored. */
  announced?: string;
  /** For a bake: what it installs. */
  bake?: BakeRecipe;
}

/** What a join installs. */
export interface NodeSoftware {
  join: JoinMethodName;
  /** Such as `1.34.3`. */
  version: string;
}

export interface BakeRecipe {
  software: NodeSoftware;
  /** It also holds keepalived and kubeadm's images. */
  forControlPlane: boolean;
}

/** A deadline. It stands still from `pausedAt`, while the outside world cannot be seen. */
export interface Wait {
  name: string;
  deadline: number;
  pausedAt?: number;
  lookedAt?: number;
  /** If the next look comes later than this after `lookedAt`, the time in between does not count. */
  maxGapMs?: number;
}

/** What an owner acts on, such as `Roll`, `HostDrain`, `Repair`, or one of Karpenter's reasons. */
export type Policy = string;

/** Why an instance may be drained, stopped or destroyed. */
export type Cause =
  | { type: 'Request'; verb: 'delete' | MachineAction; requestId?: string | undefined }
  | { type: 'Policy'; policy: Policy }
  | { type: 'FailedLaunch'; reason: string };

export interface ActionTerms {
  /** The launch that was meant. */
  launch?: string | undefined;
  requestId?: string | undefined;
  /** Absent for a request. */
  policy?: Policy | undefined;
  /** A request that passes over its pool's budget. */
  now?: boolean | undefined;
  /** Its pool has let the request begin. */
  hasTurn?: boolean | undefined;
}

/** A drain, stop or destroy that is under way. */
export interface Disruption {
  cause: Cause;
  /** When a policy was last seen to have the budget and a successor. */
  reviewedAt?: number;
  /** nodeyard cordoned the Node, and so uncordons it if this is called off. */
  cordoned?: boolean;
  /** The request that is its cause was cancelled. */
  withdrawn?: boolean | undefined;
  /** When the stop was first sent. */
  stoppedAt?: number;
}

/** One attempt at an instance. All that it makes carries its id, and each step is saved before it is taken. */
export interface LaunchState {
  /** Six characters, which also serve as the id of its bootstrap token. */
  id: string;
  /** The spec that the instance has now, against which changes are found. */
  spec: MachineSpec;
  hostname: string;
  userDataHash?: string;
  size: Size;
  /** The join in its seed, where the spec left that to the class or the cluster. Those may change later. */
  join?: JoinMode;
  /** Of the Secrets that went into its seed, if any did. */
  secretsHash?: string;
  /** The Machine's annotation of its owner's last restart, when the launch began. */
  restartedAt?: string | undefined;
  /** What its Node last reported. */
  kubeletVersion?: string;
  /** Its Node first reported another version than the launch asked for. */
  missedVersion?: boolean;
  /** For a pool's member: the revision of its class and template with which it was last compared. */
  comparedWith?: string | undefined;
  tokenSecret?: string;
  /** The secrets that users have put into its seed, to be kept out of its logs. They go when the seed does. */
  seedSecrets?: string[];
  /** When the instance was seen to be started. */
  startedAt?: number;
  /** The node has joined its cluster, so it needs its seed no more. */
  joined?: boolean;
  /** Why this launch is being removed to make way for another. */
  abandoned?: string;
  /** The Node, once it is known to be this launch's. */
  nodeUid?: string;
  /** It has been Ready, so no launch deadline applies any more. */
  initialized?: boolean;
  /** Token and seed are gone. */
  unseeded?: boolean;
  /** How long token and seed stay where the join cannot be seen. */
  seedWait?: Wait;
  /** What tells the cluster that it joins from any other. */
  clusterMarks?: string[];
  disruption?: Disruption;
  /** For a control-plane node: it alone may found the cluster, leave etcd or be stopped now. */
  hasEtcdTurn?: boolean;
  /** Its etcd member has been removed, so its removal cannot be called off. */
  hasLeftEtcd?: boolean;
  /** How far a bake has come: its guest has said that it is done, has then stopped, and has become an image. */
  bakeStep?: 'reported' | 'stopped' | 'sealed' | undefined;
  /** How far the removal has come. */
  removal?: 'drained' | 'destroyed';
  /** How far a reboot has come. With `forMove`, the provider moves the instance or keeps it stopped before the start. */
  reboot?: { step: 'drain' | 'stop' | 'start' | 'return'; bootID?: string; wasCordoned?: boolean; forMove?: boolean };
}

export interface ProxmoxMachineState {
  /** It is in the queue for the next round of placement. */
  awaitsPlacement?: boolean;
  /** When it gave up each VMID since it was last Ready, as it was taken in a way that no list of VMs shows. */
  lostVmids?: { vmid: number; at: number }[];
  /** For a warm VM: the uid of the Machine that is taking it over. */
  takenBy?: string;
  /** What a bake must hold for it, as of its last wait for a place. */
  wantsBake?: NodeSoftware | undefined;
  /** A bake could not be cloned, so it launches from the stock image until it is Ready. */
  skipsBakes?: boolean | undefined;
  /** For a bake: what its class made it for. */
  bakeOrder?: Attempt & {
    base: BakeBase;
    /** The settings that name the images which it pulls. */
    images: string;
  };
  /** For a warm VM. */
  warmOrder?: Attempt;
  /** For a standby that has lacked room: since when there has been some. */
  roomSince?: number | undefined;
}

/** One of a class's attempts at a bake or a warm VM. */
export interface Attempt {
  /** How many failed before it, one after the other. */
  failures: number;
  classGeneration: number;
}

export interface ProxmoxLaunchState {
  vm?: VmIntent;
  /** Refusals so far that waiting is unlikely to cure. */
  errors?: number;
  /** Attempts that failed while they had a turn on the storage, and when the next may ask for one. */
  setbacks?: { count: number; retryAt: number; message?: string };
  /** Our static pod files on a VM, once they differ from the seed's: a hash by name, or '' while one is changed. */
  manifests?: Record<string, string>;
}

export interface NicIntent {
  /** `net0` */
  name: string;
  mac: string;
  /** Proxmox's `ipconfigN` fields, with pool addresses filled in. */
  ip?: string;
  gw?: string;
  ip6?: string;
  gw6?: string;
}

/** What a NIC is plugged into. */
export interface NicLink {
  bridge?: string | undefined;
  vlan?: number | undefined;
  mtu?: number | undefined;
}

/** A change of power that Proxmox has accepted, and that has not happened yet. */
export interface PowerRequest {
  verb: 'stop' | 'shutdown' | 'start';
  at: number;
}

/** The template that a VM is cloned from, and the storage that it is cloned to. */
export interface CloneSource {
  host: string;
  /** The host that the clone is for, if that is not the template's. */
  target?: string | undefined;
  vmid: number;
  imageID: string;
  /** Of the template's config when it was chosen. */
  digest?: string | undefined;
  storage: string;
  shared: boolean;
  linked: boolean;
  /** Set where the template is a bake. `imageID` and `digest` are then those of its base, by which drift goes. */
  bake?: BakeSource | undefined;
}

export interface BakeSource {
  name: string;
  uid: string;
  software: NodeSoftware;
  /** What the launch would have cloned without it. */
  base: Pick<CloneSource, 'host' | 'target' | 'vmid'>;
}

/** The template that a bake is made from, and the storage that it lies on. */
export type BakeBase = Pick<CloneSource, 'host' | 'vmid' | 'imageID' | 'digest' | 'storage'> & { region: string };

/** A device of a PCI resource mapping, or with `mdev` a mediated part of one. */
export interface PciNeed {
  mapping: string;
  mdev?: string | undefined;
}

/** Where a VM could go, as it was at `at`. */
export interface MoveOptions {
  at: number;
  isRunning: boolean;
  /** The hosts that have its storages, bridges and mappings. */
  hosts: string[];
  /** Those that it can reach without being stopped. */
  live: string[];
  /** Why it cannot reach the others so. */
  whyOffline?: string | undefined;
  /** Why there is no such host at all. */
  tie?: string | undefined;
  storages: string[];
  /** By local storage, the full size of the disks that a migration copies. */
  localBytes?: Record<string, number> | undefined;
  pci?: PciNeed[] | undefined;
}

/** Placement's leave to go ahead. It holds the room on `to`. Without `to`, the VM is stopped and stays. */
export interface MoveTurn {
  at: number;
  to?: string | undefined;
  stops: boolean;
}

/** A VM's way off its host. */
export interface VmMove {
  policy: 'HostDrain' | 'Rebalance';
  from: string;
  request?: {
    options: MoveOptions;
    /** Why its owner would not let it be stopped now. */
    objection?: string | undefined;
    /** Why placement has given no turn. */
    answer?: string | undefined;
    /** Placement will not answer otherwise. */
    isHopeless?: boolean | undefined;
  };
  turn?: MoveTurn;
  /** The migration whose outcome is not known yet. */
  sent?: {
    at: number;
    to: string;
    wasRunning: boolean;
    /** By local storage, the volumes with its VMID that the new host had before, such as replicas. */
    volumesThere: Record<string, string[]>;
    upid?: string;
    /** Proxmox's refusal of the request. */
    failure?: string;
  };
  failures?: { to: string; wasRunning: boolean; message: string }[];
  /** The stopped VM is known not to start with its host. */
  isOnbootOff?: boolean;
}

export interface VmIntent {
  region: string;
  host: string;
  vmid: number;
  /** An adopted VM has none. Read it through `originOf`. */
  source?: CloneSource;
  /** The class as it was at launch, against which drift is found. */
  class: ProxmoxNodeClassSpec;
  diskGiB: number;
  nics: NicIntent[];
  /** What its config said when it was last compared with its spec. To write this into the spec asks nothing of it. */
  compared?: { links: NicLink[]; dns?: string[] | undefined; searchDomains?: string[] | undefined } | undefined;
  /** The volumes that were asked for as its data disks and go with it, whether or not they came to be attached. */
  allocated?: string[];
  /** Of an adopted VM: the drive that it had for each disk of its spec. One without is still to be attached. */
  adoptedDisks?: { name: string; slot?: string | undefined }[] | undefined;
  pinning?: { nodes: { id: number; cpus: number[]; memoryMiB: number }[] };
  pci?: PciNeed[] | undefined;
  move?: VmMove | undefined;
  /** The hosts on which a migration may have left copies of its disks, each with that migration's `volumesThere`. */
  leftCopies?: Record<string, Record<string, string[]>> | undefined;
  /** The host that nodeyard last migrated it from, where an older list of VMs still shows it. */
  movedFrom?: string;
  /** Its `onboot` was turned off while it is stopped for a move. */
  hadOnboot?: boolean;
  isoStorage?: string;
  /** SMBIOS UUID, which the Node reports as its systemUUID. */
  uuid: string;
  /** The warm VM that this launch takes over, until its marker is rewritten. */
  warm?: { name: string; uid: string; launch: string };
  /**
   * What the standby that this launch takes over has of its own, until the launch's seed is removed. The guest keeps
   * its addresses until it has read that seed.
   */
  standby?: { iso: { volid: string; host: string }; addresses: string[] } | undefined;
  wantsSlot?: boolean;
  slot?: string;
  /** When a storage lock last timed out; placement gives out fewer slots for a while. */
  throttledAt?: number;
  /**
   * The latest clone request. `uncertain` stays set once any request has had an unknown outcome. `began` is set if it
   * failed after its task had taken the VMID.
   */
  clone?: { at: number; upid?: string; uncertain?: boolean; failed?: boolean; began?: boolean };
  cloned?: boolean;
  iso?: { volid: string; host: string; at: number; upid?: string; outcome?: 'uploaded' | 'failed' };
  /** It kept Proxmox's cloud-init drive, since its template brings user-data of its own. */
  configuresItself?: boolean;
  /** When the start was asked for. */
  startedAt?: number;
  power?: PowerRequest;
  /** The disks that the VM had when its destruction was asked for. */
  volumes?: string[];
  destroyUpid?: string;
  /** Of a bake: the request to make it a template. */
  conversion?: PendingCall | undefined;
  /** Tags that the datacenter's policy did not let us set or remove. */
  refusedTags?: string[];
  /** Tags, security groups and pool as last applied. */
  applied?: Pick<ProxmoxNodeClassSpec, 'tags' | 'securityGroups' | 'resourcePool'> & { startOnBoot?: boolean };
}

export interface PodMachineState {
  /** The pods that were lost one soon after the other, oldest first. */
  lostPods?: { launch: string; reason: string; message: string }[];
}

export interface PodLaunchState {
  /** Absent until the class has been found. Nothing is made before that. */
  pod?: PodIntent;
}

export interface PodIntent {
  cluster: string;
  namespace: string;
  name: string;
  uid?: string;
  classHash: string;
  /** What tells the host cluster from any other. */
  clusterMarks?: string[];
  /** When the first attempt to create it began. */
  since: number;
  /** Its removal has begun. */
  doomed?: boolean;
}
