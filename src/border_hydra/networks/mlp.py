"""Border's Mlp, alone or as several evaluated in one batched product."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from border_hydra.config.parts import NetworkConfig
from border_hydra.networks.layers import BatchRenorm, Dropout, UnitLinear
from border_hydra.torch_internals import is_view

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    # In place saves memory traffic, but on a view it would make autograd copy the view's base.
    "relu": lambda x: x.relu() if is_view(x) else x.relu_(),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "elu": F.elu,
    "gelu": F.gelu,
    "silu": F.silu,
}


class Mlp(nn.Module):
    """A multilayer perceptron whose linear layers are named `mlp.ln{i}`, as Border's are.

    A hidden layer is followed by any dropout, any layer norm `mlp.norm{i}`, and the activation.
    With batch renormalisation, `mlp.renorm{i}` comes before each linear layer.
    """

    def __init__(self, in_dim: int, out_dim: int, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.dropout = None if config.dropout is None else Dropout(config.dropout)
        self.mlp = nn.ModuleDict()
        for i, (fan_in, fan_out) in enumerate(pairwise((in_dim, *config.units, out_dim))):
            if config.batch_renorm:
                self.mlp[f"renorm{i}"] = BatchRenorm([fan_in], config.renorm_warmup)
            self.mlp[f"ln{i}"] = nn.Linear(fan_in, fan_out)
            if config.layer_norm and i < len(config.units):
                self.mlp[f"norm{i}"] = nn.LayerNorm(fan_out)

    def forward(self, x: Tensor) -> Tensor:
        config, layers = self.config, self.mlp
        for i in range(len(config.units) + 1):
            x = layers[f"ln{i}"](layers[f"renorm{i}"](x) if config.batch_renorm else x)
            if i < len(config.units):
                x = self.dropout(x) if self.dropout else x
                x = ACTIVATIONS[config.activation](layers[f"norm{i}"](x) if config.layer_norm else x)
        return ACTIVATIONS[config.activation_out](x)


class StackedLayer(nn.Module):
    """Applies n linear layers or n layer norms at once, with their weights on a leading axis."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.linear = isinstance(layers[0], nn.Linear)
        self.unit_axis = -2 if isinstance(layers[0], UnitLinear) else None
        weight = torch.stack([layer.get_parameter("weight").detach() for layer in layers])
        # (n, in, out) rather than (n, out, in), so that the product's gradient comes out contiguous.
        self.weight = nn.Parameter(weight.mT.contiguous() if self.linear else weight.unsqueeze(1))
        self.bias = None
        if layers[0].bias is not None:
            bias = torch.stack([layer.get_parameter("bias").detach() for layer in layers])
            self.bias = nn.Parameter(bias.unsqueeze(1))

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return torch.bmm(x, self.weight)
        if self.linear:
            return torch.baddbmm(self.bias, x, self.weight)
        return torch.addcmul(self.bias, F.layer_norm(x, x.shape[-1:]), self.weight)

    def views(self, i: int) -> dict[str, Tensor]:
        weight = self.weight.detach()[i]
        bias = {} if self.bias is None else {"bias": self.bias.detach()[i, 0]}
        return {"weight": weight.T if self.linear else weight[0]} | bias


class StackedMlp(Mlp):
    """Evaluates n Mlps of one class and shape at once: (B, in_dim) → (n, B, out_dim)."""

    def __init__(self, nets: Sequence[Mlp]) -> None:
        nn.Module.__init__(self)
        self.config, self.dropout, self.n_nets = nets[0].config, nets[0].dropout, len(nets)
        self._single = type(nets[0])
        self.mlp = nn.ModuleDict({name: _stacked([net.mlp[name] for net in nets]) for name in nets[0].mlp})

    def forward(self, x: Tensor) -> Tensor:
        return self._single.forward(self, x.expand(self.n_nets, -1, -1))

    def views(self, i: int) -> dict[str, Tensor]:
        """Return network i's tensors, named and shaped as a single Mlp's."""
        return {
            f"{path}.{name}": view
            for path, layer in self.named_modules()
            if isinstance(layer, StackedLayer | BatchRenorm)
            for name, view in layer.views(i).items()
        }


def _stacked(layers: Sequence[nn.Module]) -> nn.Module:
    if isinstance(first := layers[0], BatchRenorm):
        return BatchRenorm((len(layers), 1, len(first.weight)), first.warmup)
    return StackedLayer(layers)
