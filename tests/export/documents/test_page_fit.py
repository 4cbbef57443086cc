"""Every layout, notation and shape fits its page, and loses no row."""

import re
from contextlib import nullcontext

import pytest
from support.dense_networks import create_seeded_network
from support.external_tools import (
    EXAMPLES_DIRECTORY,
    compile_tex,
    extract_pdf_text,
    find_margin_overflows,
    read_pdf_pages,
)
from support.layer_families import with_random_values
from support.rendered_notes import skip_readback

import chalknet
from chalknet import (
    GRU,
    LSTM,
    AvgPool,
    Conv2D,
    Dense,
    Embedding,
    Flatten,
    LastStep,
    Network,
    Transformer,
)

pytestmark = pytest.mark.usefixtures("skip_check")

#: The left and right margins, in points.
MARGINS = {"article": 58, "two-column": 47, "slides": 19, "fragment": 115}
LONG_NAME = "the number of hours that the student slept in the week before the final examination "
NETWORKS = {
    "1-1": lambda: create_seeded_network("1-1"),
    "3-4-2": lambda: create_seeded_network("3-4-2", "tanh,softmax", examples=3),
    "11-11-11": lambda: create_seeded_network(
        "11-11-11", "gelu,sigmoid", loss="binary_cross_entropy"
    ),
    "40-3": lambda: create_seeded_network("40-3", "softmax", examples=7, weight_decay=0.01),
    "784-128-10": lambda: create_seeded_network("784-128-10", "relu,softmax"),
    "16 layers": lambda: create_seeded_network("-".join(["3"] * 17), "leaky_relu"),
    "long names": lambda: create_seeded_network(
        "2-3-2",
        examples=2,
        title=LONG_NAME * 2,
        inputs=[LONG_NAME, "w" * 120],
        classes=[LONG_NAME, "M" * 90],
    ),
    "symbolic sizes": lambda: chalknet.load("n-h-k", activation="elu,z / (1 + abs(z))"),
    "LeNet": lambda: chalknet.load(EXAMPLES_DIRECTORY / "lenet.toml"),
    "strided": lambda: with_random_values(
        Network([2, 5, 4], [Conv2D(2, 3, "relu", 2, 1), AvgPool(2, 1), Flatten(), Dense(2)])
    ),
    "LSTM": lambda: with_random_values(Network([7, 2], [LSTM(2), LastStep(), Dense(2, "softmax")])),
    "GRU": lambda: Network(["T", 12], [GRU("n", recurrent_bias=True)]),
    "transformer": lambda: with_random_values(
        Network(3, [Embedding(4, 4), Transformer(3, 2, causal=True)])
    ),
}
#: Every network, layout and notation at least once. A network that stresses only some sections has
#: only those.
CASES = [
    ("1-1", "article", "ng", "network,legend,neuron,stack,batch,worked,outer,jacobian"),
    ("3-4-2", "slides", "theta", "lesson,backward"),
    ("11-11-11", "two-column", "nielsen", "lesson,backward"),
    ("40-3", "fragment", "goodfellow", "stack,batch,worked,matrices,examples,update,training"),
    ("784-128-10", "two-column", "bishop", "network,legend,neurons,stack,worked,parameters,outer"),
    ("16 layers", "slides", "d2l", "network,layers,composition,parameters,chain,backward-code"),
    ("long names", "fragment", "pytorch", "network,legend,worked,examples,boundary"),
    ("symbolic sizes", "article", "prince", "network,stack,batch,activations,slopes,delta"),
    ("LeNet", "slides", "ng", "network,cell,output-size,patches,pooling,flip"),
    ("strided", "two-column", "goodfellow", "lesson,backward"),
    ("LSTM", "fragment", "bishop", "recurrence,unrolled,worked,time"),
    ("GRU", "two-column", "pytorch", "network,recurrence,unrolled,time"),
    ("transformer", "slides", "d2l", "network,block,worked,attention-gradients,norm-gradients"),
]  # fmt: skip
#: One case for each layout is read back, which covers its line breaks and the longer footer.
READ_BACK_NETWORKS = {"1-1", "LeNet", "LSTM", "GRU"}


def disable_overlays(tex_path):
    """Make Beamer produce one page per frame."""
    tex_path.write_text(tex_path.read_text("utf-8").replace("[10pt,", "[10pt,handout,"), "utf-8")


@pytest.mark.parametrize(
    ("network", "layout", "notation", "sections"), CASES, ids=[case[0] for case in CASES]
)
def test_tex_and_typst_compile_without_overflow(network, layout, notation, sections, tmp_path):
    tex, pdf = tmp_path / "notes.tex", tmp_path / "typst.pdf"
    with nullcontext() if network in READ_BACK_NETWORKS else skip_readback():
        NETWORKS[network]().write(
            tex, pdf, layout=layout, notation=notation, sections=sections, compare="d2l"
        )
    assert find_margin_overflows(pdf, MARGINS[layout]) == []
    if layout == "slides":  # Typst would start a new page for a frame that is too full.
        assert len(read_pdf_pages(pdf)) == tex.read_text("utf-8").count(r"\begin{frame}")
        disable_overlays(tex)
    compile_tex(tex)


@pytest.mark.parametrize("layout", ["two-column", "slides"])
@pytest.mark.usefixtures("without_readback")
def test_full_writes_every_term_and_no_row_is_lost(layout, tmp_path):
    tex, pdf = tmp_path / "notes.tex", tmp_path / "typst.pdf"
    network = chalknet.load("13-45")
    network.write(tex, pdf, layout=layout, full=True, sections="neurons,stack")
    disable_overlays(tex)
    for document in (compile_tex(tex), pdf):
        # Each weight has one comma, and appears in its neuron and in the matrix.
        assert len(re.findall(r"\d\s*,\s*\d", extract_pdf_text(document))) >= 2 * 13 * 45


@pytest.mark.usefixtures("without_readback")
def test_wide_and_deep_networks_are_elided_with_their_true_sizes():
    text = chalknet.load("10" + "-100" * 15 + "-4").notes().latex()
    for expected in (
        r"\cdots",
        r"\vdots",
        r"\ddots",
        r"100 \times 100",
        "Layers 2 to 15 are alike",
    ):
        assert expected in text
    assert "= 142904" in text
    assert len(text) < 60_000
