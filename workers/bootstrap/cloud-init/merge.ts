import { createHash } from 'node:crypto';
import { mergeSettings } from './merge-rules.ts';
import { SeedError } from './seed-input.ts';
import { type Mapping, mappingOf, readMapping } from './yaml-reader.ts';
import { mapNode, toYaml } from './yaml-writer.ts';

/** User-data that somebody wrote, with the name by which errors call it. */
export class UserText {
  readonly name: string;
  readonly text: string;

  constructor(name: string, text: string) {
    this.name = name;
    this.text = text;
  }
}

/** Cloud-config that nodeyard makes. */
export interface CloudConfig {
  write_files?: { path: string; permissions: string; content: string }[];
  runcmd?: string[];
  [key: string]: unknown;
}

// `\s` covers a byte order mark. `#cloud-config-archive` and `#cloud-config-jsonp` are other formats.
const HEADER = /^\s*(## *template: *jinja\s+)?#cloud-config(?![-\w])/i;

export const isCloudConfig = ({ text }: UserText): boolean => HEADER.test(text);

const isJinja = ({ text }: UserText) => Boolean(HEADER.exec(text)?.[1]);

function read(part: UserText, expressions: Expressions): Mapping {
  const text = part.text.replace(/^\uFEFF/, '').replace(/\r\n?/g, '\n');
  if (!isJinja(part)) return readMapping(text, part.name);
  const hidden = hideExpressions(text, part.name, expressions);
  return readMapping(hidden, part.name, writtenLineNumbers(hidden, expressions));
}

/** Whether this cloud-config has the top-level key. */
export const setsKey = (part: UserText, key: string): boolean => read(part, new Map()).has(key);

/** The top-level keys of user-data. Undefined if it is no cloud-config, or none that can be read. */
export function keysOfCloudConfig(part: UserText): string[] | undefined {
  try {
    return isCloudConfig(part) ? read(part, new Map()).items.map(({ key }) => String(key)) : undefined;
  } catch (error) {
    if (error instanceof SeedError) return undefined;
    throw error;
  }
}

/** One cloud-config of all parts, in which a later part adds to or overrides an earlier one. */
export function mergeCloudConfig(parts: (UserText | CloudConfig)[]): string {
  const expressions: Expressions = new Map();
  const mappings = parts.map((part) => (part instanceof UserText ? read(part, expressions) : mapNode(part)));
  const yaml = `#cloud-config\n${toYaml(mappings.reduce(mergeSettings, mappingOf([])))}`;
  return expressions.size > 0 ? `## template: jinja\n${restoreExpressions(yaml, expressions)}` : yaml;
}

/** Jinja expressions by the word that stands in for each. */
type Expressions = Map<string, string>;

const STAND_IN = /jinja[0-9a-f]{20}/g;
/** A whole `{{ … }}`, in which quoted text may hold braces, or else the start of anything else that Jinja reads. */
const JINJA = /\{\{(?:[^'"}]|\}(?!\})|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")*\}\}+|\{[{%#]/gs;

const lineBreaksIn = (text: string): number => text.split('\n').length - 1;

/** Swaps each `{{ … }}` for a plain word, which YAML can carry through a merge, and notes it in `expressions`. */
function hideExpressions(text: string, name: string, expressions: Expressions): string {
  return text.replace(JINJA, (found, offset: number) => {
    if (!found.endsWith('}}')) {
      const before = text.slice(0, offset);
      const place = `${name}: line ${lineBreaksIn(before) + 1}, column ${offset - before.lastIndexOf('\n')}`;
      throw new SeedError(
        found === '{{'
          ? `${place}: this Jinja expression does not end. Close its quotes, and end it with }}.`
          : `${place}: of Jinja, only {{ … }} can be merged with other cloud-config. Write a condition as ` +
              '{{ a if test else b }} and a comment with #, or move the logic into a command under runcmd.',
      );
    }
    const word = `jinja${createHash('sha256').update(found).digest('hex').slice(0, 20)}`;
    expressions.set(word, found);
    return word;
  });
}

/** For each line of a text with hidden expressions, the number that it had. An expression may have spanned several. */
function writtenLineNumbers(hidden: string, expressions: Expressions): number[] {
  let next = 1;
  return hidden.split('\n').map((line) => {
    const number = next;
    next += 1 + lineBreaksIn(line.replace(STAND_IN, (word) => expressions.get(word) ?? word));
    return number;
  });
}

/** Puts the expressions back, and keeps Jinja away from braces that came from other parts. */
function restoreExpressions(yaml: string, expressions: Expressions): string {
  return yaml.replace(/\{[{%#]/g, "{{ '$&' }}").replace(STAND_IN, (word) => expressions.get(word) ?? word);
}
