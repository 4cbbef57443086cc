"""Size limits. A job that exceeds one is rejected before it exhausts time or memory."""

from __future__ import annotations

from typing import NamedTuple

from chalknet.errors import ChalknetError


class Limit(NamedTuple):
    maximum: int
    description: str
    remedy: str

    def enforce(self, amount: int) -> None:
        if amount > self.maximum:
            raise ChalknetError(self.describe_excess(amount))

    def describe_excess(self, amount: int) -> str:
        amount_text = f"{amount:,}" if amount < 10**18 else "more than 10^18"
        return (
            f"too many {self.description}: {amount_text}, and the limit is {self.maximum:,}. "
            f"{self.remedy}"
        )


# Networks and files
LAYERS = Limit(1_000, "layers", "Split the network.")
UNITS = Limit(10**9, "units in a layer", "Use a letter for the size.")
WINDOW_SIZE = Limit(100_000, "positions in a window", "Use a smaller window.")
STRIDE = Limit(1_000_000, "positions in a stride, padding or dilation", "Use a smaller value.")
FORMULA_LENGTH = Limit(500, "characters in a formula", "Shorten it.")
FORMULA_DEPTH = Limit(20, "levels of nesting in a formula", "Flatten it.")
EQUATIONS = Limit(100, "equations in a layer", "Split the layer.")
EQUATIONS_LENGTH = Limit(20_000, "characters in a layer's equations", "Split the layer.")
EQUATION_TOKENS = Limit(300, "names, numbers and operators in an equation", "Split it.")
NESTED_INDICES = Limit(8, "indices in scope", "Give the inner sums an equation of their own.")
RANK = Limit(4, "subscripts", "Use an array with fewer axes.")
EXPONENT = Limit(100, "factors in a power", "Lower the exponent.")
NUMBER_LENGTH = Limit(400, "characters in a number", "Round it.")
NAME_LENGTH = Limit(300, "characters in a name or title", "Shorten it.")
DESCRIPTION_LENGTH = Limit(5_000, "characters in a description", "Shorten it.")
FILE_SIZE = Limit(500_000_000, "bytes in a file", "Is this the right file?")
UNCOMPRESSED_SIZE = Limit(500_000_000, "bytes in a file once unpacked", "Is this the right file?")
TENSOR_SIZE = Limit(50_000_000, "numbers in one tensor", "Give a smaller model or batch.")
EXAMPLES = Limit(
    20_000, "rows to take as examples", "Use a sample of them; eval and train take any number."
)

# Numbers
INITIALIZED_PARAMETERS = Limit(
    50_000_000, "parameters to draw", "Leave out the seed to keep them symbolic."
)
_USE_SYMBOLS = "Use a smaller network or input, or leave the parameters as symbols."
FORWARD_PASS_ELEMENTS = Limit(250_000_000, "numbers in one example's forward pass", _USE_SYMBOLS)
NEURON_TERMS = Limit(500_000, "terms in one neuron with numbers", _USE_SYMBOLS)
SEQUENCE_LENGTH = Limit(100_000, "steps in a sequence with numbers", _USE_SYMBOLS)
JACOBIAN_ELEMENTS = Limit(200_000_000, "numbers on the way to a Jacobian", "Use fewer outputs.")
HESSIAN_ELEMENTS = Limit(200_000_000, "numbers in a Hessian", "Use fewer inputs or examples.")
TRAINING_STEPS = Limit(100_000_000, "training steps", "Train in several runs.")
DIGITS = Limit(15, "decimals", "Use --exact for more.")
EXACT_TERMS = Limit(1_000_000, "terms for exact arithmetic", "Leave out --exact.")
EXACT_BITS = Limit(14_000, "bits in an exact fraction", "Leave out --exact.")
EXACT_CLOSED_FORM_TERMS = Limit(2_000, "terms in an exact closed form", "Leave out --exact.")
EXACT_NESTING = Limit(6, "nested functions in an exact closed form", "Leave out --exact.")
EXACT_FALLBACK_TERMS = Limit(
    1_000_000, "terms to work out exactly at a jump", 'Set dtype = "float64" to decide in floats.'
)

