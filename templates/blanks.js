// Fills the placeholders in the notes: each number with the brackets it needs, and = or ≈ before it.

import { isExactlyEqual } from "./numbers.js";
import { splitNumeral } from "./rounding.js";

const RELATIONS = ["=", "≈", "←"];
const UNARY_MINUS = '<mo lspace="0" rspace="0">−</mo>';
const parenthesize = (markup) => `<mo stretchy="false">(</mo>${markup}<mo stretchy="false">)</mo>`;

function renderUnsigned({ text, denominator, power }) {
  if (denominator)
    return `<mfrac displaystyle="false"><mn>${text}</mn><mn>${denominator}</mn></mfrac>`;
  if (power === undefined) return `<mn>${text}</mn>`;
  const exponent = `<mrow>${power < 0 ? UNARY_MINUS : ""}<mn>${Math.abs(power)}</mn></mrow>`;
  return `<mn>${text}</mn><mo>×</mo><msup><mn>10</mn>${exponent}</msup>`;
}

export const renderNumber = (printed) =>
  (printed.digits < 0n ? UNARY_MINUS : "") + renderUnsigned(splitNumeral(printed));

export const getElement = (id) => document.getElementById(id);
export const queryAll = (roots, selector) =>
  roots.flatMap((root) => [...root.querySelectorAll(selector)]);

// These two write only on a change, which avoids a relayout and a screen reader's announcement.
export function setVisible(element, isVisible) {
  if (element.hasAttribute("hidden") === isVisible) element.toggleAttribute("hidden", !isVisible);
}

export function setText(element, text) {
  if (element.textContent === text) return;
  if (element.firstChild) element.firstChild.data = text;
  else element.textContent = text;
}

/** `direction` is "previousElementSibling" or "nextElementSibling". */
function findAdjacentOperator(element, direction) {
  let sibling = element[direction];
  while (sibling?.localName === "mspace") sibling = sibling[direction];
  return sibling?.localName === "mo" ? sibling : null;
}

class Placeholder {
  constructor(element) {
    this.element = element;
    [this.evaluationName, this.usage] = element.dataset.n.split(" ");
    // In the table of examples, the key's example suffix serves only the highlighting.
    const isInExampleTable = this.evaluationName.startsWith("example");
    this.key = isInExampleTable ? element.dataset.e.split("@")[0] : element.dataset.e;
    const previous = findAdjacentOperator(element, "previousElementSibling");
    const next = findAdjacentOperator(element, "nextElementSibling");
    const baseOf = element.previousElementSibling ? "" : element.parentNode.localName;
    this.isPowerBase = baseOf === "msup";
    this.bracketsNegative =
      baseOf === "munder" ||
      ["⋅", "−"].includes(previous?.textContent) ||
      next?.textContent === "⋅";
    // This + turns into − for a negative number.
    this.signOperator = !this.bracketsNegative && previous?.textContent === "+" ? previous : null;
    this.diagramLabel = element.closest("foreignObject > div");
    this.isWholeSide = false;
  }

  selectNumber(evaluation) {
    if (this.usage === "true_value") return evaluation.roundTrueValue(this.key);
    if (this.usage === "operand" && !this.isWholeSide) return evaluation.getOperand(this.key);
    return evaluation.getResult(this.key);
  }

  fill(evaluations, symbols) {
    const evaluation = evaluations.getEvaluation(this.evaluationName);
    const printed = this.selectNumber(evaluation);
    this.isSymbol = !printed;
    this.isExact = !printed || isExactlyEqual(printed.value, evaluation.getTrueValue(this.key));
    this.isUnrounded = evaluation.unroundedKeys.has(this.key);
    const isNegative = printed?.digits < 0n;
    const numeral = printed && splitNumeral(printed);
    let markup = numeral ? renderUnsigned(numeral) : symbols[this.key];
    if (this.signOperator) setText(this.signOperator, isNegative ? "−" : "+");
    else if (isNegative) markup = UNARY_MINUS + markup;
    const isSingleToken =
      numeral && !isNegative && !numeral.denominator && numeral.power === undefined;
    if ((this.isPowerBase && !isSingleToken) || (this.bracketsNegative && isNegative)) {
      markup = parenthesize(markup);
    }
    if (markup !== this.markup) this.setMarkup(markup, numeral?.text);
  }

