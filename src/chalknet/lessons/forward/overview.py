"""The opening sections: the diagram, the shapes, the legend, and the count of parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sympy import S

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Axis, Size, create_elided_span
from chalknet.ir.equations import Equations, get_free_tensors
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.components.network_diagram import NetworkDiagram, resolve_selection
from chalknet.lessons.document.blocks import Block, Figure, Prose
from chalknet.lessons.document.wording import ProseLike, join_prose
from chalknet.lessons.forward.architecture_overview import (
    build_architecture_figure,
    describe_layer,
    describe_tensor,
    is_plain_array,
    typeset_dimensions,
)
from chalknet.lessons.forward.graph_diagram import build_graph_figure
from chalknet.lessons.lesson import Lesson, group_repeated_nodes
from chalknet.model.node import Node, count_elements
from chalknet.model.shapes import get_data_kind
from chalknet.model.structure import get_layer_kind
from chalknet.model.summary import Summary, count_parameter_groups
from chalknet.typesetting.layout.boxes import (
    DOT,
    EMPTY_BOX,
    EQUALS,
    MINUS,
    PLUS,
    VERTICAL_ELLIPSIS,
    Box,
    Numeral,
    build_row,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters
from chalknet.typesetting.writers.scalar_writer import PRODUCT_BINDING

#: A symbol and its meaning.
LegendRow = tuple[Box, ProseLike]


def build_network_figure(lesson: Lesson) -> Figure:
    """Return a diagram of units if every layer can be drawn so, and else one of arrays."""
    options = lesson.options
    if not lesson.has_unit_diagram:
        if options.highlight or options.diagram == "values" or options.bias_units:
            raise ChalknetError(
                "this network's diagram shows arrays, not single units, so highlight, bias units "
                "and values don't apply to it. Leave them out."
            )
        is_chain = lesson.topology.is_chain
        return build_architecture_figure(lesson) if is_chain else build_graph_figure(lesson)
    selection = tuple(lesson.options.highlight)
    if selection:
        resolve_selection(lesson, selection, "highlight")
    elif lesson.focus_node:
        selection = lesson.focus_node.number, 1
    format_number = None
    if lesson.options.diagram == "values":
        # Imported on demand, since it loads the runtime.
        from chalknet.lessons.forward.worked_example import create_diagram_formatter

        format_number = create_diagram_formatter(lesson)
    return NetworkDiagram(lesson, format_number, selection).build_figure()


def _describe_interface(lesson: Lesson, tensors: Sequence[Tensor], noun: str) -> Prose:
    """Return '3 inputs', or the form of an array, or the symbol and the form of each of several."""
    wording = lesson.wording
    if len(tensors) > 1:
        return lesson.format_list(
            wording("network.array", x=lesson.typeset_tensor(t), form=describe_tensor(lesson, t))
            for t in tensors
        )
    if lesson.has_only_unitwise_layers:
        return wording(f"count.{noun}", count=lesson.format_size(count_elements(tensors[0])))
    return describe_tensor(lesson, tensors[0])


def build_network_section(lesson: Lesson) -> Iterator[Block]:
    model, wording = lesson.model, lesson.wording
    inputs = _describe_interface(lesson, model.input_tensors, "inputs")
    outputs = _describe_interface(lesson, model.output_tensors, "outputs")
    layers = wording("count.layers", count=len(model.layers))
    yield lesson.join_sentences(
        (model.description,) if model.description else (),
        wording("network.text", inputs=inputs, layers=layers, outputs=outputs),
        wording("network.input_is_1") if lesson.notation.first_after == 2 else (),
        wording("network.elided") if _elides_units(lesson) else (),
    )
    yield build_network_figure(lesson)
    yield from _build_layer_table(lesson)


def _elides_units(lesson: Lesson) -> bool:
    if lesson.options.full or not lesson.has_unit_diagram:
        return False
    span = create_elided_span(lesson.page.max_shown_units)
    tensors = (lesson.model.input, *(node.output for node in lesson.model.nodes))
    return any(None in span(tensor.axes[0]) for tensor in tensors)


def format_tensor_shape(lesson: Lesson, tensor: Tensor | None) -> Box | str:
    if tensor is None:
        return "–"
    axes = tuple(tensor.axes[index] for index in lesson.notation.layout.get_axis_order(tensor))
    is_row = len(axes) == 1 and lesson.notation.vectors == "rows"
    return lesson.create_writer().typeset_shape(axes, is_row)


def _get_parameters_by_role(equations: Equations) -> dict[Role, Tensor]:
    return {t.root.role: t for t in get_free_tensors(equations) if t.is_parameter}


def _describe_activation(lesson: Lesson, node: Node) -> ProseLike:
    if node.activation.name == "identity":
        return lesson.wording("network.none")
    return lesson.typeset_function(node.activation)


def _build_layer_table(lesson: Lesson) -> Iterator[Block]:
    """Yield a table with a row for each group of layers, and the columns that the layers need."""
    wording = lesson.wording
    groups = group_repeated_nodes(lesson.model.nodes)
    nodes = [group[0] for group in groups]
    columns: list[tuple[ProseLike, str, Sequence[ProseLike]]] = []

    def add_column(key: str, cells: Sequence[ProseLike], alignment: str = "c") -> None:
        columns.append((wording(f"network.{key}"), alignment, cells))

    add_column("layers", [_format_layer_range(lesson, group) for group in groups])
    is_wide = lesson.width_em >= 30
    if is_wide and any(node.layer.name for node in nodes) and not lesson.topology.is_chain:
        add_column("name", [node.layer.name for node in nodes], "l")
    if not lesson.topology.is_dense_chain:
        add_column("type", [describe_layer(lesson, node) for node in nodes], "l")
    if is_wide and not lesson.topology.is_chain:
        add_column("reads", [_list_inputs(lesson, group) for group in groups])
    if not lesson.has_only_unitwise_layers:
        add_column("output", [typeset_dimensions(lesson, node.output.shape) for node in nodes])
    elif is_wide:  # In a narrow column, the shapes must tell the number of units.
        add_column("units", [lesson.format_size(count_elements(node.output)) for node in nodes])
    if lesson.topology.is_dense_chain:
        add_column("activation", [_describe_activation(lesson, node) for node in nodes])
    has_room = is_wide or lesson.topology.is_chain
    if lesson.has_only_unitwise_layers and lesson.dense_nodes and has_room:
        general_layer = lesson.build_general_dense_forms(lesson.notation.first_after).single
        general_parameters = _get_parameters_by_role(general_layer)
        parameters = [
            _get_parameters_by_role(lesson.select_node_equations(node, lesson.forms.single))
            for node in nodes
        ]
        for role in filter(general_parameters.__contains__, (Role.WEIGHT, Role.BIAS)):
            shapes = [format_tensor_shape(lesson, by_role.get(role)) for by_role in parameters]
            columns.append((lesson.typeset_tensor(general_parameters[role]), "c", shapes))
    counts = [_format_parameter_count(lesson, group) for group in groups]
    add_column("parameters", counts, "c" if lesson.has_only_unitwise_layers else "r")
    header, alignments, cells = zip(*columns, strict=True)
    yield from lesson.build_tables(header, zip(*cells, strict=True), "".join(alignments))


def _list_inputs(lesson: Lesson, group: Sequence[Node]) -> Prose:
    if len(group) > 1:
        return lesson.wording("network.previous")
    return join_prose(", ", ((lesson.typeset_tensor(tensor),) for tensor in group[0].inputs))


def _format_layer_range(lesson: Lesson, group: Sequence[Node]) -> str:
    first, last = map(lesson.get_layer_number, (group[0], group[-1]))
    return f"{first}–{last}" if len(group) > 1 else str(first)


def _format_parameter_count(lesson: Lesson, group: Sequence[Node]) -> ProseLike:
    if group[0].layer.tied_to:
        original = lesson.topology.get_original(group[0])
        return lesson.wording("network.shared", layer=lesson.get_layer_number(original))
    count = lesson.format_size(sum(map(count_elements, group[0].parameters)))
    return lesson.wording("network.each", count=count) if len(group) > 1 else count


def build_legend_section(lesson: Lesson) -> Iterator[Block]:
    """The letters that only one layer type uses are explained in that type's own sections."""
    model = lesson.model
    inputs = _build_name_rows(lesson, model.input_tensors[0], model.input_names)
    outputs = _build_output_rows(lesson)
    rows = [
        *_build_array_rows(lesson),
        *_build_dense_rows(lesson),
        *_build_typed_dense_rows(lesson),
        *_build_function_rows(lesson),
    ]
    key = "legend.typed" if lesson.is_single_typed_layer else "legend.throughout"
    yield lesson.build_paragraph("legend.text" if lesson.has_only_unitwise_layers else key)
    # A long list of names gets a table of its own, in several strips.
    tables = [inputs, rows, outputs]
    if len(inputs) < 8:
        rows[:0] = tables.pop(0)
    if len(outputs) < 8:
        rows += tables.pop()
    for table in filter(None, tables):
        yield from lesson.build_tables([], table, "cl", fold=table in (inputs, outputs))


