// Recomputes every worked example of the notes for the current parameters and inputs: a port of the
// sections `worked`, `matrices`, `examples`, `training` and `jacobian`, on the same equations.

import {
  absInteger,
  compare,
  isExactlyEqual,
  isZero,
  parseNumber,
  pow10,
  toFloat,
  toRatio,
} from "./numbers.js";
import { formatAsText, printExactly, RoundedEvaluation, roundNumber } from "./rounding.js";

const roundToFloat = (value) => parseNumber(String(toFloat(value)));
const parseValues = (texts) => Object.entries(texts).map(([key, text]) => [key, parseNumber(text)]);
const addExampleSuffix = (key, index) => `${key}@${index + 1}`;
const assignToExample = (pairs, index) =>
  pairs.map(([key, value]) => [addExampleSuffix(key, index), value]);

/** Returns the network file's numbers by key. The input keys of example 2 end in @2. */
export function parseInitialValues({ values, examples }) {
  const inputs = examples.flatMap((example, index) =>
    assignToExample(parseValues(example.inputs), index),
  );
  return new Map([...parseValues(values), ...inputs]);
}

function countPrintedFigures(printed) {
  return (printed.denominator ? formatAsText(printed) : String(absInteger(printed.digits))).length;
}

export class Evaluations {
  /** Throws `DomainError` if a formula has no value at `values`. */
  constructor(network, program, values) {
    Object.assign(this, { network, program, values });
    const { decimals, examples, batch, jacobian, training } = network;
    this.parameters = this.evaluateRounded([], (key) => values.get(key), { minDecimals: decimals });
    if (!examples.length) return;
    const exampleIndices = [...examples.keys()];
    this.evaluateExamples(exampleIndices);
    if (batch) {
      const getTrueValue = this.computeTrueValues(batch.all, values, exampleIndices);
      this.batch = this.evaluateRounded(batch.displayed, getTrueValue, {
        minDecimals: this.decimals,
      });
    }
    if (jacobian) {
      for (const { operands } of this.worked.statements)
        operands.forEach(this.worked.getPrintedValue);
      const getTrueValue = this.computeTrueValues(jacobian.all, values, [this.workedIndex]);
      this.jacobian = this.evaluateRounded(jacobian.displayed, getTrueValue, {
        minDecimals: this.worked.decimals,
        initialNumbers: this.worked.printedNumbers,
      });
    }
    if (training?.isDisplayed) this.evaluateTrainingStep();
  }

  /** `name` is a placeholder's: `example0`, `example1`, …, or a field of this object. */
  getEvaluation(name) {
    return name.startsWith("example") ? this.examples[name.slice("example".length)] : this[name];
  }

  getInputs(exampleIndex) {
    const getValue = (key) => this.values.get(addExampleSuffix(key, exampleIndex));
    return this.network.inputKeys.map((key) => [key, getValue(key)]);
  }

  evaluateRounded(statementIndices, getTrueValue, settings) {
    const { maxExtraDecimals, usesFractions } = this.network;
    const allSettings = { maxExtraDecimals, usesFractions, ...settings };
    return new RoundedEvaluation(this.program, statementIndices, getTrueValue, allSettings);
  }

  /** With a single example, the keys have no example suffix. */
  computeTrueValues(statementIndices, values, exampleIndices) {
    const { examples, hasBreakpoints } = this.network;
    const data = exampleIndices.flatMap((exampleIndex, batchIndex) => {
      const pairs = [
        ...this.getInputs(exampleIndex),
        ...parseValues(examples[exampleIndex].targets),
      ];
      return exampleIndices.length > 1 ? assignToExample(pairs, batchIndex) : pairs;
    });
    return this.program.computeTrueValues(statementIndices, [...values, ...data], hasBreakpoints);
  }

  predictClass(getValue) {
    const outputs = this.network.outputKeys.map(getValue);
    if (outputs.length === 1)
      return Number(compare(outputs[0], parseNumber(this.network.threshold)) > 0);
    return outputs.reduce(
      (best, output, index) => (compare(output, outputs[best]) > 0 ? index : best),
      0,
    );
  }

  /** All examples get the same decimals. The first with the fewest zero inputs is the worked one. */
  evaluateExamples(exampleIndices) {
    const { forward, isClassifier } = this.network;
    const trueValues = exampleIndices.map((index) =>
      this.computeTrueValues(forward, this.values, [index]),
    );
    const isAcceptable = ({ getTrueValue, getPrintedValue }) =>
      !isClassifier || this.predictClass(getTrueValue) === this.predictClass(getPrintedValue);
    let minDecimals = this.network.decimals;
    while (this.decimals !== minDecimals) {
      this.decimals = minDecimals;
      const settings = { minDecimals, isAcceptable };
      this.examples = trueValues.map((getValue) =>
        this.evaluateRounded(forward, getValue, settings),
      );
      minDecimals = Math.max(...this.examples.map((example) => example.decimals));
    }
    const countZeros = (index) => this.getInputs(index).filter(([, value]) => isZero(value)).length;
    const zeroCounts = exampleIndices.map(countZeros);
    this.workedIndex = zeroCounts.indexOf(Math.min(...zeroCounts));
    this.worked = this.examples[this.workedIndex];
  }

  // Returns the true values before and after a gradient step, and the updated parameters as
  // [key, number] pairs. `convertParameter` maps each true result to the number that is stored.
  computeTrueStep(convertParameter) {
    const { before, after, exampleIndices } = this.network.training;
    const getBefore = this.computeTrueValues(before.all, this.values, exampleIndices);
    const parameters = this.mapUpdates((key) => convertParameter(getBefore(key)));
    const getAfter = this.computeTrueValues(
      after.all,
      [...this.values, ...parameters],
      exampleIndices,
    );
    return { getBefore, getAfter, parameters };
  }

