"""The context of every section: the model's forms, the notation, the page and the wording."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby, product
from typing import Any, TypeVar, cast

from sympy import Expr, S

from chalknet import limits
from chalknet.ir.axes import Axis, Size, Span, create_elided_span, get_full_range
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Function
from chalknet.ir.matrices import Slice
from chalknet.ir.roles import Role
from chalknet.ir.sums import PaddedEntry
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.document.blocks import Block, Display, Paragraph, Prose
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.document.page_geometry import DISPLAY_MARGIN, PAGE_GEOMETRIES
from chalknet.lessons.document.table_layout import lay_out_folded_table, lay_out_table
from chalknet.lessons.document.wording import ProseLike, Wording, join_prose, to_prose
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model
from chalknet.model.node import Node, count_elements
from chalknet.model.structure import (
    get_layer_kind,
    get_skip_source,
    is_dense,
    is_sequential_unitwise,
    is_unitwise,
)
from chalknet.model.topology import Topology, reads_previous_layer
from chalknet.passes.differentiation.training import TrainingEquations
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.textbook.general_layer import LAYER, SOURCE_LAYER, build_general_layer
from chalknet.passes.textbook.representative_layers import is_typed
from chalknet.passes.unroll import (
    count_equation_terms,
    count_expression_terms,
    enumerate_indices,
    unroll_at,
)
from chalknet.typesetting.layout.boxes import (
    EMPTY_BOX,
    PALETTE,
    Box,
    FramedBox,
    Letter,
    Line,
    Lines,
    build_row,
)
from chalknet.typesetting.layout.line_breaking import (
    ELIDED_STATEMENTS,
    Statement,
    align_statements,
    arrange_side_by_side,
    measure_line_height,
    measure_lines_width,
    pack_statements,
)
from chalknet.typesetting.notations.symbol_table import SymbolTable
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.typesetting.writers.scalar_writer import PLACEHOLDER_SYMBOL

T = TypeVar("T")

#: The longest position or step axis that is shown whole.
_MAX_VISIBLE_POSITIONS = 8
#: The longest axis of a matrix that `--full` tries to fit on the page.
_MAX_FULL_MATRIX_SIZE = 40
#: The most layers of a graph that are all shown, since none follows from the one before.
_MAX_GRAPH_LAYERS = 20
_NEURON_ROLES = (Role.PRE_ACTIVATION, Role.ACTIVATION, Role.WEIGHT, Role.BIAS)


class Lesson:
    def __init__(
        self,
        model: Model,
        options: NotesOptions,
        source: ImportSource | None = None,
        stem: str = "",
    ) -> None:
        self.model = model
        self.options = options
        self.source = source
        #: The document's file name without its extension.
        self.file_stem = stem
        #: Files to write beside the document, by name.
        self.attachments: dict[str, bytes] = {}
        self.page = PAGE_GEOMETRIES[options.layout]
        self.wording = Wording(options.templates)
        self.symbols = SymbolTable(options.notation, model)
        # A typed name may rule out the notation's way of writing gradients.
        self.notation = replace(options.notation, gradients=self.symbols.notation.gradients)
        self.forms = Forms(model.equations, self.notation.layout)
        self.parameterized_nodes = [node for node in model.nodes if node.parameters]
        self.unitwise_nodes = [node for node in model.nodes if is_unitwise(node)]
        self._unitwise_numbers = {node.number for node in self.unitwise_nodes}
        self.dense_nodes = [node for node in self.unitwise_nodes if is_dense(node)]
        #: Whether every layer is unitwise, so that a batch of any result is one matrix.
        self.has_only_unitwise_layers = len(self.unitwise_nodes) == len(model.nodes)
        self.topology = Topology(model)
        self._max_visible_count = _MAX_VISIBLE_POSITIONS
        if self.has_only_unitwise_layers:
            self._max_visible_count = self.page.max_shown_units
        #: The layer that is explained from one neuron up, and whose neurons have colours.
        self.focus_node = self.dense_nodes[0] if self.dense_nodes else None
        #: What earlier sections have explained, so that later ones don't repeat it.
        self.section_state: dict[str, Any] = {}
        #: Worked numbers, which lessons that differ only in their notation may share.
        self.evaluation_cache: dict[tuple[str, bool], object] = {}

    @cached_property
    def has_unit_diagram(self) -> bool:
        """Whether each layer can be a column of units, with an arc for each skip connection."""
        model, topology = self.model, self.topology
        if topology.is_dense_chain:
            return True
        is_unary = len(model.input_tensors) == len(model.output_tensors) == 1
        # An arc can't start or end at an elided layer.
        fits_page = len(model.nodes) < self.max_diagram_columns
        if not (is_unary and fits_page and self.has_only_unitwise_layers):
            return False
        is_drawable = all(is_sequential_unitwise(n) or get_skip_source(n) for n in model.nodes)
        return is_drawable and not topology.shared_parameters

    @property
    def max_diagram_columns(self) -> int:
        model = self.model
        has_class_units = len(model.classes) == count_elements(model.nodes[-1].output)
        has_names = model.input_names or model.outputs or has_class_units
        return int(self.page.width // (75 if has_names else 60))

    @property
    def width_em(self) -> float:
        return self.page.width_em

    @property
    def training(self) -> TrainingEquations:
        return TrainingEquations.for_model(self.model)

    @cached_property
    def training_forms(self) -> Forms:
        """The forms of the forward pass, the loss, the gradients and the updates."""
        equations = (*self.training.displayed_equations, *self.training.updates)
        return Forms(equations, self.notation.layout)

    def extend_forms(self, equations: Equations) -> Forms:
        """Return the forms of the forward pass followed by `equations`."""
        return Forms((*self.model.equations, *equations), self.notation.layout)

    @property
    def has_typed_layers(self) -> bool:
        return any(map(is_typed, self.model.nodes))

    @property
    def is_single_typed_layer(self) -> bool:
        return len(self.model.nodes) == 1 and self.has_typed_layers

    def is_unitwise_layer(self, number: Size | None) -> bool:
        return number in self._unitwise_numbers

    def attach_file(self, suffix: str, content: bytes) -> str | None:
        """Add a file beside the document and return its name; None if the document is no file."""
        if not self.file_stem:
            return None
        name = f"{self.file_stem}-{suffix}"
        self.attachments[name] = content
        return name

    def compute_cached(self, name: str, compute: Callable[[], T], any_bias: bool = False) -> T:
        """Cache `compute()` by `name` and, unless `any_bias`, by whether the bias is absorbed."""
        key = name, self.notation.absorbed and not any_bias
        if key not in self.evaluation_cache:
            self.evaluation_cache[key] = compute()
        return cast(T, self.evaluation_cache[key])

    def get_displayed_evaluation(
        self, name: str, evaluation: RoundedEvaluation, /
    ) -> RoundedEvaluation:
        """Return the numbers to print. An editable page overrides this with placeholders."""
        return evaluation

    def get_displayed_examples(
        self, compute: Callable[[], list[RoundedEvaluation]]
    ) -> list[RoundedEvaluation]:
        """Like `get_displayed_evaluation`, for the forward passes of the examples."""
        return list(self.compute_cached("examples", compute))

    def with_notation(self, **changes: Any) -> Lesson:
        return Lesson(self.model, replace(self.options, notation=replace(self.notation, **changes)))

    def with_separate_bias(self) -> tuple[Lesson, Prose]:
        """Return this lesson without an absorbed bias, and a sentence that says so."""
        if not self.notation.absorbed:
            return self, ()
        lesson = self.with_notation(absorbed=False, matrix="W", bias="b")
        face = self.notation.face
        return lesson, self.wording(
            "absorb.apart",
            W=Letter(lesson.symbols.notation.matrix, face),
            b=Letter(lesson.symbols.notation.bias, face),
            theta=Letter(self.symbols.notation.matrix, face),
        )

    def for_isolated_node(self, node: Node) -> Lesson:
        """Return a copy that prints `node` without its layer number, and its input as x."""
        lesson = copy(self)
        lesson.symbols = SymbolTable(self.notation, self.model, alone=node)
        return lesson

    def for_batch(self) -> Lesson:
        """Return a copy in which the cost and the parameters' gradients are those of a batch."""
        lesson = copy(self)
        lesson.symbols = SymbolTable(self.notation, self.model, of_a_batch=True)
        return lesson

    def get_visible_indices(self, axis: Axis) -> Sequence[Any]:
        """Return the indices of `axis` that are written out, with None for an elided range."""
        if not self.options.full or not isinstance(axis.last, int):
            return self.limit_visible_indices(self._max_visible_count, axis)
        limits.UNROLLED_TERMS.enforce(axis.last)
        return get_full_range(axis)

    def list_visible_subscripts(self, axes: Sequence[Axis]) -> list[tuple[Size, ...]]:
        """Return every combination of the visible indices of `axes`."""
        ranges = ([i for i in self.get_visible_indices(axis) if i is not None] for axis in axes)
        return list(product(*ranges))

    def limit_visible_indices(self, count: int, axis: Axis) -> Sequence[Any]:
        """Return at most `count` indices of `axis`, with None for an elided range."""
        if self.options.full:
            limit = count
        elif axis.kind in ("position", "step"):
            # An input is shown whole, or else only at its corners.
            limit = count if isinstance(axis.last, int) and axis.last <= count else 4
        elif axis.kind in ("channel", "head", "window"):
            # Nested sums over these axes multiply the number of terms.
            limit = 3
        else:
            limit = self.page.max_shown_units
        return create_elided_span(min(count, limit))(axis)

    def get_entry_colour(self, entry: Entry) -> int | None:
        """Return the palette index of the neuron whose z, a, weight, bias or δ `entry` is."""
        tensor = entry.tensor
        unit_axis = int(tensor.is_batched)
        if not self.focus_node or len(tensor.axes) <= unit_axis or tensor.role is Role.JACOBIAN:
            return None
        if tensor.root.layer != self.focus_node.number or tensor.root.role not in _NEURON_ROLES:
            return None
        return self._colours_by_unit.get(entry.subscripts[unit_axis])

    @cached_property
    def _colours_by_unit(self) -> dict[Expr, int]:
        units = self.get_visible_indices(self.focus_node.output.axes[0]) if self.focus_node else ()
        if not self.options.colour or not 1 < len(units) <= len(PALETTE):
            return {}
        return {S(unit): index for index, unit in enumerate(u for u in units if u is not None)}

    def create_writer(self, of_a_batch: bool = False, **settings: Any) -> ArrayWriter:
        symbols = SymbolTable(self.notation, self.model, True) if of_a_batch else self.symbols
        return ArrayWriter(symbols, self._translate_word, self.get_entry_colour, **settings)

    def _translate_word(self, word: str) -> str:
        return self.wording.text("words." + word)

    def get_orientation_noun(self, orientation: str) -> Prose:
        """Return the word "row" or "column" for the orientation "rows" or "columns"."""
        return self.wording("words." + orientation.removesuffix("s"))

    def typeset_expression(self, expression: Expr | int) -> Box:
        writer = self.create_writer()
        writer.assign_index_letters([S(expression)])
        return writer.typeset_expression(S(expression))

    def typeset_tensor(self, tensor: Tensor) -> Box:
        """Return the symbol of `tensor` as a vector or matrix."""
        axis_order = self.notation.layout.get_axis_order(tensor)
        return self.typeset_expression(Slice.from_tensor(tensor, axis_order))

    def typeset_function(self, function: Function) -> Box:
        return self.symbols.format_function(function, self.typeset_expression)

    def typeset_equations(self, equations: Iterable[Equation], **settings: Any) -> list[Statement]:
        """Typeset index equations or matrix forms. An augmented vector is stated as x₀ = 1."""
        writer = self.create_writer(**settings)
        return [
            writer.typeset_equation(_replace_augmentation_with_constant(equation))
            for equation in equations
        ]

    def typeset_unrolled(self, equation: Equation, **settings: Any) -> list[Statement]:
        """Typeset `equation` at each visible index, with dots for the others."""
        writer = self.create_writer(**settings)
        span = self.get_visible_indices
        if isinstance(equation.value, PaddedEntry):
            return [writer.typeset_equation(_replace_augmentation_with_constant(equation))]
        limits.UNROLLED_TERMS.enforce(count_equation_terms(equation, span))
        units = span(equation.indices[0].axis) if len(equation.indices) == 1 else ()
        has_uniform_rows = len(units) > len(PALETTE) and "value" not in settings
        if has_uniform_rows and count_expression_terms(equation.value, span) > 1:
            # For speed, one row is laid out and then repeated with each unit's number.
            row = unroll_at(equation, {equation.indices[0]: PLACEHOLDER_SYMBOL}, span)
            return [writer.typeset_equation(row)._replace(placeholder_values=list(map(str, units)))]
        return self.map_visible_entries(equation, writer.typeset_equation)

    def map_visible_entries(
        self, equation: Equation, typeset: Callable[[Equation], Statement]
    ) -> list[Statement]:
        """Apply `typeset` to `equation` at each visible index, with dots for elided rows."""
        span = self.get_visible_indices
        rows = span(equation.indices[0].axis) if equation.indices else ()
        has_elided_rows = len(rows) > 2 and rows[-2] is None
        statements = []
        for values in enumerate_indices(equation, span):
            starts_row = all(values[index] == index.axis.first for index in equation.indices[1:])
            if has_elided_rows and starts_row and values[equation.indices[0]] == rows[-1]:
                statements.append(ELIDED_STATEMENTS)
            statements.append(typeset(unroll_at(equation, values, span)))
        return statements

    def select_node_equations(self, node: Node, equations: Equations) -> Equations:
        """Return those of the forward `equations` that belong to `node`."""
        return group_equations_by_layer(equations).get(node.number, ())

    def select_scaling_equations(self, equations: Equations) -> tuple[Equations, Equations]:
        """Return those of `equations` that scale the inputs, and those that scale the outputs."""
        return (
            tuple(e for e in equations if e.tensor.role is Role.SCALED_INPUT),
            tuple(e for e in equations if e.tensor.role is Role.PREDICTION),
        )

    def build_general_dense_forms(self, first_number: int) -> Forms:
        """Return the forms of the dense layer l, where l starts at `first_number`."""
        source_number = None
        if not self.topology.has_sequential_dense_layers:
            source_number = SOURCE_LAYER + 1 - self.notation.first_after
        equations = build_general_layer(self.model, LAYER + 1 - first_number, None, source_number)
        return Forms(equations, self.notation.layout)

    @property
    def general_layer_number(self) -> Expr:
        """The printed number of the layer whose weights have the number l."""
        return LAYER + self.notation.first_after - self.notation.first_weight

    def elide_middle(self, items: Sequence[T], limit: int, head: int, tail: int) -> list[T | None]:
        """Of more than `limit` items keep the first `head` and the last `tail`, around a None."""
        if len(items) <= limit or self.options.full:
            return list(items)
        return [*items[:head], None, *items[-tail:]]

    def elide_layers(self, items: Sequence[T], limit: int, head: int, tail: int) -> list[T | None]:
        """Like `elide_middle`, for an item per layer. A graph gets a higher `limit`."""
        limit = limit if self.topology.is_chain else max(limit, _MAX_GRAPH_LAYERS)
        return self.elide_middle(items, limit, head, tail)

    def select_visible_groups(self, nodes: Sequence[Node]) -> list[list[Node] | None]:
        """Return the groups of layers to show, with None for the middle of a deep network."""
        groups = [[node] for node in nodes] if self.options.full else group_repeated_nodes(nodes)
        return self.elide_layers(groups, 6, 3, 2)

    def fit_to_page(self, lay_out: Callable[[Span], Lines]) -> tuple[Lines, Span]:
        """Call `lay_out` with ever fewer visible indices until its lines fit on the page."""
        counts = list(range(self._max_visible_count, 1, -1))
        if self.options.full:
            counts.insert(0, _MAX_FULL_MATRIX_SIZE)
        for count in counts:
            span = partial(self.limit_visible_indices, count)
            lines = lay_out(span)
            fits_height = max(map(measure_line_height, lines)) <= self.page.height_em - 1
            if fits_height and measure_lines_width(lines) <= self.width_em:
                break
        return lines, span

    def build_paragraph(self, key: str, /, **slots: ProseLike) -> Paragraph:
        return Paragraph(self.wording(key, **slots))

    def join_sentences(self, *sentences: Prose) -> Paragraph:
        return Paragraph(join_prose(" ", filter(None, sentences)))

    def describe_skipped_layers(self, nodes: Sequence[Node], is_repeat: bool = False) -> Paragraph:
        numbers = [self.get_layer_number(node) for node in nodes]
        key = "layers.skipped" if is_repeat or self.topology.is_chain else "layers.omitted"
        return self.build_paragraph(key, first=min(numbers), last=max(numbers))

    def describe_layers(self, nodes: Sequence[Node]) -> Prose:
        """Return 'layer 2', or 'layers 2 and 4'."""
        numbers = self.format_list(map(self.get_layer_number, nodes))
        return self.wording("count.layer_list", count=len(nodes), numbers=numbers)

    def list_tensors(self, tensors: Iterable[Tensor]) -> Prose:
        return self.format_list(map(self.typeset_tensor, tensors))

    def format_list(self, items: Iterable[ProseLike]) -> Prose:
        """Return 'a, b and c'."""
        *leading, last = map(to_prose, items)
        if not leading:
            return last
        return self.wording("words.list", first=join_prose(", ", leading), last=last)

    def build_displays(self, lines: Lines) -> Iterator[Block]:
        """Split `lines` into displays that fit on a page or a slide."""
        if len(lines) == 1:
            yield Display(lines)
            return
        distinct_lines = {id(line.cells): line for line in lines}
        height_by_id = {key: measure_line_height(line) for key, line in distinct_lines.items()}
        heights = [height_by_id[id(line.cells)] for line in lines]
        block_start = statement_start = 0
        block_height = DISPLAY_MARGIN
        for index, line in enumerate(lines):
            if line.cells[0] != EMPTY_BOX:
                statement_start = index
            block_height += heights[index]
            if block_height > self.page.height_em and index > block_start:
                # Split before the statement that overflows, unless it fills the whole block.
                end = statement_start if statement_start > block_start else index
                yield Display(lines[block_start:end])
                block_start = end
                block_height = DISPLAY_MARGIN + sum(heights[end : index + 1])
        yield Display(lines[block_start:])

    def display_aligned(self, statements: Sequence[Statement]) -> Iterator[Block]:
        return self.build_displays(align_statements(statements, self.width_em))

    def display_equations(self, equations: Iterable[Equation], **settings: Any) -> Iterator[Block]:
        return self.display_aligned(self.typeset_equations(equations, **settings))

    def display_packed(self, statements: Sequence[Statement]) -> Iterator[Block]:
        return self.build_displays(pack_statements(statements, self.width_em))

    def display_in_row(self, statements: Sequence[Statement]) -> Iterator[Block]:
        return self.build_displays(arrange_side_by_side(statements, self.width_em))

    def display_framed(self, equations: Iterable[Equation], **settings: Any) -> Iterator[Block]:
        """Display `equations`, in a frame if they fit on one line."""
        statements = self.typeset_equations(equations, **settings)
        lines = arrange_side_by_side(statements, self.width_em - 1)
        if len(lines) == 1:
            lines = [Line((FramedBox(build_row(*lines[0].cells)),))]
        return self.build_displays(lines)

    def build_tables(
        self,
        header: Iterable[ProseLike],
        rows: Iterable[Iterable[ProseLike]],
        alignment: str,
        fold: bool = False,
    ) -> Iterator[Block]:
        """With `fold`, a long and narrow table is split into strips side by side."""
        lay_out = lay_out_folded_table if fold else lay_out_table
        cells = [list(map(to_prose, row)) for row in rows]
        return lay_out(list(map(to_prose, header)), cells, alignment, self.page)

    def format_size(self, size: Size) -> int | Box:
        """Return a size for a sentence: the number, or a formula if it is symbolic."""
        return size if isinstance(size, int) else self.typeset_expression(size)

    def get_layer_number(self, node: Node) -> int:
        """Return the printed number of `node`. Some notations count the input as layer 1."""
        return int(node.number + self.notation.first_after - 1)


