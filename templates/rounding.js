// The rounding rules of the notes: a port of `PrintedNumber` and `RoundedEvaluation` in Python.
// A printed number is digits × 10^exponent, or digits / denominator if its exponent is null.

import { isKey } from "./arithmetic.js";
import {
  abs,
  absInteger,
  compare,
  createExact,
  createInexact,
  DomainError,
  estimateMagnitude,
  getSign,
  isExactlyEqual,
  isZero,
  multiply,
  pow10,
  precision,
  shiftDigits,
  subtract,
  toInexact,
  toRatio,
} from "./numbers.js";

/** A number whose leading digit is outside these powers of ten gets scientific notation. */
const MIN_FIXED_POWER = -6;
const MAX_FIXED_POWER = 12;
const RESIDUE_DECIMALS = 4;
const RESIDUE_MARGIN = 3;

function createDecimal(digits, exponent) {
  const isExtreme = Math.abs(exponent) > 2000;
  const value = isExtreme ? createInexact(digits, exponent) : createExact(digits, 1n, exponent);
  return { digits, exponent, value };
}

/** Returns all digits of a terminating decimal; otherwise, or with `asFraction`, a fraction. */
export function printExactly(value, asFraction = false) {
  if (asFraction || value.denominator !== 1n) {
    const [digits, denominator] = toRatio(value);
    if (denominator === 1n) return createDecimal(digits, 0);
    return { digits, denominator, exponent: null, value };
  }
  let { numerator, exponent } = value;
  while (exponent < 0 && numerator % 10n === 0n) {
    numerator /= 10n;
    exponent += 1;
  }
  return createDecimal(shiftDigits(numerator, Math.max(exponent, 0)), Math.min(exponent, 0));
}

/** Returns |value| to 50 figures, so that noise in its last digits can't decide a rounding tie. */
function dropNoiseDigits(value) {
  const { numerator, exponent } = toInexact(abs(value));
  const excess = Math.max(0, String(numerator).length - 50);
  const rounded = excess ? (numerator + 5n * pow10(excess - 1)) / pow10(excess) : numerator;
  return { numerator: rounded, denominator: 1n, exponent: exponent + excess };
}

/** Rounds half away from zero to `decimals`, but keeps at least `minFigures` significant figures. */
export function roundNumber(value, decimals, minFigures = 1) {
  if (isZero(value)) return createDecimal(0n, 0);
  const approximation = dropNoiseDigits(value);
  const leadingPower = String(approximation.numerator).length - 1 + approximation.exponent;
  const isLarge = leadingPower > MAX_FIXED_POWER;
  let figures = minFigures;
  if (isLarge) figures = Math.max(minFigures, decimals + 1);
  else if (leadingPower < -decimals) figures = Math.max(minFigures, 2);
  const exponent = Math.min(isLarge ? leadingPower : -decimals, leadingPower - figures + 1);
  const source = value.isExact ? abs(value) : approximation;
  const numerator = shiftDigits(source.numerator, Math.max(0, source.exponent - exponent));
  const denominator = shiftDigits(source.denominator, Math.max(0, exponent - source.exponent));
  const digits = (2n * numerator + denominator) / (2n * denominator);
  const result = createDecimal(getSign(value) > 0 ? digits : -digits, exponent);
  return isExactlyEqual(result.value, value) ? printExactly(value) : result;
}

/** Returns the unsigned `text`, with a `denominator` or a `power` of ten if the number needs one. */
export function splitNumeral({ digits, exponent, denominator }) {
  const text = String(absInteger(digits));
  if (denominator) return { text, denominator: String(denominator) };
  const power = text.length - 1 + exponent;
  if (digits && (power < MIN_FIXED_POWER || power > MAX_FIXED_POWER)) {
    return { text: `${text[0]}.${text.slice(1)}`.replace(/\.?0*$/, ""), power };
  }
  if (exponent >= 0) return { text: text + "0".repeat(exponent) };
  const padded = text.padStart(1 - exponent, "0");
  return { text: `${padded.slice(0, exponent)}.${padded.slice(exponent)}` };
}

/** Returns text that `parseNumber` accepts. */
export function formatAsText(printed) {
  const { text, denominator, power } = splitNumeral(printed);
  const signedText = printed.digits < 0n ? `-${text}` : text;
  if (denominator) return `${signedText}/${denominator}`;
  return power === undefined ? signedText : `${signedText}e${power}`;
}