  /** Returns [parameter key, getResult(key of its update)] for each trained parameter. */
  mapUpdates(getResult) {
    return [...this.program.updatedKeys].map(([updatedKey, key]) => [key, getResult(updatedKey)]);
  }

  evaluateTrainingStep() {
    const { before, after, costKey } = this.network.training;
    const { getBefore, getAfter, parameters } = this.computeTrueStep((x) =>
      x.isExact && toRatio(x)[1] < pow10(200) ? { ...x, isFraction: true } : roundToFloat(x),
    );
    const evaluateAfter = (first) =>
      this.evaluateRounded(after.displayed, getAfter, {
        minDecimals: first.decimals,
        initialNumbers: this.mapUpdates((key) => first.getResult(key)),
        maxExtraDecimals: first.propagatesRounding ? 0 : -1,
      });
    const trueChange = compare(getAfter(costKey), getBefore(costKey));
    const isAcceptable = (first) => {
      this.after = evaluateAfter(first);
      if (!this.after.propagatesRounding) return false;
      return (
        compare(this.after.getPrintedValue(costKey), first.getPrintedValue(costKey)) === trueChange
      );
    };
    const minDecimals = Math.max(this.network.decimals, 4);
    this.before = this.evaluateRounded(before.displayed, getBefore, { minDecimals, isAcceptable });
    if (!this.before.propagatesRounding) this.after = evaluateAfter(this.before);
    this.stepOutcome = this.classifyStep(parameters);
    this.lossChange = this.classifyLossChange(trueChange);
  }

  classifyStep(updatedParameters) {
    const { getTrueValue } = this.before;
    const isUnchanged = updatedParameters.every(([key, value]) =>
      isExactlyEqual(value, this.values.get(key)),
    );
    if (!isUnchanged) return "moves";
    if (isZero(getTrueValue(this.network.training.costKey))) return "perfect";
    const hasTinyUpdate = this.mapUpdates(getTrueValue).some(([key, value]) =>
      compare(value, getTrueValue(key)),
    );
    return hasTinyUpdate ? "moves" : "stuck";
  }

  /** Returns a key of `[training]` in wording.toml. A change within rounding is "slight". */
  classifyLossChange(trueChange) {
    if (trueChange === 0) return "same";
    const { costKey } = this.network.training;
    const evaluations = [this.before, this.after];
    const printedCosts = evaluations.map((evaluation) => evaluation.roundTrueValue(costKey));
    const figures = Math.max(2, Math.min(...printedCosts.map(countPrintedFigures)));
    const roundCost = ({ getTrueValue }) => roundNumber(getTrueValue(costKey), 0, figures).value;
    const isVisible = compare(...evaluations.map(roundCost)) !== 0;
    const printedChange = compare(printedCosts[1].value, printedCosts[0].value);
    if (!isVisible || printedChange !== trueChange) return "slight";
    return trueChange < 0 ? "fell" : "rose";
  }

  /** Returns all values after one step, as `chalknet train` stores them, and both losses as text. */
  computeGradientStep() {
    const { costKey, isPerceptron } = this.network.training;
    const { getBefore, getAfter, parameters } = this.computeTrueStep((x) =>
      isPerceptron && x.isExact ? parseNumber(formatAsText(printExactly(x))) : roundToFloat(x),
    );
    const formatLoss = (getValue) => formatAsText(roundNumber(getValue(costKey), 0, 5));
    const values = new Map([...this.values, ...parameters]);
    return { values, oldLoss: formatLoss(getBefore), newLoss: formatLoss(getAfter) };
  }

  isOnBreakpoint() {
    const { statements, getTrueValue } = this.before;
    const evaluate = (expression) => this.program.evaluate(expression, getTrueValue);
    const isNonDifferentiable = ([operation, ...children]) => {
      if (operation === "abs") return isZero(evaluate(children[0]));
      if (operation !== "call") return false;
      const [name, argument] = children;
      const isAtPoint = (point) => compare(evaluate(argument), evaluate(point)) === 0;
      return this.program.functions[name].breakpoints.some(isAtPoint);
    };
    return statements.some(({ nodes }) => nodes.some(isNonDifferentiable));
  }

  countMisclassified() {
    const isMisclassified = ({ targetClass }, index) =>
      targetClass !== null && targetClass !== this.predictClass(this.examples[index].getTrueValue);
    return this.network.examples.filter(isMisclassified).length;
  }

  /** Evaluates a condition that export/page/editable_lesson.py puts on prose or on a block. */
  testCondition(name, subject, ...rest) {
    switch (name) {
      case "propagates":
        return this.getEvaluation(subject).propagatesRounding;
      case "moved": {
        const evaluation = this.getEvaluation(subject);
        return rest.some((key) =>
          compare(evaluation.roundTrueValue(key).value, evaluation.getPrintedValue(key)),
        );
      }
      case "residue":
        return rest.some((key) => this.getEvaluation(subject).residueKeys.has(key));
      case "worked":
        return this.workedIndex === Number(subject);
      case "predicted":
        return this.predictClass(this.getEvaluation(subject).getTrueValue) === Number(rest[0]);
      case "misclassified":
        // 2 stands for any plural.
        return Math.min(2, this.countMisclassified()) === Number(subject);
      case "breakpoint":
        return this.isOnBreakpoint();
      case "step":
        return this.stepOutcome === subject;
      case "loss":
        return this.lossChange === subject;
      default:
        throw new TypeError(`testCondition has no case for the condition ${name}`);
    }
  }
}
