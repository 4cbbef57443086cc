"""The manual against the product: its snippets run, and its links and file names resolve."""

import re
import shlex
import shutil

import pytest
from support.external_tools import EXAMPLES_DIRECTORY, REPOSITORY_ROOT

from chalknet.cli.main import main
from chalknet.export.page import page_builder
from chalknet.lessons.section_registry import SECTION_NAMES

PAGES = {
    page.relative_to(REPOSITORY_ROOT).as_posix(): page.read_text("utf-8")
    for page in (REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md")))
}
#: Installation and tests, which `.ci/run` and test_project.py cover, and benchmarks.
SKIPPED_COMMAND = re.compile(r"python3 -m venv|pip install|pytest$|python benchmarks/")
#: These show the kinds of networks whose formulas the gallery's test reads back.
GALLERY_NETWORK_PAGES = ("docs/tutorial.md", "docs/notes.md", "docs/layers.md", "docs/page.md")


def find_snippets(text):
    return re.findall(r"```(sh|python|toml|console)\n(.*?)```", text, re.S)


def run_command_line(line):
    for command in (part.strip().removeprefix(".venv/bin/") for part in line.split("&&")):
        if not SKIPPED_COMMAND.match(command):
            program, *arguments = shlex.split(command, comments=True)
            assert program == "chalknet" and main(arguments) == 0, command


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if find_snippets(text)])
def test_the_snippets_run(page, tmp_path, monkeypatch, capsys, request):
    if page in GALLERY_NETWORK_PAGES:
        request.getfixturevalue("without_readback")
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    # The preset notations take most of a page's rendering time, and have their own test.
    monkeypatch.setattr(page_builder, "NOTATION_PRESETS", {})
    scope = {"__name__": "__main__"}
    for language, body in find_snippets(PAGES[page]):
        if language == "python":
            exec(body, scope)
        elif language == "toml":  # Its first line names the file.
            name = body.split()[1]
            assert PAGES[page].count(name.partition("/")[0]) > 1, f"no snippet reads {name}"
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(body, "utf-8")
        elif language == "sh":
            for line in body.splitlines():
                run_command_line(line)
        else:
            for line, expected in re.findall(r"\$ (.*)\n([^$]*)", body):
                capsys.readouterr()
                run_command_line(line)
                assert capsys.readouterr().out == expected


def test_every_link_resolves_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.S)  # sum[i](…) is no link.
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            path = (REPOSITORY_ROOT / page).parent / target if target else REPOSITORY_ROOT / page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
                ], page


def test_every_section_is_listed():
    assert [name for name in SECTION_NAMES if f"`{name}`" not in PAGES["docs/notes.md"]] == []


def test_the_architecture_names_files_that_exist():
    names = {
        path.name
        for directory in ("src", "templates", "tests")
        for path in (REPOSITORY_ROOT / directory).rglob("*")
    }
    mentioned = re.findall(r"`(?:[\w/]+/)?(\w+\.(?:py|js|toml))`", PAGES["docs/architecture.md"])
    assert set(mentioned) - names - {"pyproject.toml"} == set()
