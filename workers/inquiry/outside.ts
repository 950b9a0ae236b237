import { messageOf } from '../../shared/logger.ts';
import type { Forecast, Outside } from '../../shared/plan/outside.ts';
import type { Row } from '../../shared/store/store.ts';
import { clusterHold } from '../machine/launch.ts';
import { beginRun, type RunDeps } from '../machine/run.ts';
import { seedObstacle } from '../machine/seed.ts';
import { liveObstacle } from '../pool/owner.ts';

/** Answers a plan with the checks that would later decide. `deps` and its providers have the plan's scratch Store. */
export function outsideOf(deps: RunDeps, stop: AbortSignal): Outside {
  const runOf = (row: Row<'Machine'>) => beginRun(row, deps, stop);

  async function holdBeforePlacement(row: Row<'Machine'>): Promise<string | undefined> {
    const { cluster, adopt } = row.resource.spec;
    // A Cluster that is still to be built cannot be asked.
    if (cluster && !deps.clusters.has(cluster)) return undefined;
    const hold = await clusterHold(runOf(row)).then((found) => found?.message, messageOf);
    return hold ?? (adopt ? undefined : (await seedObstacle(runOf(row)))?.replace(/^its successor/, 'it'));
  }

  return {
    async resolve() {
      for (const { preview } of Object.values(deps.providers)) await preview?.resolve?.();
    },
    async isCurrent(row) {
      const run = runOf(row);
      return run.provider.preview?.isCurrent(run);
    },
    async obstacle(row, action) {
      const run = runOf(row);
      if (action === 'replace') return liveObstacle(run, deps.readAgeMs);
      return run.provider.restart?.objection(run).catch(messageOf);
    },
    async launch(rows) {
      const forecasts = new Map<string, Forecast>();
      for (const row of rows) {
        const obstacle = await holdBeforePlacement(row);
        if (obstacle) forecasts.set(row.resource.metadata.name, { obstacle });
      }
      for (const [kind, { preview }] of Object.entries(deps.providers)) {
        const own = rows.filter(
          ({ resource }) => resource.spec.classRef.kind === kind && !forecasts.has(resource.metadata.name),
        );
        for (const [name, forecast] of (own.length > 0 && (await preview?.place?.(own))) || [])
          forecasts.set(name, forecast);
      }
      return forecasts;
    },
  };
}
