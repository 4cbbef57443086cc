"""Parses and evaluates worked LaTeX. It shares no code with the printer."""

import re

import mpmath
import numpy as np

mp = mpmath.MPContext()
mp.dps = 150


class UnknownValueError(Exception):
    """A side holds a symbol with no value yet, or dots."""


def compute_sigmoid(z):
    return 1 / (1 + mp.exp(-z))


def compute_normal_cdf(z):
    return mp.ncdf(z)


FUNCTIONS = {
    "sigma": compute_sigmoid,
    "tanh": mp.tanh,
    "ReLU": lambda z: max(z, 0),
    "LeakyReLU": lambda z: z if z > 0 else z / 100,
    "ELU": lambda z: z if z > 0 else mp.exp(z) - 1,
    "GELU": lambda z: z * compute_normal_cdf(z),
    "SiLU": lambda z: z * compute_sigmoid(z),
    "softplus": lambda z: mp.log1p(mp.exp(z)),
    "step": lambda z: int(z > 0),
    "threshold": lambda z: int(z >= 0),
    "sign": mp.sign,
    "exp": mp.exp,
    "ln": mp.log,
    "sigma'": lambda z: compute_sigmoid(z) * compute_sigmoid(-z),
    "tanh'": lambda z: mp.sech(z) ** 2,
    "ReLU'": lambda z: int(z > 0),
    "LeakyReLU'": lambda z: 1 if z > 0 else mp.mpf(1) / 100,
    "ELU'": lambda z: 1 if z > 0 else mp.exp(z),
    "GELU'": lambda z: compute_normal_cdf(z) + z * mp.npdf(z),
    "SiLU'": lambda z: compute_sigmoid(z) * (1 + z * compute_sigmoid(-z)),
    "softplus'": compute_sigmoid,
}
GROUP = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
SYMBOL = re.compile(r"(?:d?[xuvzawbyLJ]|\\alpha|\\lambda)(?:\^\{[\[(][^{}]*\})?(?:_\{[^{}]*\})?")
NUMBER = re.compile(r"(\d+)(?:\.(\d+))?(?:\\times10\^\{(-?\d+)\})?")


def extract_statements(tex):
    """Yield each statement of each display, on one line, without colours, sizes or spaces."""
    for body in re.findall(
        r"\\begin\{(?:alignat|gather)\*?\}(?:\{\d\})?\n(.*?)\n\\(?:label|end\{[ag])", tex, re.S
    ):
        while (uncoloured := re.sub(r"\\textcolor\{\w+\}" + GROUP, r"\1", body)) != body:
            body = uncoloured
        body = re.sub(r"\\(?:[bB]igg?[lr]|notag|enspace|,)", "", body)
        statements = []
        for line in re.split(r"\\\\\*?(?:\[3pt\])?\n", body):
            for cell in re.split(r"&\\qquad|\\quad(?=\s*[a-z\\])(?<!&\\quad)", line):
                left, ampersand, right = cell.partition("&")
                right = right.removeprefix("\\quad").replace("{}", "")
                is_continuation = ampersand and not left.strip() and "vdots" not in right[:18]
                if statements and is_continuation:
                    statements[-1] += right
                else:
                    statements.append(left + right if "begin" not in left else cell)
        yield from (re.sub(r"\s", "", s) for s in statements if re.search("=|approx|arrow", s))


