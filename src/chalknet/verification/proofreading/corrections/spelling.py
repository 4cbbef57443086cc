"""New symbols for a correction, with the layer mark, case and indices of the author's left side."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.corrections.source_text import (
    Replacement,
    SourceText,
    spell_letter,
)
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.links import Link
from chalknet.verification.proofreading.network.calls import ACTIVATION_LETTERS
from chalknet.verification.proofreading.network.context import Context
from chalknet.verification.proofreading.network.occurrences import match_symbol

_MARKS = {"[l]": "^{{[{}]}}", "(l)": "^{{({})}}", "l": "^{{{}}}", "_l": "_{{{}}}"}
_NOTATION_KEYS = {"z": "before", "a": "after", "W": "matrix", "w": "weight", "b": "bias"}
#: The letters that a meaning in a symbols file replaces.
_DECLARED_KEYS = {"w": ("w", "W"), "j": ("loss",), "l": ("loss",)} | {k: (k,) for k in "zabxyg"}


def _shift_number(node: Formula, shift: int) -> str:
    """Return `node` plus `shift` as LaTeX, such as l-1."""
    terms, signs = (node.terms, node.signs) if isinstance(node, nodes.Sum) else ((node,), ("+",))
    text = ""
    for sign, term in zip(signs, terms, strict=True):
        if isinstance(term, nodes.Number) and term.digits.isdigit() and len(term.digits) < 9:
            shift += int(sign + term.digits)
        else:
            text += sign + "".join(map(spell_letter, syntax.format_node(term)))
    return (text + (f"{shift:+}" if shift or not text else "")).removeprefix("+")


class Speller:
    def __init__(self, source: SourceText, link: Link, context: Context) -> None:
        self._source = source
        self._link = link
        self._context = context
        keys = {**_NOTATION_KEYS, "x": "input", "y": "target", "g": "activation", "rate": "rate"}
        self.letters = {name: str(getattr(context.notation, key)) for name, key in keys.items()}
        self.letters["loss"] = str(context.notation.loss)
        for symbol, meaning in context.symbols.meanings:
            if not symbol.subscripts and not symbol.superscripts:
                self.letters |= dict.fromkeys(
                    _DECLARED_KEYS.get(meaning.name.lower(), ()), symbol.name
                )
        occurrences = (
            (node, match_symbol(node, context.definitions))
            for node in syntax.walk_formula(link.left)
        )
        tensors = [(n, o) for n, o in occurrences if o and o.definition.kind == "tensor"]
        subject = tensors[0][0] if tensors else link.left
        self._layer = self.find_layer(subject)
        subscripts = syntax.split_scripts(subject).subscripts
        self._indices = [syntax.format_node(s) for s in subscripts if s is not self._layer]
        matches = (match_symbol(node, context.definitions) for node in link.nodes)
        self._is_batch = any(match.definition.is_batch for match in matches if match)

    def is_activation(self, name: str) -> bool:
        return name in (*ACTIVATION_LETTERS, self.letters["g"], "tanh", "ReLU")

    def find_layer(self, node: Formula) -> Formula | None:
        """Return the script of `node` that is most likely its layer number."""
        head = syntax.split_scripts(node)
        if not head.name or not (match := match_symbol(node, self._context.definitions)):
            return None
        if None in match.definition.tensors:
            return None
        items = [s for s in head.superscripts if not syntax.is_transpose_mark(s)]
        items = [s for s in items if s not in (syntax.PRIME, nodes.Symbol("x"))]
        if not items or match.definition.mark == "_l":
            has_layer = match.definition.mark == "_l"
            items = [s for s in head.subscripts if has_layer or isinstance(s, nodes.Number)]
        return syntax.strip_parentheses(items[0]) if items else None

    def shift_script(self, script: Formula, shift: int) -> Replacement:
        start, end = script.span
        text = _shift_number(script, shift)
        is_argument = self._source.text[:start].rstrip().endswith(("^", "_"))
        has_braces = self._source.text[start] == "{"
        needs_braces = has_braces or (is_argument and len(text) > 1)
        return Replacement(start, end, f"{{{text}}}" if needs_braces else text)

    def _spell_symbol(self, name: str, shift: int = 0, indices: str = "") -> str:
        """`shift` counts the network's layers from that of the left side."""
        letter = self.letters.get(name, name)
        is_capital = self._is_batch and name in ("z", "a", "δ", "x", "y")
        text = spell_letter(letter.upper() if is_capital else letter).strip()
        mark = _MARKS.get(self._context.definitions.mark, "")
        if self._layer and self._context.definitions.mark == "_l" and indices and name not in "xy":
            return f"{text}_{{{_shift_number(self._layer, shift)},{indices}}}"
        if self._layer and name not in ("x", "y"):
            text += mark.format(_shift_number(self._layer, shift))
        return f"{text}_{{{indices}}}" if indices else text

    def spell_activation(self) -> str:
        if self._context.has_generic_sigma or "σ" in self._link.names:
            return "\\sigma"
        return spell_letter(self.letters["g"]).strip()

    def _spell_slope(self) -> str:
        z = self._spell_symbol("z", indices="".join(self._indices))
        operator = " " if self._indices else " * " if "*" in self._source.text else " \\odot "
        return f"{operator}{self.spell_activation()}'({z})"

    def spell_slopes(self) -> Iterator[str]:
        yield self._spell_slope()

    def spell_biases(self) -> Iterator[str]:
        for shift in (0, -1):
            yield " + " + self._spell_symbol("b", shift, "".join(self._indices))

    def _spell_error(self, shift: int = 0, indices: str = "") -> str:
        style = self._context.notation.gradients
        if style == "delta" or "δ" in self._link.names:
            return self._spell_symbol("δ", shift, indices)
        z = self._spell_symbol("z", shift, indices)
        loss = spell_letter(self.letters["loss"])
        if style == "d" and "∂" not in self._link.names:
            return "d" + z
        return f"\\frac{{\\partial {loss}}}{{\\partial {z}}}"

    def spell_true_sides(self) -> Iterator[str]:
        """Yield the right sides of a dense layer's equations, in each layout."""
        symbol, error, slope = self._spell_symbol, self._spell_error, self._spell_slope()
        yield f"{self.spell_activation()}({symbol('z', 0, ''.join(self._indices))})"
        if len(self._indices) == 2:
            for i, j in (self._indices, self._indices[::-1]):
                yield from (f"{error(0, i)} {symbol(a, -1, j)}" for a in "ax")
        elif self._indices:
            i = self._indices[0]
            k = "j" if i == "k" else "k"
            yield error(0, i)
            for pair in (i + k, k + i):
                for source in "ax":
                    product = f"{symbol('w', 0, pair)} {symbol(source, -1, k)}"
                    yield f"\\sum_{k} {product} + {symbol('b', 0, i)}"
                back = f"\\sum_{k} {symbol('w', 1, pair)} {error(1, k)}"
                yield from (back, back + slope)
        else:
            yield from self._spell_matrix_forms(slope)
        outputs = [symbol(name, 0, "".join(self._indices)) for name in "ay"]
        difference = " - ".join(outputs)
        yield from (difference, f"({difference}){slope}")

    def _spell_matrix_forms(self, slope: str) -> Iterator[str]:
        symbol, error = self._spell_symbol, self._spell_error
        weights, later = symbol("W"), symbol("W", 1)
        mean = "\\frac{1}{m} " if self._is_batch and self._context.reductions[0] == "mean" else ""
        yield error()
        for source in (symbol("a", -1), symbol("x")):
            yield from (f"{mean}{error()} {{{source}}}^T", f"{mean}{{{source}}}^T {error()}")
            yield f"{source} {{{error()}}}^T"
            for matrix in (weights, f"{{{weights}}}^T"):
                for product in (f"{matrix} {source}", f"{source} {matrix}"):
                    yield from (f"{product} + {symbol('b')}", product)
        for matrix in (f"{{{later}}}^T", later):
            for product in (f"{matrix} {error(1)}", f"{error(1)} {matrix}"):
                yield from (product, f"({product}){slope}")
