// Converts a formula's MathML, with its current numbers, to LaTeX. `latexTokens` has each token's
// LaTeX as typesetting/printers/latex.py prints it.

/** The tokens that only the script creates. */
const NUMERAL_TOKENS = { "− 0": "-", "−": " - ", "+": " + ", "×": " \\times ", "≈": " \\approx " };
/** Each command with the largest width, in em, that it is used for. */
const SPACE_COMMANDS = [
  [0, ""],
  [0.3, "\\,"],
  [0.5, "\\enspace"],
  [1, "\\quad"],
  [Infinity, "\\qquad"],
];
const MAX_BMATRIX_COLUMNS = 10;

function joinTokens(tokens) {
  const needsSpace = (text, token) => /\\[A-Za-z]+$/.test(text) && /^[A-Za-z\d]/.test(token);
  return tokens.reduce((text, token) => text + (needsSpace(text, token) ? " " : "") + token, "");
}

export function convertToLatex(element, latexTokens) {
  if (element.hasAttribute("hidden")) return "";
  const table =
    element.localName === "mrow" && element.querySelector(":scope > .matrix, :scope > .cases");
  if (table) return convertMatrix(table, latexTokens);
  if (element.localName === "mtable") return alignLines(convertCells(element, latexTokens));
  const children = [...element.children];
  const parts = children.map((child) => convertToLatex(child, latexTokens));
  const [base, first, second] = parts;
  switch (element.localName) {
    case "mn":
      return element.textContent;
    case "mi":
    case "mo":
    case "mtext":
      return convertToken(element, latexTokens);
    case "mspace": {
      const width = Number.parseFloat(element.getAttribute("width") ?? 0);
      return SPACE_COMMANDS.find(([maxWidth]) => width <= maxWidth)[1];
    }
    case "msub":
      return `${base}_{${first}}`;
    case "msup":
      return `${base}^{${first}}`;
    case "msubsup":
      return `${base}${second === "\\prime" ? "'" : `^{${second}}`}_{${first}}`;
    case "mfrac":
      return `\\${element.hasAttribute("displaystyle") ? "t" : ""}frac{${base}}{${first}}`;
    case "msqrt":
      return `\\sqrt{${joinTokens(parts)}}`;
    case "mover":
      return `\\${{ "^": "hat", "¯": "bar" }[children[1].textContent] ?? "tilde"}{${base}}`;
    case "munderover":
      return `\\sum_{${first}}^{${second}} `;
    case "munder":
      return children[1].textContent === "⏟" ? `\\underbrace{${base}}` : `{${base}_{${first}}}`;
    default: {
      const isPrimed = first === "\\prime" && !/^msu/.test(element.parentNode.localName);
      const text = isPrimed ? `${base}'` : joinTokens(parts);
      return element.matches(".framed") ? `\\boxed{${text}}` : text;
    }
  }
}

function convertToken(element, latexTokens) {
  const attributes = ["form", "minsize", "lspace"].map((name) => element.getAttribute(name));
  const key = [
    element.textContent,
    ...attributes.filter((value) => value && value !== "infix"),
  ].join(" ");
  return latexTokens[key] ?? NUMERAL_TOKENS[key] ?? element.textContent;
}

function convertCells(table, latexTokens) {
  const convertCell = (cell) => convertToLatex(cell, latexTokens).trim();
  return [...table.children].map((row) => [...row.children].map(convertCell));
}

function convertMatrix(table, latexTokens) {
  const rows = convertCells(table, latexTokens);
  const body = rows.map((cells) => cells.join(" & ")).join(" \\\\ ");
  if (rows[0].length > MAX_BMATRIX_COLUMNS) {
    return `\\left[\\begin{array}{${"c".repeat(rows[0].length)}} ${body} \\end{array}\\right]`;
  }
  const environment = table.matches(".cases") ? "cases" : "bmatrix";
  return `\\begin{${environment}} ${body} \\end{${environment}}`;
}

function alignLines(rows) {
  const lines = rows.filter((cells) => cells.join("").replace("\\quad", ""));
  if (lines.length === 1 && lines[0].length <= 2) return lines[0].join(" ").trim();
  const formatCell = (text, column) => {
    // After \quad, an empty group keeps a leading sign binary.
    const cell = text.replace(/^\\quad ?(?=[-+]|\\[co]dot)/, "\\quad {}");
    if (column === 0) return cell;
    return column % 2 ? ` &${cell}` : ` &\\qquad ${cell}`;
  };
  const body = lines.map((cells) => cells.map(formatCell).join("").trim()).join(" \\\\\n");
  return `\\begin{aligned}\n${body}\n\\end{aligned}`;
}
