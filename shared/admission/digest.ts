import { createHash } from 'node:crypto';
import { isMapping } from '../input/parse-input.ts';

export const inKeyOrder = (_key: string, value: unknown): unknown =>
  isMapping(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

/** The SHA-256 of a JSON value in hex, whatever the order of its keys. */
export const digest = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value, inKeyOrder), 'utf8').digest('hex');

/** A UUID (version 8) that is the same for the same parts. Stored uids come from it, so it must never change. */
export const derivedUid = (...parts: string[]): string =>
  digest(parts).replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');
