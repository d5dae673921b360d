"""SimBa (Lee et al. 2024): residual blocks that start from a normalised input."""

from torch import Tensor, nn

from border_hydra.config.parts import NetworkConfig
from border_hydra.networks.layers import BatchRenorm, Dropout
from border_hydra.networks.mlp import ACTIVATIONS, Mlp

WIDENING = 4


class Simba(Mlp):
    """Has a block x + narrow(activation(widen(norm(x)))) for each of `units`, then a norm and a head."""

    def __init__(self, in_dim: int, out_dim: int, config: NetworkConfig) -> None:
        nn.Module.__init__(self)
        self.config, width = config, config.units[0]
        self.dropout = None if config.dropout is None else Dropout(config.dropout)

        def norm() -> nn.Module:
            return BatchRenorm([width], config.renorm_warmup) if config.batch_renorm else nn.LayerNorm(width)

        self.mlp = nn.ModuleDict({"embed": _linear(in_dim, width, hidden=False)})
        for i in range(len(config.units)):
            self.mlp[f"norm{i}"] = norm()
            self.mlp[f"widen{i}"] = _linear(width, WIDENING * width, hidden=True)
            self.mlp[f"narrow{i}"] = _linear(WIDENING * width, width, hidden=True)
        self.mlp["norm"] = norm()
        self.mlp[f"ln{len(config.units)}"] = _linear(width, out_dim, hidden=False)

    def forward(self, x: Tensor) -> Tensor:
        config, layers = self.config, self.mlp
        x = layers["embed"](x)
        for i in range(len(config.units)):
            wide = layers[f"widen{i}"](layers[f"norm{i}"](x))
            wide = ACTIVATIONS[config.activation](self.dropout(wide) if self.dropout else wide)
            x = x + layers[f"narrow{i}"](wide)
        return ACTIVATIONS[config.activation_out](layers[f"ln{len(config.units)}"](layers["norm"](x)))


def _linear(fan_in: int, fan_out: int, hidden: bool) -> nn.Linear:
    layer = nn.Linear(fan_in, fan_out)
    (nn.init.kaiming_normal_ if hidden else nn.init.orthogonal_)(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
