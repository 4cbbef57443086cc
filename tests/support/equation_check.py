"""The part of `Network.check` that tests of many similar networks repeat."""

from chalknet.passes.differentiation.training import is_trainable
from chalknet.typesetting.notations.notation import NOTATION_PRESETS
from chalknet.typesetting.notations.symbol_table import SymbolTable
from chalknet.verification.model_check import verify_model


def check_equations(net, notation_name="ng"):
    """Compare the equations, the listings and the import source, as `net.check()` does.

    The read-back of the notes, the modules, the workbook and the large batches are omitted. They
    take most of the time, so each parametrized test calls `net.check()` for some cases only.
    """
    model, notation = net.model, NOTATION_PRESETS[notation_name]
    backward = bool(model.unsupported_reasons) or is_trainable(model)
    get_identifier = SymbolTable(notation, model).get_identifier
    return verify_model(model, notation.layout, get_identifier, backward, source=net.source)
