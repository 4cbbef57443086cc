"""Reading LaTeX documents: delimiters, macros, included files and directives."""

import pytest

from chalknet.errors import ChalknetError
from chalknet.parsing.documents.items import Directive, LocatedStatement, Omission
from chalknet.parsing.documents.reader import read_document


@pytest.fixture
def read_tex(tmp_path):
    def read_items(text, macros=None, **other_files):
        for name, content in {"main.tex": text, **other_files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content)
        return read_document(tmp_path / "main.tex", macros or {}).items

    return read_items


def list_formulas(items):
    return [(item.location.line, item.latex) for item in items if type(item) is LocatedStatement]


def list_expansions(items):
    return [item.text[slice(*item.statement.span)] for item in items]


def list_omissions(items):
    return [item.message for item in items if isinstance(item, Omission)]


def test_every_delimiter_gives_its_statements_and_their_lines(read_tex):
    items = read_tex(
        r"""Let $x$ cost \$5, with $a = 1$$b = 2$ and \(c = 3\), which is $\le 4$.
        $$ d = 4 $$ \[ e = \begin{cases} 1 & \text{if $x > 0$} \end{cases} \]
        \begin{align*}
          f &= 5 \label{eq:f} \\ % g = 6
          \intertext{and so}
          \textcolor{red}{h} &= 7 \\
            &= 8
        \end{align*}
        \begin{equation}\left\{\begin{array}{rcl} p &=& 1 \\ q &=& 2 \end{array}\right.
        \end{equation}"""
    )
    assert list_formulas(items) == [
        (1, "a = 1"),
        (1, "b = 2"),
        (1, "c = 3"),
        (2, "d = 4"),
        (2, r"e = \begin{cases} 1 & \text{if $x > 0$} \end{cases}"),
        (4, "f &= 5"),
        (6, r"\textcolor{red}{h} &= 7 \\ &= 8"),
        (9, "p &=& 1"),
        (9, "q &=& 2"),
    ]


