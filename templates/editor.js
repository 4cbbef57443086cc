// The input fields and their buttons. Invalid input leaves the network unchanged.

import { Program } from "./arithmetic.js";
import { getElement, setText } from "./blanks.js";
import {
  compare,
  createExact,
  DomainError,
  isZero,
  ParseError,
  parseNumber,
  sum,
  toFloat,
} from "./numbers.js";
import { formatAsText, printExactly } from "./rounding.js";
import { Evaluations, parseInitialValues } from "./works.js";

/** A prefix of a number, such as "-" or "1/". */
const INCOMPLETE_NUMBER = /^[-−+]?\.?$|^[-−+\d.]+[eE/][-−+]?0?\.?$/;

const isInRange = (value) => isZero(value) || Math.abs(Math.log10(Math.abs(toFloat(value)))) <= 100;
const isInputError = (error) => error instanceof ParseError || error instanceof DomainError;

/** Keeps each row of numbers on one line. No JSON string has a raw line break, so none changes. */
function formatJson(data) {
  const joinRow = (row) => row.replace(/\n */g, " ").replace("[ ", "[").replace(/ \]$/, "]");
  return JSON.stringify(data, null, 2).replace(/\[\n( *"?[-+\d.e/]+"?,?\n)+ *\]/g, joinRow);
}

export class Editor {
  /** `onChange` is called after each edit, when `evaluations` has been replaced. */
  constructor(network, formatPhrase, onChange) {
    Object.assign(this, { network, formatPhrase, onChange, stepCount: 0 });
    this.program = new Program(network.program);
    this.initialValues = parseInitialValues(network);
    this.evaluations = new Evaluations(network, this.program, this.initialValues);
    // The focused field's value before the edit in progress.
    this.committedValue = null;
    this.panel = getElement("bench");
    const fieldHandlers = {
      input: (field) => this.readField(field, false),
      change: (field) => this.readField(field, true),
      keydown: (field, event) => this.handleKeyDown(field, event),
      focusin: (field) => this.handleFocus(field),
      focusout: (field) => this.updateFields(field),
    };
    for (const [type, handler] of Object.entries(fieldHandlers)) {
      this.panel.addEventListener(type, (event) => {
        if (event.target.localName === "input") handler(event.target, event);
      });
    }
    getElement("descend")?.addEventListener("click", () => this.applyGradientStep());
    getElement("reset")?.addEventListener("click", () => this.resetValues());
    getElement("download")?.addEventListener("click", () => this.downloadNetwork());
  }

  get values() {
    return this.evaluations.values;
  }

  get isEdited() {
    return [...this.values].some(([key, value]) => compare(value, this.initialValues.get(key)));
  }

  showMessage(text, isError = false) {
    setText(getElement("message"), text);
    getElement("message").classList.toggle("wrong", isError);
  }

  setValues(values) {
    this.evaluations = new Evaluations(this.network, this.program, values);
    this.onChange();
  }

  setValue(key, value) {
    if (value.text !== this.values.get(key).text)
      this.setValues(new Map(this.values).set(key, value));
  }

  /** A field shows its number as the notes print it, and all of its digits while it has the focus. */
  updateFields(blurredField = null) {
    for (const field of this.panel.querySelectorAll("input:not([aria-invalid])")) {
      if (field === document.activeElement && field !== blurredField) continue;
      const text = formatAsText(this.evaluations.parameters.getResult(field.dataset.e));
      if (field.value !== text) field.value = text;
      field.style.setProperty("--length", text.length);
    }
  }

  handleFocus(field) {
    this.committedValue = this.values.get(field.dataset.e);
    const { text } = this.committedValue;
    if (!field.hasAttribute("aria-invalid") && field.value !== text) field.value = text;
    field.select();
  }

  /** An incomplete number is an error only if `isCommitted`. */
  readField(field, isCommitted) {
    const key = field.dataset.e;
    const text = field.value.trim();
    try {
      const value = parseNumber(text);
      if (!isInRange(value)) throw new ParseError("range");
      this.setValue(key, value);
      field.removeAttribute("aria-invalid");
      this.showMessage("");
      if (isCommitted) this.committedValue = this.values.get(key);
    } catch (error) {
      if (!isInputError(error)) throw error;
      // Typing "0,5" passes through the valid prefix "0", which must not stay in effect.
      this.setValue(key, this.committedValue ?? this.values.get(key));
      if (!isCommitted && INCOMPLETE_NUMBER.test(text)) return;
      field.setAttribute("aria-invalid", "true");
      const slots = { text: text.slice(0, 40), kept: this.values.get(key).text };
      this.showMessage(this.formatPhrase(error.message || "undefined", slots), true);
    }
  }

  handleKeyDown(field, event) {
    const direction = { ArrowUp: 1n, ArrowDown: -1n }[event.key];
    const value = this.values.get(field.dataset.e);
    if (direction) {
      const increment = createExact(direction, event.shiftKey ? 1n : 10n);
      field.value = formatAsText(printExactly(sum([value, increment])));
    } else if (event.key === "Escape") {
      field.value = (this.committedValue ?? value).text;
    } else {
      return;
    }
    this.readField(field, true);
    event.preventDefault();
  }

  /** Also discards invalid input. */
  replaceValues(values) {
    for (const field of this.panel.querySelectorAll("input")) field.removeAttribute("aria-invalid");
    this.committedValue = null;
    this.setValues(values);
  }

  applyGradientStep() {
    try {
      const { values, oldLoss, newLoss } = this.evaluations.computeGradientStep();
      this.replaceValues(values);
      this.stepCount += 1;
      const slots = { count: this.stepCount, old: oldLoss, new: newLoss };
      this.showMessage(this.formatPhrase("descended", slots));
    } catch (error) {
      if (!isInputError(error)) throw error;
      this.showMessage(this.formatPhrase("diverged"), true);
    }
  }

  resetValues() {
    this.replaceValues(this.initialValues);
    this.stepCount = 0;
    this.showMessage("");
  }

  downloadNetwork() {
    const file = JSON.parse(this.network.fileText);
    const toJsonValue = (value) => (value.isFraction ? value.text : Number(value.text));
    for (const [key, path] of Object.entries(this.network.parameterPaths)) {
      const row = path.slice(0, -1).reduce((parent, index) => parent[index], file.layers);
      row[path.at(-1)] = toJsonValue(this.values.get(key));
    }
    for (const [index, example] of (file.examples ?? []).entries()) {
      example.x = this.evaluations.getInputs(index).map(([, value]) => toJsonValue(value));
    }
    const blob = new Blob([`${formatJson(file)}\n`], { type: "application/json" });
    const link = document.createElement("a");
    link.href = URL.createObjectURL(blob);
    link.download = "edited-network.json";
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }
}