def _get_axis_key(tensor: Tensor, axis: Axis) -> str:
    positions = [other for other in tensor.axes if other.kind == "position"]
    if len(positions) > 1 and axis in positions:
        return "row" if axis == positions[0] else "column"
    return axis.kind


def _describe_entry(lesson: Lesson, key: str, tensor: Tensor, layer: int = 0) -> LegendRow:
    entry = tensor.get_generic_entry()
    writer = lesson.create_writer()
    writer.assign_index_letters([entry])
    if is_plain_array(lesson, tensor) and key in ("input", "layer_output"):
        return writer.typeset_expression(entry), lesson.wording(f"legend.{key}_entry", layer=layer)
    subscripts = [
        lesson.wording(
            f"places.{_get_axis_key(tensor, tensor.axes[index])}",
            index=writer.typeset_expression(entry.subscripts[index]),
        )
        for index in writer.get_subscript_axes(tensor)
    ]
    listed = lesson.format_list(subscripts or [lesson.wording("places.only")])
    meaning = lesson.wording(f"legend.{key}", layer=layer, places=listed)
    return writer.typeset_expression(entry), meaning


def _build_array_rows(lesson: Lesson) -> Iterator[LegendRow]:
    """Yield the rows for the layers that are not unitwise, and for the input of such a network."""
    model = lesson.model
    if len(model.input_tensors) > 1:
        for tensor in model.input_tensors:
            form = describe_tensor(lesson, tensor)
            meaning = lesson.wording("legend.named_input", name=tensor.symbol, form=form)
            yield lesson.typeset_tensor(tensor), meaning
    elif not model.input_names and not lesson.has_only_unitwise_layers:
        yield _describe_entry(lesson, "id" if model.vocabulary_size else "input", model.input)
    if lesson.has_only_unitwise_layers:
        return
    for equation in model.input_scaling_equations:
        yield _describe_entry(lesson, "scaled", equation.tensor)
    nodes = [node for node in model.nodes if not lesson.is_unitwise_layer(node.number)]
    data_kinds = set()
    for node in nodes if len(model.nodes) > 1 else ():
        if (data_kind := get_data_kind(node.output)) not in data_kinds:
            data_kinds.add(data_kind)
            layer = lesson.get_layer_number(node)
            yield _describe_entry(lesson, "layer_output", node.output, layer)
    stepwise_dense = next((node for node in nodes if get_layer_kind(node) == "dense"), None)
    if stepwise_dense and not lesson.dense_nodes:
        layer = lesson.get_layer_number(stepwise_dense)
        for tensor in (*stepwise_dense.parameters, stepwise_dense.equations[0].tensor):
            meaning = lesson.wording(f"legend.dense_{tensor.role}", layer=layer)
            yield lesson.typeset_tensor(tensor), meaning


