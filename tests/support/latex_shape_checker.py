"""Computes the shapes of printed LaTeX by the textbook rules. It shares no code with the printer.

A shape is (rows, columns), `SCALAR`, or None where the text doesn't determine it. The length of a
vector of ones is `ANY`.
"""

import re
from copy import copy

from support import latex_evaluator

SCALAR, ANY = (), "any"
GREEK = (
    "alpha|beta|gamma|delta|varepsilon|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|pi|rho"
    "|sigma|tau|upsilon|varphi|phi|chi|psi|omega|ell"
)
LETTER = rf"\\(?i:{GREEK})|[A-Za-z]"
MATRIX = r"\\begin\{bmatrix\}((?:\\begin\{bmatrix\}.*?\\end\{bmatrix\}|.)*?)\\end\{bmatrix\}"
#: Functions whose result's shape depends on the layer's settings.
RESHAPING_FUNCTIONS = [
    "maxpool",
    "argmaxpool",
    "unpool",
    "flatten",
    "reshape",
    "concat",
    "split",
    "onehot",
]


class ShapeError(AssertionError):
    pass


def read_statements(tex):
    """Return the statements of a document or of one `aligned` environment, without spaces."""
    tex = tex.replace(r"\begin{aligned}", r"\begin{alignat*}{1}")
    tex = tex.replace(r"\end{aligned}", r"\end{alignat*}")
    # A statement may continue in the next environment.
    tex = re.sub(r"\n\\end\{alignat\*\}\n.*\n\\begin\{alignat\*\}\{1\}\n(?=&)", r"\\\\\n", tex)
    lines = (
        re.sub(r"^\\boxed\{(.*)\}$", r"\1", line)
        for line in latex_evaluator.extract_statements(tex)
    )
    statements = (statement for line in lines for statement in line.split("\\qquad"))
    return [re.sub(r"&(?==|$)", "", statement) for statement in statements]


def is_same_size(left, right):
    return left == right or ANY in (left, right)


def broadcast_shapes(left, right):
    """A row or a column may be repeated to fit a matrix, but a row doesn't fit a column."""
    if left is None or right is None:
        return None
    if SCALAR in (left, right):
        return left or right
    for source, target in ((left, right), (right, left)):
        if all(a == 1 or is_same_size(a, b) for a, b in zip(source, target, strict=True)):
            return tuple(a if b == ANY else b for a, b in zip(source, target, strict=True))
    raise ShapeError(f"{left} and {right} don't broadcast")


def multiply_shapes(left, right):
    if left is None or right is None:
        return None
    if SCALAR in (left, right):
        return left or right
    if not is_same_size(left[1], right[0]):
        raise ShapeError(f"{left} times {right}")
    return left[0], right[1]