class TooFewDecimalsError extends Error {}

// The printed numbers of some statements. If `propagatesRounding`, each is computed from the printed
// numbers before it. That is tried with up to `maxExtraDecimals` more than `minDecimals`, until no
// result is misleading and `isAcceptable` agrees. Otherwise each is its true value, rounded.
export class RoundedEvaluation {
  constructor(program, indices, getTrueValue, settings) {
    const { minDecimals, maxExtraDecimals, usesFractions } = settings;
    const { initialNumbers = [], isAcceptable = () => true } = settings;
    Object.assign(this, { program, getTrueValue, usesFractions });
    this.statements = program.getStatements(indices);
    for (let extraDecimals = 0; ; extraDecimals += 1) {
      this.propagatesRounding = !usesFractions && extraDecimals <= maxExtraDecimals;
      this.decimals = this.propagatesRounding ? minDecimals + extraDecimals : minDecimals;
      this.printedNumbers = new Map(this.propagatesRounding ? initialNumbers : []);
      this.unroundedKeys = new Set();
      this.residueKeys = new Set();
      this.roundedTrueValues = new Map();
      this.updateDecimals = 0;
      if (!this.propagatesRounding) {
        for (const statement of this.statements) this.printTrueResult(statement);
        return;
      }
      try {
        for (const statement of this.statements) this.printPropagatedResult(statement);
        if (isAcceptable(this)) return;
      } catch (error) {
        if (!(error instanceof TooFewDecimalsError || error instanceof DomainError)) throw error;
      }
    }
  }

  getResult(key) {
    if (!this.printedNumbers.has(key)) {
      const printed = this.program.elidedTerms.has(key)
        ? this.roundEntry(this.getTrueValue(key), key)
        : this.printTrueValue(key);
      this.printedNumbers.set(key, printed);
    }
    return this.printedNumbers.get(key);
  }

  getPrintedValue = (key) => this.getResult(key).value;

  /** Returns the printed number to substitute into a formula, or null if the symbol must stay. */
  getOperand(key) {
    const isSubstituted =
      this.propagatesRounding || this.program.elidedTerms.has(key) || this.isExact(key);
    return isSubstituted ? this.getResult(key) : null;
  }

  isExact(key) {
    return isExactlyEqual(this.getPrintedValue(key), this.getTrueValue(key));
  }

  /** Returns the true value, correctly rounded to at least the decimals of the printed result. */
  roundTrueValue(key) {
    if (!this.propagatesRounding || this.isExact(key)) return this.getResult(key);
    if (!this.roundedTrueValues.has(key)) {
      const trueValue = this.getTrueValue(key);
      const printed = this.roundEntry(trueValue, key);
      const resultExponent = this.getResult(key).exponent ?? 0;
      const isTooShort = resultExponent < Math.min(0, printed.exponent ?? 0);
      this.roundedTrueValues.set(
        key,
        isTooShort ? roundNumber(trueValue, -resultExponent) : printed,
      );
    }
    return this.roundedTrueValues.get(key);
  }

  /** Returns the true value: exactly if that is short, and otherwise rounded. */
  printTrueValue(key) {
    const value = this.getTrueValue(key);
    if (value.isExact) {
      const [numerator, denominator] = toRatio(value);
      const asFraction = (this.usesFractions || value.isFraction) && denominator < pow10(7);
      const printed = printExactly(value, asFraction);
      const limit = pow10(printed.denominator || !this.propagatesRounding ? 12 : this.decimals + 5);
      const isShort = absInteger(printed.digits) < limit && (printed.denominator ?? 1n) < limit;
      if (isShort || (denominator === 1n && absInteger(numerator) < pow10(15))) return printed;
    }
    return this.roundEntry(value, key);
  }

  /** Rounds `value` by the rule for the entry `key`. One extra decimal is kept if it is the last. */
  roundEntry(value, key) {
    if (this.program.updatedKeys.has(key)) return roundNumber(value, this.getUpdateDecimals());
    const minFigures = this.program.smallKeys.has(key) ? Math.max(2, this.decimals - 1) : 1;
    const rounded = roundNumber(value, this.decimals, minFigures);
    if (!value.isExact || value.denominator !== 1n) return rounded;
    const exact = printExactly(value);
    return exact.exponent >= rounded.exponent - 1 ? exact : rounded;
  }

