"""Both sides of a printed equation have one shape, by the standard definition of each operator."""

from itertools import product

import pytest
import sympy
from support import dense_networks, latex_array_evaluator, layer_families
from support.latex_shape_checker import find_shape_errors, read_statements
from support.rendered_notes import render_lesson_latex

import chalknet as cn
from chalknet import Dense, Network
from chalknet.ir.matrices import ArrayNode
from chalknet.ir.nodes import ExpressionNode, UnknownNodeError
from chalknet.typesetting.notations.notation import Notation
from chalknet.typesetting.notations.symbol_table import SymbolTable
from chalknet.typesetting.writers.array_writer import ArrayWriter

DIRECTIONS = ("rows", "columns")
#: Every orientation of vectors and examples, each with both kinds of weight matrix and of bias.
LAYOUTS = [
    {"vectors": vectors, "examples": examples, "weights": weights, "absorbed": absorbed}
    for vectors, examples, (weights, absorbed) in product(
        DIRECTIONS, DIRECTIONS, [("rows", False), ("columns", True)]
    )
]
LAYOUTS += [{"vectors": v, "examples": "rows", "weights": "columns"} for v in DIRECTIONS]
NETWORKS = {
    "softmax": Network(2, [Dense(3, "softmax"), Dense(5, "softmax")], weight_decay=0.1),
    "size 1": Network(1, [Dense(1, "sigmoid")], loss="binary_cross_entropy"),
    "layer norm": Network(3, [Dense(5), cn.LayerNorm()], loss="mse"),
    "convolution": Network([2, 6, 5], [cn.Conv2D(2, 3, stride=2)], weight_decay=0.1),
    "recurrence": Network([3, 2], [cn.RNN(5), cn.MeanStep()], loss="absolute_error"),
    "attention": Network([3, 2], [cn.Attention(1, causal=True, bias=True)]),
}


def render_notes(net, sections, **options):
    lesson = net._create_lesson({"sections": sections, **options})
    lesson.page = lesson.page._replace(width=2000)  # No entry is elided.
    return render_lesson_latex(lesson)


@pytest.mark.parametrize("name", NETWORKS)
def test_labelled_shapes_agree(name):
    net = NETWORKS[name]
    for layout in LAYOUTS if name in ("softmax", "size 1") else LAYOUTS[:8:2]:
        for direction in (net.forward().batched(4), net.backward(), net.backward().batched(4)):
            text = direction.matrices(notation=layout, shapes=True).latex()
            errors, compared_count = find_shape_errors(text, layout["vectors"], is_labelled=True)
            assert errors == [] and compared_count, layout


@pytest.mark.parametrize(("notation", "vectors"), [("goodfellow", "columns"), ("d2l", "rows")])
def test_worked_batch_step_has_agreeing_shapes(notation, vectors):
    text = render_notes(
        dense_networks.create_seeded_network("1-2", examples=3), "training", notation=notation
    )
    errors, compared_count = find_shape_errors(text, vectors, is_labelled=False)
    assert errors == [] and compared_count >= 6


@pytest.mark.parametrize(
    "statement",
    [
        r"{\underbrace{L}_{1 \times 4}} &= {\underbrace{Y}_{4 \times 3}}\mathbf{1}",
        r"{\underbrace{W}_{3 \times 3}} &= \mathrm{spread}_{2}({\underbrace{Z}_{2 \times 2}})"
        r"{\star}{\underbrace{X}_{6 \times 6}}",
    ],
)
def test_shape_reader_rejects_a_false_equation(statement):
    text = f"\\begin{{aligned}}\n{statement}\n\\end{{aligned}}"
    assert find_shape_errors(text, "columns", is_labelled=True)[0]


def test_strided_kernel_gradient_crops_the_unread_row_and_column():
    net = Network([1, 6, 6], [cn.Conv2D(1, 3, stride=2)])
    expected = r"dW=\mathrm{spread}_{2}(dZ){\star}\mathrm{crop}_{1{:}5,1{:}5}(X)"
    assert expected in read_statements(net.backward().matrices().latex())


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ([6], {"kernel": 3, "stride": 2}),
        ([6], {"kernel": 2, "stride": 3, "padding": 2}),
        ([4], {"kernel": 3, "stride": 2, "padding": "same"}),
        ([1], {"kernel": 1, "stride": 3, "padding": 1}),
        ([4, 3], {"kernel": [2, 1], "stride": 2, "dilation": 2, "padding": [[0, 0], [1, 0]]}),
    ],
)
def test_worked_convolution_gradients_follow_from_the_standard_operators(shape, settings):
    layer_class = cn.Conv2D if shape[1:] else cn.Conv1D
    net = layer_families.with_random_values(
        Network([1, *shape], [layer_class(1, 1), layer_class(1, **settings)])
    )
    text = render_notes(net, "training", full=True, digits=2)
    false_statements, checked_statements = latex_array_evaluator.find_false_statements(
        text, signals=not shape[1:]
    )
    assert false_statements == []
    assert sum("star" in statement for statement in checked_statements) == 3


class NewScalarNode(ExpressionNode):
    pass


class NewArrayNode(ArrayNode):
    pass


@pytest.mark.parametrize("node_type", [NewScalarNode, NewArrayNode])
def test_unknown_node_is_an_error(node_type):
    writer = ArrayWriter(SymbolTable(Notation(), NETWORKS["size 1"].model))
    with pytest.raises(UnknownNodeError, match=node_type.__name__):
        writer.typeset_expression(sympy.Expr.__new__(node_type, sympy.S.One))
