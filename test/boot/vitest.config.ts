import { defineConfig } from 'vitest/config';

// Run by run.sh. Software emulation is slow, so every wait is long.
export default defineConfig(({ mode }) => ({
  test: {
    include: [mode === 'bench' ? 'test/boot/ready-time.ts' : 'test/boot/*.test.ts'],
    globalSetup: ['test/support/build.ts'],
    reporters: ['verbose'],
    // Each test goes on from where the one before left the guest.
    bail: 1,
    maxWorkers: 2,
    testTimeout: 45 * 60_000,
    hookTimeout: 5 * 60_000,
    expect: { poll: { timeout: 25 * 60_000, interval: 1000 } },
  },
}));
