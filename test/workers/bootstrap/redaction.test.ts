import { generateKeyPairSync } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { harmless, secretsOfSeed, redact as without } from '../../../workers/bootstrap/redaction.ts';

const redactFor = (seed: object) => (log: string) =>
  without(log, secretsOfSeed({ templates: {}, values: {}, install: {}, ...seed }));
const file = (fields: string) => `write_files:\n  - {path: /etc/app, ${fields}}`;

test.each([
  ['password: swordfish'],
  ['chpasswd:\n  users:\n    - {name: root, password: swordfish, type: text}'],
  ['chpasswd:\n  list: |\n    root:swordfish'],
  ['chpasswd:\n  list: ["root:swordfish"]'],
  ['users:\n  - name: a\n    plain_text_passwd: >-\n      swordfish'],
  ['rh_subscription: {activation-key: swordfish}'],
  ['apt: {proxy: "http://me:swordfish@proxy.example:3128"}'],
  ['runcmd:\n  - echo root:swordfish | chpasswd'],
  ['runcmd:\n  - export API_TOKEN="swordfish"; start'],
  ['runcmd:\n  - export SECRET_KEY_BASE=swordfish'],
  ['runcmd:\n  - tailscale up --authkey swordfish --ssh'],
  ['runcmd:\n  - [tailscale, up, --auth-key, swordfish]'],
  ['runcmd:\n  - curl -u me:swordfish https://example.com'],
  ['runcmd:\n  - "curl -H \'Authorization: Bearer swordfish\' https://example.com"'],
  ['runcmd:\n  - docker login -u me -p swordfish'],
  [file(`content: '{"password": "swordfish"}'`)],
  [file("permissions: '0600', content: swordfish")],
  [file(`encoding: b64, content: ${btoa('TOKEN=swordfish')}`)],
  [file(`encoding: gz+b64, content: ${gzipSync('TOKEN=swordfish').toString('base64')}`)],
  ['this: [is not YAML\npassword: swordfish'],
  ['password: swordfish\r\nssh_pwauth: true\r'],
])('a secret is known from the user-data %j', (text) => {
  const userData = `#cloud-config\n${text}\n`;
  for (const seed of [{ userData }, { templates: { 'user-data': userData } }]) {
    expect(redactFor(seed)('login with swordfish failed')).toBe('login with [redacted] failed');
  }
});

test("the password, the class's values and a random word go, in any spelling and when cut short", () => {
  const password = 'p@ss "wörd" & more';
  const redact = redactFor({
    password: `${password}\n`,
    values: { Licence: 'first-line-of-it\nsecond-line-of-it', Enabled: 'true' },
    userData: '#!/bin/sh\nenrol 4f9a1c77b2e84d03aa51\n',
  });
  const spellings = [password, Buffer.from(password).toString('base64'), 'p%40ss+%22w%C3%B6rd%22+%26+more'];
  for (const secret of [
    ...spellings,
    'p@ss \\"wörd\\" & more',
    'second-line-of-it',
    '4f9a1c77b2e8',
    '77b2e84d03aa51',
  ]) {
    expect(redact(`true <${secret}>`)).toBe('true <[redacted]>');
  }
  expect(redact('4f9a1c\x1b[1m77b2e84d03aa51')).toBe('[redacted]');
  expect(redactFor({ password: 'pi' })('ping pi')).toBe('ping [redacted]');
});

test('secrets that no seed held go by their form or label', () => {
  const redact = redactFor({});
  const key = generateKeyPairSync('rsa', { modulusLength: 1024 }).privateKey.export({ type: 'pkcs8', format: 'pem' });
  const body = key.split('\n').filter((line) => line.length >= 20 && !line.startsWith('-----'));
  for (const line of body) expect(redact(key)).not.toContain(line.slice(0, 20));
  for (const line of body.slice(1, -1)) expect(redact(body.slice(1).join('\n'))).not.toContain(line.slice(20, 40));
  expect(redact('join with abcdef.0123456789abcdef.')).toBe('join with abcdef.[redacted].');
  expect(redact('got eyJhbGciOiJIUzI1NiJ9.e30.c2ln')).toBe('got [redacted]');
  expect(redact('+ DB_PASSWORD=fetched\nGET https://me:s3cr3t-x@host/')).toBe(
    '+ DB_PASSWORD=[redacted]\nGET https://me:[redacted]@host/',
  );
});