@pytest.mark.parametrize(
    "hidden",
    [
        "% $x = 0$",
        r"\verb|$x = 0$| \verb*+%+",
        r"\lstinline[language=TeX]{$x = 0$} \mintinline{tex}|$| \url{a.org/$x=0%20$}",
        r"\begin{lstlisting}[language=Python] $x = 0$ % \end{lstlisting}",
        r"\lstnewenvironment{code}{}{} \begin{code} $x = 0$ \end{code}",
        r"\iffalse $x = 0$ \ifx a b \fi $x \iff y = 0$ \fi",
        r"\newcommand{\todo}[1]{} \todo{$x = 0$}",
        r"\newcommand{\unused}{$x = 0$}",
    ],
)
def test_text_that_is_not_typeset_as_mathematics_is_skipped(read_tex, hidden):
    items = read_tex(hidden + "\n$a = b$ \\end{document} $x = 0$")
    assert [(item.location.line, item.latex) for item in items] == [(2, "a = b")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\newcommand*{\W}[1]{W^{[#1]}} $\W1 = \W{l+1}$", "W^{[1]} = W^{[l+1]}"),
        (r"\newcommand\W[2][l]{W^#1_#2} $\W{i} = \W[2]j$", "W^l_i = W^2_j"),
        (r"\def\f(#1,#2){#2-#1} $\f(a,{b,c}) = 0$", "{b,c}-a = 0"),
        (r"\def\s{\sigma} \providecommand{\s}{t} $a = \s{}x\s x$", r"a = \sigma{}x\sigma x"),
        (r"\let\old=\vec \renewcommand{\vec}[1]{\old{#1}^T} $a = \vec x$", r"a = \vec{x}^T"),
        (r"\def\a{1} \let\b\a \def\a{2} $\a = \b$", "2 = 1"),
        (r"\DeclareMathOperator*{\relu}{ReLU} $a = \relu(z)$", r"a = \operatorname{ReLU}(z)"),
        (r"\DeclarePairedDelimiter\abs{|}{|} $a = \abs*{z}$", r"a = \left|z\right|"),
        (r"\NewDocumentCommand{\z}{O{l} m}{z^#1_#2} $a = \z i$", "a = z^l_i"),
        (r"\def\be{\begin{equation}} \def\ee{\end{equation}} \be a = b \ee", "a = b"),
        (r"\newenvironment{eq}{\[}{\]} \begin{eq} a = b \end{eq}", "a = b"),
        (r"\def\a{1} {\def\a{2} \gdef\b{3}} $\a = \b$", "1 = 3"),
        (r"\def\make#1#2{\def#1##1{#2^##1}} \make\z{y} $a = \z2$", "a = y^2"),
        (r"\makeatletter \def\a{x} \def\a@b{y} \def\c{\a@b} \makeatother $\a = \c$", "x = y"),
    ],
)
def test_macros_expand_as_in_tex(read_tex, text, expected):
    assert list_expansions(read_tex(text)) == [expected]


def test_given_macros_override_those_of_the_document(read_tex):
    items = read_tex(r"\def\W{\mathbb{W}} $\W = \b{1}$", {"W": "W", r"\b": "b^#1"})
    assert list_expansions(items) == ["W = b^1"]
    assert items[0].latex == r"\W = \b{1}"


def test_included_files_and_local_packages_are_read_in_order(read_tex):
    files = {
        "maths.sty": r"\RequirePackage{maths} \newcommand{\W}{W}",
        "parts/one.tex": "\n$\\W = 1$ \\input parts/two",
        "parts/two.tex": r"$\W = 2$ \endinput $x = 0$",
    }
    items = read_tex(r"\usepackage[a]{amsmath, maths} \include{parts/one} $\W = 3$", **files)
    assert list_expansions(items) == ["W = 1", "W = 2", "W = 3"]
    assert str(items[0].location).endswith("one.tex:2")


def test_missing_files_and_cycles_are_reported(read_tex):
    items = read_tex(r"\input{absent} \input{part} $a = b$", **{"part.tex": r"\input{main}"})
    missing, cycle = list_omissions(items)
    assert "absent.tex: there is no such file" in missing
    assert "main.tex: includes itself" in cycle
    assert list_formulas(items) == [(1, "a = b")]


def test_no_file_outside_the_directory_is_read(tmp_path):
    (tmp_path / "outside.tex").write_text("$x = 0$")
    directory = tmp_path / "notes"
    directory.mkdir()
    (directory / "link.tex").symlink_to(tmp_path / "outside.tex")
    (directory / "link.sty").symlink_to(tmp_path / "outside.tex")
    (directory / "parent").symlink_to(tmp_path)
    names = ["../outside", tmp_path / "outside", "link", "parent/outside"]
    text = "".join(f"\\input{{{name}}}" for name in names) + r"\usepackage{link}"
    (directory / "main.tex").write_text(text)
    items = read_document(directory / "main.tex").items
    assert len(items) == 5
    assert all("outside the document's directory" in item.message for item in items)


@pytest.mark.parametrize(
    ("malformed", "cause"),
    [
        ("$a = b", "$ is not closed"),
        (r"\begin{align} a = b \end{equation}", r"not closed by \end{align}"),
        (r"\def\f#1{#1} $a = \f{b$", r"\f can't be expanded"),
        (r"$a = \boxed{b$", "ends too early"),
        (r"\def\f{\f} $a = \f$", "too many tokens"),
        (r"\def\f#1{\f{#1#1}} $a = \f x$", "too many tokens"),
    ],
)
def test_a_malformed_formula_does_not_stop_the_rest(read_tex, malformed, cause):
    first, second = read_tex(malformed + "\n\n$c = d$")
    assert first.statement is None
    assert cause in first.error
    assert list_formulas([second]) == [(3, "c = d")]


def test_directives_keep_their_order_among_the_statements(read_tex):
    items = read_tex(
        r"""% chalknet: network "my net.toml" --loss sum[i](a[i] - y[i]) --notation=nielsen
        % chalknet: show xor.toml --layer 1
        \begin{align} a &= b \\ %% chalknet: skip, on purpose
        c &= d \end{align}"""
    )
    assert [type(item) for item in items] == [Directive, LocatedStatement] * 2
    expected = {"network": "my net.toml", "loss": "sum[i](a[i] - y[i])", "notation": "nielsen"}
    assert items[0].settings == expected
    assert items[2].action == "skip"


@pytest.mark.parametrize(
    ("directive", "message"),
    [
        ("netwrok 3-4-2", "Did you mean 'network'"),
        ("network", "gives no network"),
        ("network 3-4-2 --output x", "unknown option"),
        ('loss "mse', "not closed"),
    ],
)
def test_a_malformed_directive_is_an_error(read_tex, directive, message):
    with pytest.raises(ChalknetError, match=f"main.tex:2: .*{message}"):
        read_tex(f"\n% chalknet: {directive}")


def test_a_recursive_macro_leaves_budget_for_the_others(read_tex):
    items = read_tex(r"\def\a{\a\a} \def\b{b}" + r"$y = \a$ " * 100 + r"$y = \b$")
    assert (len(items), items[-1].text) == (101, "y = b")
