// Evaluates the program that export/page/script_program.py serializes. No formula is written here.
// An expression is an entry's key, or a list of an operation's name and its operands.

import {
  computePi,
  cos,
  cosh,
  erf,
  erfc,
  exp,
  expm1,
  log,
  log1p,
  pow,
  sin,
  sinh,
  tanh,
} from "./functions.js";
import {
  abs,
  compare,
  createExact,
  DomainError,
  EXTENDED_DIGITS,
  estimateMagnitude,
  getSign,
  isZero,
  multiply,
  parseNumber,
  precision,
  runWithDigits,
  sum,
  toFloat,
  toInexact,
} from "./numbers.js";

/** Each takes the difference of its two operands, or the sign of that. */
const COMPARISONS = {
  ">": (difference) => difference > 0,
  ">=": (difference) => difference >= 0,
  "<": (difference) => difference < 0,
  "<=": (difference) => difference <= 0,
  "==": (difference) => difference === 0,
  "!=": (difference) => difference !== 0,
};

const BOOLEAN_OPERATIONS = {
  and: (...operands) => operands.every(Boolean),
  or: (...operands) => operands.some(Boolean),
  not: (operand) => !operand,
  if: (condition, whenTrue, whenFalse) => (condition ? whenTrue : whenFalse),
};

const MEMOIZED_FUNCTIONS = { exp, log, tanh, erf, erfc, sin, cos, sinh, cosh, expm1, log1p };

const PRECISE_OPERATIONS = {
  ...BOOLEAN_OPERATIONS,
  "+": (...terms) => sum(terms),
  "^": pow,
  max: (...operands) => operands.reduce((a, b) => (compare(b, a) > 0 ? b : a)),
  min: (...operands) => operands.reduce((a, b) => (compare(b, a) < 0 ? b : a)),
  abs,
  sign: (x) => createExact(BigInt(getSign(x))),
  pi: computePi,
};

const MATH_FUNCTION_NAMES = "max min abs sign exp log tanh sin cos sinh cosh expm1 log1p".split(
  " ",
);
const FLOAT_OPERATIONS = {
  ...BOOLEAN_OPERATIONS,
  ...Object.fromEntries(MATH_FUNCTION_NAMES.map((name) => [name, Math[name]])),
  "^": (base, exponent) => (exponent === -1 ? 1 / base : base ** exponent),
  pi: () => Math.PI,
  // Within 0.0004 of erf, which is less than a plotted line's thickness.
  erf: (x) => Math.tanh(x * (1.1284 + 0.1009 * x * x)),
  erfc: (x) => 1 - FLOAT_OPERATIONS.erf(x),
};

export const isKey = (expression) => typeof expression === "string";

/** Returns all nodes of `expression` in preorder, except those inside elided terms. */
function listNodes(expression) {
  if (isKey(expression) || ["number", "elided"].includes(expression[0])) return [expression];
  const operands = expression.slice(expression[0] === "call" ? 2 : 1);
  return [expression, ...operands.flatMap(listNodes)];
}

export class Program {
  constructor({ statements, functions, smallKeys, updatedKeys }) {
    this.functions = functions;
    // The entries that are rounded to significant figures, such as gradients.
    this.smallKeys = new Set(smallKeys);
    // From an updated parameter's key to the key of the parameter that it replaces.
    this.updatedKeys = new Map(Object.entries(updatedKeys));
    // From the key of a subtotal of elided terms to its expression.
    this.elidedTerms = new Map();
    this.memo = new Map();
    this.statements = statements.map(([target, expression]) => {
      const nodes = listNodes(expression);
      const elisions = nodes.filter((node) => node[0] === "elided");
      for (const [, key, terms] of elisions) this.elidedTerms.set(key, terms);
      const operands = [...nodes.filter(isKey), ...elisions.map(([, key]) => key)];
      return { target, expression, operands, nodes, hasElidedTerms: elisions.length > 0 };
    });
  }

  getStatements(indices) {
    return indices.map((index) => this.statements[index]);
  }

  /** `getValue` maps each key in `expression` to a number. */
  evaluate(expression, getValue) {
    if (isKey(expression)) return getValue(expression);
    const [operation, ...children] = expression;
    switch (operation) {
      case "elided":
        return getValue(children[0]);
      case "number":
        expression.value ??= parseNumber(children[0]);
        return expression.value;
      case "call": {
        const name = children[0];
        const argument = this.evaluate(children[1], getValue);
        return this.memoizeCall(`call ${name}`, argument, () => this.callFunction(name, argument));
      }
      case "piecewise": {
        // Values and their conditions alternate.
        const isTrueCondition = (child, index) => index % 2 && this.evaluate(child, getValue);
        return this.evaluate(children[children.findIndex(isTrueCondition) - 1], getValue);
      }
      case "*":
        return this.evaluateProduct(children, getValue);
    }
    const operands = children.map((child) => this.evaluate(child, getValue));
    if (operation in COMPARISONS) return COMPARISONS[operation](compare(...operands));
    if (operation in PRECISE_OPERATIONS) return PRECISE_OPERATIONS[operation](...operands);
    if (operation in MEMOIZED_FUNCTIONS) {
      return this.memoizeCall(operation, operands[0], MEMOIZED_FUNCTIONS[operation]);
    }
    throw new TypeError(`evaluate has no case for the operation ${operation}`);
  }

  /** An exact zero factor makes the product exact, whatever digits the other factors have lost. */
  evaluateProduct(expressions, getValue) {
    const hadLostDigits = precision.hasLostDigits;
    const factors = expressions.map((expression) => {
      precision.hasLostDigits = false;
      const value = this.evaluate(expression, getValue);
      return { value, isLossy: precision.hasLostDigits };
    });
    const hasExactZero = factors.some(({ value, isLossy }) => isZero(value) && !isLossy);
    const hasLossyFactor = factors.some(({ isLossy }) => isLossy);
    precision.hasLostDigits = hadLostDigits || (hasLossyFactor && !hasExactZero);
    return factors.map(({ value }) => value).reduce(multiply);
  }

