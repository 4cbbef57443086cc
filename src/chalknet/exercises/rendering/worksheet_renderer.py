"""Arrays, answer boxes and worked lines. What all variants share is typeset once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from sympy import Expr

from chalknet.exercises.calculations.calculation import CalculationStep
from chalknet.exercises.calculations.vectorized_evaluation import EntryName, get_entry_name
from chalknet.exercises.generation.questions import split_into_grids
from chalknet.exercises.rendering.rounded_solution import RoundedSolution
from chalknet.ir.functions import Call
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.document.blocks import Block, Display
from chalknet.lessons.lesson import Lesson
from chalknet.typesetting.layout.boxes import (
    APPROXIMATELY_EQUALS,
    ASSIGNMENT_ARROW,
    EMPTY_BOX,
    EQUALS,
    QUAD_SPACE,
    Box,
    FramedBox,
    Grid,
    Line,
    Lines,
    Numeral,
    Row,
    Space,
    Text,
    build_row,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import (
    STATEMENT_GAP,
    Statement,
    align_statements,
    pack_statements,
)
from chalknet.typesetting.layout.metrics import measure_width
from chalknet.typesetting.layout.numerals import PrintedNumber
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.typesetting.writers.scalar_writer import BoxFragment

#: The templates set its height. Without the empty numeral, MathML would treat it as space, and
#: set the adjacent operators too tightly.
ANSWER_BOX = FramedBox(build_row(Space(2), Numeral(""), Space(2)))
#: In em. On a narrower page, Word gives each column of an alignment a separate line.
_MIN_MULTICOLUMN_WIDTH = 35


class _MeasuredDisplay(Display):
    """A display whose `tall` is assigned. Measuring is slow, and the values don't affect it."""

    tall = False


@dataclass
class _NumberCachingWriter(ArrayWriter):
    """A sheet has no colours or links, so equal numbers can share one fragment."""

    fragments: dict[PrintedNumber, BoxFragment] = field(default_factory=dict)

    def typeset_fragment(self, node: Expr) -> BoxFragment:
        if type(node) is not Entry or (printed := self.value(node)) is None:
            return super().typeset_fragment(node)
        if printed not in self.fragments:
            self.fragments[printed] = self.typeset_number(printed)
        return self.fragments[printed]


