"""`chalknet train`: run gradient descent, and write the trained network and its loss curve."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from chalknet.cli.batches import join_training_data, open_batches
from chalknet.cli.console import print_notice, report_written, show_progress
from chalknet.cli.loading import load_network, resolve_output_paths
from chalknet.errors import build_unknown_name_error, error_context
from chalknet.export.notes import FIGURE_SUFFIXES, render_figure_file
from chalknet.export.output_files.transaction import write_files_atomically
from chalknet.io.network_reader import NETWORK_SUFFIXES
from chalknet.io.network_writer import serialize_network
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.forward.function_plots import plot_loss_curve
from chalknet.lessons.lesson import Lesson


def run_train(arguments: Namespace) -> None:
    paths = resolve_output_paths(arguments, *NETWORK_SUFFIXES)
    net = load_network(arguments)
    curve = Path(arguments.curve) if arguments.curve else None
    if curve and curve.suffix.lower() not in FIGURE_SUFFIXES:
        with error_context(curve):
            raise build_unknown_name_error("extension", curve.suffix, FIGURE_SUFFIXES)
    with open_batches(net.model, arguments, "required") as batches:
        pairs = [(batch.x, batch.y) for batch in batches]
    # Without data, `train` names the example that has no target.
    lacks_targets = net.model.target_tensors and pairs[0][1] is None
    data = () if lacks_targets else join_training_data(pairs, arguments.backend)
    trained, losses = net.train(
        *data,
        steps=arguments.steps,
        freeze=arguments.freeze or (),
        progress=lambda steps: show_progress(steps, "Training", "step"),
    )
    files = {path: serialize_network(trained.model, path.suffix.lower()).encode() for path in paths}
    if curve:
        lesson = Lesson(trained.model, NotesOptions())
        figure = plot_loss_curve(lesson, losses)
        files[curve] = render_figure_file(figure, lesson.options, curve.suffix.lower())
    write_files_atomically(files, arguments.force)
    print_notice(f"The loss went from {losses[0]:.6g} to {losses[-1]:.6g}.")
    report_written(files)
