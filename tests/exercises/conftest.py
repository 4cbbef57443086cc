import json
import shlex
from functools import cache

import pytest
from support import simulated_student

from chalknet.cli.main import main


@pytest.fixture(scope="session")
def write_worksheet(tmp_path_factory):
    """Return a cached function from the arguments of `worksheet` to a read-only directory."""

    @cache
    def write(arguments):
        directory = tmp_path_factory.mktemp("worksheet")
        assert main(["worksheet", *shlex.split(arguments), "-o", str(directory)]) == 0
        return directory

    return write


@pytest.fixture
def mark_table(tmp_path):
    def mark(directory, table, *options):
        simulated_student.write_csv_rows(tmp_path / "answers.csv", table)
        argv = [directory, tmp_path / "answers.csv", "-o", tmp_path / "marks.json", *options]
        assert main(["mark", *map(str, argv)]) == 0
        return json.loads((tmp_path / "marks.json").read_text("utf-8"))

    return mark
