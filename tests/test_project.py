"""The gallery, the notebook and the packaging."""

import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbclient
import nbformat
import pytest
from support.external_tools import (
    EXAMPLES_DIRECTORY,
    REPOSITORY_ROOT,
    compile_tex,
    require_executable,
)

GALLERY_DIRECTORY = REPOSITORY_ROOT / "output"
MAKE_SCRIPT = runpy.run_path(str(GALLERY_DIRECTORY / "make.py"))
TEXT_SUFFIXES = (".tex", ".typ", ".md", ".py")
TEXT_ENTRIES = [
    pytest.param(arguments, text_names, id=text_names[0])
    for arguments, names in MAKE_SCRIPT["GALLERY"]
    if (text_names := [name for name in names.split() if name.endswith(TEXT_SUFFIXES)])
]


def assert_gallery_is_current(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        name = path.relative_to(directory)
        is_current = path.read_bytes() == (GALLERY_DIRECTORY / name).read_bytes()
        assert is_current, f"output/{name} is out of date. Run: python output/make.py"


@pytest.mark.parametrize(("arguments", "names"), TEXT_ENTRIES)
def test_the_gallery_is_current(arguments, names, tmp_path):
    MAKE_SCRIPT["write"](arguments, names, tmp_path)
    assert_gallery_is_current(tmp_path)


def test_the_gallerys_worksheet_is_current(tmp_path):
    MAKE_SCRIPT["write_worksheet"](tmp_path, "tex")
    assert_gallery_is_current(tmp_path)


@pytest.mark.parametrize("name", sorted(path.name for path in GALLERY_DIRECTORY.glob("*.tex")))
def test_the_gallery_compiles(name, tmp_path):
    compile_tex(Path(shutil.copy(GALLERY_DIRECTORY / name, tmp_path)))


def test_the_notebook_runs_and_its_results_display_themselves():
    notebook = nbformat.read(EXAMPLES_DIRECTORY / "tutorial.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=200).execute(cwd=EXAMPLES_DIRECTORY)
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    kinds = {kind for output in outputs for kind in output.get("data", ())}
    assert {"text/latex", "text/markdown", "text/html"} <= kinds


def test_the_package_list_matches_the_tree():
    pyproject = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
    source_root = REPOSITORY_ROOT / "src"
    directories = {
        path.parent.relative_to(source_root) for path in source_root.glob("chalknet/**/*.py")
    }
    expected = {".".join(directory.parts) for directory in directories} | {"chalknet.templates"}
    assert set(pyproject["tool"]["setuptools"]["packages"]) == expected


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(route, tmp_path, monkeypatch):
    def run_command(*arguments, cwd=tmp_path):
        result = subprocess.run(list(map(str, arguments)), cwd=cwd, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    checkout = tmp_path / "checkout"
    site_directory = tmp_path / "site"
    ignore = shutil.ignore_patterns("__py*", "*-info")
    for directory in ("src", "templates"):
        shutil.copytree(REPOSITORY_ROOT / directory, checkout / directory, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY_ROOT / name, checkout)
    pip = (sys.executable, "-m", "pip")
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if route == "wheel":
        run_command(*pip, "wheel", *offline, checkout)
        (source,) = tmp_path.glob("*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        for step in ("init", "add .", "commit -m all --no-gpg-sign"):
            run_command(require_executable("git"), *identity, *step.split(), cwd=checkout)
        source = f"git+{checkout.as_uri()}"
    run_command(*pip, "install", *offline, "--no-compile", "--target", site_directory, source)
    shutil.rmtree(checkout / "templates")
    monkeypatch.setenv("PYTHONPATH", str(site_directory))
    script = "import chalknet.templates as t; print(t.__file__)"
    assert run_command(sys.executable, "-c", script).startswith(str(site_directory))
    outputs = [f"-onotes.{extension}" for extension in ("tex", "pdf", "html")]
    run_command(sys.executable, "-m", "chalknet", "notes", "2-2", "--sections=stack", *outputs)
    assert r"\begin{bmatrix}" in (tmp_path / "notes.tex").read_text("utf-8")
