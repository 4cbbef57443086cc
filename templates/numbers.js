// Arbitrary-precision numbers, as in interpreter/arbitrary_precision.py: exact fractions where
// possible, and otherwise decimals of `precision.digits` digits.
// A number is numerator / denominator × 10^exponent. The denominator has no factor 2 or 5, and is 1
// unless `isExact`.

/** The precision of a second attempt, when a comparison or a cancellation needs more digits. */
export const EXTENDED_DIGITS = 1000;

/** `hasLostDigits` is set when a sum absorbs a term, as 1 + e⁻³⁰⁰ does. */
export const precision = { digits: 120, hasLostDigits: false };

/** An operation has no real result, or one too large to compute. */
export class DomainError extends Error {}

/** The message is a key of page.toml. */
export class ParseError extends Error {}

export function runWithDigits(digits, compute) {
  const previousDigits = precision.digits;
  precision.digits = digits;
  try {
    return compute();
  } finally {
    precision.digits = previousDigits;
  }
}

const powersOfTen = [];
export function pow10(exponent) {
  powersOfTen[exponent] ??= 10n ** BigInt(exponent);
  return powersOfTen[exponent];
}

export const absInteger = (integer) => (integer < 0n ? -integer : integer);

/** Returns integer × 10^shift, truncated. */
export const shiftDigits = (integer, shift) =>
  shift < 0 ? integer / pow10(-shift) : integer * pow10(shift);

const DECIMAL_DIGITS_PER_HEX_DIGIT = 1.2042;
const estimateDigitCount = (integer) =>
  Math.ceil(absInteger(integer).toString(16).length * DECIMAL_DIGITS_PER_HEX_DIGIT);

/** Returns the number of digits before the decimal point, overestimated by at most two. */
export function estimateMagnitude({ numerator, denominator, exponent }) {
  const denominatorDigits = denominator === 1n ? 0 : estimateDigitCount(denominator) - 1;
  return estimateDigitCount(numerator) + exponent - denominatorDigits;
}

function gcd(first, second) {
  let [a, b] = [absInteger(first), second];
  while (b) [a, b] = [b, a % b];
  return a;
}

export function createExact(numerator, denominator = 1n, exponent = 0) {
  if (denominator < 0n) return createExact(-numerator, -denominator, exponent);
  if (!numerator) return { numerator, denominator: 1n, exponent: 0, isExact: true };
  const result = { numerator, denominator, exponent, isExact: true };
  if (denominator === 1n) return result;
  const divisor = gcd(numerator, denominator);
  result.numerator /= divisor;
  result.denominator /= divisor;
  for (const factor of [2n, 5n]) {
    while (result.denominator % factor === 0n) {
      result.numerator *= 10n / factor;
      result.denominator /= factor;
      result.exponent -= 1;
    }
  }
  return result;
}

export const ZERO = createExact(0n);
export const ONE = createExact(1n);

/** Returns [numerator, denominator] of an exact number, in lowest terms. */
export function toRatio(x) {
  const numerator = shiftDigits(x.numerator, Math.max(x.exponent, 0));
  const denominator = shiftDigits(x.denominator, Math.max(-x.exponent, 0));
  const divisor = gcd(numerator, denominator);
  return [numerator / divisor, denominator / divisor];
}

export function createInexact(significand, exponent) {
  if (!significand) return ZERO;
  const excessDigits = Math.max(0, estimateDigitCount(significand) - precision.digits - 4);
  const numerator = shiftDigits(significand, -excessDigits);
  return { numerator, denominator: 1n, exponent: exponent + excessDigits, isExact: false };
}

function divideInexact(numerator, denominator, exponent) {
  if (denominator === 1n) return createInexact(numerator, exponent);
  const quotientDigits = estimateDigitCount(numerator) - estimateDigitCount(denominator);
  const shift = Math.max(0, precision.digits + 6 - quotientDigits);
  return createInexact((numerator * pow10(shift)) / denominator, exponent - shift);
}

