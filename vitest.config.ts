import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

/** `npm test` leaves these to `npm run test:long`, and so stays under ten minutes on two cores. */
const LONG = [
  'test/cli/doctor/cluster.test.ts',
  'test/cli/host-drain.test.ts',
  'test/conformance/karpenter.test.ts',
  'test/e2e/{dashboard,edge,monitoring,outages,roles,sandbox,vcluster-edge}.test.ts',
  'test/faults/{disruptions,processes,scenarios,storm-ahead,storm-redis,storm-sqlite}.test.ts',
  'test/infra/{chart-install,rare-rights}.test.ts',
  'test/patterns/linear.test.ts',
  'test/releases/upgrade.test.ts',
  'test/shared/redis/outage.test.ts',
  'test/workers/cluster/{former-members,out-of-reach,registry,upgrade-steps}.test.ts',
  'test/workers/device/{faults,workflows}.test.ts',
  'test/workers/karpenter/{claim/reconcile,claim/take-over,scheduling}.test.ts',
  'test/workers/mirror/{classes,losses,objects}.test.ts',
  'test/workers/machine/{examine,gate,gate-cluster,join,static-pods}.test.ts',
  'test/workers/pool/{cluster,rollouts,updates}.test.ts',
  'test/workers/providers/pod-node/{life-cycle,trouble}.test.ts',
  'test/workers/providers/proxmox/bake/bakes.test.ts',
  'test/workers/providers/proxmox/class/{own-templates,warm-pool}.test.ts',
  'test/workers/providers/proxmox/disks/disks.test.ts',
  'test/workers/providers/proxmox/{light-guest,policies}.test.ts',
  'test/workers/providers/proxmox/migration/{drain,nodes}.test.ts',
  'test/workers/providers/proxmox/standby/standbys.test.ts',
  'test/workers/providers/proxmox/template/{stale-state,templates,two-workers}.test.ts',
  'test/workers/providers/proxmox/vm/{clones,forgotten,vms}.test.ts',
  'test/workers/vcluster/platform.test.ts',
];

export default defineConfig(({ mode }) => ({
  test: {
    include: mode === 'long' ? LONG : ['test/**/*.test.ts'],
    exclude: ['test/boot/**', 'test/cluster/**', 'test/firmware/**', ...(mode === 'quick' ? LONG : [])],
    globalSetup: ['test/support/build.ts'],
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 30_000, interval: 25 } },
    // A worker brings a control plane and other servers with it, and starved ones miss the product's own deadlines.
    maxWorkers: Math.max(2, Math.floor(availableParallelism() / 2)),
    env: {
      AWS_EC2_METADATA_DISABLED: 'true',
      AWS_ACCESS_KEY_ID: 'dummy',
      AWS_SECRET_ACCESS_KEY: 'dummy',
      WRANGLER_SEND_METRICS: 'false',
      WRANGLER_HIDE_BANNER: 'true',
      CLOUDFLARE_CF_FETCH_ENABLED: 'false',
    },
  },
}));