test("a password in a URL goes even if it is a plain word, and a mirror's goes wherever it shows", () => {
  expect(redactFor({})('cannot fetch https://me:swordfish@host/')).toBe('cannot fetch https://me:[redacted]@host/');
  const install = { aptMirror: 'https://me:swordfish@mirror.example/debian' };
  expect(redactFor({ install })('mirror.example refused swordfish')).toBe('mirror.example refused [redacted]');
});

test.each(['swordfish', 'swordfish:', 'swordfish:x', '4f9a1c77b2e84d03aa51:x-oauth-basic'])(
  "a token goes that stands for the user in a mirror's URL: %s",
  (credentials) => {
    const [token] = credentials.split(':');
    const install = { aptMirror: `https://${credentials}@mirror.example/debian` };
    expect(redactFor({ install })(`mirror.example refused ${token}`)).toBe('mirror.example refused [redacted]');
  },
);

test('what explains a failure stays readable', () => {
  const userData = `#cloud-config
ssh_pwauth: false
chpasswd: {expire: false}
runcmd:
  - mkdir -p /opt/site && set-up-site --key /etc/kubernetes/pki/site.key --token "$(cat /run/token)"
  - kubeadm join 192.0.2.10:6443 --discovery-token-unsafe-skip-ca-verification
`;
  const log = `/var/lib/cloud/instance/scripts/runcmd: 2: set-up-site: not found
[preflight] Running pre-flight checks
	[ERROR FileAvailable--etc-kubernetes-pki-ca.crt]: /etc/kubernetes/pki/ca.crt already exists
error: invalid token: Unauthorized, expire false
Get "https://192.0.2.10:6443/api/v1/namespaces/kube-public/configmaps/cluster-info?timeout=10s": no route to host
`;
  expect(redactFor({ userData })(log)).toBe(log);
});

test('nothing is left that could steer a terminal', () => {
  expect(harmless('\x1b[31mred\x1b[0m\x1b]0;title\x07 50%\r100%\r\n\tgrün\0\x08\u202e')).toBe(
    'red 50%\n100%\n\tgrün\ufffd\ufffd\ufffd',
  );
  const text = fc.string({ unit: fc.constantFrom(...'\x1b[]\x07\x9b\r\n\0;1mc\u2066') });
  fc.assert(
    fc.property(text, (raw) => !/[^\n\t\P{Cc}]|\u2066/u.test(redactFor({})(raw))),
    { seed: 18 },
  );
});

test('a password never survives, whatever it is and whatever surrounds it', () => {
  const password = fc.string({ unit: 'grapheme-ascii', minLength: 6 }).map((text) => `§${text}§`);
  fc.assert(
    fc.property(password, fc.string(), fc.string(), (secret, before, after) => {
      expect(redactFor({ password: secret })(before + secret + after + secret)).not.toContain('§');
    }),
    { seed: 18 },
  );
});

test('what is kept of a seed stays in proportion to it', () => {
  const packed = (seed: number) => gzipSync(`${seed}`.repeat(100_000)).toString('base64');
  const files = [1, 2, 3, 4, 5].map((n) => `  - {permissions: '0600', encoding: gz+b64, content: ${packed(n)}}`);
  for (const userData of ['key='.repeat(60_000), `write_files:\n${files.join('\n')}`]) {
    expect(secretsOfSeed({ userData, templates: {}, values: {}, install: {} }).join().length).toBeLessThan(300_000);
  }
});