def _build_dense_rows(lesson: Lesson) -> Iterator[LegendRow]:
    """Yield the rows for the general dense layer, and for the input of a unitwise network."""
    model, wording = lesson.model, lesson.wording
    if not lesson.dense_nodes:
        return
    z, a = lesson.build_general_dense_forms(lesson.notation.first_weight).single[-2:]
    writer = lesson.create_writer()
    writer.assign_index_letters((*z, *a))
    typeset = writer.typeset_expression
    entries = {entry.tensor.root.role: entry for entry in find_nodes(z.value, Entry)}
    weight = entries[Role.WEIGHT]
    i, j = weight.subscripts
    layer = lesson.general_layer_number
    slots = {
        "i": typeset(i),
        "j": typeset(j),
        "layer": typeset(layer),
        "before": typeset(layer - 1),
    }
    if lesson.has_only_unitwise_layers and len(model.input_tensors) == 1 and not model.input_names:
        yield typeset(model.input[j]), wording("legend.x", **slots)
    for scaling in model.input_scaling_equations if lesson.has_only_unitwise_layers else ():
        offset, scale = (typeset(constant[j]) for constant in list(model.constants)[:2])
        yield typeset(scaling.tensor[j]), wording("legend.u", offset=offset, scale=scale, **slots)
    if weight.tensor.front:
        entries[Role.BIAS] = weight.tensor[i, 0]
    entries |= {Role.PRE_ACTIVATION: z.target, Role.ACTIVATION: a.target}
    for role in (Role.WEIGHT, Role.BIAS, Role.PRE_ACTIVATION, Role.ACTIVATION):
        if role in entries:
            meaning = wording(f"legend.{role}", **slots)
            if role is Role.WEIGHT and not lesson.topology.has_sequential_dense_layers:
                meaning = wording("legend.w_graph", **slots)
            if role is Role.WEIGHT and not lesson.has_only_unitwise_layers:
                meaning = wording("legend.in_dense", meaning=meaning)
            yield typeset(entries[role]), meaning


