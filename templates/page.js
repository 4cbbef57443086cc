// The entry point. Until it has run, and wherever scripts are disabled, the static notes are shown.

import { applyConditions, getElement, PlaceholderFiller, setVisible } from "./blanks.js";
import { Editor } from "./editor.js";
import { convertToLatex } from "./latex.js";
import { containsEntries, findVisibleEntries, Highlighter, parseKey } from "./linking.js";
import { FigureUpdater } from "./plots.js";
import { Stepper } from "./stepper.js";

const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** Returns the data that export/page/page_builder.py has compressed into the page. */
async function loadPageData() {
  const bytes = Uint8Array.from(atob(getElement("packed").textContent), (byte) =>
    byte.charCodeAt(0),
  );
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return JSON.parse(await new Response(stream).text());
}

/** Runs `update` so that the section at the top of the viewport stays there. */
function preserveScrollPosition(update) {
  const sections = [...document.querySelectorAll("main section")];
  const { id } = sections.find((section) => section.getBoundingClientRect().bottom > 0) ?? {};
  const getTop = () => getElement(id)?.getBoundingClientRect().top;
  const previousTop = getTop();
  update();
  scrollBy(0, getTop() - previousTop || 0);
}

/** Returns the key in page.toml of a block's accessible name. */
function getBlockLabelKey(block) {
  if (block.querySelector("table")) return "table";
  if (block.querySelector(":scope > math")) return "equation";
  return block.localName === "figure" ? "diagram" : "listing";
}

class Page {
  constructor(data) {
    this.data = data;
    this.showsNumbers = false;
    this.notes = getElement("notes");
    this.panel = getElement("bench");
    this.roots = [this.notes, this.panel];
    this.editor =
      data.network && new Editor(data.network, this.formatPhrase, () => this.updateView());
    this.filler = new PlaceholderFiller(this.notes);
    this.highlighter = new Highlighter(data, () =>
      String(this.editor?.evaluations.workedIndex + 1),
    );
    this.stepper = new Stepper(this.notes, data, this.formatPhrase, (scene) =>
      this.handleScene(scene),
    );
    this.addListeners();
    this.renderNotation(0);
    setVisible(getElement("panel"), true);
    document.body.classList.add("explorable");
  }

  formatPhrase = (key, slots = {}) =>
    this.data.phrases[key].replace(/\{(\w+)\}/g, (_, name) => slots[name]);

  addListeners() {
    getElement("notation")?.addEventListener("change", ({ target }) => {
      preserveScrollPosition(() => this.renderNotation(target.selectedIndex));
    });
    for (const id of ["symbols", "numbers"]) {
      getElement(id)?.addEventListener("click", () => {
        this.showsNumbers = id === "numbers";
        getElement("symbols").setAttribute("aria-pressed", !this.showsNumbers);
        getElement("numbers").setAttribute("aria-pressed", this.showsNumbers);
        preserveScrollPosition(() => this.updateView());
      });
    }
    getElement("open").addEventListener("click", ({ target }) => {
      target.setAttribute("aria-expanded", document.body.classList.toggle("open"));
    });
    document.addEventListener("click", ({ target }) => {
      if (target.matches(".copy")) this.copyLatex(target);
    });
    const markStepping = (changes) =>
      document.body.classList.toggle("stepping", changes.at(-1).isIntersecting);
    new IntersectionObserver(markStepping, { threshold: 0.6 }).observe(this.stepper.element);
  }

  renderNotation(notationIndex) {
    const [panelHtml, ...notesHtml] = this.data.fragments.map(
      (versions) => versions[notationIndex],
    );
    // The stepper may be inside the notes, whose content is about to be replaced.
    this.notes.before(this.stepper.element);
    this.notes.innerHTML = notesHtml.join("");
    this.panel.innerHTML = panelHtml;
    this.editor?.showMessage("");
    getElement("legend")?.after(this.stepper.element);
    for (const root of this.roots) this.addBlockControls(root);
    this.filler.collectBlocks(this.roots, this.data.symbols[notationIndex]);
    this.figures = new FigureUpdater(this.roots, this.data.colours);
    this.updateView();
  }

  /** Makes each block with entries a tab stop, and gives each formula a copy button. */
  addBlockControls(root) {
    for (const block of root.querySelectorAll(".wide, figure")) {
      if (block.closest("#stepper") && root !== this.stepper.scene) continue;
      if (block.querySelector("[data-e]")) {
        block.tabIndex = 0;
        block.dataset.group = "";
        block.setAttribute("role", "group");
        block.setAttribute("aria-label", this.formatPhrase(getBlockLabelKey(block)));
        block.setAttribute("aria-describedby", "keys");
      }
      if (!block.querySelector(":scope > math")) continue;
      const title = this.formatPhrase("copy");
      const button = createElement("button", { className: "copy", textContent: "LaTeX", title });
      button.setAttribute("aria-label", title);
      const wrapper = createElement("div", { className: "equation" });
      block.replaceWith(wrapper);
      wrapper.append(block, button);
    }
  }

  testCondition = (name, ...parameters) => {
    switch (name) {
      case "numbers":
        return this.showsNumbers;
      case "stepping":
        // Such a block appears only as the stepper's copy.
        return false;
      case "edited":
        return this.editor.isEdited;
      case "boundary":
        return this.figures.hasBoundary;
      default:
        return this.editor.evaluations.testCondition(name, ...parameters);
    }
  };

  updateView() {
    if (this.editor) {
      this.filler.fillVisibleBlocks(this.editor.evaluations, this.stepper.getSourceElements());
      this.figures.updateFigures(this.editor.evaluations);
      this.editor.updateFields();
    }
    applyConditions(
      this.roots,
      this.testCondition,
      this.formatPhrase("and", { first: "", last: "" }),
    );
    const previousFormula = this.stepper.formula;
    this.stepper.refreshFrames();
    if (this.stepper.formula === previousFormula) return;
    // An edit has hidden the stepper's formula, and the next one may not be filled yet.
    this.filler.fillDeferredBlocks();
    this.stepper.refreshFrames();
  }

  /** Marks in the diagram the units that the scene's formula defines. */
  handleScene(scene) {
    this.addBlockControls(scene);
    const formula = scene.querySelector(".wide");
    const leftCells = [...formula.querySelectorAll(".aligned > * > :nth-child(odd)")];
    const leftEntries = leftCells.flatMap(findVisibleEntries);
    const definedEntries = leftEntries.length
      ? leftEntries
      : findVisibleEntries(formula).slice(0, 1);
    const targets = definedEntries.map((element) =>
      this.highlighter.getDiagramEntry(element.dataset.e),
    );
    for (const shape of this.panel.querySelectorAll("g[data-e]")) {
      const entry = parseKey(shape.dataset.e);
      const isDefined = targets.some((target) => containsEntries(target, entry));
      shape.classList.toggle("current", isDefined);
    }
    this.highlighter.updateHighlights();
  }

  async copyLatex(button) {
    const formula = button.previousElementSibling.firstElementChild;
    const latex = convertToLatex(formula, this.data.latexTokens);
    const note = createElement("span", { className: "note" });
    note.setAttribute("role", "status");
    button.parentNode.querySelector(".note")?.remove();
    button.after(note);
    try {
      await navigator.clipboard.writeText(latex);
      note.textContent = this.formatPhrase("copied");
      setTimeout(() => note.remove(), 1500);
    } catch {
      const textarea = createElement("textarea", { value: latex, readOnly: true });
      note.append(this.formatPhrase("copy_failed"), textarea);
      textarea.select();
      textarea.addEventListener("blur", () => note.remove());
    }
  }
}

new Page(await loadPageData());
