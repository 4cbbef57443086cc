"""Backpropagation in symbols."""

import re

import chalknet


def test_the_backward_notes_state_the_textbook_steps():
    net = chalknet.load("2-3-2", activation="tanh,sigmoid").replace(loss="binary_cross_entropy")
    text = re.sub(r"\\,|\\[bB]igg?[lr]| ", "", net.notes(backward=True).latex())
    for expected in ("=a(1-a)", "=1-a^{2}", r"cross-entropy,\emph{summed}", r"are\emph{averaged}"):
        assert expected in text
