"""XQC's network (Palenicek et al. 2025): batch norm before each activation, and weights of length 1."""

from itertools import pairwise

from torch import Tensor, nn

from border_hydra.config.parts import NetworkConfig
from border_hydra.networks.layers import BatchRenorm, Dropout, UnitLinear
from border_hydra.networks.mlp import ACTIVATIONS, Mlp

_FOR_EVER = 2**62  # as a warm-up, it keeps batch renormalisation plain batch norm


class XqcMlp(Mlp):
    """Has a batch norm, then linear → batch norm → activation for each of `units`, and a head."""

    def __init__(self, in_dim: int, out_dim: int, config: NetworkConfig) -> None:
        nn.Module.__init__(self)
        self.config, depth = config, len(config.units)
        self.dropout = None if config.dropout is None else Dropout(config.dropout)
        warmup = config.renorm_warmup if config.batch_renorm else _FOR_EVER
        self.mlp = nn.ModuleDict({"norm": BatchRenorm([in_dim], warmup)})
        for i, (fan_in, fan_out) in enumerate(pairwise((in_dim, *config.units, out_dim))):
            self.mlp[f"ln{i}"] = UnitLinear(fan_in, fan_out, bias=i == depth)
            if i < depth:
                self.mlp[f"norm{i}"] = BatchRenorm([fan_out], warmup)

    def forward(self, x: Tensor) -> Tensor:
        config, layers = self.config, self.mlp
        x = layers["norm"](x)
        for i in range(len(config.units)):
            x = layers[f"ln{i}"](x)
            x = ACTIVATIONS[config.activation](layers[f"norm{i}"](self.dropout(x) if self.dropout else x))
        return ACTIVATIONS[config.activation_out](layers[f"ln{len(config.units)}"](x))