def _replace_augmentation_with_constant(equation: Equation) -> Equation:
    """Return x₀ = 1 for the equation of an augmented vector, and any other equation unchanged."""
    tensor = equation.tensor
    if tensor.role is not Role.AUGMENTED or tensor.is_parameter:
        return equation
    return Equation(tensor[(*tensor.get_generic_entry().subscripts[:-1], 0)], S.One)


def drop_augmentations(equations: Iterable[Equation]) -> Equations:
    """Return `equations` without those that only prepend the constant 1."""
    return tuple(equation for equation in equations if equation.tensor.role is not Role.AUGMENTED)


def group_equations_by_layer(equations: Equations) -> dict[Size, Equations]:
    """An augmented vector belongs to the layer that first reads it, whose equation is the next."""
    groups: dict[Size, Equations] = {}
    for equation, following in zip(equations, (*equations[1:], *equations[-1:]), strict=True):
        owner = following if equation.tensor.role is Role.AUGMENTED else equation
        number = owner.tensor.layer or 0
        groups[number] = (*groups.get(number, ()), equation)
    return groups


def _get_node_signature(node: Node) -> tuple[object, ...]:
    # A layer with a name may be tied to, or read by other layers or the loss.
    if node.layer.name or node.layer.tied_to or not reads_previous_layer(node):
        return (node.number,)
    if get_layer_kind(node) in ("dense", "activation"):
        return node.layer.type, node.activation, [tensor.shape for tensor in node.parameters]
    return node.layer.without_values(), node.input.shape, node.output.shape


def group_repeated_nodes(nodes: Sequence[Node]) -> list[list[Node]]:
    """Group three or more consecutive layers of one type, activation and shape."""
    groups: list[list[Node]] = []
    skip_sources = set(map(get_skip_source, nodes))

    def get_signature(node: Node) -> tuple[object, ...]:
        return (node.number,) if node.output in skip_sources else _get_node_signature(node)

    for _, members in groupby(nodes, get_signature):
        run = list(members)
        groups += [run] if len(run) > 2 else [[node] for node in run]
    return groups