class LatexEvaluator:
    def __init__(self, text, symbol_values):
        self.remaining_text = text
        self.symbol_values = symbol_values

    def accept_token(self, *options):
        for option in options:
            if self.remaining_text.startswith(option):
                self.remaining_text = self.remaining_text[len(option) :]
                return option
        return None

    def accept_pattern(self, pattern):
        if match := re.match(pattern, self.remaining_text):
            self.remaining_text = self.remaining_text[match.end() :]
        return match

    def parse_until(self, closing):
        value = self.parse_sum()
        assert self.accept_token(closing), f"expected {closing} at {self.remaining_text}"
        return value

    def parse_sum(self):
        value = -self.parse_product() if self.accept_token("-") else self.parse_product()
        while sign := self.accept_token("+", "-"):
            assert not self.remaining_text.startswith("-"), "a sign follows a sign"
            value = value + self.parse_product() if sign == "+" else value - self.parse_product()
        return value

    def parse_product(self):
        value = self.parse_power()
        while self.remaining_text and not re.match(
            r"[-+)}&]|\\\\|\\end|\\rvert", self.remaining_text
        ):
            sign = self.accept_token("\\cdot", "\\odot", "/")
            factor = self.parse_power()
            if sign in (None, "\\cdot") and np.ndim(value) == np.ndim(factor) == 2:
                value = value @ factor
            else:
                value = value / factor if sign == "/" else value * factor
        return value

    def parse_power(self):
        value = self.parse_atom()
        if self.accept_token("^{\\numerator}"):
            return value.T
        return value ** self.parse_until("}") if self.accept_token("^{") else value

    def parse_atom(self):
        if re.match(
            r"\\[cvd]dots|\\sum|\\mathbf|\\mathrm\{(softmax|diag)|d?[WXYZA]|\\frac\{\\partial",
            self.remaining_text,
        ):
            raise UnknownValueError
        if match := self.accept_pattern(NUMBER):
            return mp.mpf(f"{match[1]}.{match[2] or 0}e{match[3] or 0}")
        if self.accept_token("("):
            return self.parse_until(")")
        if self.accept_token("\\lvert"):
            return abs(self.parse_until("\\rvert"))
        if self.accept_token("\\frac{", "\\tfrac{"):
            numerator = self.parse_until("}{")
            return numerator / self.parse_until("}")
        if self.accept_token("{\\underbrace{"):
            value = self.parse_until("}_")
            self.accept_pattern(GROUP + r"\}")
            return value
        if self.accept_token("e^{"):
            return mp.exp(self.parse_until("}"))
        if self.accept_token("\\begin{bmatrix}"):
            rows = [[self.parse_sum()]]
            while separator := self.accept_token("&", "\\\\[0.35em]"):
                if separator != "&":
                    rows.append([])
                rows[-1].append(self.parse_sum())
            assert self.accept_token("\\end{bmatrix}")
            return np.array(rows, dtype=object)
        if match := self.accept_pattern(r"(?:\\(sigma)|\\mathrm\{(\w+)\})('?)\("):
            function = FUNCTIONS[(match[1] or match[2]) + match[3]]
            return np.frompyfunc(lambda z: mp.mpf(function(z)), 1, 1)(self.parse_until(")"))
        match = self.accept_pattern(SYMBOL)
        assert match, f"can't read {self.remaining_text}"
        if match[0] not in self.symbol_values:
            raise UnknownValueError
        return self.symbol_values[match[0]]


def evaluate_side(text, symbol_values):
    """Return the entries of one side of a statement, or None if it has unknown symbols."""
    parser = LatexEvaluator(text, symbol_values)
    try:
        result = parser.parse_sum()
    except UnknownValueError:
        return None
    assert not parser.remaining_text, f"can't read {parser.remaining_text} in {text}"
    return np.ravel(np.array(result, dtype=object))


def compute_rounding_tolerances(text):
    """Return half a unit in the last place of each number; None if `text` is not only numbers."""
    if not re.fullmatch(
        rf"(\\begin.bmatrix.)?(-?{NUMBER.pattern}|&|\\\\\[0.35em\])++(\\end.*)?", text
    ):
        return None
    numbers = NUMBER.findall(text.replace("[0.35em]", ""))
    return [mp.mpf(10) ** (int(power or 0) - len(decimals)) / 2 for _, decimals, power in numbers]


def find_false_statements(tex, symbol_values):
    """Return the false statements, and how many relations were tested.

    `symbol_values` has the typed values, and gains each printed result. So a line must use
    exactly the numbers that were printed above it.
    """
    false_statements = []
    relation_count = 0
    updates = {}
    for statement in extract_statements(tex):
        name, *rest = re.split(r"(=(?!1\}\^)|\\approx|\\leftarrow)", statement)
        signs, sides = rest[::2], rest[1::2]
        if signs[0] != "\\leftarrow":
            symbol_values |= updates
            updates = {}
        values = [evaluate_side(side, symbol_values) for side in sides]
        for sign, side, before, after in zip(
            signs[1:], sides[1:], values, values[1:], strict=False
        ):
            if before is None or after is None:
                continue
            relation_count += 1
            errors = abs(before - after)
            tolerances = compute_rounding_tolerances(side)
            is_equal = all(errors <= 1e-120 * abs(before) + 1e-140)
            if sign == "=" or tolerances is None:
                is_true = is_equal
            else:
                is_true = all(errors * (1 - mp.mpf(1e-100)) <= tolerances) and not any(
                    (after == 0) & (abs(before) > 1e-120)
                )
            if not is_true:
                false_statements.append(statement)
        if signs[-1] != "=" and "keep their symbols" in tex:
            symbol_values.pop(name, None)  # The page says that later lines don't use this number.
        elif values[-1] is not None and "bmatrix" not in sides[-1]:
            (updates if signs[0] == "\\leftarrow" else symbol_values)[name] = values[-1][0]
    return false_statements, relation_count


def map_parameter_symbols(net):
    """Return the parameters by their symbols in the default notation."""
    symbol_values = {}
    for name, array in net.parameters.items():
        for index in np.ndindex(array.shape):
            subscript = ("," if max(array.shape) > 9 else "").join(str(n + 1) for n in index)
            symbol_values[f"{name[0].lower()}^{{[{name[1:]}]}}_{{{subscript}}}"] = mp.mpf(
                str(array[index])
            )
    return symbol_values
