"""No command loses a user's file or edit without --force, and unedited outputs regenerate."""

import errno
import io
import os
import shutil
import sys
from pathlib import Path

import pytest

from chalknet import ChalknetError, load
from chalknet.cli import main as cli_main
from chalknet.cli import worksheet_command
from chalknet.export.output_files.transaction import open_write_transaction, write_files_atomically
from chalknet.network import Network

NOTES = "notes 1-1 --sections network"
#: By output file, a command that writes it, and options that change its content.
COMMANDS = {
    "out.tex": (f"{NOTES} -o out.tex", "--activation relu"),
    "out-figures/1.svg": (f"{NOTES} -o out.md", "--activation relu"),
    "out.py": ("code line.toml -o out.py", "--style loops"),
    "out.csv": ("eval line.toml --input 1,2 -o out.csv", "--input 3,4"),
    "out.toml": ("train mazur.toml --steps 1 -o out.toml", "--steps 2"),
    "loss.svg": ("train mazur.toml --steps 1 -o out.json --curve loss.svg", "--steps 2"),
    "marks.json": ("mark week answers.csv -o marks.json", "--tolerance 9"),
}
WORKSHEET = "worksheet 1-1 -o week"
FORMAT_1_WORKSHEET = Path(__file__).parent / "stored" / "worksheet-format-1"


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def prepend_text(name):
    path = Path(name)
    path.write_bytes(b"mine\n" + path.read_bytes())


def assert_refused(chalknet, line, name, cause):
    before = read_tree()
    message = chalknet.run_failing(line)
    assert f"{Path(name)}: {cause}" in message
    assert "--force" in message
    assert read_tree() == before


@pytest.mark.parametrize("name", COMMANDS)
def test_only_an_unedited_output_is_overwritten_without_force(chalknet, name):
    line, change = COMMANDS[name]
    path = Path(name)
    shutil.copytree(FORMAT_1_WORKSHEET, "week")
    Path("answers.csv").write_text("id,q1_z1_1\ns001,0.5\n")
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    assert_refused(chalknet, line, name, "exists and has no chalknet checksum")
    chalknet(f"{line} --force")
    first = path.read_bytes()
    chalknet(f"{line} {change}")
    assert path.read_bytes() != first
    prepend_text(name)
    assert_refused(chalknet, line, name, "has been edited")


def test_python_methods_take_force(chalknet):
    net = load("line.toml")
    for name, write in (
        ("a.tex", lambda **force: net.write("a.tex", sections="neurons", **force)),
        ("a.json", lambda **force: net.save("a.json", **force)),
    ):
        Path(name).write_text("mine")
        with pytest.raises(ChalknetError, match=rf"{name}: .*force=True"):
            write()
        assert Path(name).read_text() == "mine"
        write(force=True)
        write()
    assert load("a.json") == net


def test_the_refusal_precedes_the_computation(chalknet, monkeypatch):
    monkeypatch.delattr(Network, "train")
    monkeypatch.delattr(Network, "_create_lesson")
    monkeypatch.delattr(worksheet_command, "render_worksheets")
    for name in ("mine.png", "mine.pdf", "class.tex"):
        Path(name).write_text("mine")
    line = "train mazur.toml --steps 1 -o xor.toml --curve mine.png"
    assert "overwrite it and mine.png." in chalknet.run_failing(line)
    assert "class.tex" in chalknet.run_failing("worksheet 1-1 --count 1 -o .")
    with pytest.raises(ChalknetError, match=r"mine\.pdf"):
        load("1-1").write("mine.pdf")


def test_a_table_without_its_sidecar_is_overwritten_only_by_equal_content(chalknet):
    write_files_atomically({Path("a.csv"): b"x\r\n1\r\n"})
    Path("b.csv").write_bytes(b"x\n1\n")
    with pytest.raises(ChalknetError, match="no chalknet checksum"):
        write_files_atomically({Path("b.csv"): b"x\r\n2\r\n"})
    write_files_atomically({Path("b.csv"): b"x\r\n1\r\n"})
    Path("a.csv").write_bytes(b"x\n1\n")
    write_files_atomically({Path("a.csv"): b"x\r\n2\r\n"})
    assert [Path(name).read_text() for name in ("a.csv", "b.csv")] == ["x\n2\n", "x\n1\n"]


def test_empty_and_read_only_files(chalknet):
    (path := Path("a.tex")).touch()
    write_files_atomically({path: b"old"})
    path.chmod(0o444)
    assert_refused(chalknet, f"{NOTES} -o a.tex", "a.tex", "is read-only")
    write_files_atomically({path: b"new"}, force=True)
    assert path.read_text().startswith("new")
    assert path.stat().st_mode & 0o777 == 0o444


