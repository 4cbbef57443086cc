// Highlights every occurrence of an entry, and the entries that it is computed from.
// export/page/links.py defines the keys in `data-e`.

/** The CSS classes of the entry itself, of its dependencies, and of an array that contains it. */
const HIGHLIGHTS = { entry: "lit", dependency: "made", container: "holds" };

export const ARROW_KEY_STEPS = { ArrowRight: 1, ArrowLeft: -1 };

export function parseKey(key) {
  const [, tensor, subscripts, example = "*"] = /^([^:]*):([^@]*)(?:@(.*))?$/.exec(key);
  return { tensor, subscripts: subscripts.split(","), example };
}

/** Returns whether the parsed key `outer` matches every entry that `inner` matches. */
export const containsEntries = (outer, inner) =>
  outer.tensor === inner.tensor &&
  outer.subscripts.every(
    (subscript, axis) => subscript === "*" || subscript === inner.subscripts[axis],
  );

export const findVisibleEntries = (root) =>
  [...root.querySelectorAll("[data-e]")].filter((element) => !element.closest("[hidden]"));

export class Highlighter {
  /** `getWorkedExample` returns the example number that is implied by a key without one. */
  constructor({ dependencies, diagramTensors }, getWorkedExample) {
    Object.assign(this, { dependencies, diagramTensors, getWorkedExample });
    Object.assign(this, { highlightedElements: [], pinnedKey: null, currentKey: null });
    const getKey = (event) => event.target.closest?.("[data-e]")?.dataset.e ?? null;
    document.addEventListener("pointerover", (event) => {
      if (event.pointerType !== "touch") this.selectKey(getKey(event) ?? this.pinnedKey);
    });
    document.addEventListener("click", (event) => {
      if (!event.target.closest("button, select")) this.pinKey(getKey(event));
    });
    document.addEventListener("focusin", (event) => getKey(event) && this.pinKey(getKey(event)));
    document.addEventListener("keydown", (event) => this.handleKeyDown(event));
  }

  /** Returns the entry whose circle or edge represents `key` in the diagram. */
  getDiagramEntry(key) {
    const entry = parseKey(key);
    return { ...entry, tensor: this.diagramTensors[entry.tensor] ?? entry.tensor };
  }

  pinKey(key) {
    this.pinnedKey = key;
    this.selectKey(key);
  }

  selectKey(key) {
    if (key === this.currentKey) return;
    this.currentKey = key;
    this.updateHighlights();
  }

  updateHighlights() {
    for (const element of this.highlightedElements.splice(0)) {
      element.classList.remove(...Object.values(HIGHLIGHTS));
    }
    if (!this.currentKey) return;
    const entry = parseKey(this.currentKey);
    const highlightTensor = (tensor, chooseClass) => {
      for (const element of document.querySelectorAll(`[data-e^="${CSS.escape(tensor)}:"]`)) {
        const other = parseKey(element.dataset.e);
        const isSameExample = entry.example === "*" || ["*", entry.example].includes(other.example);
        const className = isSameExample && chooseClass(other, element);
        if (!className) continue;
        element.classList.add(className);
        this.highlightedElements.push(element);
      }
    };
    for (const source of (this.dependencies[this.currentKey.split("@")[0]] ?? []).map(parseKey)) {
      highlightTensor(
        source.tensor,
        (other) => containsEntries(source, other) && HIGHLIGHTS.dependency,
      );
    }
    const diagramEntry = this.getDiagramEntry(this.currentKey);
    if (diagramEntry.tensor !== entry.tensor) {
      highlightTensor(diagramEntry.tensor, (other, element) => {
        const isShape = element.querySelector(":scope > :is(circle, .halo)");
        return isShape && containsEntries(diagramEntry, other) && HIGHLIGHTS.entry;
      });
    }
    const isWorkedExample = ["*", this.getWorkedExample()].includes(entry.example);
    highlightTensor(entry.tensor, (other) => {
      const matchesExample = other.example !== "*" || isWorkedExample;
      if (containsEntries(entry, other) && matchesExample) return HIGHLIGHTS.entry;
      return containsEntries(other, entry) && HIGHLIGHTS.container;
    });
  }

  /** A formula or a figure is one tab stop, and the arrow keys move between its entries. */
  handleKeyDown(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const group = event.target.closest("[data-group]");
    if (event.key === "Escape") {
      group?.focus();
      this.pinKey(null);
    }
    const step = ARROW_KEY_STEPS[event.key];
    if (!group || !step) return;
    let elements = findVisibleEntries(group);
    if (group.localName === "figure") {
      // A figure has several shapes for one entry.
      const keys = elements.map((element) => element.dataset.e);
      elements = elements.filter((_, index) => keys.indexOf(keys[index]) === index);
    }
    const index = elements.includes(event.target)
      ? elements.indexOf(event.target)
      : Math.min(0, -step);
    const next = elements.at((index + step) % elements.length);
    next.setAttribute("tabindex", "-1");
    next.focus();
    event.preventDefault();
  }
}