class WorksheetRenderer:
    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        writer = lesson.create_writer()
        self._number_writer = _NumberCachingWriter(writer.symbols, writer.translate_word)
        self.typeset_symbol = cache(writer.typeset_symbol)
        self._typeset_formula = cache(writer.typeset_expression)
        self._get_grids = cache(split_into_grids)
        self._get_substituted = lru_cache(maxsize=1 << 13)(self._typeset_substituted)
        self._is_tall: dict[tuple[str, tuple[bool, ...]], bool] = {}

    def build_cached_display(self, name: str, lines: Lines) -> Block:
        """Displays with the same `name` and line breaks are measured only once."""
        key = name, tuple(line.cells[0] == EMPTY_BOX for line in lines)
        if key not in self._is_tall:
            self._is_tall[key] = Display(lines).tall
        display = _MeasuredDisplay(lines)
        display.tall = self._is_tall[key]
        return display

    def display_aligned(self, statements: Sequence[Statement]) -> list[Block]:
        return list(self.lesson.display_aligned(statements))

    def display_arrays(
        self, tensors: Iterable[Tensor], typeset_cell: Callable[[Entry], Box]
    ) -> list[Block]:
        """Display W = [...], or one statement per entry if the matrix is too wide."""
        statements = []
        for tensor in tensors:
            relation = ASSIGNMENT_ARROW if tensor.role is Role.UPDATED else EQUALS
            for part, rows in self._get_grids(tensor, self.lesson.notation.layout):
                cells = tuple(tuple(map(typeset_cell, row)) for row in rows)
                grid = cells[0][0] if len(cells) == len(cells[0]) == 1 else Grid(cells)
                pairs = [(part, grid)]
                if len(cells[0]) >= 5 and measure_width(grid) >= self.lesson.width_em - 6:
                    pairs = [(entry, typeset_cell(entry)) for row in rows for entry in row]
                for symbol, box in pairs:
                    left = self.typeset_symbol(symbol)
                    statements.append(Statement(left, build_row(relation, box)))
        return self.display_flowed(statements)

    def display_values(self, tensors: Iterable[Tensor], solution: RoundedSolution) -> list[Block]:
        numbers = solution.printed_numbers
        return self.display_arrays(tensors, lambda e: _typeset_number(numbers[get_entry_name(e)]))

    def display_flowed(self, statements: Sequence[Statement]) -> list[Block]:
        """Display `statements` side by side, wrapped into centred lines."""
        line_width = self.lesson.width_em
        boxes = [statement.box for statement in statements]
        widths = list(map(measure_width, boxes))
        if max(widths, default=0) > line_width:
            return self.display_aligned(statements)
        gap: float = STATEMENT_GAP
        gap_count = len(boxes) - 1
        if line_width - gap * gap_count < sum(widths) <= line_width - gap_count:
            gap /= 2  # A narrower gap is better than a line for the last statement alone.
        lines: list[list[Box]] = []
        used_width = line_width
        for box, width in zip(boxes, widths, strict=True):
            used_width += gap + width
            if used_width > line_width:
                lines.append([])
                used_width = width
            lines[-1].append(box)
        return [_MeasuredDisplay([Line((join_boxes(Space(gap), line),))]) for line in lines]

    def _typeset_substituted(
        self, step: CalculationStep, operands: tuple[PrintedNumber | None, ...]
    ) -> Box:
        values: dict[Expr, PrintedNumber | None]
        values = dict(zip(step.operand_entries, operands, strict=True))
        self._number_writer.value = values.get
        return self._number_writer.typeset_expression(step.value)

    def typeset_step(
        self,
        step: CalculationStep,
        solution: RoundedSolution,
        show_formula: bool = False,
        hidden: Collection[EntryName] = (),
    ) -> Statement:
        """Return symbol = formula = substituted values = result.

        A `hidden` operand keeps its symbol, and a `hidden` result is an answer box.
        """
        numbers, names = solution.printed_numbers, step.operand_names
        operands = tuple(None if name in hidden else numbers[name] for name in names)
        is_exact = solution.exact_entries.issuperset(name for name in names if name not in hidden)
        is_hidden = step.entry_name in hidden
        sides: list[Box] = []
        if operands and show_formula:
            sides += [EQUALS, self._typeset_formula(step.value)]
        if operands and (not isinstance(step.value, Entry) or operands[0] is None):
            sides += [_choose_relation(is_exact), self._get_substituted(step, operands)]
            is_exact = is_hidden or step.entry_name in solution.unrounded_entries
        result = ANSWER_BOX if is_hidden else _typeset_number(numbers[step.entry_name])
        sides += [_choose_relation(is_exact), result]
        if step.target.tensor.role is Role.UPDATED:
            sides[0] = ASSIGNMENT_ARROW
        return Statement(self.typeset_symbol(step.target), Row(tuple(sides)))

    def display_worked_steps(
        self, steps: Sequence[CalculationStep], solution: RoundedSolution
    ) -> Block:
        """Display the steps of one equation, with the formula in the first."""
        first = steps[0]
        statements = [self.typeset_step(first, solution, not isinstance(first.value, Call))]
        statements += [self.typeset_step(step, solution) for step in steps[1:]]
        arrange = pack_statements if isinstance(first.value, Call | Entry) else align_statements
        lines = arrange(statements, self.lesson.width_em)
        return self.build_cached_display(first.entry_name, lines)

    def display_true_values(
        self, steps: Sequence[CalculationStep], solution: RoundedSolution
    ) -> list[Block]:
        """Display the true values of those results that intermediate rounding has changed."""
        lesson = self.lesson
        facts = []
        for step in steps:
            if (value := solution.corrections.get(step.entry_name)) is not None:
                relation = _choose_relation(solution.is_exact(step.entry_name))
                facts.append(build_row(self.typeset_symbol(step.target), relation, value.to_box()))
        sentences = []
        if any(step.entry_name in solution.residue_entries for step in steps):
            sentences.append(lesson.wording("worked.residue"))
        if facts:
            fact_list = lesson.format_list(facts)
            sentences.append(lesson.wording("worked.full_precision", facts=fact_list))
        paragraph = lesson.join_sentences(*sentences)
        return [paragraph] if paragraph.prose else []

    def display_numbered(self, statements: Sequence[Statement]) -> Iterator[Block]:
        labels = (Text(f"({number})") for number in range(1, len(statements) + 1))
        lines = []
        for (left, right), _ in align_statements(statements, self.lesson.width_em - 5):
            label = EMPTY_BOX if left == EMPTY_BOX else next(labels)
            if self.lesson.width_em < _MIN_MULTICOLUMN_WIDTH:
                lines.append(Line((build_row(label, QUAD_SPACE, left), right)))
            else:
                lines.append(Line((EMPTY_BOX, label, left, right)))
        return self.lesson.build_displays(lines)


def _choose_relation(is_exact: bool) -> Box:
    return EQUALS if is_exact else APPROXIMATELY_EQUALS


@lru_cache(maxsize=1 << 12)
def _typeset_number(printed: PrintedNumber) -> Box:
    return printed.to_box()
