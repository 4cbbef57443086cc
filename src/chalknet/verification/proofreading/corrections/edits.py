"""The small edits that undo each known mistake, most likely first. None is verified here."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.corrections.source_text import (
    Replacement,
    SourceText,
    spell_letter,
)
from chalknet.verification.proofreading.corrections.spelling import Speller
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.derivatives import parse_derivative
from chalknet.verification.proofreading.evaluation.reductions import is_reduction
from chalknet.verification.proofreading.links import Link
from chalknet.verification.proofreading.network.context import Context
from chalknet.verification.proofreading.network.occurrences import match_symbol

#: The keys that worksheet.toml also has keep its phrases.
MISTAKES = {
    "wrong-sign": "the sign is wrong",
    "transposed": "a transpose is missing or extra",
    "wrong-layer": "a value of another layer is used in place of the right layer’s",
    "wrong-index": "an index is wrong",
    "no-slope": "the activation’s derivative is left out",
    "no-mean": "the factor 1/m is missing",
    "mean-twice": "the factor 1/m is applied once too often",
    "product-kind": "the elementwise product and the matrix product are confused",
    "z-for-a": "the sum before the activation is used in place of the output after it",
    "a-for-z": "the output after the activation is used in place of the sum before it",
    "no-bias": "the bias is left out",
    "no-activation": "the activation is left out",
    "no-rate": "the learning rate is left out",
    "factor-order": "the factors are in the wrong order",
    "wrong-constant": "a constant factor or a power is wrong",
    "extra-factor": "a factor is one too many",
    "bracket": "a bracket is misplaced",
    "no-sum": "a sum is left out",
}


class Edit(NamedTuple):
    #: A key of `MISTAKES`, or "" for a rewritten side.
    mistake: str
    replacements: tuple[Replacement, ...]


def _replace(node: Formula, text: str) -> Replacement:
    return Replacement(*node.span, text)


def _surround(node: Formula, before: str, after: str) -> tuple[Replacement, Replacement]:
    start, end = node.span
    return Replacement(start, start, before), Replacement(end, end, after)


class EditGenerator:
    def __init__(self, source: SourceText, link: Link, context: Context) -> None:
        self._source = source
        self._link = link
        self._context = context
        self._speller = Speller(source, link, context)
        self._operands = list(syntax.walk_operands(link.right))
        self._products = [node for node in self._operands if isinstance(node, nodes.Product)]
        self._symbols = [node for node in self._operands if self._is_tensor(node)]

    def _is_tensor(self, node: Formula) -> bool:
        occurrence = match_symbol(node, self._context.definitions)
        return occurrence is not None and occurrence.definition.kind == "tensor"

    def generate_edits(self) -> Iterator[Edit]:
        yield from self._change_transposes()
        yield from self._change_signs()
        yield from self._change_means()
        yield from self._change_layers()
        yield from self._change_indices()
        yield from self._change_products()
        yield from self._swap_letters()
        yield from self._add_omissions()
        yield from self._change_factors()
        for text in self._speller.spell_true_sides():
            yield Edit("", (_replace(self._link.right, text),))

    def _wrap_right(self, before: str, after: str) -> tuple[Replacement, ...]:
        """Multiply the right side, or the step of an update, by something."""
        right = self._link.right
        if isinstance(right, nodes.Sum) and (self._link.is_update or len(right.terms) == 1):
            return _surround(right.terms[-1], before, after)
        if isinstance(right, nodes.Sum):
            return _surround(right, before + "(", ")" + after)
        return _surround(right, before, after)

    def _change_signs(self) -> Iterator[Edit]:
        text, right = self._source.text, self._link.right
        powers = (n for n in self._operands if isinstance(n, nodes.Scripted))
        exponents = [
            p.superscript for p in powers if p.superscript and getattr(p.base, "name", "") == "e"
        ]
        for node in (*self._operands, *exponents):
            if not isinstance(node, nodes.Sum):
                continue
            if node.signs == ("+", "-"):
                first, second = node.terms
                swapped = map(self._source.get_text, (second, first))
                yield Edit("wrong-sign", tuple(map(_replace, node.terms, swapped)))
            for sign, term in zip(node.signs, node.terms, strict=True):
                offset = text.rfind(sign, node.span[0], term.span[0])
                flipped = "-" if sign == "+" else "+" * (term is not node.terms[0])
                if offset >= 0:
                    yield Edit("wrong-sign", (Replacement(offset, offset + 1, flipped),))
        yield Edit("wrong-sign", self._wrap_right("-", "") if not self._link.is_update else ())
        for exponent in exponents:
            if not isinstance(exponent, nodes.Sum):
                yield Edit("wrong-sign", _surround(exponent, "{-", "}"))
        for node in self._operands:
            if isinstance(node, nodes.Bracketed) and isinstance(node.body, nodes.Product):
                yield Edit("wrong-sign", _surround(node.body, "-", ""))
        if isinstance(right, nodes.Sum) and right.signs[0] == "+":
            yield Edit("wrong-sign", _surround(right, "-", ""))

    def _change_transposes(self) -> Iterator[Edit]:
        removals, additions = [], []
        for node in self._operands:
            if not isinstance(node, nodes.Scripted) or not node.superscript:
                continue
            marks = filter(syntax.is_transpose_mark, syntax.list_items(node.superscript))
            if mark := next(marks, None):
                caret = self._source.text.rfind("^", node.span[0], mark.span[0])
                is_alone = mark is node.superscript
                end = mark.span[1] if node.subscript else node.span[1]
                removals.append((Replacement(caret, end, "") if is_alone else _replace(mark, ""),))
        mark_text = "^\\top " if "⊤" in self._link.names else "^T"
        for node in self._symbols:
            head = syntax.split_scripts(node)
            is_entry = head.subscripts and head.superscripts
            if not is_entry and not any(map(syntax.is_transpose_mark, head.superscripts)):
                before, after = ("{", "}") if head.superscripts else ("", "")
                additions.append(_surround(node, before, after + mark_text))
        for replacements in (*removals, *additions):
            yield Edit("transposed", replacements)
        for removal in removals:
            for addition in additions:
                if not addition[0].start <= removal[0].start <= addition[1].start:
                    yield Edit("transposed", (*removal, *addition))

    def _change_means(self) -> Iterator[Edit]:
        for product in self._products:
            for item in product.items:
                if isinstance(item, nodes.Fraction) and item.denominator in [*map(Symbol, "mnN")]:
                    numerator = self._source.get_text(item.numerator).strip("{}")
                    yield Edit(
                        "mean-twice", (_replace(item, "" if numerator == "1" else numerator),)
                    )
        if not self._link.is_function_identity:
            yield Edit("no-mean", self._wrap_right("\\frac{1}{m} ", ""))

    def _change_layers(self) -> Iterator[Edit]:
        for node in self._operands:
            if layer := self._speller.find_layer(node):
                for shift in (-1, 1, -2, 2):
                    yield Edit("wrong-layer", (self._speller.shift_script(layer, shift),))
        groups: dict[Formula, list[Formula]] = {}
        for layer in filter(None, map(self._speller.find_layer, self._operands)):
            groups.setdefault(layer, []).append(layer)
        for layers in (group for group in groups.values() if len(group) > 1):
            for shift in (-1, 1):
                shifted = (self._speller.shift_script(layer, shift) for layer in layers)
                yield Edit("wrong-layer", tuple(shifted))

    def _change_indices(self) -> Iterator[Edit]:
        scripts = [syntax.split_scripts(n).subscripts for n in self._link.nodes]
        names = dict.fromkeys(syntax.get_index_name(i) for items in scripts for i in items)
        letters = [name for name in names if name]
        for node in self._operands:
            if is_reduction(syntax.split_scripts(node)):
                continue
            items = syntax.split_scripts(node).subscripts
            if len(items) == 2:
                texts = map(self._source.get_text, items[::-1])
                yield Edit("transposed", tuple(map(_replace, items, texts)))
            for item in items:
                name = syntax.get_index_name(item)
                for letter in (letter for letter in letters if name and letter != name):
                    text = self._source.get_text(item).replace(name, letter)
                    yield Edit("wrong-index", (_replace(item, text),))
                if not isinstance(item, Symbol) or name == "t" or "t" in letters:
                    for shift in (-1, 1):
                        yield Edit("wrong-index", (self._speller.shift_script(item, shift),))
        for node in self._operands:
            head = syntax.split_scripts(node)
            for index in head.subscripts if is_reduction(head) else ():
                bound = index.sides[0] if isinstance(index, nodes.Relation) else index
                for letter in letters:
                    yield Edit("wrong-index", (_replace(bound, letter),))

    def _change_products(self) -> Iterator[Edit]:
        for product in self._products:
            pairs = zip(product.items, product.items[1:], product.operators, strict=False)
            for left, right, operator in pairs:
                text = " \\odot " if operator in ("", "·", "×") else " "
                yield Edit("product-kind", (Replacement(left.span[1], right.span[0], text),))

    def _swap_letters(self) -> Iterator[Edit]:
        before, after = self._speller.letters["z"], self._speller.letters["a"]
        for node in self._symbols:
            base = syntax.split_scripts(node).base
            name, text = syntax.split_scripts(node).name, self._source.get_text(base)
            for mistake, old, new in (("z-for-a", before, after), ("a-for-z", after, before)):
                if name.lower() == old and (offset := text.rfind(name)) >= 0:
                    start = base.span[0] + offset
                    letter = spell_letter(new.upper() if name.isupper() else new)
                    yield Edit(mistake, (Replacement(start, start + 1, letter),))

    def _add_omissions(self) -> Iterator[Edit]:
        speller, right = self._speller, self._link.right
        for product in self._products:
            for head in product.items[:-1]:
                name, superscripts = syntax.split_scripts(head).name, syntax.split_scripts(head)[2]
                if speller.is_activation(name) and syntax.PRIME not in superscripts:
                    around = ("{", "}'") if superscripts else ("", "'")
                    yield Edit("no-slope", _surround(head, *around))
        for slope in speller.spell_slopes():
            yield Edit("no-slope", self._wrap_right("", slope))
        for bias in speller.spell_biases():
            yield Edit("no-bias", _surround(right, "", bias))
            for node in self._operands:
                if isinstance(node, nodes.Bracketed):
                    yield Edit("no-bias", _surround(node.body, "", bias))
        yield Edit("no-activation", _surround(right, speller.spell_activation() + "(", ")"))
        if self._link.is_update:
            yield Edit("no-rate", self._wrap_right(spell_letter(speller.letters["rate"]), ""))

    def _change_factors(self) -> Iterator[Edit]:
        get_text = self._source.get_text
        for product in self._products:
            for first, second in combinations(product.items, 2):
                texts = (f" {get_text(second)} ", f" {get_text(first)} ")
                yield Edit("factor-order", tuple(map(_replace, (first, second), texts)))
            for item in product.items:
                is_constant = not syntax.collect_names(item)
                if not parse_derivative(item):
                    mistake = "wrong-constant" if is_constant else "extra-factor"
                    yield Edit(mistake, (_replace(item, ""),))
        for factor in ("\\frac{1}{2} ", "2 "):
            yield Edit("wrong-constant", self._wrap_right(factor, ""))
        for node in self._operands:
            if isinstance(node, nodes.Bracketed):
                yield Edit("wrong-constant", _surround(node, "", "^2"))
                term = node.body.terms[0] if isinstance(node.body, nodes.Sum) else None
                if isinstance(term, nodes.Product):
                    factor_node = term.items[0]
                    moved = Replacement(node.span[0], node.span[0], get_text(factor_node))
                    yield Edit("bracket", (moved, _replace(factor_node, "")))
        free = syntax.collect_names(self._link.right) - syntax.collect_names(self._link.left)
        for index in sorted(free.intersection("ijkpqr")):
            yield Edit("no-sum", _surround(self._link.right, f"\\sum_{index} ", ""))
