"""Small tensors and indices for table tests of the IR and the passes."""

from chalknet.ir.axes import Axis, Index
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Tensor, TensorKind

UNITS, INPUTS, STEPS = Axis("n1", 2), Axis("n0", 3), Axis("steps", 4, "step")
EXAMPLES = Axis("m", 5, "example")
i, k, j, p = Index("i", UNITS), Index("k", UNITS), Index("j", INPUTS), Index("p", INPUTS)
t, u, e = Index("t", STEPS), Index("u", STEPS), Index("e", EXAMPLES)


def create_variable(name, *axes):
    return Tensor.from_name(name, 1, axes)


def create_parameter(name, *axes):
    return Tensor.from_name(name, 1, axes, TensorKind.PARAMETER)


x = Tensor.from_role(Role.INPUT, 0, (INPUTS,))
w = Tensor.from_role(Role.WEIGHT, 1, (UNITS, INPUTS), is_parameter=True)
b = Tensor.from_role(Role.BIAS, 1, (UNITS,), is_parameter=True)
g = create_parameter("g", INPUTS, INPUTS)
z, a = (Tensor.from_role(role, 1, (UNITS,)) for role in (Role.PRE_ACTIVATION, Role.ACTIVATION))
v, s = create_variable("v", INPUTS), create_variable("s")
h, f = create_variable("h", STEPS, UNITS), create_variable("f", STEPS, UNITS)

AFFINE = Equation(z[i], IndexSum(w[i, j] * x[j], j) + b[i])
RECURRENCE = Equation(h[t, i], f[t, i] + b[i] * h[t - 1, i])