export const toInexact = (x) => divideInexact(x.numerator, x.denominator, x.exponent);
export const isZero = (x) => !x.numerator;
export const getSign = (x) => Number(x.numerator > 0n) - Number(x.numerator < 0n);
export const abs = (x) => (x.numerator < 0n ? negate(x) : x);

export function negate({ numerator, denominator, exponent, isExact }) {
  return { numerator: -numerator, denominator, exponent, isExact };
}

export function toFloat(x) {
  const { numerator, exponent } = x.denominator === 1n ? x : toInexact(x);
  return Number(`${numerator}e${exponent}`);
}

export function multiply(a, b) {
  const create = a.isExact && b.isExact ? createExact : divideInexact;
  return create(a.numerator * b.numerator, a.denominator * b.denominator, a.exponent + b.exponent);
}

export function invert(x) {
  if (isZero(x)) throw new DomainError();
  return (x.isExact ? createExact : divideInexact)(x.denominator, x.numerator, -x.exponent);
}

function addExact(a, b) {
  const exponent = Math.min(a.exponent, b.exponent);
  const first = shiftDigits(a.numerator, a.exponent - exponent) * b.denominator;
  const second = shiftDigits(b.numerator, b.exponent - exponent) * a.denominator;
  return createExact(first + second, a.denominator * b.denominator, exponent);
}

/** Exact if all terms are. Otherwise a total that cancels down to the last digits becomes zero. */
export function sum(terms) {
  if (terms.every((term) => term.isExact)) return terms.reduce(addExact);
  const nonzeroTerms = terms.filter((term) => !isZero(term)).map(toInexact);
  const magnitudes = nonzeroTerms.map(estimateMagnitude);
  const maxMagnitude = Math.max(...magnitudes);
  const exponent = maxMagnitude - precision.digits - 8;
  precision.hasLostDigits ||= Math.min(...magnitudes) < maxMagnitude - 95;
  const alignedTerms = nonzeroTerms.map((term, index) =>
    magnitudes[index] < exponent ? 0n : shiftDigits(term.numerator, term.exponent - exponent),
  );
  const total = alignedTerms.reduce((a, b) => a + b);
  const scaledTotal = absInteger(total) * pow10(precision.digits - 5);
  const isCancelled = alignedTerms.some((term) => scaledTotal <= absInteger(term));
  if (!isCancelled) return createInexact(total, exponent);
  precision.hasLostDigits ||= total !== 0n;
  return ZERO;
}

export const subtract = (a, b) => sum([a, negate(b)]);

/** Returns the sign of a − b. */
export const compare = (a, b) => getSign(subtract(a, b));

export const isExactlyEqual = (a, b) => a.isExact && b.isExact && compare(a, b) === 0;

function parseDecimal(text) {
  const match = /^([-+]?)(?=\.?\d)(\d*)\.?(\d*)(?:[eE]([-+]?\d+))?$/.exec(text.trim());
  if (!match) throw new ParseError(text.includes(",") ? "comma" : "not_a_number");
  const [, sign, integerPart, fractionPart, exponent = "0"] = match;
  const significand = BigInt(sign + integerPart + fractionPart);
  const x = createExact(significand, 1n, Number(exponent) - fractionPart.length);
  if (Math.abs(x.exponent) > 1000) throw new ParseError("range");
  return x;
}

// Parses a decimal or a fraction, as model/values.py does. The result also has a canonical `text`,
// and `isFraction` if it is stored as a fraction because no float represents it.
export function parseNumber(input) {
  const text = input.replaceAll("−", "-").trim();
  const parts = text.split("/");
  if (!text || parts.length > 2) throw new ParseError(text ? "not_a_number" : "empty");
  const [value, divisor] = parts.map(parseDecimal);
  if (divisor && isZero(divisor)) throw new ParseError("zero");
  if (divisor) return { ...multiply(value, invert(divisor)), isFraction: true, text };
  const float = toFloat(value);
  const fitsFloat = Number.isFinite(float) && compare(parseDecimal(String(float)), value) === 0;
  return { ...value, isFraction: !fitsFloat, text: fitsFloat ? String(float) : text };
}