def test_an_edit_during_the_run_is_not_lost(chalknet):
    write_files_atomically({(path := Path("a.tex")): b"old"})
    with pytest.raises(ChalknetError, match="edited"), open_write_transaction([path]) as append:
        append(path, b"new")
        prepend_text(path)
    assert path.read_text().startswith("mine\nold")


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and FIFOs")
@pytest.mark.parametrize("suffix", [".tex", ".csv"])
def test_symbolic_links_and_special_files(chalknet, suffix):
    target, link, fifo = (Path(stem + suffix) for stem in ("target", "link", "fifo"))
    target.write_text("mine")
    link.symlink_to(target)
    with pytest.raises(ChalknetError, match="no chalknet checksum"):
        write_files_atomically({link: b"old"})
    write_files_atomically({link: b"old"}, force=True)
    write_files_atomically({target: b"new"})
    assert link.is_symlink() and link.read_text().startswith("new")
    os.mkfifo(fifo)
    with pytest.raises(ChalknetError, match="not a plain file"):
        write_files_atomically({fifo: b"new"}, force=True)


def fail_renames(monkeypatch, should_fail):
    replace = Path.replace
    targets = []

    def replace_or_fail(source, target):
        targets.append(target)
        if should_fail(len(targets)):
            raise PermissionError(errno.EACCES, "The file is in use")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)


@pytest.mark.parametrize("failing_call", range(1, 6))
def test_a_failed_rename_rolls_back_the_others(chalknet, monkeypatch, failing_call):
    write_files_atomically(dict.fromkeys(map(Path, ("a.tex", "c.csv", "d.md")), b"old"))
    before, modified = read_tree(), Path("a.tex").stat().st_mtime_ns
    fail_renames(monkeypatch, lambda call: call == failing_call)
    with pytest.raises(ChalknetError, match="can't be written: The file is in use"):
        write_files_atomically(
            dict.fromkeys(map(Path, ("a.tex", "new/b.tex", "c.csv", "d.md")), b"new")
        )
    assert read_tree() == before
    assert Path("a.tex").stat().st_mtime_ns == modified
    assert not Path("new").exists()


def test_a_failed_rollback_names_the_copy(chalknet, monkeypatch):
    Path("a.tex").write_text("mine")
    fail_renames(monkeypatch, lambda call: call > 1)
    with pytest.raises(ChalknetError, match=r"a\.tex could not be restored") as raised:
        write_files_atomically({Path("a.tex"): b"new", Path("b.tex"): b"new"}, force=True)
    assert Path(str(raised.value).split(" is in ")[-1][:-1]).read_text() == "mine"


def test_a_format_1_worksheet_accepts_a_new_student(chalknet):
    shutil.copytree(FORMAT_1_WORKSHEET, "week")
    prepend_text("week/class.tex")
    before = read_tree()
    chalknet(f"{WORKSHEET} --count 2")
    after = read_tree()
    assert [path for path in before if path.stem == "s001" and after[path] != before[path]] == []
    assert after[Path("week/class.backup-1.tex")] == before[Path("week/class.tex")]
    assert "s002" in Path("week/class.tex").read_text("utf-8")
    chalknet(f"{WORKSHEET} --count 2")
    assert read_tree() == after
    assert chalknet("mark week week/keys/answers.csv").count("All answers are right.") == 2


def test_an_edited_sheet_is_overwritten_only_by_force(chalknet):
    sheet = Path("week/sheets/s001.tex")
    chalknet(f"{WORKSHEET} --count 1")
    original = sheet.read_bytes()
    prepend_text(sheet)
    assert_refused(chalknet, f"{WORKSHEET} --count 1", sheet, "has been edited")
    chalknet(f"{WORKSHEET} --count 2")
    assert f"were not rewritten: {sheet}." in chalknet.stderr
    assert sheet.read_bytes() == b"mine\n" + original
    Path("week/sheets/s003.tex").write_text("mine")
    assert_refused(chalknet, f"{WORKSHEET} --count 3", "week/sheets/s003.tex", "exists")
    chalknet(f"{WORKSHEET} --count 1 --force")
    assert sheet.read_bytes() == original


def test_standard_streams_are_utf_8_in_any_locale(chalknet, monkeypatch):
    Path("a.toml").write_text('outputs = ["年齢"]\ninputs = 1\nlayers = [{ units = 1 }]', "utf-8")
    for name in ("gc.set_threshold", "gc.freeze", "signal.signal"):
        monkeypatch.setattr(name, lambda *_: None)
    for name, network in (("stdout", "a.toml"), ("stderr", "年齢.toml")):
        monkeypatch.setattr(sys, name, stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        monkeypatch.setattr(sys, "argv", ["chalknet", "eval", network, "--seed=0", "--input=1"])
        with pytest.raises(SystemExit):
            cli_main.run()
        stream.flush()
        assert "年齢".encode() in stream.buffer.getvalue()
