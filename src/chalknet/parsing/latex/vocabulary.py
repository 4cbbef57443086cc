"""The macros that the reader knows, and the characters that they stand for."""

from __future__ import annotations

from chalknet.parsing.latex.nodes import Font


def _list_macros(names: str) -> list[str]:
    return ["\\" + name for name in names.split()]


def _map_macros(names: str, characters: str) -> dict[str, str]:
    return dict(zip(_list_macros(names), characters, strict=True))


#: The one spelling of each macro or character that has several.
SYNONYMS = {
    **_map_macros(
        "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta", "αβγδεεζηθθ"
    ),
    **_map_macros("iota kappa lambda mu nu xi pi rho varrho sigma tau upsilon", "ικλμνξπρρστυ"),
    **_map_macros("phi varphi chi psi omega ell", "φφχψωℓ"),
    **_map_macros("Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega", "ΓΔΘΛΞΠΣΥΦΨΩ"),
    **_map_macros("partial nabla sum prod int infty top intercal prime forall", "∂∇∑∏∫∞⊤⊤′∀"),
    **_map_macros("cdots ldots dots dotsb dotsc dotsm vdots ddots", "………………⋮⋱"),
    **_map_macros("cdot cdotp bullet times odot circ ast star oslash otimes div", "···×⊙∘*⋆⊘⊗/"),
    **_map_macros("approx simeq equiv triangleq coloneqq leftarrow gets", "≈≈===←←"),
    **_map_macros("le leq leqslant ge geq geqslant ne neq lt gt in sim propto", "≤≤≤≥≥≥≠≠<>∈∼∝"),
    **_map_macros("to rightarrow mapsto Rightarrow Longrightarrow implies", "→→→⇒⇒⇒"),
    **_map_macros("iff Leftrightarrow therefore pm colon mid", "⇒⇒⇒±:∣"),
    **_map_macros("lbrack rbrack langle rangle lfloor rfloor lceil rceil", "[]⟨⟩⌊⌋⌈⌉"),
    **_map_macros("vert lvert rvert Vert lVert rVert |", "|||‖‖‖‖"),
    "\\lbrace": "\\{",
    "\\rbrace": "\\}",
    "\\cr": "\\\\",
    "\\newline": "\\\\",
    "−": "-",
    "'": "′",
    "’": "′",
    "⋅": "·",
    "∗": "*",
    "⋯": "…",
    "ϵ": "ε",
    "ϕ": "φ",
    "µ": "μ",
}
FUNCTIONS = _list_macros(
    "exp log ln sin cos tan sinh cosh tanh arctan arcsin arccos max min arg det lim sup inf"
)
FONTS: dict[str, Font] = {
    **dict.fromkeys(_list_macros("mathbf bm boldsymbol pmb mathbfit symbf textbf vec bf"), "bold"),
    **dict.fromkeys(_list_macros("mathcal mathscr cal"), "calligraphic"),
    **dict.fromkeys(_list_macros("mathrm mathsf mathtt operatorname rm sf"), "upright"),
    **dict.fromkeys(_list_macros("mathbb mathbbm mathds"), "blackboard"),
    **dict.fromkeys(_list_macros("mathit mathnormal it"), ""),
}
#: These fonts apply to the rest of their group, and take no argument.
FONT_SWITCHES = _list_macros("bf cal rm sf it")
TEXTS = _list_macros("text textrm textit textsf texttt textup textnormal mbox hbox")
#: Prose between two lines of a display.
INTERTEXTS = _list_macros("intertext shortintertext")
ACCENTS = {
    **dict.fromkeys(_list_macros("hat widehat"), "hat"),
    **dict.fromkeys(_list_macros("tilde widetilde"), "tilde"),
    **dict.fromkeys(_list_macros("bar overline"), "bar"),
    "\\dot": "dot",
}
FRACTIONS = _list_macros("frac tfrac dfrac cfrac nicefrac")
BRACES = _list_macros("underbrace overbrace")

#: These change only the appearance. Each has the number of arguments that go with it.
IGNORED = {
    **dict.fromkeys(
        _list_macros(
            ", ; : ! > enspace thinspace medspace thickspace negthinspace displaystyle textstyle "
            "scriptstyle limits nolimits nonumber notag allowbreak displaybreak hline small "
            "scriptscriptstyle footnotesize normalsize large Large LARGE huge Huge hfill relax "
            "protect xspace qedhere strut mathstrut MoveEqLeft IEEEnonumber IEEEyesnumber"
        ),
        0,
    ),
    **dict.fromkeys(("\\ ", "\\\n", "\\\t", "~", "\n\n"), 0),
    **dict.fromkeys(_list_macros("label tag color hspace vspace phantom hphantom vphantom"), 1),
}
#: These show their last argument. Each has the number of arguments before that one.
WRAPPERS = {
    **dict.fromkeys(_list_macros("boxed ensuremath smash mathop mathbin mathrel mathord"), 0),
    **dict.fromkeys(_list_macros("lefteqn mathclap mathllap mathrlap shoveleft shoveright"), 0),
    **dict.fromkeys(_list_macros("alert bbox"), 0),
    **dict.fromkeys(_list_macros("textcolor stackrel overset"), 1),
}
#: The macros that size a delimiter, with the side that they put it on, if any.
SIZES = {
    **dict.fromkeys(_list_macros("left bigl Bigl biggl Biggl"), "open"),
    **dict.fromkeys(_list_macros("right bigr Bigr biggr Biggr"), "close"),
    **dict.fromkeys(_list_macros("middle big Big bigg Bigg"), ""),
}
WIDE_SPACES = _list_macros("quad qquad")

PRODUCT_OPERATORS = frozenset(("·", "×", "⊙", "∘", "*", ".*", "⋆", "⊘", "./", "⊗", "/", "@"))
SIGNS = frozenset("+-")
RELATIONS = frozenset("=≈←≤≥≠<>∈∼∝→")
CLOSING_DELIMITERS = {"(": ")", "[": "]", "\\{": "\\}", "⟨": "⟩", "⌊": "⌋", "⌈": "⌉"}
BARS = ("|", "‖")

MATRIX_ENVIRONMENTS = ("matrix", "bmatrix", "pmatrix", "smallmatrix", "array")
CASES_ENVIRONMENTS = ("cases", "dcases")
#: Environments of lines, with the number of arguments of each.
ALIGNMENT_ENVIRONMENTS = {
    **dict.fromkeys(("equation", "displaymath", "math", "multline", "multlined", "split"), 0),
    **dict.fromkeys(("align", "aligned", "flalign", "eqnarray", "gather", "gathered"), 0),
    **dict.fromkeys(("alignat", "alignedat", "IEEEeqnarray", "empheq"), 1),
    "dmath": 0,
}
#: As a whole display, one of these with relations is a system of equations.
SYSTEM_ENVIRONMENTS = {"array": 1, "matrix": 0, "cases": 0, "dcases": 0}
