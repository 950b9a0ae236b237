import { distance } from 'fastest-levenshtein';
import { z } from 'zod';
import { excerpt, fitsIn } from '../../events/text.ts';
import { type Problem, refusalOf } from '../refusal.ts';

const MAX_DEPTH = 48;
const MAX_PROBLEMS = 50;
const MAX_KEY_SHOWN = 320;
const MAX_KEY_BYTES = 4096;

export const isMapping = (value: unknown): value is Record<string, unknown> =>
  Object.prototype.toString.call(value) === '[object Object]';

/** The candidate that `word` is most likely a slip for. */
export function closest(word: string, candidates: readonly string[]): string | undefined {
  const plain = (text: string): string => text.slice(0, 64).toLowerCase().replace(/[-_]/g, '');
  const [best] = candidates
    .map((candidate) => ({ candidate, edits: distance(plain(word), plain(candidate)) }))
    .sort((a, b) => a.edits - b.edits);
  return best && best.edits <= Math.max(word.length > 3 ? 2 : 1, word.length / 4) ? best.candidate : undefined;
}

function adviceOn(word: unknown, candidates: readonly string[], otherwise: string): string {
  const meant = typeof word === 'string' ? closest(word, candidates) : undefined;
  return meant ? `did you mean "${meant}"?` : `${otherwise} ${candidates.join(', ')}`;
}

const TYPE_NAMES: Record<string, string> = {
  string: 'text',
  number: 'a number',
  int: 'a whole number',
  boolean: 'true or false',
  array: 'a list',
  object: 'a mapping of keys to values',
  record: 'a mapping of keys to values',
};

function typeAdvice(expected: string, input: unknown): string {
  if (input === undefined) return 'this field is required';
  if (expected === 'string' && (typeof input === 'number' || typeof input === 'boolean')) {
    return `text is wanted here, and this reads as a ${typeof input}: put it in quotes`;
  }
  const quoted = typeof input === 'string' && ['number', 'int', 'boolean'].includes(expected);
  return `must be ${TYPE_NAMES[expected] ?? expected}${quoted ? ', without quotes' : ''}`;
}

/** Plainer messages for zod's built-in checks. They never repeat a value, which may be a secret. */
const wording: z.core.$ZodErrorMap = (issue) => {
  if (issue.code === 'invalid_type') return typeAdvice(issue.expected, issue.input);
  if (issue.code === 'invalid_value') {
    return adviceOn(issue.input, issue.values.map(String), issue.values.length > 1 ? 'must be one of' : 'must be');
  }
  if (issue.code !== 'unrecognized_keys' || !(issue.inst instanceof z.ZodObject)) return undefined;
  const fields = Object.keys(issue.inst.shape);
  // zod reports all unknown keys of an object as one issue: a line for each.
  return issue.keys
    .slice(0, MAX_PROBLEMS)
    .map((key) => `unknown field; ${adviceOn(key, fields, 'the fields here are')}`)
    .join('\n');
};

/** One problem for each fault that zod found. Errors from `parseInput` come with a "did you mean". */
export function problemsOf(error: z.ZodError): Problem[] {
  const problems = error.issues.slice(0, MAX_PROBLEMS).flatMap((issue): Problem[] => {
    const path = issue.path.map((step) => (typeof step === 'number' ? step : String(step).slice(0, MAX_KEY_SHOWN)));
    if (issue.code === 'invalid_key') return [{ path, message: issue.issues[0]?.message ?? issue.message }];
    if (issue.code !== 'unrecognized_keys') return [{ path, message: issue.message }];
    const lines = issue.message.startsWith('unknown field') ? issue.message.split('\n') : [];
    return issue.keys.slice(0, MAX_PROBLEMS).map((key, index) => ({
      path: [...path, key.slice(0, MAX_KEY_SHOWN)],
      message: lines[index] ?? 'unknown field',
    }));
  });
  return problems.slice(0, MAX_PROBLEMS);
}

/** A copy without the keys that were left empty. Refuses what later code could not walk or copy safely. */
function withoutNulls(value: unknown, subject: string, path: Problem['path']): unknown {
  if (typeof value !== 'object') return value;
  if (path.length > MAX_DEPTH) {
    throw refusalOf(subject, [{ path: path.slice(0, 6), message: `nested more than ${MAX_DEPTH} levels deep` }]);
  }
  if (Array.isArray(value)) return value.map((entry, index) => withoutNulls(entry, subject, [...path, index]));
  if (!isMapping(value)) return value;
  const copy: Record<string, unknown> = {};
  for (const [key, entry] of Object.entries(value)) {
    if (!fitsIn(key, MAX_KEY_BYTES)) {
      const message = `a key has at most ${MAX_KEY_BYTES} bytes`;
      throw refusalOf(subject, [{ path: [...path, excerpt(key)], message }]);
    }
    if (key === '__proto__') throw refusalOf(subject, [{ path: [...path, key], message: 'this key is not allowed' }]);
    if (entry !== null && entry !== undefined) copy[key] = withoutNulls(entry, subject, [...path, key]);
  }
  return copy;
}

const compiled = new WeakMap<z.ZodType, z.ZodType>();

/** Several times as fast on valid input, and the same in all else. */
export function compiledOnce<T>(schema: z.ZodType<T>): z.ZodType<T> {
  if (!compiled.has(schema)) compiled.set(schema, z.compile(schema));
  // It was compiled from this very schema.
  return compiled.get(schema) as z.ZodType<T>;
}

/** Parses what a person wrote, in which a null counts as absent. Throws a 422 `Refusal` that begins with `subject`. */
export function parseInput<T>(schema: z.ZodType<T>, input: unknown, subject: string): T {
  const result = compiledOnce(schema).safeParse(withoutNulls(input, subject, []), { error: wording });
  if (!result.success) throw refusalOf(subject, problemsOf(result.error));
  return result.data;
}

/** The value in a JSON text, or undefined if that is not JSON or does not fit the schema. */
export function jsonAs<T>(schema: z.ZodType<T>, text: string): T | undefined {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
