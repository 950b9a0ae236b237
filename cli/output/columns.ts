import { isPublicKind, type PublicKind } from '../../events/resources.ts';
import { conditionOf, isUnseen } from '../../shared/conditions.ts';
import type { Served } from '../client/objects.ts';
import { explanationOf, isReady, phaseOf } from '../client/readiness.ts';
import { deviceColumns } from './boards.ts';
import type { Column } from './table.ts';
import { referenceTo } from './terminal.ts';
import { ageOf } from './time.ts';

const name: Column<Served> = { title: 'NAME', cell: ({ metadata }) => metadata.name };
const ready: Column<Served> = { title: 'READY', cell: (object) => (isReady(object) ? 'True' : 'False') };
const age: Column<Served> = { title: 'AGE', cell: ({ metadata }) => ageOf(metadata.creationTimestamp) };
const message: Column<Served> = { title: 'MESSAGE', cell: explanationOf };

export const labelsColumn: Column<Served> = {
  title: 'LABELS',
  cell: ({ metadata }) =>
    Object.entries(metadata.labels ?? {})
      .map((label) => label.join('='))
      .sort()
      .join(','),
};

/** A phase with what is still to be done about the Machine, as kubectl shows `Ready,SchedulingDisabled`. */
function statusOf(machine: Served): string {
  const marks = machine.status.conditions?.filter(
    ({ type, status }) => status === 'True' && ['Drifted', 'RebootRequired', 'Diverged'].includes(type),
  );
  const unseen = isUnseen(machine.status) ? ['Unseen'] : [];
  return [phaseOf(machine), ...unseen, ...(marks ?? []).map(({ type }) => type)].join(',');
}

const templateColumns: Column<Served>[] = [
  name,
  ready,
  { title: 'HOSTS', cell: ({ status }) => status.zones?.length ?? 0 },
  age,
  { title: 'IMAGE', cell: ({ status }) => status.imageID, wide: true },
  message,
];

const COLUMNS: Record<PublicKind, Column<Served>[]> = {
  Machine: [
    name,
    { title: 'PHASE', cell: statusOf },
    { title: 'CLASS', cell: ({ spec }) => spec?.classRef?.name },
    { title: 'ZONE', cell: ({ status }) => status.zone },
    { title: 'VMID', cell: ({ status }) => status.vmid },
    { title: 'ADDRESS', cell: ({ status }) => status.addresses?.find(({ type }) => type !== 'Hostname')?.address },
    age,
    { title: 'VERSION', cell: ({ status }) => status.kubernetesVersion },
    { title: 'CLUSTER', cell: ({ spec }) => spec?.cluster, wide: true },
    { title: 'REGION', cell: ({ status }) => status.region, wide: true },
    { title: 'CPU', cell: ({ spec, status }) => status.capacity?.cpu ?? spec?.resources?.cpu, wide: true },
    { title: 'MEMORY', cell: ({ spec, status }) => status.capacity?.memory ?? spec?.resources?.memory, wide: true },
    { title: 'OWNER', cell: ({ metadata }) => metadata.owner?.name, wide: true },
    { ...message, wide: true },
  ],
  MachinePool: [
    name,
    { title: 'PHASE', cell: (pool) => `${phaseOf(pool)}${pool.spec?.paused ? ',Paused' : ''}` },
    { title: 'ROLE', cell: ({ spec }) => spec?.role },
    { title: 'READY', cell: ({ status }) => `${status.readyReplicas ?? 0}/${status.replicas ?? 0}` },
    { title: 'UP-TO-DATE', cell: ({ status }) => status.updatedReplicas ?? 0 },
    age,
    { title: 'CLASS', cell: ({ spec }) => spec?.template?.classRef.name, wide: true },
    { title: 'UPDATE', cell: ({ spec }) => spec?.update?.strategy, wide: true },
    message,
  ],
  Cluster: [
    name,
    { title: 'PHASE', cell: phaseOf },
    { title: 'VERSION', cell: ({ status }) => status.version },
    { title: 'READY', cell: ({ status }) => `${status.readyReplicas ?? 0}/${status.replicas ?? 0}` },
    { title: 'ENDPOINT', cell: ({ status }) => status.endpoint },
    age,
    { title: 'UP-TO-DATE', cell: ({ status }) => status.updatedReplicas ?? 0, wide: true },
    {
      title: 'SNAPSHOT',
      cell: ({ status }) => status.snapshots?.[0] && ageOf(status.snapshots[0].takenAt),
      wide: true,
    },
    message,
  ],
  ProxmoxNodeClass: [
    name,
    ready,
    { title: 'TEMPLATE', cell: ({ spec }) => spec?.instanceTemplateRef?.name },
    { title: 'HOSTS', cell: ({ status }) => status.selectedZones?.length ?? 0 },
    age,
    { title: 'BAKE', cell: ({ status }) => conditionOf(status, 'Baked')?.reason },
    { title: 'BALANCE', cell: ({ spec }) => spec?.placementStrategy?.zoneBalance, wide: true },
    { title: 'STORAGE', cell: ({ spec }) => spec?.bootDevice?.storage, wide: true },
    message,
  ],
  PodNodeClass: [name, ready, age, message],
  Device: [name, ...deviceColumns, age, message],
  NodePool: [
    name,
    ready,
    { title: 'CLUSTER', cell: ({ metadata }) => metadata.home },
    { title: 'NODES', cell: ({ status }) => ('nodes' in status ? Number(status.nodes) : 0) },
    age,
    message,
  ],
  NodeClaim: [
    name,
    ready,
    { title: 'CLUSTER', cell: ({ metadata }) => metadata.home },
    { title: 'TYPE', cell: ({ metadata }) => metadata.labels?.['node.kubernetes.io/instance-type'] },
    { title: 'ZONE', cell: ({ metadata }) => metadata.labels?.['topology.kubernetes.io/zone'] },
    age,
    message,
  ],
  ProxmoxTemplate: templateColumns,
  ProxmoxUnmanagedTemplate: templateColumns,
  Secret: [
    { title: 'NAMESPACE', cell: ({ metadata }) => metadata.namespace },
    name,
    { title: 'KEYS', cell: ({ status }) => status.keys?.join(',') },
    age,
  ],
};

/** The table columns of a kind. Where tables of several kinds follow each other, names carry their kind. */
export function columnsOf(kind: string, isMixed: boolean): Column<Served>[] {
  const columns = isPublicKind(kind) ? COLUMNS[kind] : [];
  return isMixed ? columns.map((column) => (column === name ? { ...name, cell: referenceTo } : column)) : columns;
}
