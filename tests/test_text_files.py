"""Every kind of text file gives the same text in each encoding that editors and Excel write."""

import pytest

import chalknet
from chalknet import ChalknetError, Dense, Network
from chalknet.export.templating import render_template
from chalknet.io.tables.examples import read_examples
from chalknet.io.tables.row_sources import TableOptions
from chalknet.io.tables.students import read_student_table
from chalknet.lessons.document.wording import Wording
from chalknet.text_files import open_text, read_text

ENCODERS = {
    "utf-8": lambda text: text.encode(),
    "utf-8 with BOM": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: ("\ufeff" + text).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
}
NAMES = ["José", "Zoë", "Søren", "Núñez", "O’Brien", "Šimon", "Weiß", "Þór", "Œuvre", "Nicolò", "€"]


@pytest.fixture(params=ENCODERS)
def write_file(request, tmp_path):
    def write_file(name, text):
        (tmp_path / name).write_bytes(ENCODERS[request.param](text.replace("\n", "\r\n")))
        return tmp_path / name

    return write_file


def test_roster_with_one_accented_name_is_decoded(write_file):
    for name in NAMES:
        roster = read_student_table(
            write_file("roster.csv", f"id,name\ns1,{name}\n"), TableOptions()
        )
        assert roster.extract_names() == {"s1": name}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("net.toml", 'inputs = ["Größe"]\n[[layers]]\nunits = 1\n'),
        ("net.json", '{"inputs": ["Größe"],\n"layers": [{"units": 1}]}\n'),
    ],
)
def test_network_file_is_decoded(write_file, name, text):
    assert chalknet.load(write_file(name, text)).model.input_names == ("Größe",)


def test_wording_and_template_are_decoded(write_file, tmp_path):
    key = next(iter(Wording().phrases))
    write_file("wording.toml", f'{key} = "Réseau"\n')
    write_file("title.j2", "Übung << number >>\n")
    assert Wording(tmp_path).phrases[key] == "Réseau"
    assert render_template("title.j2", tmp_path, number=3) == "Übung 3\n"


@pytest.mark.parametrize("text", ["id\n1bTéa", "∂L,σ\n", "田中,Ł\n", "a\u200b\n", "ID3,x\n", ""])
def test_valid_utf8_is_never_decoded_as_cp1252(tmp_path, text):
    (tmp_path / "in.csv").write_bytes(text.encode())
    assert read_text(tmp_path / "in.csv") == text


def test_characters_after_a_long_ascii_prefix(tmp_path):
    path, text = tmp_path / "in.csv", "Ann,1,2\n" * 140_000 + "José,1,2\n"
    path.write_bytes(text.encode())
    assert read_text(path) == text
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(ChalknetError, match="is not valid utf-8 text"):
        read_text(path)


def test_cp1252_is_reported_and_another_code_page_can_be_given(tmp_path):
    path = tmp_path / "in.csv"
    path.write_bytes("name,x\nŁukasz,1\n".encode("cp1250"))
    with pytest.warns(UserWarning, match="decoded as cp1252.*--encoding"):
        read_examples(path, Network(["x"], [Dense(1)]).model)
    with open_text(path, "cp1250") as file:
        assert file.read() == "name,x\nŁukasz,1\n"
    with pytest.raises(ChalknetError, match="unknown encoding 'cp12'"), open_text(path, "cp12"):
        pass
