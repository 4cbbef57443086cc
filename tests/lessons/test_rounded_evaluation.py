import re

from chalknet.cli.main import main

NETWORK = """
inputs = 3

[[layers]]
units = 2
activation = "gelu"
weights = [[-800, -142.01233, -95.661525], [-286.49036, -281, -700]]
bias = [-900, 696]

[[layers]]
units = 2
activation = "gelu"
weights = [[59.8, -1000], [720, -380.2228]]
bias = [-392.67522, -536]
"""


def test_true_value_in_an_exponential_tail_has_few_digits(tmp_path, capsys):
    # Rounding a pre-activation moves its GELU by thousands of orders of magnitude.
    path = tmp_path / "network.toml"
    path.write_text(NETWORK)
    inputs = [
        "--input=-5.3e-05,5.8e-07,-7e-05",
        "--input=8.6e-05,4.665218e-05,-4.1e-05",
        "--input=1.6829697e-06,7.9164423e-05,3.0493895e-05",
    ]
    assert main(["notes", str(path), "--digits=2", "--full", "--layout=slides", *inputs]) == 0
    latex = capsys.readouterr().out
    assert r"\times 10^{" in latex
    assert not re.search(r"\d{30}", latex)
