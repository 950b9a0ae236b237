import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { nodeyard, spawnNodeyard } from '../support/cli.ts';
import { scratchFiles } from '../support/scratch-files.ts';
import { classManifest, templateManifest } from '../support/yard.ts';

const example = fileURLToPath(new URL('../../examples/machine.yaml', import.meta.url));

async function serving(args: string[], cwd: string) {
  const server = spawnNodeyard([...args, '--port', '0'], { cwd });
  onTestFinished(() => server.stop('SIGKILL'));
  await expect.poll(() => server.stdout() + server.stderr()).toContain('listening on');
  return server;
}

test('the commands that the sandbox suggests work as printed, also across a restart', async () => {
  const cwd = scratchFiles();
  const first = await serving(['sandbox'], cwd);
  await expect.poll(first.stdout).toContain('Ctrl-C');
  const [apply, get, describe, remove] = [...first.stdout().matchAll(/^ {2}(?:npx )?nodeyard (.+)$/gm)].map(
    ([, words = '']) =>
      () =>
        nodeyard(words.split(' '), { cwd }),
  );

  const applied = await apply();
  expect(applied.code).toBe(0);
  expect(applied.stdout + applied.stderr).toMatch(/created.*clone took.*Ready/s);
  expect(statSync(join(cwd, '.nodeyard/admin-token')).mode & 0o077).toBe(0);
  expect((await nodeyard(['sandbox', '--port', '0'], { cwd })).stderr).toContain('another nodeyard is using');
  expect(await first.stop()).toMatchObject({ code: 0, stderr: '' });
  expect(existsSync(join(cwd, '.nodeyard/url'))).toBe(false);

  await serving(['sandbox'], cwd);
  expect((await get()).stdout).toMatch(/worker-1 +Ready +default +pve-\d +20000/);
  expect((await describe()).stdout).toMatch(/clone.*boot/s);
  expect((await remove()).code).toBe(0);
  expect((await get()).stdout).not.toContain('worker-1');
});

test('serve works on the credentials that the simulator writes, and logs only JSON', async () => {
  const cwd = scratchFiles();
  await serving(['sandbox', 'proxmox', '--credentials-out', 'proxmox.yaml'], cwd);
  const server = await serving(['serve', '--cloud-config', 'proxmox.yaml'], cwd);
  const input = JSON.stringify([templateManifest('ubuntu-24.04'), classManifest('default')]);
  expect((await nodeyard(['apply', '-f', '-', '-f', example, '--wait'], { cwd, input })).code).toBe(0);

  const { code, stderr } = await server.stop('SIGINT');
  const lines = stderr
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  const request = lines.find(({ path }) => path === '/v1/machines/worker-1');
  expect(lines).toContainEqual(expect.objectContaining({ requestId: request.requestId, phase: 'Ready' }));
  expect(stderr).not.toContain(readFileSync(join(cwd, '.nodeyard/admin-token'), 'utf8').trim());
  expect(code).toBe(0);
});

test('the simulator follows the file that --outages names', async () => {
  const cwd = scratchFiles({ 'outages.yaml': 'down: [pve-2]\n' });
  const args = ['sandbox', 'proxmox', '--credentials-out', 'proxmox.yaml', '--outages', 'outages.yaml'];
  const simulator = await serving(args, cwd);
  expect(simulator.stdout()).toContain('Host pve-2 is down.');
  writeFileSync(join(cwd, 'outages.yaml'), 'down: [pve-3]\n');
  await expect.poll(simulator.stdout).toContain('Host pve-3 is down.');
  expect((await simulator.stop()).code).toBe(0);
});

test.each([
  ['timeouts:\n  join: 15\n', [], /nodeyard\.yaml:2:\d+: timeouts\.join/],
  ['proxmox:\n  cpuOvercomit: 2\n', [], /nodeyard\.yaml:2:\d+: .*did you mean "cpuOvercommit"/],
  ['kubernetes:\n  prod: {kubeconfig: absent.yaml}\n', [], /kubeconfig .*absent\.yaml cannot be read/],
  ['', ['--role', 'api'], /--role needs .* --redis/],
])('serve refuses %j %j with the cause', async (text, flags, message) => {
  const cwd = scratchFiles();
  writeFileSync(join(cwd, 'nodeyard.yaml'), text);
  const { code, stderr } = await nodeyard(['serve', '--port', '0', '--config', 'nodeyard.yaml', ...flags], { cwd });
  expect([code, stderr]).toEqual([1, expect.stringMatching(message)]);
});
