"""The layers. An import here makes one a `type` of network files, and a name of the package."""

from chalknet.model.layers.activation import Activation as Activation
from chalknet.model.layers.attention import Attention as Attention
from chalknet.model.layers.base import Layer
from chalknet.model.layers.convolution import Conv1D as Conv1D
from chalknet.model.layers.convolution import Conv2D as Conv2D
from chalknet.model.layers.dense import Dense as Dense
from chalknet.model.layers.embedding import Embedding as Embedding
from chalknet.model.layers.embedding import Positions as Positions
from chalknet.model.layers.equations import EquationLayer as EquationLayer
from chalknet.model.layers.flatten import Flatten as Flatten
from chalknet.model.layers.flatten import LastStep as LastStep
from chalknet.model.layers.flatten import MeanStep as MeanStep
from chalknet.model.layers.layer_norm import LayerNorm as LayerNorm
from chalknet.model.layers.merges import Add as Add
from chalknet.model.layers.merges import Concat as Concat
from chalknet.model.layers.merges import Multiply as Multiply
from chalknet.model.layers.pooling import AvgPool as AvgPool
from chalknet.model.layers.pooling import MaxPool as MaxPool
from chalknet.model.layers.recurrent import GRU as GRU
from chalknet.model.layers.recurrent import LSTM as LSTM
from chalknet.model.layers.recurrent import RNN as RNN
from chalknet.model.layers.residual import Residual as Residual
from chalknet.model.layers.stop_gradient import StopGradient as StopGradient
from chalknet.model.layers.tied import Tied as Tied
from chalknet.model.layers.transformer import Transformer as Transformer
from chalknet.model.layers.upsample import Upsample as Upsample

LAYERS: dict[str, type[Layer]] = {
    layer.type: layer
    for layer in list(globals().values())
    if isinstance(layer, type) and issubclass(layer, Layer) and layer is not Layer
}
