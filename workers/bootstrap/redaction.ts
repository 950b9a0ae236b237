// A guest's logs may repeat anything that its seed held. This finds the secrets in a seed, and takes them out of a log.

import { stripVTControlCharacters } from 'node:util';
import { gunzipSync } from 'node:zlib';
import { isMap, isPair, isScalar, parseDocument, visit } from 'yaml';
import { withoutTrailing } from '../../events/text.ts';
import type { SeedInput } from './cloud-init/seed-input.ts';

const MASK = '[redacted]';

/** The end of a key, variable or flag whose value is a secret, such as `--auth-key` or `SECRET_KEY_BASE`. */
const SECRET_NAME =
  /(?:passw(?:or)?d|passphrase|pass|pwd|secret|token|key|private|credential|auth|psk|bearer)s?(?:_\w*|\b)/gi;
/** What follows such a name without being a secret: a switch, a path, a variable, or the start of a block. */
const NOT_A_VALUE =
  /^(?:(?:true|false|yes|no|null)$|\/(?:etc|var|run|usr|opt|home|root|tmp)\/|\$[({]|\{\{|[|>][-+]?$)/i;
const TAKES_PASSWORD_FLAG = /login|sshpass|mysql|useradd|usermod/;
const LONGEST_VALUE = 1024;
const LONGEST_NAME = 64;
const SHORTEST_GUESS = 4;
/** For all of a text's compressed files together. */
const MAX_UNPACKED_BYTES = 256 * 1024;

const unquoted = (word: string): string => withoutTrailing(word.replace(/^["']/, ''), `"',;]}`);

/** The value at the start of a text: up to its closing quote, or else up to the first space. */
function valueAt(text: string): string {
  const [quote = ''] = text;
  const end = `"'`.includes(quote) ? text.indexOf(quote, 1) : -1;
  return end > 0 ? text.slice(1, end) : unquoted(text.split(/\s/, 1)[0] ?? '');
}

/** The values in `password: x`, `TOKEN=x`, `--auth-key x` and `Bearer x`. */
function namedValues(line: string): string[] {
  const values: string[] = [];
  let taken = 0;
  for (const { 0: name, index } of line.matchAll(SECRET_NAME)) {
    if (index < taken) continue;
    const start = index + name.length;
    const rest = line.slice(start, start + LONGEST_VALUE).replace(/^["']?,?/, '');
    const trimmed = rest.trimStart();
    const before = line.slice(Math.max(0, index - LONGEST_NAME), index);
    const isFlag = /^["']?-/.test(before.slice(before.lastIndexOf(' ') + 1)) || /^bearer$/i.test(name);
    const isAssigned = /^[:=]/.test(trimmed);
    if (!isAssigned && !(isFlag && rest !== trimmed)) continue;
    const value = valueAt(isAssigned ? trimmed.slice(1).trimStart() : trimmed);
    values.push(value);
    taken = start + value.length;
  }
  return values;
}

/** Whether it has a long stretch in which letters mix with digits, or small letters with capitals. */
const looksRandom = (word: string): boolean =>
  word.split(/[-_/]/).some((part) => {
    const isMixedCase = /[a-z]/.test(part) && /[A-Z]/.test(part);
    return (part.length >= 12 && /\d/.test(part) && /[a-z]/i.test(part)) || (part.length >= 24 && isMixedCase);
  });

/** The password in a URL's `user:password`, and a token that stands for the user. */
function secretsInUserInfo(userInfo: string): string[] {
  const [user = '', ...rest] = userInfo.split(':');
  const password = rest.join(':');
  return password.length < SHORTEST_GUESS || looksRandom(user) ? [user, password] : [password];
}

/** The passwords in `https://user:x@host`, `-u user:x`, `login -p x` and `echo user:x | chpasswd`. */
function passwordsIn(line: string): string[] {
  const words = line.split(/\s+/).map(unquoted);
  const [isForChpasswd, takesFlag] = [line.includes('chpasswd'), TAKES_PASSWORD_FLAG.test(line)];
  return words.flatMap((word, index) => {
    const [scheme, at, flag = ''] = [word.indexOf('://'), word.lastIndexOf('@'), words[index - 1]];
    if (scheme >= 0 && at > scheme) return secretsInUserInfo(word.slice(scheme + 3, at));
    if (word.includes(':') && (isForChpasswd || ['-u', '--user'].includes(flag)))
      return word.slice(word.indexOf(':') + 1);
    return takesFlag && flag === '-p' ? word : [];
  });
}

const wordsOf = (text: string): string[] => text.split(/[^\w+/-]/);
const linesOf = (text: string): string[] => text.split('\n').map((line) => line.trim());

const labelledSecrets = (line: string): string[] =>
  [...namedValues(line), ...passwordsIn(line)].filter((value) => !NOT_A_VALUE.test(value));

const secretsInText = (text: string): string[] => [
  ...linesOf(text).flatMap(labelledSecrets),
  ...wordsOf(text).filter(looksRandom),
];

/** The content of one of `write_files`, as the guest has it. It is empty if it does not unpack within `maxBytes`. */
function decoded(content: string, encoding: string, maxBytes: number): string {
  if (!/b(?:ase)?64/.test(encoding)) return content;
  const bytes = Buffer.from(content, 'base64');
  try {
    return String(encoding.startsWith('gz') ? gunzipSync(bytes, { maxOutputLength: maxBytes }) : bytes);
  } catch {
    return '';
  }
}

/** What only YAML's structure shows: values over several lines, and files that are encoded or not for all to read. */
function secretsInYaml(text: string): string[] {
  const found: string[][] = [];
  let room = MAX_UNPACKED_BYTES;
  visit(parseDocument(text, { schema: 'failsafe', uniqueKeys: false, logLevel: 'silent' }), {
    Scalar(role, { value }, path) {
      const pair = path.findLast(isPair);
      if (role === 'key' || typeof value !== 'string' || !isScalar(pair?.key)) return;
      const [key, file] = [String(pair.key.value), path.at(-2)];
      if (key === 'content' && isMap(file)) {
        const content = decoded(value, String(file.get('encoding')), room);
        room -= Math.max(0, content.length - value.length);
        const isPrivate = /^(?:0o?)?[46][04]0$/.test(String(file.get('permissions')));
        found.push(secretsInText(content), isPrivate ? linesOf(content) : []);
      } else if (key === 'list') {
        found.push(linesOf(value).flatMap((line) => passwordsIn(`${line} chpasswd`)));
      } else if (key.search(SECRET_NAME) >= 0 || /passw/i.test(key)) {
        found.push(linesOf(value));
      }
    },
  });
  return found.flat();
}

type Written = Pick<SeedInput, 'userData' | 'password' | 'templates' | 'values' | 'install'>;

/** The secrets that users have put into a seed: its password, the class's values, and what looks like one elsewhere. */
export function secretsOfSeed(input: Written): string[] {
  const written = [input.userData ?? '', ...Object.values(input.templates)];
  const guesses = [
    ...Object.values(input.values).flatMap((value) => [...linesOf(value), ...secretsInText(value)]),
    ...written.flatMap((text) => [...secretsInText(text), ...secretsInYaml(text)]),
    ...Object.values(input.install).flatMap((address) => passwordsIn(String(address))),
  ].filter((guess) => guess.length >= SHORTEST_GUESS && !/^(?:true|false)$/i.test(guess));
  return [...new Set([...linesOf(input.password ?? ''), ...guesses])].filter(Boolean);
}

/** The passwords in the URLs of mirrors. */
export const secretsOfInstall = (install: Written['install']): string[] =>
  secretsOfSeed({ templates: {}, values: {}, install });

/** Secrets that the guest got elsewhere, and that show by their form or their label. */
function secretsInLog(log: string): string[] {
  let isInKey = false;
  const ofLines = linesOf(log).flatMap((line) => {
    if (line.includes('-----')) isInKey = line.includes('-----BEGIN') && line.includes('PRIVATE KEY');
    // A key's first line may have been cut off, so any full line of base64 counts.
    const keyParts = wordsOf(line).filter((word) => word.length >= (isInKey ? 16 : 64) && /[A-Z]/.test(word));
    // An error such as "invalid token: Unauthorized" must stay readable.
    const isProse = (value: string): boolean => /^[A-Za-z]+$/.test(value) && !/passw|=/i.test(line);
    const labelled = labelledSecrets(line).filter(
      (value) => value.length >= 6 && (!isProse(value) || line.includes(`:${value}@`)),
    );
    return [...keyParts.filter(looksRandom), ...labelled];
  });
  const tokens = log
    .split(/[^\w.-]/)
    .flatMap((word) => (word.startsWith('eyJ') ? word : (/^[a-z0-9]{6}\.([a-z0-9]{16})\.?$/.exec(word)?.[1] ?? [])));
  return [...ofLines, ...tokens];
}

/** Logs cut and wrap what they quote, so a part of a secret counts too. Words with spaces must match for longer. */
const partLengthOf = (secret: string): number => Math.min(secret.length, secret.includes(' ') ? 20 : 10);
/** A secret that is shorter than this counts only as a word of its own. */
const SHORTEST_INSIDE_WORDS = 6;

const spellingsOf = (secret: string): string[] =>
  secret.length < SHORTEST_INSIDE_WORDS
    ? [secret]
    : [
        secret,
        Buffer.from(secret).toString('base64'),
        new URLSearchParams({ s: secret }).toString().slice('s='.length),
        JSON.stringify(secret).slice(1, -1),
      ];

/** Where each stretch of this length occurs in a text. */
function indexParts(text: string, length: number): Map<string, number[]> {
  const places = new Map<string, number[]>();
  for (let at = 0; at + length <= text.length; at++) {
    const isInsideWord = /[a-z\d]/i.test(text.charAt(at - 1) + text.charAt(at + length));
    if (length < SHORTEST_INSIDE_WORDS && isInsideWord) continue;
    const part = text.slice(at, at + length);
    const found = places.get(part) ?? [];
    found.push(at);
    places.set(part, found);
  }
  return places;
}

/** Text that cannot steer a terminal: no colours, no other control characters, and no marks that reorder it. */
export const harmless = (text: string): string =>
  stripVTControlCharacters(text)
    .replace(/\r\n?/g, '\n')
    .replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (found) => ('\n\t'.includes(found) ? found : '\ufffd'));

/** A harmless text without these secrets, and without any that show by their form. */
export function redact(raw: string, secrets: string[]): string {
  // This comes first, or a colour code inside a secret would hide it.
  const text = harmless(raw);
  const isHidden = new Uint8Array(text.length);
  const indexes = new Map<number, Map<string, number[]>>();
  for (const secret of new Set([...secrets.map(harmless), ...secretsInLog(text)].filter(Boolean))) {
    for (const spelling of spellingsOf(secret)) {
      const length = Math.min(spelling.length, Math.max(partLengthOf(secret), partLengthOf(spelling)));
      const places = indexes.get(length) ?? indexParts(text, length);
      indexes.set(length, places);
      for (let from = 0; from + length <= spelling.length; from++) {
        const found = places.get(spelling.slice(from, from + length)) ?? [];
        // Each place is hidden once, however often its part recurs.
        for (const at of found.splice(0)) isHidden.fill(1, at, at + length);
      }
    }
  }
  return text
    .split('')
    .map((character, at) => (!isHidden[at] ? character : isHidden[at - 1] ? '' : MASK))
    .join('');
}
