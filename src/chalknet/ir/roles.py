"""The role that a tensor has in a textbook's equations."""

from enum import StrEnum


class Role(StrEnum):
    """Selects a tensor's printed letter, its position in a product, and its sentences in the notes.

    A role is assigned explicitly and never inferred from a name. The value is the stem of the
    tensor's id and of its wording keys.
    """

    #: A tensor that a custom layer names. No pass or section treats it specially.
    CUSTOM = "custom"

    INPUT = "x"
    SCALED_INPUT = "u"
    PRE_ACTIVATION = "z"
    ACTIVATION = "a"
    WEIGHT = "w"
    BIAS = "b"
    LAYER_SIZE = "n"
    #: The last layer's output after the output scaling.
    PREDICTION = "prediction"

    TARGET = "y"
    #: Of one example.
    LOSS = "loss"
    #: The mean loss of a batch, plus the weight decay penalty.
    COST = "cost"
    LEARNING_RATE = "rate"
    WEIGHT_DECAY = "decay"

    RECURRENT_WEIGHT = "U"
    RECURRENT_BIAS = "rb"
    GATE = "gate"
    HIDDEN_STATE = "h"
    CELL_STATE = "c"
    #: U h[t − 1] in a GRU's candidate, which the reset gate multiplies.
    RECURRENT_TERM = "recalled"

    EMBEDDING = "E"
    QUERY = "q"
    KEY = "k"
    VALUE = "v"
    SCORE = "score"
    ATTENTION_WEIGHT = "share"
    HEAD_OUTPUT = "head"
    CONCATENATED_HEADS = "joined"
    RESIDUAL_SUM = "sum"

    MEAN = "mean"
    DEVIATION = "deviation"
    #: (x − μ) / σ.
    NORMALIZED = "normal"
    #: The output of a layer norm inside a block.
    NORM_OUTPUT = "normed"
    GAIN = "gamma"
    SHIFT = "beta"

    #: The position of a maximum.
    ARGMAX = "winner"

    #: A subexpression that only generated code names.
    AUXILIARY = "auxiliary"
    #: Likewise, the largest of some exponents. No result depends on it, so it has no gradient.
    PEAK = "peak"

    # A tensor with one of these roles is derived from its `base`.
    OFFSET = "offset"
    SCALE = "scale"
    GRADIENT = "gradient"
    #: The derivative of `front` by `base`.
    JACOBIAN = "jacobian"
    #: The derivative of `base` by the input `front`, or without one along a given direction.
    TANGENT = "tangent"
    #: The sum of the second derivatives of `base` by each input.
    LAPLACIAN = "laplacian"
    UPDATED = "new"
    ERROR_BOUND = "bound"
    SNAPPED = "snapped"
    #: `base` with an entry 0 on its last axis: the bias `front`, or else the constant 1.
    AUGMENTED = "padded"


#: The roles of the tensors that are in no printed equation.
AUXILIARY_ROLES = (Role.AUXILIARY, Role.PEAK)


DERIVATIVE_ROLES = (Role.GRADIENT, Role.JACOBIAN, Role.TANGENT, Role.LAPLACIAN)
