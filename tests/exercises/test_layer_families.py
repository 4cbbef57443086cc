"""Forward questions on convolution, recurrence and attention, against PyTorch."""

import numpy as np
import pytest
from support.external_tools import compile_tex, find_margin_overflows
from support.simulated_student import read_csv_rows
from support.worksheet_networks import MISTAKES, NETWORK_FILES, compute_output

import chalknet


@pytest.fixture(scope="module")
def network_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("networks")
    for name, text in NETWORK_FILES.items():
        (directory / f"{name}.toml").write_text(text)
    return directory


@pytest.mark.parametrize("name", NETWORK_FILES)
def test_keys_agree_with_pytorch_and_its_mistake_is_named(
    write_worksheet, mark_table, network_directory, name
):
    directory = write_worksheet(f"{network_directory / name}.toml --count 6")
    table = []
    for key in read_csv_rows(directory / "keys/answers.csv"):
        net = chalknet.load(directory / f"variants/{key['id']}.json")
        arguments = name, net.model.examples[0].x.floats, net.parameters
        right, wrong = (
            compute_output(*arguments, mistake).flatten().tolist() for mistake in (False, True)
        )
        # The output's columns are the last of each step, or the last of all.
        columns = [c for c in key if "_h" in c] if name == "rnn" else list(key)[-len(right) :]
        assert [float(key[c]) for c in columns] == pytest.approx(right, abs=0.02)
        assert np.abs(np.subtract(right, wrong)).max() > 0.002
        table.append(
            [{"id": key["id"], **dict(zip(columns, v, strict=True))} for v in (right, wrong)]
        )
    right, wrong = (mark_table(directory, list(rows)) for rows in zip(*table, strict=True))
    assert {(result["right"], result["wrong"]) for result in right} == {(len(columns), 0)}
    assert all(MISTAKES[name] in result["mistakes"] for result in wrong)


@pytest.mark.parametrize("name", ["conv", "rnn", "causal"])
def test_their_sheets_and_keys_fit(write_worksheet, network_directory, name):
    questions = "shapes,forward,batch,blanks,wrong-line"
    directory = write_worksheet(
        f"{network_directory / name}.toml --count 1 --questions {questions} --format tex,pdf"
    )
    assert find_margin_overflows(directory / "sheets/s001.pdf", 55) == []
    compile_tex(directory / "keys/s001.tex")


def test_a_sheet_says_the_stride_and_padding(write_worksheet, network_directory):
    layer = '{ type = "conv1d", filters = 1, kernel = 2, stride = 2, padding = 1 }'
    (network_directory / "strided.toml").write_text(f"inputs = [1, 4]\nlayers = [{layer}]")
    sheet = (
        write_worksheet(f"{network_directory / 'strided.toml'} --count 1") / "sheets/s001.tex"
    ).read_text("utf-8")
    assert "of size 2, unflipped, with stride 2" in sheet
    assert "zeros: 1 before and 1 after" in sheet


@pytest.mark.parametrize("name", NETWORK_FILES)
def test_their_code_is_diagnosed(network_directory, name):
    net = chalknet.load(network_directory / f"{name}.toml")
    net.diagnose(lambda x, parameters: compute_output(name, x, parameters)).require()
    result = net.diagnose(lambda x, parameters: compute_output(name, x, parameters, True))
    assert result.mistakes == (MISTAKES[name],)