# Documents that are read
LATEX_DEPTH = Limit(50, "levels of nesting in LaTeX", "Flatten the formula.")
_SPLIT_DOCUMENT = "Proofread its parts separately."
DOCUMENT_SIZE = Limit(20_000_000, "bytes in a document", "Is this the right file?")
DOCUMENT_LENGTH = Limit(5_000_000, "characters in a document and its files", _SPLIT_DOCUMENT)
INCLUDED_FILES = Limit(1_000, "files in a document", _SPLIT_DOCUMENT)
INCLUDE_DEPTH = Limit(20, "levels of included files", _SPLIT_DOCUMENT)
MARKDOWN_FORMULA_LENGTH = Limit(100_000, "characters in a formula in Markdown", "Split it.")
MACRO_TOKENS = Limit(50_000, "tokens in one use of a macro", "Is its definition recursive?")
TOTAL_MACRO_TOKENS = Limit(1_000_000, "tokens in a document's macros", _SPLIT_DOCUMENT)

# Notes
UNROLLED_TERMS = Limit(250_000, "terms to write out", "Leave out --full, or choose one layer.")
TOTAL_UNROLLED_TERMS = Limit(1_000_000, "terms in a network written in full", "Leave out --full.")
WORKED_TERMS = Limit(
    120_000, "terms to work with numbers", "Leave out --full, or use smaller windows."
)
CLOSED_FORM_TERMS = Limit(20_000, "terms in the closed form", "Use the layer-by-layer form.")
CLOSED_FORM_LAYERS = Limit(20, "layers to nest in a closed form", "Use the layer-by-layer form.")
CIRCUIT_GATES = Limit(100, "gates in a circuit", "Use fewer operations, or shorter arrays.")

# SymPy
_USE_EQUATIONS = "Use net.forward().neurons().sympy, or for derivatives net.forward().hessian()."
SYMBOLIC_TERMS = Limit(20_000, "terms for an output on SymPy expressions", _USE_EQUATIONS)
SYMBOLIC_NESTING = Limit(7, "nested functions for an output on SymPy expressions", _USE_EQUATIONS)
NESTED_CASES = Limit(4, "piecewise terms in a SymPy condition", _USE_EQUATIONS)

# Workbooks. Excel has 16,384 columns and 1,048,576 rows, and its own limits on a formula.
_USE_PYTHON = "Write Python code instead."
WORKBOOK_INPUTS = Limit(16_000, "inputs to a layer for a workbook", _USE_PYTHON)
WORKBOOK_UNITS = Limit(100_000, "units in a layer for a workbook", _USE_PYTHON)
WORKBOOK_PARAMETERS = Limit(5_000_000, "parameters for a workbook", _USE_PYTHON)
WORKBOOK_FORMULAS = Limit(100_000, "formulas for a workbook", _USE_PYTHON)
SHEET_ROWS = Limit(1_048_576, "rows in a sheet", _USE_PYTHON)
CELL_LENGTH = Limit(
    8_192,
    "characters in a cell's formula",
    "Shorten the activation, use a smaller layer, or write Python code instead.",
)
CELL_DEPTH = Limit(64, "levels of nesting in a cell's formula", "Flatten the activation.")

# Teaching
STUDENTS = Limit(5_000, "students", "Split the class; no sheet depends on the others.")
ROSTER_CELLS = Limit(
    5_000_000, "cells in a roster or a table of answers", "Delete the empty rows and columns."
)
ROSTER_COLUMNS = Limit(16_384, "columns in a roster or a table of answers", "Delete the others.")
WORKSHEET_TERMS = Limit(1_500, "terms in a forward pass by hand", "Use a smaller network.")
WORKSHEET_ANSWERS = Limit(500, "answers on a sheet", "Use a smaller network, or fewer questions.")
WORKSHEET_BATCH_SIZE = Limit(6, "examples in a batch by hand", "Use a smaller --batch-size.")
WORKSHEET_DECIMALS = Limit(6, "decimals to work by hand", "Use fewer --digits.")
DIAGNOSED_TERMS = Limit(10_000, "terms to diagnose", "Try the code on a smaller network.")