def _build_typed_dense_rows(lesson: Lesson) -> Iterator[LegendRow]:
    """Yield the rows for the symbols that dense layers have because they were typed."""
    for node in lesson.dense_nodes:
        for tensor in (*node.parameters, *(equation.tensor for equation in node.equations)):
            if tensor.symbol and tensor.layer == node.number:
                meaning = lesson.wording(
                    f"legend.typed_{tensor.role}", layer=lesson.get_layer_number(node)
                )
                yield lesson.typeset_tensor(tensor), meaning


def _build_function_rows(lesson: Lesson) -> Iterator[LegendRow]:
    """Yield the rows for the output scaling and the activations."""
    model = lesson.model
    for scaling in model.output_scaling_equations:
        constants = list(model.constants)[-2:]
        offset, scale = (lesson.typeset_expression(tensor[scaling.indices]) for tensor in constants)
        meaning = lesson.wording("legend.prediction", offset=offset, scale=scale)
        yield lesson.typeset_expression(scaling.target), meaning
    for function in model.functions:
        name = "custom" if function.is_custom else function.text.partition("(")[0]
        name = function.name if function.stops_gradient else name
        yield lesson.typeset_function(function), lesson.wording(f"activation_names.{name}")


def _build_output_rows(lesson: Lesson) -> list[LegendRow]:
    model, wording = lesson.model, lesson.wording
    if len(model.output_tensors) > 1:
        return [
            (
                lesson.typeset_tensor(node.output),
                wording("legend.named_output", name=node.layer.name),
            )
            for node in model.graph.output_nodes
        ]
    if model.outputs:
        return _build_name_rows(lesson, model.output, model.outputs)
    if len(model.classes) == count_elements(model.output):
        scores = [wording("legend.class", name=name) for name in model.classes]
        return _build_name_rows(lesson, model.output, scores)
    if model.classes:
        meaning = wording("legend.two_classes", low=model.classes[0], high=model.classes[1])
        return [(lesson.typeset_expression(model.output[1]), meaning)]
    return [(lesson.typeset_tensor(model.output), wording("legend.output"))]


