"""Typst and MathML translated to LaTeX, so that one parser gives the trees of all three.

They are written from the two languages' manuals, and import nothing from the printers.
"""

import re
import unicodedata
from xml.etree import ElementTree

_TYPST_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|#[\d.]+em|#?[A-Za-z]+\(?|[\d.]+|\\\n|\\.|\S')
_TYPST_WORDS = {"dot": "·", "sum": "∑", "quad": r"\quad", "wide": r"\qquad", "\\\n": r"\\"}
_TYPST_MACROS = {
    "frac": "frac",
    "sqrt": "sqrt",
    "hat": "hat",
    "tilde": "tilde",
    "macron": "bar",
    "bold": "boldsymbol",
    "upright": "mathrm",
    "cal": "mathcal",
}
_MATHML_SCRIPTS = {"msub": "_", "msup": "^", "msubsup": "_^", "munderover": "_^", "munder": "_"}
_MATHML_ACCENTS = {"^": "hat", "˜": "tilde", "¯": "bar"}


def _attach_scripts(base, lower=None, upper=None):
    return base + (f"^{{{upper}}}" if upper else "") + (f"_{{{lower}}}" if lower else "")


def _format_space(em):
    return r"\quad " if float(em.strip("#em ")) > 0.5 else " "


def _format_table(environment, rows):
    body = r" \\ ".join(" & ".join(cells) for cells in rows)
    return rf"\begin{{{environment}}} {body} \end{{{environment}}}" if environment else body


def translate_typst(text):
    ((latex,),) = _read_typst_arguments(iter(_TYPST_TOKEN.findall(text)))
    return latex


def _read_typst_arguments(tokens):
    """Read to the closing bracket. A comma ends an argument, and a semicolon a row of them."""
    rows = [[""]]
    for token in tokens:
        if token == ")":
            break
        if token == ";":
            rows.append([""])
        elif token == ",":
            rows[-1].append("")
        elif token.endswith("(") and token != r"\(":
            rows[-1][-1] += " " + _translate_typst_call(token[:-1], _read_typst_arguments(tokens))
        elif token not in ("$", '""'):
            rows[-1][-1] += " " + _TYPST_WORDS.get(token, token.removeprefix("\\"))
    return [[argument.strip() for argument in row] for row in rows]


def _translate_typst_call(name, rows):
    arguments = rows[0]
    match name:
        case "attach":
            scripts = {script[0]: script.partition(":")[2] for script in arguments[1:]}
            return _attach_scripts(arguments[0], scripts.get("b"), scripts.get("t"))
        case "mat":
            return _format_table("bmatrix", rows)
        case "cases":
            return _format_table("cases", ([case.replace(r"& \quad", "&")] for case in arguments))
        case "underbrace":
            return rf"{{\underbrace{{{arguments[0]}}}_{{{arguments[1]}}}}}"
        case "op":
            return rf"\mathrm{{{arguments[0][1:-1]}}}"
        case "class":
            return rf"\text{{{arguments[1][1:-1]}}}" if arguments[1][0] == '"' else arguments[1]
        case "#h":
            return _format_space(arguments[0])
        case "text":
            return arguments[1]
        case "stretch" | "inline" | "display" | "#framed" | "#rgb":
            return arguments[0]
    return f"\\{_TYPST_MACROS[name]}" + "".join(f"{{{argument}}}" for argument in arguments)


def translate_mathml(text):
    (table,) = ElementTree.fromstring(text)
    return _format_table("", (map(_translate_element, row) for row in table))


def _translate_element(element):
    tag, text = element.tag, element.text or ""
    if tag == "mrow" and len(element) > 1 and element[1].tag == "mtable":
        environment = {"{": "cases", "[]": "bmatrix"}["".join(c.text for c in element[::2])]
        return _format_table(environment, (map(_translate_element, row) for row in element[1]))
    children = list(map(_translate_element, element))
    match tag:
        case "mrow" | "mtd":
            return " ".join(children)
        case "mi" if len(text) > 1 or (text.isascii() and element.get("mathvariant") == "normal"):
            return rf"\mathrm{{{text}}}"
        case "mi":
            letter = unicodedata.normalize("NFKC", text) if text != "ℓ" else text
            return rf"\boldsymbol{{{letter}}}" if "BOLD" in unicodedata.name(text) else letter
        case "mn" | "mo":
            return text
        case "mtext":
            return rf"\text{{{' '.join(text.split())}}}"
        case "mspace":
            return _format_space(element.get("width", "0"))
        case "mfrac" | "msqrt":
            return f"\\{tag[1:]}" + "".join(f"{{{child}}}" for child in children)
        case "mover":
            return rf"\{_MATHML_ACCENTS[children[1]]}{{{children[0]}}}"
        case "munder" if children[1] == "⏟":
            return rf"\underbrace{{{children[0]}}}"
    scripts = dict(zip(_MATHML_SCRIPTS[tag], children[1:], strict=True))
    return _attach_scripts(children[0], scripts.get("_"), scripts.get("^"))
