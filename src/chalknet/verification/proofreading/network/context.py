"""All that the formulas of one document share: the network, its trials and the conventions."""

from __future__ import annotations

from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.model import Model
from chalknet.verification.proofreading.network.definitions import Definitions
from chalknet.verification.proofreading.network.notation_data import NotationData
from chalknet.verification.proofreading.network.trials import Trials
from chalknet.verification.proofreading.symbols_file import AuthorSymbols

#: The presets whose sources add the losses, although our notes in them take the mean.
_SUMMING_NOTATIONS = ("bishop", "prince")
#: The presets whose sources write σ for any activation.
_GENERIC_SIGMA_NOTATIONS = ("nielsen", "d2l")


class Context:
    def __init__(self, model: Model, notation: NotationData, symbols: AuthorSymbols) -> None:
        self.model = model
        self.notation = notation
        self.symbols = symbols
        self.layout = notation.layout
        self.definitions = Definitions(model, notation, symbols)
        # The notations of one search share the trials.
        self.trials = model.run_pass(Trials)
        self.has_decay = bool(model.weight_decay)
        self.has_generic_sigma = notation.name in _GENERIC_SIGMA_NOTATIONS
        reductions = ("mean", "sum") if notation.name in _SUMMING_NOTATIONS else ("mean",)
        self.reductions: tuple[str, ...] = (symbols.cost,) if symbols.cost else reductions
        self.absorbs_bias = self.layout.absorbed or notation.bias == notation.weight
        self.biases_by_weight: dict[Tensor, Tensor] = {}
        self.biased_inputs: set[Tensor] = set()
        for node in model.nodes:
            weights, bias = node.find_tensor(Role.WEIGHT), node.find_tensor(Role.BIAS)
            if weights and bias and len(node.input.axes) == 1:
                self.biases_by_weight[weights] = bias
                self.biased_inputs.add(node.input)
