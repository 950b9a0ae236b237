// test/boot/fast-nodes.test.ts runs the script that waits, in a real guest.
import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { parseVersion } from '../../../workers/bootstrap/join/method.ts';
import { standbySeed } from '../../../workers/bootstrap/standby.ts';
import { lacksProgram } from '../../support/programs.ts';
import { cluster, SSH_KEY, seedInput, writtenFile } from '../../support/seed.ts';

const seedOf = (...input) => standbySeed(seedInput(...input), parseVersion('1.33.7'));

test("a standby's seed installs its version, and takes no credential from its input", () => {
  const spec = { cluster: 'prod', ssh: { authorizedKeys: [SSH_KEY] }, userData: '#cloud-config\npassword: hunter2' };
  const all = Object.values(seedOf(spec, { password: 'hunter3', values: { SSHAuthorizedKeys: SSH_KEY } })).join();
  expect(all).toContain('=1.33.7-*');
  for (const secret of [cluster.token, SSH_KEY, 'hunter2', 'hunter3']) expect(all).not.toContain(secret);
});

test.skipIf(lacksProgram('cloud-init'))('the script that waits is Python', () => {
  const input = writtenFile(seedOf()['user-data'], 'standby.py').content;
  const parsed = spawnSync('/usr/bin/python3', ['-m', 'ast'], { input, encoding: 'utf8' });
  expect(parsed).toMatchObject({ status: 0, stderr: '' });
});
