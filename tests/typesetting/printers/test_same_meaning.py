"""Only the LaTeX is read back when notes are written, so the other formats are held to it here."""

from pathlib import Path

import pytest
from support.markup_readers import translate_mathml, translate_typst

import chalknet
from chalknet.lessons.document.blocks import Display
from chalknet.lessons.section_registry import build_sections
from chalknet.parsing.latex.statements import split_statements
from chalknet.parsing.latex.tokens import tokenize_latex
from chalknet.typesetting.printers.latex import LatexPrinter
from chalknet.typesetting.printers.mathml import MathMLPrinter
from chalknet.typesetting.printers.typst import render_display_typst

EXAMPLES = Path(__file__).parents[3] / "examples"


def parse_trees(latex):
    statements = split_statements(list(tokenize_latex(latex)))
    return [statement.parse_formula() for statement in statements if statement.has_relation]


@pytest.mark.parametrize(
    ("source", "notation", "sections"),
    [
        ("houses.toml", "d2l", "dot,stack,batch,worked,activations,loss,delta,jacobian"),
        ("edge-detector.toml", "ng", "filters,output-size,pooling,flip,unpooling,slopes"),
        ("transformer.toml", "goodfellow", "embedding,shares,attention,norm,norm-gradients"),
        ("equations/rbf.toml", "bishop", "definition,matrix-form,layer-gradients"),
    ],
)
def test_every_format_has_the_trees_of_the_latex(source, notation, sections):
    options = {"notation": notation, "sections": sections}
    lesson = chalknet.load(EXAMPLES / source)._create_lesson(options)
    blocks = (block for section in build_sections(lesson) for block in section.blocks)
    tree_count = 0
    for lines in (block.lines for block in blocks if isinstance(block, Display)):
        expected = parse_trees(r" \\ ".join(LatexPrinter(has_colours=True).render_rows(lines)))
        assert parse_trees(LatexPrinter(is_markdown=True).render_display(lines)) == expected
        assert parse_trees(translate_typst(render_display_typst(lines))) == expected
        assert parse_trees(translate_mathml(MathMLPrinter().render_display(lines))) == expected
        tree_count += len(expected)
    assert tree_count > 10
