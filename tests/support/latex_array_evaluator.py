"""Extends the LaTeX evaluator with the standard definitions of the convolution operators."""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support import latex_evaluator
from support.latex_evaluator import UnknownValueError, mp
from support.latex_shape_checker import parse_padding, parse_ranges

SYMBOLS = r"[A-Za-df-z]|e(?!\^)|\\(?!begin|t?frac|lvert|sigma'?\(|mathrm\{(Re|tanh|GE|exp|ln))"


def create_zeros(shape):
    return np.full(shape, mp.mpf(0), dtype=object)


class ArrayEvaluator(latex_evaluator.LatexEvaluator):
    #: Whether the statement's arrays are column vectors.
    has_column_vectors = False

    def parse_power(self):
        is_parenthesized = self.remaining_text.startswith("(")
        value = super().parse_power()
        if match := self.accept_pattern(r"\{\\star\}(?:_\{([\d,]+)\})?"):
            return self.compute_cross_correlation(
                value, super().parse_power(), self.parse_axis_values(match[1] or "1", 1)
            )
        # A row times a column is a number.
        return value.item() if np.shape(value) == (1, 1) and is_parenthesized else value

    def parse_axis_values(self, numbers, default):
        numbers = [int(n) for n in numbers.split(",")]
        return [numbers[0], default] if self.has_column_vectors else numbers * (2 // len(numbers))

    def compute_cross_correlation(self, kernel, image, strides):
        """Return the valid cross-correlation."""
        windows = sliding_window_view(image, kernel.shape)[:: strides[0], :: strides[1]]
        return (windows * kernel).sum(axis=(2, 3))

    def parse_atom(self):
        if match := self.accept_pattern(
            rf"\\mathrm\{{(pad|crop|spread|flip)\}}(?:_{latex_evaluator.GROUP})?\("
        ):
            array = self.parse_until(")")
            if match[1] == "flip":
                return array[::-1, ::-1]
            if match[1] == "crop":
                return array[tuple(slice(a - 1, b) for a, b in parse_ranges(match[2]))]
            if match[1] == "pad":
                widths = parse_padding(match[2])
                widths = (
                    [*widths, (0, 0)] if self.has_column_vectors else widths * (2 // len(widths))
                )
                return np.pad(array, widths, constant_values=mp.mpf(0))
            steps = self.parse_axis_values(match[2], 1)
            dilated = create_zeros(
                [(n - 1) * k + 1 for n, k in zip(array.shape, steps, strict=True)]
            )
            dilated[:: steps[0], :: steps[1]] = array
            return dilated
        if self.accept_token("\\sqrt{"):
            return mp.sqrt(self.parse_until("}"))
        if self.accept_token("\\mathrm{max}("):
            candidates = [self.parse_argument()]
            while self.accept_token(","):
                candidates.append(self.parse_argument())
            assert self.accept_token(")")
            return max(candidates)
        if re.match(SYMBOLS, self.remaining_text):
            raise UnknownValueError
        return super().parse_atom()

    def parse_argument(self):
        end = re.search(r"[,)]", self.remaining_text).start()
        value = type(self)(self.remaining_text[:end], {}).parse_sum()
        self.remaining_text = self.remaining_text[end:]
        return value


def find_false_statements(tex, signals=False):
    """Return the statements whose last side differs from the previous one, and all tested ones."""
    false_statements = []
    tested = []
    # A statement may go on in the next block.
    tex = re.sub(r"\n\\end\{alignat\*\}\n.*\n\\begin\{alignat\*\}\{1\}\n(?=&)", r"\\\\\n", tex)
    for statement in latex_evaluator.extract_statements(tex):
        *_, before, sign, after = ["", "", *re.split(r"(=|\\approx)", statement)]
        tolerances = latex_evaluator.compute_rounding_tolerances(after)
        if tolerances is None or not before or "dots" in statement:
            continue
        result = ArrayEvaluator(after, {}).parse_sum()
        parser = ArrayEvaluator(before, {})
        parser.has_column_vectors = signals
        try:
            value = parser.parse_sum()
        except UnknownValueError:
            continue
        assert not parser.remaining_text, f"can't read {parser.remaining_text} in {statement}"
        tested.append(statement)
        # A plain 0 stands for a zero array of any shape.
        if before != "0" and (np.shape(value) or (1, 1)) != (np.shape(result) or (1, 1)):
            false_statements.append(statement)
            continue
        errors = abs(np.ravel(value) - np.ravel(result))
        if not all(errors - 1e-100 <= (0 if sign == "=" else tolerances)):
            false_statements.append(statement)
    return false_statements, tested
