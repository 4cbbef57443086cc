"""Restores the author's macros in a correction, which is derived from their expansions."""

from __future__ import annotations

from collections.abc import Iterable

from chalknet.parsing.latex.tokens import tokenize_latex


def restore_macros(latex: str, macro_uses: Iterable[tuple[str, str]]) -> str:
    """Replace each expansion in `latex` by the use of a macro that gives it, longest first."""
    uses = [([t.text for t in tokenize_latex(expansion)], use) for expansion, use in macro_uses]
    uses.sort(key=lambda pair: -len(pair[0]))
    tokens = list(tokenize_latex(latex))
    texts = [token.text for token in tokens]
    parts = []
    index = offset = 0
    while index < len(tokens):
        matches = (pair for pair in uses if texts[index : index + len(pair[0])] == pair[0])
        expansion, use = next(matches, ([], ""))
        if expansion:
            end = tokens[index + len(expansion) - 1].end
            needs_space = use[-1].isalpha() and latex[end : end + 1].isalpha()
            parts += [latex[offset : tokens[index].start], use, " " * needs_space]
            offset = end
        index += len(expansion) or 1
    return "".join(parts) + latex[offset:]