  /** Most edits change only the `digits`, which needs no new elements. */
  setMarkup(markup, digits) {
    const structure = digits && markup.replace(`<mn>${digits}<`, "<mn><");
    if (structure && structure === this.structure) {
      setText(this.digitsElement, digits);
    } else {
      this.element.innerHTML = markup;
      this.digitsElement = this.element.querySelector("mn");
    }
    Object.assign(this, { markup, structure });
    if (this.diagramLabel) {
      // A number that is longer than the width reserved for it gets a smaller font.
      const scale = this.element.dataset.room / this.element.textContent.length;
      this.diagramLabel.style.fontSize = `${Math.max(0.7, Math.min(1, scale))}em`;
    }
  }
}

/** Returns a formula's statements. Each is a list of sides: a relation and the tokens after it. */
function splitStatements(math) {
  const getTokens = (cell) => {
    const child = cell.firstElementChild;
    const isWrapper = cell === math && child.localName === "mrow" && !child.attributes.length;
    return [...(isWrapper ? child : cell).children];
  };
  const rows = [...math.querySelectorAll(":scope > mtable > mtr")].map((row) => [...row.children]);
  const lines = rows.length ? rows : [[math]];
  const statements = [];
  for (let column = 0; lines.some((cells) => cells[column]); column += 2) {
    statements.push([]);
    for (const cells of lines) {
      const [left = [], right = []] = cells.slice(column, column + 2).map(getTokens);
      if (left.length) statements.push([]);
      for (const token of [...left, ...right]) {
        const isSeparator =
          token.previousSibling && Number.parseFloat(token.getAttribute("width")) >= 1;
        const isRelation = token.localName === "mo" && RELATIONS.includes(token.textContent);
        const sides = statements.at(-1);
        if (isSeparator) statements.push([]);
        else if (isRelation) sides.push({ relation: token, tokens: [] });
        else sides.at(-1)?.tokens.push(token);
      }
    }
  }
  return statements.filter((sides) => sides.length);
}

/** Chooses = or ≈ for each side, and hides a side that adds nothing, as the printed notes do. */
function updateRelations(sides) {
  let previousText = null;
  for (const [index, side] of sides.entries()) {
    const { placeholders, relation, tokens } = side;
    if (!placeholders.length) continue;
    const followsOperands =
      placeholders[0].usage === "result" && sides[index - 1]?.placeholders[0]?.usage === "operand";
    const isEqual = placeholders.every(({ isUnrounded, isExact }) =>
      followsOperands ? isUnrounded : isExact,
    );
    if (relation.textContent !== "←") setText(relation, isEqual ? "=" : "≈");
    const symbolCount = placeholders.filter(({ isSymbol }) => isSymbol).length;
    const isSymbolic = side.hasMatrix ? symbolCount > 0 : symbolCount === placeholders.length;
    const isCompared = previousText || sides[index + 1];
    const text = isCompared ? tokens.map((token) => token.textContent).join("") : "";
    const isVisible = !(index > 0 && isSymbolic) && text !== previousText;
    if (isVisible !== side.isVisible)
      for (const token of [relation, ...tokens]) setVisible(token, isVisible);
    side.isVisible = isVisible;
    if (isVisible) previousText = text;
  }
}