class ShapeParser(latex_evaluator.LatexEvaluator):
    def __init__(self, vectors, unlabelled, is_signal):
        """`vectors` is "rows" or "columns". `unlabelled` is the shape of a bare symbol."""
        super().__init__("", {})
        self.vector_orientation = vectors
        self.unlabelled_shape = unlabelled
        #: For a 1-D convolution, the axis along which its vectors run.
        self.signal_axis = int(vectors == "rows") if is_signal else None

    def read_group(self):
        depth = 0
        for index, character in enumerate(self.remaining_text):
            depth += (character == "{") - (character == "}")
            if not depth:
                group = self.remaining_text[1:index]
                self.remaining_text = self.remaining_text[index + 1 :]
                return group
        raise AssertionError(f"unclosed group in {self.remaining_text}")

    def parse_shape(self, text):
        parser = copy(self)
        parser.remaining_text = text
        shape = parser.parse_sum()
        assert not parser.remaining_text, f"can't read {parser.remaining_text}"
        return shape

    def read_scripts(self):
        scripts = {}
        while mark := self.accept_token("_", "^", "'"):
            scripts[mark] = "" if mark == "'" else self.read_group()
        return scripts

    def parse_sum(self):
        self.accept_token("-")
        shape = self.parse_product()
        while self.accept_token("+", "-"):
            shape = broadcast_shapes(shape, self.parse_product())
        return shape

    def parse_product(self):
        shape = self.parse_power()
        while self.remaining_text and not re.match(r"[-+),\]]|\\rvert", self.remaining_text):
            if self.accept_token("\\odot", "\\oslash", "/"):
                shape = broadcast_shapes(shape, self.parse_power())
            elif self.accept_token("{\\star}"):
                strides = self.read_scripts().get("_", "1")
                shape = self.infer_correlation_shape(shape, strides, self.parse_power())
            else:
                self.accept_token("\\cdot")
                shape = multiply_shapes(shape, self.parse_power())
        return shape

    def expand_axes(self, values, default):
        """Return one value for the rows and one for the columns."""
        if self.signal_axis is None:
            return values * (2 // len(values))
        return [values[0] if axis == self.signal_axis else default for axis in (0, 1)]

    def infer_correlation_shape(self, kernel, strides, image):
        if kernel is None or image is None:
            return None
        strides = self.expand_axes([int(n) for n in strides.split(",")], 1)
        return tuple((n - k) // s + 1 for n, k, s in zip(image, kernel, strides, strict=True))

    def parse_power(self):
        shape = self.parse_atom()
        return shape[::-1] if self.read_scripts().get("^") == "\\top" and shape else shape

    def parse_atom(self):
        if self.accept_pattern(latex_evaluator.NUMBER):
            return SCALAR
        if self.accept_token("("):
            shape = self.parse_until(")")
            # (uᵀv) w: a product of vectors in brackets is a number.
            return SCALAR if shape == (1, 1) and not self.remaining_text.startswith("^") else shape
        if self.accept_token("\\lvert"):
            return self.parse_until("\\rvert")
        if self.accept_token("{\\underbrace"):
            return self.read_labelled()
        if match := self.accept_pattern(MATRIX):
            rows = re.split(r"\\\\(?:\[[^\]]*\])?", match[1])
            is_nested = "bmatrix" in match[1] or "underbrace" in match[1]
            return None if is_nested else (len(rows), rows[0].count("&") + 1)
        if self.accept_token("\\frac", "\\tfrac"):
            numerator, denominator = self.read_group(), self.read_group()
            if numerator.startswith("\\partial") and denominator.startswith("\\partial"):
                return self.unlabelled_shape
            return broadcast_shapes(self.parse_shape(numerator), self.parse_shape(denominator))
        if self.accept_token("\\sqrt"):
            return self.parse_shape(self.read_group())
        if self.accept_token("\\sum"):
            self.read_scripts()
            return self.parse_product()
        if self.accept_token("\\mathbf{1}"):
            return self.read_ones()
        if self.accept_token("\\nabla"):
            self.read_scripts()
        return self.read_name()

    def read_labelled(self):
        body = self.read_group()
        self.accept_token("_")
        label = re.search(r"(?:^|\()(\d+)\\times(\d+)\)?$", self.read_group())
        self.accept_token("}")
        return (int(label[1]), int(label[2])) if label else self.parse_shape(body)

    def read_ones(self):
        if match := self.accept_pattern(r"_\{(\d+)(?:\\times(\d+))?\}"):
            return tuple(self.expand_axes([int(n) for n in match.groups() if n], 1))
        return (1, ANY) if self.vector_orientation == "rows" else (ANY, 1)

    def read_name(self):
        if self.accept_pattern(r"\[[^\]]*\]|\\[cvd]dots"):  # An Iverson bracket, or omitted terms.
            return self.unlabelled_shape
        if match := self.accept_pattern(r"\\(?:mathrm|text)\{([^{}]*)\}"):
            name = match[1]
        elif self.accept_token("\\mathbf", "\\boldsymbol", "\\hat", "\\tilde"):
            name = self.read_group()
        else:
            name = self.accept_pattern(LETTER)
            assert name, f"can't read {self.remaining_text}"
            name = name[0]
        scripts = self.read_scripts()
        is_function = match or (name in ("\\sigma", "g", "h") and scripts.keys() <= {"'"})
        if is_function and (opening := self.accept_token("(", "[")):
            shapes = [self.parse_sum()]
            while self.accept_token(","):
                shapes.append(self.parse_sum())
            assert self.accept_token({"(": ")", "[": "]"}[opening]), (
                f"can't read {self.remaining_text}"
            )
            return self.apply_function(name, scripts.get("_", ""), shapes[0])
        return (ANY, ANY) if name in ("I", "M") and not scripts else self.unlabelled_shape

    def apply_function(self, name, subscript, shape):
        if shape is None or name in RESHAPING_FUNCTIONS:
            return None
        if name == "diag":
            return (max(shape),) * 2 if shape else shape
        if name == "spread":
            steps = self.expand_axes([int(n) for n in subscript.split(",")], 1)
            return tuple((n - 1) * step + 1 for n, step in zip(shape, steps, strict=True))
        if name == "pad":
            widths = self.expand_axes(parse_padding(subscript), (0, 0))
            return tuple(n + sum(width) for n, width in zip(shape, widths, strict=True))
        if name == "crop":
            ranges = self.expand_axes(parse_ranges(subscript), (1, 1))
            if any(not 1 <= a <= b <= n for (a, b), n in zip(ranges, shape, strict=True)):
                raise ShapeError(f"the crop {ranges} of {shape}")
            return tuple(last - first + 1 for first, last in ranges)
        return shape


def parse_padding(subscript):
    """Return (before, after) for each item of `1,2` or `(1,0),(2,2)`."""
    pairs = re.findall(r"\((\d+),(\d+)\)", subscript) or [(n, n) for n in subscript.split(",")]
    return [(int(before), int(after)) for before, after in pairs]


def parse_ranges(subscript):
    return [(int(a), int(b)) for a, b in re.findall(r"(\d+)\{:\}(\d+)", subscript)]


def split_sides(statement):
    """Split at the relations that are outside all braces and square brackets."""
    sides = [""]
    depth = 0
    for token in re.findall(r"\\approx|\\leftarrow|.", statement):
        depth += (token in "{[") - (token in "}]")
        if not depth and token in ("=", "\\approx", "\\leftarrow"):
            sides.append("")
        else:
            sides[-1] += token
    return sides


def find_shape_errors(tex, vectors, is_labelled, is_signal=False):
    """Return the statements whose shapes don't fit, and the count of those that were compared.

    With `is_labelled`, every array has its shape under it, so a bare symbol is a scalar. Otherwise
    only statements that write out a matrix are read.
    """
    errors = []
    compared_count = 0
    parser = ShapeParser(vectors, SCALAR if is_labelled else None, is_signal)
    for statement in read_statements(tex):
        if not is_labelled and "bmatrix" not in statement:
            continue
        try:
            shapes = [parser.parse_shape(side) for side in split_sides(statement) if side != "0"]
        except ShapeError as error:
            errors.append(f"{error}: {statement}")
            continue
        first, *others = [shape or (1, 1) for shape in shapes if shape is not None] or [None]
        compared_count += bool(others)
        if not all(all(map(is_same_size, first, other)) for other in others):
            errors.append(f"{shapes}: {statement}")
    return errors, compared_count
