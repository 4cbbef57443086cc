// Powers and elementary functions at the current precision. Rational results are exact.

import {
  abs,
  absInteger,
  createExact,
  createInexact,
  DomainError,
  estimateMagnitude,
  getSign,
  invert,
  isZero,
  multiply,
  negate,
  ONE,
  pow10,
  precision,
  runWithDigits,
  shiftDigits,
  subtract,
  sum,
  toFloat,
  toInexact,
  toRatio,
  ZERO,
} from "./numbers.js";

const TWO = createExact(2n);
const HALF = createExact(1n, 2n);

/** Runs `compute` with guard digits, and with enough more of them that 1 + x retains a small x. */
function runWithGuardDigits(x, compute) {
  const guardDigits = 15 + Math.min(2000, Math.max(0, -estimateMagnitude(x)));
  const { hasLostDigits } = precision;
  const result = runWithDigits(precision.digits + guardDigits, compute);
  precision.hasLostDigits = hasLostDigits;
  return toInexact(result);
}

/** Returns t₀ + t₁ + …, where t₀ = 1 and tₖ = tₖ₋₁ · x / getDivisor(k). */
function sumSeries(x, getDivisor) {
  const decimals = precision.digits + 5;
  const { numerator, exponent } = toInexact(x);
  const scale = pow10(decimals);
  const shift = exponent + decimals;
  const factor = shift < -2 * decimals ? 0n : shiftDigits(numerator, shift);
  let total = scale;
  for (let k = 1n, term = scale; term; k += 1n) {
    term = (term * factor) / scale / getDivisor(k);
    total += term;
  }
  return createInexact(total, -decimals);
}

export function exp(x) {
  if (isZero(x)) return ONE;
  const absX = Math.abs(toFloat(x));
  if (absX > 1e12) {
    if (getSign(x) > 0) throw new DomainError();
    precision.hasLostDigits = true;
    return ZERO;
  }
  precision.hasLostDigits ||= absX < 1e-95;
  // The series converges quickly for x / 2ⁿ, and n squarings then give exp(x).
  const squaringCount = Math.ceil(Math.log2(absX + 1) + Math.sqrt(precision.digits));
  const result = runWithDigits(precision.digits + Math.ceil(squaringCount / 3) + 2, () => {
    const reducedX = multiply(x, createExact(5n ** BigInt(squaringCount), 1n, -squaringCount));
    let value = sumSeries(reducedX, (k) => k);
    for (let count = 0; count < squaringCount; count += 1) value = multiply(value, value);
    return value;
  });
  return toInexact(result);
}

export function log(x) {
  if (getSign(x) <= 0) throw new DomainError();
  // As in the Python interpreter, an x that equals 1 at this precision has the logarithm 0.
  const xMinusOne = runWithDigits(precision.digits + 6, () => subtract(toInexact(x), ONE));
  if (isZero(xMinusOne)) return ZERO;
  return runWithGuardDigits(xMinusOne, () => {
    const magnitude = estimateMagnitude(x);
    const significand = toFloat({ ...x, exponent: x.exponent - magnitude });
    const floatLog = Math.log(significand) + magnitude * Math.LN10;
    const estimate = createExact(BigInt(Math.round(floatLog * 1e15)), 1n, -15);
    // x / exp(estimate) = 1 + u, and ln(1 + u) = u − u²/2 + u³/3 − …
    const decimals = precision.digits;
    const scale = pow10(decimals);
    const quotient = multiply(toInexact(x), exp(negate(estimate)));
    const u = shiftDigits(quotient.numerator, quotient.exponent + decimals) - scale;
    let total = shiftDigits(estimate.numerator, estimate.exponent + decimals);
    for (let k = 1n, term = u; term; k += 1n, term = (-term * u) / scale) total += term / k;
    return createInexact(total, -decimals);
  });
}

export const expm1 = (x) => (isZero(x) ? ZERO : runWithGuardDigits(x, () => subtract(exp(x), ONE)));
export const log1p = (x) => (isZero(x) ? ZERO : runWithGuardDigits(x, () => log(sum([ONE, x]))));
export const sinh = (x) => multiply(HALF, subtract(expm1(x), expm1(negate(x))));
export const cosh = (x) => multiply(HALF, sum([exp(x), exp(negate(x))]));

/** Returns an inexact ±1, for a function that is indistinguishable from its limit at x. */
function saturateToSign(x) {
  precision.hasLostDigits = true;
  return createInexact(BigInt(getSign(x)), 0);
}

export function tanh(x) {
  if (isZero(x)) return ZERO;
  const absX = Math.abs(toFloat(x));
  if (absX > 1.2 * precision.digits) return saturateToSign(x);
  precision.hasLostDigits ||= absX > 100 || absX < 1e-45;
  return runWithGuardDigits(x, () => {
    const exponential = exp(multiply(TWO, x));
    return multiply(subtract(exponential, ONE), invert(sum([exponential, ONE])));
  });
}