/** The placeholders of one paragraph, formula, table or figure. */
class PlaceholderBlock {
  constructor(element, placeholderElements) {
    const placeholders = new Map(
      placeholderElements.map((child) => [child, new Placeholder(child)]),
    );
    const formulas = new Set(placeholderElements.map((child) => child.closest("math")));
    this.element = element;
    this.placeholders = [...placeholders.values()];
    this.statements = [...formulas].flatMap(splitStatements);
    for (const sides of this.statements) {
      for (const side of sides) {
        const nodes = side.tokens.flatMap((token) => [token, ...token.querySelectorAll("*")]);
        side.placeholders = nodes.map((node) => placeholders.get(node)).filter(Boolean);
        side.hasMatrix = nodes.some((node) => node.localName === "mtable");
      }
      const { tokens } = sides.at(-1);
      if (tokens.length === 1 && placeholders.has(tokens[0]))
        placeholders.get(tokens[0]).isWholeSide = true;
    }
  }

  fill(evaluations, symbols) {
    if (evaluations === this.evaluations) return;
    this.evaluations = evaluations;
    for (const placeholder of this.placeholders) placeholder.fill(evaluations, symbols);
    this.statements.forEach(updateRelations);
  }
}

/** Fills the blocks in the viewport at once, and the others after a delay or on any interaction. */
export class PlaceholderFiller {
  constructor(notes) {
    Object.assign(this, { notes, blocks: new Map() });
    this.observer = new IntersectionObserver((changes) => {
      for (const { target, isIntersecting, boundingClientRect } of changes) {
        const block = this.blocks.get(target);
        if (block) block.isOffscreen = !isIntersecting && boundingClientRect.height > 0;
      }
    });
    for (const type of ["scroll", "resize", "click", "focusin", "beforeprint"]) {
      addEventListener(type, () => this.fillDeferredBlocks(), { capture: true });
    }
  }

  /** `symbols` has, by key, the MathML of each entry that may have to stay a symbol. */
  collectBlocks(roots, symbols) {
    this.symbols = symbols;
    this.observer.disconnect();
    this.blocks.clear();
    for (const element of queryAll(roots, "p, .wide, figure")) {
      const placeholderElements = [...element.querySelectorAll("[data-n]")];
      if (!placeholderElements.length) continue;
      this.blocks.set(element, new PlaceholderBlock(element, placeholderElements));
      if (this.notes.contains(element)) this.observer.observe(element);
    }
  }

  /** `requiredElements` are filled even if offscreen, because a visible copy is made of them. */
  fillVisibleBlocks(evaluations, requiredElements) {
    this.evaluations = evaluations;
    for (const block of this.blocks.values()) {
      const isRequired = requiredElements.some((element) => block.element.contains(element));
      if (!block.isOffscreen || isRequired) block.fill(evaluations, this.symbols);
    }
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.fillDeferredBlocks(), 100);
    this.notes.ariaBusy = "true";
  }

  fillDeferredBlocks() {
    if (!this.notes.ariaBusy) return;
    for (const block of this.blocks.values()) block.fill(this.evaluations, this.symbols);
    this.notes.ariaBusy = null;
  }
}

/** Shows the elements whose conditions hold, and joins visible list items as "a, b and c". */
export function applyConditions(roots, testCondition, conjunction) {
  const results = new Map();
  const isSatisfied = (literal) => {
    const isNegated = literal.startsWith("!");
    const condition = isNegated ? literal.slice(1) : literal;
    if (!results.has(condition))
      results.set(condition, Boolean(testCondition(...condition.split(" "))));
    return results.get(condition) !== isNegated;
  };
  for (const element of queryAll(roots, "[data-if]")) {
    setVisible(element, element.dataset.if.split(";").filter(Boolean).every(isSatisfied));
  }
  for (const list of queryAll(roots, ".conditional-list")) {
    for (const node of [...list.childNodes]) if (node instanceof Text) node.remove();
    const items = [...list.children].filter((item) => !item.hidden);
    for (const item of items.slice(1)) item.before(item === items.at(-1) ? conjunction : ", ");
  }
}