  /** Falls back on the overflow-safe kernel where the formula exceeds even this number range. */
  callFunction(name, argument) {
    try {
      return this.evaluateFormula(name, argument);
    } catch (error) {
      const { kernel } = this.functions[name];
      if (!(error instanceof DomainError && kernel)) throw error;
      return this.evaluate(kernel, () => argument);
    }
  }

  /** Retries with more digits in the far tail, where 1 + erf(z) or the like cancels completely. */
  evaluateFormula(name, argument) {
    const { formula, tails } = this.functions[name];
    const result = this.evaluate(formula, () => argument);
    const isTiny = isZero(result) || estimateMagnitude(result) < 21 - precision.digits;
    if (!isTiny || !precision.hasLostDigits || Math.abs(toFloat(argument)) <= 5) return result;
    const tail = tails?.[getSign(argument) > 0 ? "positive" : "negative"] ?? formula;
    const retried = runWithDigits(EXTENDED_DIGITS, () => this.evaluate(tail, () => argument));
    return retried.isExact ? retried : toInexact(retried);
  }

  /** Returns compute(x), cached by `name`: every section needs the same few exponentials. */
  memoizeCall(name, x, compute) {
    const digits = x.numerator.toString(32);
    const key = `${name} ${precision.digits} ${x.isExact} ${digits} ${x.denominator} ${x.exponent}`;
    const hadLostDigits = precision.hasLostDigits;
    if (!this.memo.has(key)) {
      if (this.memo.size > 5000) this.memo.clear();
      precision.hasLostDigits = false;
      const result = compute(x);
      this.memo.set(key, { result, isLossy: precision.hasLostDigits });
    }
    const { result, isLossy } = this.memo.get(key);
    precision.hasLostDigits = hadLostDigits || isLossy;
    return result;
  }

  // Runs the statements at `indices` on the [key, number] pairs `inputs`, and returns a function
  // from key to true value. With `hasBreakpoints`, a run that loses digits is repeated with more.
  computeTrueValues(indices, inputs, hasBreakpoints) {
    const runStatements = () => {
      const values = new Map(inputs);
      const getValue = (key) =>
        values.get(key) ?? this.evaluate(this.elidedTerms.get(key), getValue);
      for (const { target, expression } of this.getStatements(indices)) {
        // A result that is a copy of an input must not inherit its `text` and `isFraction`.
        const { numerator, denominator, exponent, isExact } = this.evaluate(expression, getValue);
        values.set(target, { numerator, denominator, exponent, isExact });
      }
      return getValue;
    };
    precision.hasLostDigits = false;
    const getValue = runStatements();
    const needsRetry = hasBreakpoints && precision.hasLostDigits;
    return needsRetry ? runWithDigits(EXTENDED_DIGITS, runStatements) : getValue;
  }

  /** Runs the statements in float64 for a plot. An input is a float or `pointCount` floats. */
  computeFloatArrays(indices, inputs, pointCount) {
    const arrays = new Map(inputs);
    const broadcast = (value) =>
      typeof value === "number" ? new Float64Array(pointCount).fill(value) : value;
    const evaluateArray = (expression, getArray) => {
      if (isKey(expression)) return broadcast(getArray(expression));
      const [operation, ...children] = expression;
      if (operation === "number") return broadcast(toFloat(this.evaluate(expression)));
      if (operation === "elided") return evaluateArray(children[1], getArray);
      if (operation === "call") {
        const { kernel, formula } = this.functions[children[0]];
        const argument = evaluateArray(children[1], getArray);
        return evaluateArray(kernel ?? formula, () => argument);
      }
      const operands = children.map((child) => evaluateArray(child, getArray));
      return applyElementwise(operation, operands, pointCount);
    };
    const getArray = (key) => arrays.get(key);
    for (const { target, expression } of this.getStatements(indices)) {
      arrays.set(target, evaluateArray(expression, getArray));
    }
    return arrays;
  }
}

/** The loops are written out because this runs on every keystroke, for thousands of points. */
function applyElementwise(operation, operands, length) {
  const result = new Float64Array(length);
  const [a, b] = operands;
  if (operation === "+") {
    for (const term of operands) for (let i = 0; i < length; i += 1) result[i] += term[i];
  } else if (operation === "*") {
    result.fill(1);
    for (const factor of operands) for (let i = 0; i < length; i += 1) result[i] *= factor[i];
  } else if (operation === "piecewise") {
    // In reverse, so that the first true condition wins.
    for (let index = operands.length - 2; index >= 0; index -= 2) {
      const [value, condition] = operands.slice(index);
      for (let i = 0; i < length; i += 1) if (condition[i]) result[i] = value[i];
    }
  } else if (operation in COMPARISONS) {
    const test = COMPARISONS[operation];
    for (let i = 0; i < length; i += 1) result[i] = test(a[i] - b[i]);
  } else if (operation in FLOAT_OPERATIONS) {
    const f = FLOAT_OPERATIONS[operation];
    if (operands.length === 0) result.fill(f());
    else if (operands.length === 1) for (let i = 0; i < length; i += 1) result[i] = f(a[i]);
    else if (operands.length === 2) for (let i = 0; i < length; i += 1) result[i] = f(a[i], b[i]);
    else return result.map((_, i) => f(...operands.map((operand) => operand[i])));
  } else {
    throw new TypeError(`applyElementwise has no case for the operation ${operation}`);
  }
  return result;
}
