"""The pagination of tables."""

from chalknet import Dense, Network
from chalknet.lessons.section_registry import build_sections


def test_a_table_leaves_no_row_alone_on_a_slide():
    for inputs in range(1, 4):
        named = Network(list("pqr"[:inputs]), [Dense(2, "tanh"), Dense(1)], outputs=["y"])
        (legend,) = build_sections(named._create_lesson({"sections": "legend", "layout": "slides"}))
        assert all(len(block.rows) > 2 for block in legend.blocks[1:])
