"""Faults in what is written or used fail the check, and the command that would write them."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import chalknet
from chalknet import CheckFailed, Dense, Network, Scaling
from chalknet.codegen.array_printer import ArrayPrinter
from chalknet.codegen.loop_printer import LoopPrinter
from chalknet.export import artifact_check, python_module
from chalknet.export.workbook.builder import Sheet
from chalknet.export.workbook.placement import Placement
from chalknet.model.scaling_folding import AffineMap
from chalknet.runtime.execution.kernels import ClampKernel
from chalknet.runtime.inference import blocked_execution, forward_pass
from chalknet.runtime.ties import precision_fallback
from chalknet.typesetting.notations.notation import NOTATION_PRESETS


def create_network():
    layers = [Dense(3, "relu"), Dense(2, "softmax")]
    scaling = Scaling([1, -2], [3, 5])
    return Network(2, layers, input_scaling=scaling, classes=["cat", "dog"]).initialized(0)


def list_failed_subjects(net, backward=False):
    comparisons = artifact_check.verify_artifacts(
        net.model, NOTATION_PRESETS["ng"], backward, "numpy"
    )
    return [comparison.subject for comparison in comparisons if comparison.failure]


def test_the_check_runs_every_artifact():
    report = create_network().check()
    assert report, report
    subjects = "\n".join(c.subject for c in report.comparisons if c.value_count)
    for expected in (
        "net(X) for 10,923 examples in blocks of 10,922",
        "thread",
        "net.gradients for 513 examples",
        "net.jacobian for",
        "scalings folded",
        "predict of 27 modules in 9 notations",
        "gradients of 27 modules in 9 notations",
        "the workbook's formulas",
    ):
        assert expected in subjects


def test_a_skipped_last_block_is_caught(monkeypatch):
    def skip_last_block(function, inputs, outputs, block_rows, threaded):
        end = (len(inputs[0]) - 1) // block_rows * block_rows
        inputs, outputs = [x[:end] for x in inputs], [y[:end] for y in outputs]
        blocked_execution.run_in_blocks(function, inputs, outputs, block_rows, threaded)

    monkeypatch.setattr(forward_pass, "run_in_blocks", skip_last_block)
    assert "in blocks of" in chalknet.load("2-2").check(backward=False).verdict
    # Its true blocks exceed the budget.
    assert "in blocks of 2" in list_failed_subjects(chalknet.load("3000-101"))[0]


def test_a_fault_in_the_threads_alone_is_caught(monkeypatch):
    monkeypatch.setattr(blocked_execution, "_run_on_threads", lambda process_blocks: None)
    (subject,) = list_failed_subjects(create_network())
    assert "thread" in subject


def test_the_check_passes_on_several_threads():
    with threadpool_limits(2):
        assert list_failed_subjects(create_network()) == []


def test_a_relu_that_is_wrong_above_512_entries_is_caught(monkeypatch):
    def clamp_small_arrays(self, z):
        return self.function(z, self.constant) if z.size <= 512 else abs(z)

    monkeypatch.setattr(ClampKernel, "__call__", clamp_small_arrays)
    subjects = list_failed_subjects(create_network(), backward=True)
    assert not create_network().check(backward=False)
    assert {subject.split()[0] for subject in subjects} >= {"net(X)", "net.gradients"}


def test_a_sign_error_in_folding_is_caught(monkeypatch):
    shift_input = AffineMap.shift_input
    monkeypatch.setattr(AffineMap, "shift_input", lambda self, shift: shift_input(self, -shift))
    assert "scalings folded" in create_network().check(backward=False).verdict
    with pytest.raises(CheckFailed, match="scalings folded"):
        create_network().folded()


def test_a_wrong_bias_column_in_the_theta_module_is_caught(monkeypatch):
    format_gradient = python_module._format_gradient
    monkeypatch.setattr(
        python_module, "_format_gradient", lambda *a: format_gradient(*a).replace("0]", "1]")
    )
    net = create_network()
    assert "module in the notation theta: db1[" in net.check().verdict
    with pytest.raises(CheckFailed, match="gradients of the module"):
        net.code("loops", notation="theta", backward=True)


def test_a_workbook_range_one_cell_short_is_caught(monkeypatch, tmp_path):
    format_reference = Placement.format_reference

    def shorten_range(self, first, last, *settings, **named):
        last = last if first == last else (*last[:-1], last[-1] - 1)
        return format_reference(self, first, last, *settings, **named)

    monkeypatch.setattr(Placement, "format_reference", shorten_range)
    assert "the workbook's formulas: z1[" in create_network().check(backward=False).verdict
    with pytest.raises(CheckFailed, match="workbook"):
        create_network().write(tmp_path / "net.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "change_cell",
    [
        lambda formula, value: (formula.replace("MATCH(MAX", "MATCH(MIN"), value),
        lambda formula, value: (formula, value if isinstance(value, str) else value + 1e-6),
    ],
    ids=["the class", "a stored result"],
)
def test_other_wrong_cells_are_caught(monkeypatch, change_cell):
    write_formula = Sheet.write_formula

    def write_changed_formula(self, cell, formula, value, *style):
        write_formula(self, cell, *change_cell(formula, value), *style)

    monkeypatch.setattr(Sheet, "write_formula", write_changed_formula)
    assert list_failed_subjects(create_network()) == ["the workbook's formulas"]


def test_rounding_that_cancellation_amplifies_is_no_failure():
    layer = Dense(1, "identity", [[1e3, -1e3]], [0])
    scaling = Scaling([1e9 + 0.1, 1e9 + 0.3], [0.7, 0.7])
    net = Network(2, [layer], input_scaling=scaling)
    x = [1e9, 1e9 + 1]
    assert not np.allclose(net.folded()(x), net(x), 1e-9, 0)
    assert list_failed_subjects(net) == []


def test_notes_build_no_other_artifact(monkeypatch, tmp_path):
    monkeypatch.delattr(artifact_check.Sample, "for_model")
    create_network().write(tmp_path / "notes.tex", sections=["stack"])
    assert (tmp_path / "notes.tex").exists()


def test_a_softmax_that_overflows_is_caught(monkeypatch):
    print_reduction = ArrayPrinter.print_vector_reduction

    def print_minimum(self, node):
        code = print_reduction(self, node)
        return code._replace(text=code.text.replace(".max(", ".min("))

    monkeypatch.setattr(ArrayPrinter, "print_vector_reduction", print_minimum)
    with pytest.raises(CheckFailed, match="is nan"):
        chalknet.load("2-2", activation="softmax").initialized(0).code()


def test_a_wrong_error_bound_in_a_listing_is_caught(monkeypatch):
    print_call = LoopPrinter.print_library_call
    monkeypatch.setattr(
        LoopPrinter,
        "print_library_call",
        lambda self, name, *operands: print_call(self, name.replace("Abs", "exp"), *operands),
    )
    net = Network(2, [Dense(1, "step", [[0.1, 0.2]], [-0.3])])
    assert list_failed_subjects(net) == ["loops listing with error bounds for ties"]


def test_a_tie_decided_in_floats_is_caught(monkeypatch):
    monkeypatch.setattr(precision_fallback, "count_operations", lambda equations: 0)
    net = Network(2, [Dense(1, "step", [[0.1, 0.2]], [-0.3])]).with_examples([[0, 1], [1, 1]])
    assert "the outputs in fractions, for ties at a jump" in list_failed_subjects(net)