def _build_name_rows(lesson: Lesson, tensor: Tensor, names: Sequence[ProseLike]) -> list[LegendRow]:
    if not names:
        return []
    span = create_elided_span(len(names) if lesson.options.full else 80)
    return [
        (VERTICAL_ELLIPSIS, "")
        if index is None
        else (lesson.typeset_expression(tensor[index]), names[index - 1])
        for index in span(tensor.axes[0])
    ]


def _typeset_size_product(lesson: Lesson, shape: Sequence[Size]) -> Box:
    """A size that is a sum, such as a concatenation's d + 4, needs parentheses as a factor."""
    writer = lesson.create_writer()
    factors = (writer.typeset_fragment(S(size)) for size in shape or (1,))
    return join_boxes(DOT, (factor.parenthesize_below(PRODUCT_BINDING) for factor in factors))


def _typeset_parameter_products(lesson: Lesson, group: Sequence[Node]) -> Box:
    """Return the parameter count of a group of equal layers, as a sum of products of sizes."""
    terms: list[Box] = []
    for shapes, repetitions in count_parameter_groups(group[0]).items():
        products = [_typeset_size_product(lesson, shape) for shape in shapes]
        if repetitions == 1:
            terms += products
        else:
            factor = products[0]
            if len(products) > 1:
                factor = enclose_in_sized_delimiters(join_boxes(PLUS, products))
            terms.append(build_row(Numeral(str(repetitions)), DOT, factor))
    total: Box = join_boxes(PLUS, terms)
    counted_nodes = [node for node in lesson.parameterized_nodes if not node.layer.tied_to]
    if len(terms) > 1 and len(counted_nodes) > 1:
        total = enclose_in_sized_delimiters(total)
    return build_row(Numeral(str(len(group))), DOT, total) if len(group) > 1 else build_row(total)


def build_parameters_section(lesson: Lesson) -> Iterator[Block]:
    model, nodes = lesson.model, lesson.parameterized_nodes
    if not nodes:
        return
    if len(lesson.dense_nodes) < len(nodes):
        key = "parameters.typed" if lesson.is_single_typed_layer else "parameters.shared"
        yield lesson.build_paragraph(key)
    else:
        has_bias = any(node.find_tensor(Role.BIAS) for node in nodes)
        yield lesson.build_paragraph("parameters.text" if has_bias else "parameters.no_bias")
    if copies := [node for node in nodes if node.layer.tied_to]:
        layers = lesson.describe_layers(copies)
        yield lesson.build_paragraph("parameters.tied_layers", layers=layers, count=len(copies))
    groups = [group for group in group_repeated_nodes(nodes) if group[0] not in copies]
    products = [_typeset_parameter_products(lesson, group) for group in groups]
    subtotals = [
        lesson.typeset_expression(len(group) * sum(map(count_elements, group[0].parameters)))
        for group in groups
    ]
    total = Summary(model).parameters
    listed = (count_elements(p) for group in groups for node in group for p in node.parameters)
    if repeated_count := sum(listed) - total:
        yield lesson.build_paragraph("parameters.tied", count=lesson.format_size(repeated_count))
        for terms in (products, subtotals):
            terms[-1] = build_row(terms[-1], MINUS, lesson.typeset_expression(repeated_count))
    sides: list[Box] = []
    if [tensor.shape for tensor in model.parameters] != [(total,)]:  # Avoids 3 = 3.
        sides.append(join_boxes(PLUS, products))
    if len(subtotals) > 1 and isinstance(total, int):
        sides.append(join_boxes(PLUS, subtotals))
    sides.append(lesson.typeset_expression(total))
    yield from lesson.display_aligned([Statement(EMPTY_BOX, join_boxes(EQUALS, sides))])