/** Machin's formula: π = 16 arccot 5 − 4 arccot 239. */
export function computePi() {
  const decimals = precision.digits + 10;
  const arccot = (x) => {
    let total = 0n;
    for (let k = 1n, term = pow10(decimals) / x; term; k += 2n, term /= -x * x) total += term / k;
    return total;
  };
  return createInexact(16n * arccot(5n) - 4n * arccot(239n), -decimals);
}

export function erf(x) {
  if (isZero(x)) return ZERO;
  const floatSquare = toFloat(x) ** 2;
  if (floatSquare > 2.4 * precision.digits) return saturateToSign(x);
  precision.hasLostDigits ||= floatSquare > 200;
  return runWithGuardDigits(ONE, () => {
    const square = multiply(x, x);
    const series = sumSeries(multiply(TWO, square), (k) => 2n * k + 1n);
    return [TWO, x, series, exp(negate(square)), invert(pow(computePi(), HALF))].reduce(multiply);
  });
}

/** Returns 1 − erf(x) at full relative precision, however small it is. */
export function erfc(x) {
  const floatSquare = toFloat(x) ** 2;
  if (getSign(x) <= 0 || floatSquare <= 2.4 * (precision.digits + 20)) {
    const guardDigits = getSign(x) > 0 ? Math.ceil(floatSquare / 2.3) + 5 : 0;
    return toInexact(runWithDigits(precision.digits + guardDigits, () => subtract(ONE, erf(x))));
  }
  if (floatSquare > 1e12) return ZERO;
  return runWithGuardDigits(ONE, () => {
    // 1 − 1/(2x²) + 1·3/(2x²)² − … diverges, but only after its terms fall below the precision.
    const square = multiply(x, x);
    const factor = negate(invert(multiply(TWO, toInexact(square))));
    const terms = [ONE];
    for (let k = 1n; estimateMagnitude(terms.at(-1)) > -precision.digits; k += 2n) {
      terms.push(multiply(multiply(terms.at(-1), createExact(k)), factor));
    }
    const divisor = multiply(x, pow(computePi(), HALF));
    return [sum(terms), exp(negate(square)), invert(divisor)].reduce(multiply);
  });
}

/** Returns cos(x) for parity 0n, and sin(x) / x for parity 1n. */
function sumTrigonometricSeries(x, parity) {
  const absX = Math.abs(toFloat(x));
  if (absX > 2000) throw new DomainError();
  precision.hasLostDigits ||= absX < 1e-45;
  const getDivisor = (k) => (2n * k - 1n + parity) * (2n * k + parity);
  const digits = precision.digits + 15 + Math.ceil(absX);
  return toInexact(runWithDigits(digits, () => sumSeries(negate(multiply(x, x)), getDivisor)));
}

export const sin = (x) => (isZero(x) ? ZERO : multiply(x, sumTrigonometricSeries(x, 1n)));
export const cos = (x) => (isZero(x) ? ONE : sumTrigonometricSeries(x, 0n));

/** Returns the floor of the root, by Newton's method. */
function computeIntegerRoot(radicand, degree) {
  let root = 1n << BigInt(Math.ceil(radicand.toString(2).length / Number(degree)));
  for (;;) {
    const next = ((degree - 1n) * root + radicand / root ** (degree - 1n)) / degree;
    if (next >= root) return root;
    root = next;
  }
}

function raiseToInteger(base, exponent) {
  if (exponent < 0n) return invert(raiseToInteger(base, -exponent));
  if (exponent < 2n) return exponent ? base : ONE;
  const evenPower = raiseToInteger(multiply(base, base), exponent / 2n);
  return exponent % 2n ? multiply(evenPower, base) : evenPower;
}

export function pow(base, exponent) {
  const [numerator, degree] = exponent.isExact ? toRatio(exponent) : [0n, 0n];
  const isSmallNumerator = absInteger(numerator) <= 1000n;
  if (degree === 1n && isSmallNumerator) return raiseToInteger(base, numerator);
  if (isZero(base) && getSign(exponent) > 0) return ZERO;
  if (getSign(base) <= 0 && degree !== 1n) throw new DomainError();
  if (base.isExact && degree > 1n && degree <= 100n && isSmallNumerator) {
    const ratio = toRatio(base);
    const roots = ratio.map((part) => computeIntegerRoot(part, degree));
    const isRational = roots.every((root, index) => root ** degree === ratio[index]);
    if (isRational) return raiseToInteger(createExact(...roots), numerator);
  }
  if (degree === 2n && isSmallNumerator) {
    const decimal = toInexact(base);
    const shift = 2 * precision.digits + 10 + Math.abs(decimal.exponent % 2);
    const root = computeIntegerRoot(shiftDigits(decimal.numerator, shift), 2n);
    return raiseToInteger(createInexact(root, (decimal.exponent - shift) / 2), numerator);
  }
  const result = runWithGuardDigits(ONE, () => exp(multiply(exponent, log(abs(base)))));
  return getSign(base) < 0 && numerator % 2n ? negate(result) : result;
}
