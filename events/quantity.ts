import { z } from 'zod';
import { text } from './text.ts';

export const MiB = 2 ** 20;
export const GiB = 2 ** 30;

const SYNTAX = /^\+?(\d{0,30})(?:\.(\d{0,30}))?(?:([KMGTPE]i|[numkMGTPE])|[eE]([-+]?\d{1,2}))?$/;
const DECIMAL_POWERS: Record<string, number> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };

export type Quantity = string | number;

/** A Kubernetes quantity in thousandths, rounded up as Kubernetes does; undefined if it is negative or not one. */
export function parseQuantity(value: Quantity): bigint | undefined {
  const match = SYNTAX.exec(String(value));
  if (!match) return undefined;
  const [, whole = '', fraction = '', suffix = '', exponent = '0'] = match;
  if (whole + fraction === '') return undefined;
  const binary = suffix.endsWith('i') ? 1024n ** BigInt('KMGTPE'.indexOf(suffix.charAt(0)) + 1) : 1n;
  const power = 3 - fraction.length + Number(exponent) + (DECIMAL_POWERS[suffix] ?? 0);
  const digits = BigInt(whole + fraction) * binary;
  if (power >= 0) return digits * 10n ** BigInt(power);
  const divisor = 10n ** BigInt(-power);
  return (digits + divisor - 1n) / divisor;
}

function parsed(value: Quantity): bigint {
  const millis = parseQuantity(value);
  if (millis === undefined) throw new Error(`"${value}" is not a quantity`);
  return millis;
}

const unitsIn = (millis: bigint): number => Number((millis + 999n) / 1000n);

/** Thousandths: `500m` is 500, `2` is 2000. */
export const toMillis = (value: Quantity): number => Number(parsed(value));

/** Whole units, rounded up: bytes for a size, cores for a CPU count. */
export const toUnits = (value: Quantity): number => unitsIn(parsed(value));

/** A disk size in Proxmox's `G`, which is binary. `50Gi` and `50G` both give 50, as people write either for it. */
export function toDiskGiB(value: Quantity): number {
  return Math.ceil(toUnits(value) / (/[kMGTPE]$/.test(String(value)) ? 1e9 : GiB));
}

/** Bytes in the largest binary unit that holds them exactly. */
export function formatBytes(bytes: number): string {
  const unit = ['Ki', 'Mi', 'Gi', 'Ti'].findLastIndex((_, index) => bytes > 0 && bytes % 1024 ** (index + 1) === 0);
  return unit < 0 ? String(bytes) : `${bytes / 1024 ** (unit + 1)}${'KMGT'.charAt(unit)}i`;
}

function adviceOn(value: Quantity): string {
  const near = /^\s*(\d+(?:\.\d+)?)\s*([kmgt])(i?)b?\s*$/i.exec(String(value));
  if (!near) return 'write a quantity such as 2, 500m, 512Mi or 8Gi';
  const [, amount, letter = '', binary] = near;
  const unit = letter.toUpperCase();
  return `did you mean ${amount}${unit}i${binary ? '' : ` or ${amount}${unit === 'K' ? 'k' : unit}`}?`;
}

function quantityWhere(objection: (value: Quantity, millis: bigint) => string | undefined) {
  return z
    .union([text(64), z.number()], 'write a quantity such as 2, 500m, 512Mi or 8Gi')
    .superRefine((value, context) => {
      const millis = parseQuantity(value);
      const message =
        millis === undefined ? `"${value}" is not a quantity: ${adviceOn(value)}` : objection(value, millis);
      if (message) context.addIssue({ code: 'custom', message, continue: false });
    })
    .meta({ 'x-kubernetes-int-or-string': true });
}

export const quantity = quantityWhere(() => undefined);

export const cpuQuantity = quantityWhere((value, millis) =>
  millis > 0 && millis <= 8_192_000 ? undefined : `${value} is not a CPU count: write one such as 4 or 500m`,
);

/** A size in bytes. A bare `8192` is nearly always a forgotten unit, which the lower bound catches. */
export function sizeQuantity(least: string, most: string, likelyUnit: 'Mi' | 'Gi'): typeof quantity {
  const [fewestBytes, mostBytes] = [toUnits(least), toUnits(most)];
  return quantityWhere((value, millis) => {
    const bytes = unitsIn(millis);
    if (bytes > mostBytes) return `${value} is more than the limit of ${most}`;
    if (bytes >= fewestBytes) return undefined;
    const amount = /^([\d.]+)(m?)$/.exec(String(value));
    const unit = amount?.[2] ? 'Mi' : Number(amount?.[1]) < 256 ? 'Gi' : likelyUnit;
    const advice = amount && bytes > 0 ? `: did you mean ${amount[1]}${unit}?` : '';
    return `${value} is less than the least size, ${least}${advice}`;
  });
}
