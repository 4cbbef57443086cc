// Shows the notes' formulas one at a time, and animates each term from its previous position.

import { getElement, setText, setVisible } from "./blanks.js";
import { ARROW_KEY_STEPS, containsEntries, findVisibleEntries, parseKey } from "./linking.js";

const ANIMATION_TIMING = { duration: 900, easing: "cubic-bezier(0.4, 0, 0.2, 1)" };

function getCentre(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return { x: x + width / 2, y: y + height / 2 };
}

/** Returns the keyframes that move an element, which is laid out at `to`, there from `from`. */
const createMotion = (from, to) => [`translate(${from.x - to.x}px, ${from.y - to.y}px)`, "none"];

/** Returns the closest match among the `candidates` that contain `entry` or are contained in it. */
function findMatchingTerm({ entry }, candidates) {
  const listIndices = ({ subscripts, example }) => [...subscripts, example];
  const indices = listIndices(entry);
  const countMatches = (term) =>
    listIndices(term.entry).filter((index, axis) => index === indices[axis]).length;
  const related = candidates.filter(
    (term) => containsEntries(term.entry, entry) || containsEntries(entry, term.entry),
  );
  return related.reduce(
    (best, term) => (countMatches(term) > countMatches(best) ? term : best),
    related[0],
  );
}

export class Stepper {
  /** `chapters` maps each chapter's name to its sections. `onRender` gets each new scene. */
  constructor(notes, { chapters, lossKey }, formatPhrase, onRender) {
    Object.assign(this, { notes, chapters, lossKey, formatPhrase, onRender, index: 0, frames: [] });
    this.element = getElement("stepper");
    this.scene = getElement("scene");
    this.chapterButtons = [...this.element.querySelectorAll("[data-walk]")];
    for (const button of this.chapterButtons) {
      button.addEventListener("click", () => this.goToFrame(this.findChapterStart(button)));
    }
    getElement("back").addEventListener("click", () => this.goToFrame(this.index - 1));
    getElement("next").addEventListener("click", () => this.goToFrame(this.index + 1));
    getElement("steering").addEventListener("keydown", (event) => {
      const step = ARROW_KEY_STEPS[event.key];
      if (step) this.goToFrame(this.index + step);
    });
  }

  findChapterStart(button) {
    return this.frames.findIndex((frame) => frame.chapter === button.dataset.walk);
  }

  collectFrames(chapter, sectionName) {
    const section = this.notes.querySelector(`section[id="${sectionName}"]`);
    const frames = [];
    let caption = null;
    for (const block of section?.querySelectorAll("p, math[display]") ?? []) {
      if (block.closest('[hidden]:not([data-if="stepping"])')) continue;
      if (block.localName === "p") caption = block;
      else frames.push({ chapter, title: section.querySelector("h3"), caption, formula: block });
    }
    if (sectionName !== "training") return frames;
    // The forward pass has its own chapter, so this one starts at the loss.
    const hasLoss = ({ formula }) => formula.querySelector(`[data-e^="${this.lossKey}"]`);
    return frames.slice(Math.max(0, frames.findIndex(hasLoss)));
  }

  /** Returns the elements of the notes that the scene is a copy of. */
  getSourceElements() {
    const { caption, formula } = this.frames[this.index] ?? {};
    return [caption, formula].filter(Boolean);
  }

  /** Collects the frames again after the notes have changed, and stays on the same formula. */
  refreshFrames() {
    const previous = this.frames[this.index];
    this.frames = Object.entries(this.chapters).flatMap(([chapter, sectionNames]) =>
      sectionNames.flatMap((name) => this.collectFrames(chapter, name)),
    );
    const index = this.frames.findIndex(
      ({ formula, chapter }) => formula === previous?.formula && chapter === previous.chapter,
    );
    this.index = index >= 0 ? index : Math.max(0, Math.min(this.index, this.frames.length - 1));
    setVisible(this.element, this.frames.length > 1);
    if (this.frames.length) this.renderFrame();
  }

  renderFrame() {
    const { chapter, title, caption, formula } = this.frames[this.index];
    const markup = `${caption?.innerHTML} ${formula.innerHTML}`;
    if (markup !== this.markup || formula !== this.formula)
      this.renderScene(title, caption, formula);
    Object.assign(this, { markup, formula });
    for (const button of this.chapterButtons) {
      setVisible(button, this.findChapterStart(button) >= 0);
      button.setAttribute("aria-pressed", button.dataset.walk === chapter);
    }
    const number = this.index + 1;
    const count = this.frames.length;
    setText(getElement("place"), this.formatPhrase("place", { number, count }));
    getElement("back").setAttribute("aria-disabled", number === 1);
    getElement("next").setAttribute("aria-disabled", number === count);
  }

  renderScene(title, caption, formula) {
    const heading = document.createElement("strong");
    heading.textContent = title.textContent.replace(/^\d+\. /, "");
    const paragraph = caption?.cloneNode(true) ?? document.createElement("p");
    paragraph.prepend(heading, ". ");
    const container = document.createElement("div");
    container.className = "wide";
    container.append(formula.cloneNode(true));
    this.scene.replaceChildren(paragraph, container);
    this.onRender(this.scene);
  }

  locateTerms() {
    const braceLabels = "munder > :last-child:not(:first-child) *";
    return findVisibleEntries(this.scene.querySelector(".wide"))
      .filter((element) => !element.matches(braceLabels))
      .map((element) => ({
        element,
        entry: parseKey(element.dataset.e),
        centre: getCentre(element),
      }));
  }

  goToFrame(index) {
    if (!this.frames[index] || index === this.index) return;
    const oldTerms = this.locateTerms();
    this.index = index;
    this.renderFrame();
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    this.animateTerms(oldTerms, this.locateTerms());
  }

  animateTerms(oldTerms, newTerms) {
    const unmatchedTerms = new Set(oldTerms);
    const movingElements = new Set();
    for (const term of newTerms) {
      const origin = findMatchingTerm(term, oldTerms);
      if (!origin) continue;
      unmatchedTerms.delete(origin);
      movingElements.add(term.element);
      term.element.animate(
        { transform: createMotion(origin.centre, term.centre) },
        ANIMATION_TIMING,
      );
    }
    for (const token of this.scene.querySelectorAll(".wide :is(mi, mn, mo, mtext)")) {
      if (movingElements.has(token.closest("[data-e]"))) continue;
      token.animate({ opacity: [0, 0, 1] }, ANIMATION_TIMING);
    }
    // Terms that merge into one, as a row does into its sum, move there and fade out.
    const sceneBounds = this.scene.getBoundingClientRect();
    for (const term of unmatchedTerms) {
      const target = findMatchingTerm(term, newTerms);
      if (!target) continue;
      const overlay = document.createElementNS(term.element.namespaceURI, "math");
      overlay.append(term.element);
      overlay.setAttribute("class", "ghost");
      overlay.setAttribute("aria-hidden", "true");
      overlay.style.left = `${target.centre.x - sceneBounds.x}px`;
      overlay.style.top = `${target.centre.y - sceneBounds.y}px`;
      this.scene.append(overlay);
      const keyframes = { transform: createMotion(term.centre, target.centre), opacity: [1, 1, 0] };
      overlay.animate(keyframes, ANIMATION_TIMING).onfinish = () => overlay.remove();
    }
  }
}