  printTrueResult({ target, operands }) {
    this.printedNumbers.set(target, this.printTrueValue(target));
    const isSymbolOrExact = (key) => !this.getOperand(key) || this.isExact(key);
    if (this.isExact(target) && operands.every(isSymbolOrExact)) this.unroundedKeys.add(target);
  }

  printPropagatedResult(statement) {
    const { target, expression, operands } = statement;
    precision.hasLostDigits = false;
    const value = this.program.evaluate(expression, this.getPrintedValue);
    const { hasLostDigits } = precision;
    const isTrueZero = isZero(this.getTrueValue(target));
    if (isTrueZero && !isZero(value)) {
      this.dropResidue(target, value);
      return;
    }
    const printed = this.roundEntry(value, target);
    const hasVanished = !printed.digits && !isTrueZero;
    if (
      hasVanished ||
      this.exceedsErrorLimit(printed, target) ||
      this.crossesBreakpoint(statement)
    ) {
      throw new TooFewDecimalsError();
    }
    const isRational =
      printed.value.isExact && operands.every((key) => this.getPrintedValue(key).isExact);
    // σ(200) agrees with 1 in 86 decimals, so a value that has absorbed a term is never equal.
    const isReliable = !hasLostDigits || (value.isExact && !isZero(value));
    const isUnrounded = isRational && isReliable && compare(value, printed.value) === 0;
    if (isUnrounded) this.unroundedKeys.add(target);
    this.printedNumbers.set(target, isUnrounded ? printExactly(printed.value) : printed);
  }

  /** Prints a true 0 as ≈ 0, if the `residue` that its rounded operands give is negligible. */
  dropResidue(target, residue) {
    const decimals = Math.max(this.decimals - RESIDUE_MARGIN, RESIDUE_DECIMALS);
    if (compare(abs(residue), createExact(5n, 1n, -1 - decimals)) >= 0)
      throw new TooFewDecimalsError();
    this.printedNumbers.set(target, createDecimal(0n, 0));
    this.residueKeys.add(target);
  }

  /** Returns enough decimals to show two figures of the smallest update that is not negligible. */
  getUpdateDecimals() {
    if (!this.updateDecimals) {
      const { program } = this;
      const getValue = this.propagatesRounding ? this.getPrintedValue : this.getTrueValue;
      const countDecimals = ({ target, expression }) => {
        const updatedValue = program.evaluate(expression, getValue);
        const change = subtract(updatedValue, getValue(program.updatedKeys.get(target)));
        return -roundNumber(change, 0, 2).exponent;
      };
      const updates = this.statements.filter(({ target }) => program.updatedKeys.has(target));
      const counts = updates.map(countDecimals).filter((count) => count <= this.decimals + 9);
      this.updateDecimals = Math.max(this.decimals, ...counts);
    }
    return this.updateDecimals;
  }

  /** Returns whether the propagated error exceeds both 1% and the last printed digits. */
  exceedsErrorLimit(printed, target) {
    const trueValue = this.getTrueValue(target);
    const error = abs(subtract(printed.value, trueValue));
    if (isZero(error) || estimateMagnitude(error) < -this.decimals) return false;
    const limits = [
      multiply(abs(trueValue), createExact(1n, 1n, -2)),
      createInexact(1n, 1 + (printed.exponent || -this.decimals)),
      createExact(1n, 1n, -this.decimals),
    ];
    return limits.every((limit) => compare(error, limit) > 0);
  }

  /** Returns whether rounding has moved an activation's argument across a breakpoint. */
  crossesBreakpoint({ nodes, hasElidedTerms }) {
    if (hasElidedTerms) return false;
    const calls = nodes.filter((node) => node[0] === "call" && isKey(node[2]));
    return calls.some(([, name, key]) =>
      this.program.functions[name].breakpoints.some((expression) => {
        const point = this.program.evaluate(expression);
        if (isZero(point) && this.residueKeys.has(key)) return true;
        return compare(this.getPrintedValue(key), point) !== compare(this.getTrueValue(key), point);
      }),
    );
  }
}
