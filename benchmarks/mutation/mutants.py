"""Lists the mutants of a source file, and applies one to the functions that are already loaded."""

import ast
import copy
import gc
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

OPERATOR_PAIRS = [
    (ast.Add, ast.Sub), (ast.Mult, ast.Div), (ast.And, ast.Or), (ast.Eq, ast.NotEq),
    (ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.Is, ast.IsNot), (ast.In, ast.NotIn),
]  # fmt: skip
OPERATOR_SWAPS = dict(OPERATOR_PAIRS) | {second: first for first, second in OPERATOR_PAIRS}
#: Replacements for the mathematical strings of the printers.
STRING_SWAPS = {
    "+": "-", "-": "+", "−": "+", "*": "/", "/": "*", "⊙": "⊘", "⊘": "⊙", "⊤": "", "′": "",
    "·": "+", "=": "≠", ">": "<", "<=": ">=", ".T": "", "0": "1", "1": "2", "MAX": "MIN",
    "max": "min", "SUM": "MAX", "EXP": "LN", "exp": "log", "^": "_", "_": "^",
}  # fmt: skip


class Mutant(NamedTuple):
    path: str
    line: int
    #: The index of the replaced node in `ast.walk`.
    node_index: int
    replacement: ast.expr
    original: ast.expr

    def __str__(self):
        location = f"{self.path.rpartition('chalknet/')[2]}:{self.line}"
        return f"{location}: {ast.unparse(self.original)}  ->  {ast.unparse(self.replacement)}"


def replace_fields(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def iterate_replacements(node):
    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in OPERATOR_SWAPS:
            yield replace_fields(node, op=OPERATOR_SWAPS[type(op)]())
        case ast.Compare(ops=[op]) if type(op) in OPERATOR_SWAPS:
            yield replace_fields(node, ops=[OPERATOR_SWAPS[type(op)]()])
        case ast.UnaryOp(op=ast.USub() | ast.Not(), operand=operand):
            yield operand
        case ast.IfExp(body=body, orelse=orelse):
            yield replace_fields(node, body=orelse, orelse=body)
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield ast.Constant(value + 1)
        case ast.Constant(value=str(value)) if value in STRING_SWAPS:
            yield ast.Constant(STRING_SWAPS[value])
        case ast.Call(func=ast.Name("reversed" | "sorted" | "abs"), args=[argument]):
            yield argument
        case ast.Call(args=[ast.Name() as first, ast.Name() as second]):
            if ast.unparse(node.func) not in ("isinstance", "find_nodes", "map", "filter"):
                yield replace_fields(node, args=[second, first])


def list_mutants(path, covered_lines):
    """Only statements in functions are mutated, since a module's own have already run."""
    nodes = list(ast.walk(ast.parse(Path(path).read_text("utf-8"))))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    inner = {node for f in functions for statement in f.body for node in ast.walk(statement)}
    return [
        Mutant(path, node.lineno, index, replacement, node)
        for index, node in enumerate(nodes)
        if node in inner and getattr(node, "lineno", None) in covered_lines
        for replacement in iterate_replacements(node)
    ]


def iterate_code_objects(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from iterate_code_objects(constant)


def list_loaded_functions():
    return [item for item in gc.get_objects() if type(item) is FunctionType]


def apply_mutant(mutant, functions):
    """Replace the code of those `functions` that the mutant's file defines."""
    tree = ast.parse(Path(mutant.path).read_text("utf-8"))
    target = list(ast.walk(tree))[mutant.node_index]

    class Replacer(ast.NodeTransformer):
        def visit(self, node):
            if node is target:
                return ast.copy_location(mutant.replacement, node)
            return self.generic_visit(node)

    module = compile(ast.fix_missing_locations(Replacer().visit(tree)), mutant.path, "exec")
    codes = {(c.co_qualname, c.co_firstlineno): c for c in iterate_code_objects(module)}
    for function in functions:
        code = function.__code__
        if code.co_filename == mutant.path and "<" not in code.co_qualname:
            function.__code__ = codes[code.co_qualname, code.co_firstlineno]
