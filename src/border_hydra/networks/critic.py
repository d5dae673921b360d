"""Border's MultiCritic: n Q-networks and their targets."""

import copy
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from border_hydra.config.parts import ActorValue, MultiCriticConfig, NetworkConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.action_units import ActionUnits
from border_hydra.networks.atoms import Atoms
from border_hydra.networks.build import build_network, check_size, dense_network, frozen_copy, zero_batch
from border_hydra.networks.cnn import Encoder
from border_hydra.networks.custom import check_forward, instantiate, takes_two_inputs
from border_hydra.networks.dynamics import Dynamics
from border_hydra.networks.files import load_tensors, named_weights, save_tensors
from border_hydra.networks.mlp import Mlp, StackedMlp
from border_hydra.networks.simba import Simba
from border_hydra.networks.training_layer import TrainingLayer
from border_hydra.networks.xqc import XqcMlp

_KEY = "critic.q_config"  # for error messages


class MlpCritics(StackedMlp):
    """Built-in Q-networks, evaluated in one batched product."""

    def outputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return self(torch.cat([obs, action], dim=-1))


class EncodingCritics(MlpCritics):
    """Built-in Q-networks behind an image encoder of their own, which no actor shares."""

    def __init__(self, encoder: Encoder, nets: Sequence[Mlp]) -> None:
        super().__init__(nets)
        self.encoder = encoder

    def outputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return super().outputs(self.encoder(obs), action)


class CustomCritics(nn.Module):
    """Q-networks that cannot be stacked, such as a user's own, evaluated one after another."""

    def __init__(self, nets: Sequence[nn.Module]) -> None:
        super().__init__()
        self.nets = nn.ModuleList(nets)
        self.two_inputs = takes_two_inputs(nets[0])

    def forward(self, obs: Tensor) -> Tensor:
        return torch.stack([net(obs) for net in self.nets])

    def inputs(self, obs: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        return (obs, action) if self.two_inputs else (torch.cat([obs, action], dim=-1),)

    def outputs(self, obs: Tensor, action: Tensor) -> Tensor:
        inputs = self.inputs(obs, action)
        return torch.stack([net(*inputs).reshape(len(obs), -1) for net in self.nets])

    def views(self, i: int) -> dict[str, Tensor]:
        return named_weights(self.nets[i])


class RandomSubset(TrainingLayer):
    """In an update, sets all but `size` random rows to infinity, so that a minimum ignores them (REDQ)."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, q: Tensor) -> Tensor:
        if not self.updating:
            return q
        draws = self.draw("uniform", len(q))
        left_out = (draws.unsqueeze(1) > draws).sum(dim=1) >= self.size  # by the rank of its draw
        return q.masked_fill(left_out.view(-1, *[1] * (q.ndim - 1)), torch.inf)


def _soft_updated(net: nn.Module) -> list[Tensor]:
    """Return the tensors that a soft update moves: the weights and the running statistics."""
    layers = (layer for layer in net.modules() if isinstance(layer, TrainingLayer))
    buffers = (buffer for layer in layers for buffer in layer.buffers(recurse=False))
    return [*net.parameters(), *filter(torch.is_floating_point, buffers)]


class MultiCritic(nn.Module):
    """`online` holds n independently initialised Q-networks, and `target` starts as their exact copy."""

    tau: Tensor
    output_scale: Tensor | None

    def __init__(
        self,
        config: MultiCriticConfig,
        spaces: Spaces,
        per_action: bool = False,
        quantiles: int = 1,
        targets: bool = True,
        output_scale: float | None = None,
        categorical: bool = False,
    ) -> None:
        """With `per_action`, `online(obs)` and `target(obs)` give every discrete action's value.

        Those have the shape (n_nets, B, actions). With several `quantiles`, a critic's value is their mean.
        `output_scale` multiplies `qvals`. `categorical` says that the agent's loss can train the logits of
        `config.n_atoms`.
        """
        super().__init__()
        if config.q_config is None:
            raise InputError("critic.q_config is not set. Give it a network, as critic=multi does.")
        if config.n_atoms and not categorical:
            raise InputError(
                f"critic.n_atoms={config.n_atoms} asks for a categorical critic, which this agent does not "
                "train. SAC with continuous actions, XQC, TD3, TD3+BC and ReBRAC do. Set it to null."
            )
        self.config = config
        self.atoms = Atoms(config.n_atoms, config.value_limit) if config.n_atoms else None
        self.units, self.dynamics = ActionUnits(spaces), None
        if config.dynamics_units:
            if per_action or spaces.pixels or (spaces.images and config.q_config.kind == "cnn"):
                raise InputError(
                    "critic.dynamics_units needs continuous actions, and images only behind an encoder that "
                    "the actor shares. Set it to []."
                )
            self.dynamics = Dynamics(spaces.obs_shape[0], spaces.action_dim, config.dynamics_units)
            spaces = spaces.with_features(spaces.obs_shape[0] + config.dynamics_units[-1])
        if per_action:
            self.online = _build_discrete_critics(config.q_config, config.n_nets, spaces)
        else:
            self.online = _build_continuous_critics(
                config.q_config, config.n_nets, spaces, config.n_atoms or quantiles
            )
        self.has_targets = targets
        if targets:
            self.target = frozen_copy(self.online)
        self.subset = None if config.n_min is None else RandomSubset(config.n_min)
        self.register_buffer("tau", torch.tensor(float(config.tau)), persistent=False)
        scale = None if output_scale is None else torch.tensor(float(output_scale))
        self.register_buffer("output_scale", scale, persistent=False)

    def qvals(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return every critic's values, (n_nets, B)."""
        q = self.values(self.quantiles(obs, action))
        return q if self.output_scale is None else q * self.output_scale

    def qvals_min(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return the minimum of the critics' values, (B,)."""
        return self.qvals(obs, action).min(dim=0).values

    def qvals_tgt(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return every target network's values, (n_nets, B)."""
        return self.values(self.quantiles_tgt(obs, action))

    def qvals_min_tgt(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return the minimum of the target networks' values, or of a random `n_min` of them, (B,)."""
        return self.min_of_subset(self.qvals_tgt(obs, action))

    def min_of_subset(self, q: Tensor) -> Tensor:
        """Return the minimum over the first axis. With `n_min`, only that many random rows count."""
        return (self.subset(q) if self.subset else q).amin(dim=0)

    def actor_value(self, obs: Tensor, action: Tensor, by: ActorValue) -> Tensor:
        """Return the value that an actor maximises, (B,): the critics' minimum, mean or first."""
        if by == "min":
            return self.qvals_min(obs, action)
        return reduce_critics(self.qvals(obs, action), by)

    def quantiles(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return every critic's outputs, (n_nets, B, quantiles). Those of a categorical critic are logits."""
        return self.online.outputs(*self._inputs(obs, action))

    def quantiles_tgt(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.target.outputs(*self._inputs(obs, action))

    def _inputs(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        action = self.units.to_network(action)
        if self.dynamics:
            obs = torch.cat([obs, self.dynamics.features(obs, action)], dim=-1)
        return obs, action

    def values(self, outputs: Tensor) -> Tensor:
        """Reduce the critics' outputs to their values, (n_nets, B)."""
        if self.atoms:
            return self.atoms.mean(outputs)
        return outputs.squeeze(-1) if outputs.shape[-1] == 1 else outputs.mean(dim=-1)

    @torch.no_grad()
    def soft_update(self) -> None:
        """Set target ← τ·online + (1 − τ)·target. In a run the engine does this, from `targets()`."""
        if self.has_targets:
            for target, online in zip(_soft_updated(self.target), _soft_updated(self.online), strict=True):
                target.lerp_(online, self.tau)

    def copy(self) -> "MultiCritic":
        """Return a copy that shares no memory with this one."""
        return copy.deepcopy(self)

    def weight_files(self, prefix: str = "critic") -> dict[str, dict[str, Tensor]]:
        """Return views of the online and the target weights, by file and tensor name."""

        def views(nets: MlpCritics | CustomCritics, stem: str) -> dict[str, Tensor]:
            indices = range(self.config.n_nets)
            own = {f"{stem}{i}.{name}": view for i in indices for name, view in nets.views(i).items()}
            shared = isinstance(nets, EncodingCritics)
            return own | (named_weights(nets.get_submodule("encoder"), f"{stem}.encoder.") if shared else {})

        support = named_weights(self.atoms, "critic.atoms.") if self.atoms else {}
        model = named_weights(self.dynamics, "critic.dynamics.") if self.dynamics else {}
        files = {f"{prefix}.pt": views(self.online, "critic") | support | model}
        if self.has_targets:
            files[f"{prefix}.tgt.pt"] = views(self.target, "critic_tgt")
        return files

    def save(self, prefix: str | Path) -> tuple[Path, ...]:
        """Write PREFIX.pt and any PREFIX.tgt.pt, and return the paths."""
        files = self.weight_files(str(prefix))
        for name, tensors in files.items():
            save_tensors(Path(name), tensors)
        return tuple(map(Path, files))

    def load(self, prefix: str | Path) -> None:
        """Read the files that `save` wrote with this prefix."""
        load_tensors({Path(name): views for name, views in self.weight_files(str(prefix)).items()})


def reduce_critics(q: Tensor, by: ActorValue) -> Tensor:
    """Reduce the critics' values, which are on the first axis, to their minimum, mean or first."""
    return q.amin(dim=0) if by == "min" else q.mean(dim=0) if by == "mean" else q[0]


def _build_discrete_critics(config: NetworkConfig, n_nets: int, spaces: Spaces) -> MlpCritics | CustomCritics:
    nets = [build_network(config, spaces.obs_shape, spaces.action_dim, _KEY) for _ in range(n_nets)]
    mlps = [net for net in nets if isinstance(net, Mlp) and type(net) in (Mlp, Simba, XqcMlp)]
    return MlpCritics(mlps) if mlps else CustomCritics(nets)


def _build_continuous_critics(
    config: NetworkConfig, n_nets: int, spaces: Spaces, out_dim: int
) -> MlpCritics | CustomCritics:
    width = spaces.obs_shape[0] + spaces.action_dim
    check_size(config.out_dim, out_dim, f"{_KEY}.out_dim")
    if not spaces.pixels:
        check_size(config.in_dim, width, f"{_KEY}.in_dim")
    pixel_error = InputError(
        f"{_KEY}: a built-in critic takes images only through a SharedEncoder, which needs network=cnn in "
        f"every part. Try that, or set {_KEY}._target_ to a class of your own with forward(obs, action)."
    )

    if config._target_ is None:
        if spaces.privileged and spaces.images and config.kind == "cnn":
            encoder = Encoder(spaces.obs_shape, config)
            width = encoder.out_dim + spaces.action_dim
            return EncodingCritics(encoder, [dense_network(width, out_dim, config) for _ in range(n_nets)])
        if spaces.pixels or (spaces.images and config.kind == "cnn"):
            raise pixel_error
        if config.kind == "atari_cnn":
            raise InputError(f"{_KEY}.kind={config.kind} cannot take an action as input. Try network=mlp.")
        return MlpCritics([dense_network(width, out_dim, config) for _ in range(n_nets)])

    in_dim = (spaces.obs_shape, spaces.action_dim) if spaces.pixels else width
    critics = CustomCritics([instantiate(config, in_dim, out_dim, _KEY) for _ in range(n_nets)])
    if spaces.pixels and not critics.two_inputs:
        raise pixel_error
    inputs = critics.inputs(zero_batch(spaces.obs_shape), zero_batch((spaces.action_dim,)))
    for net in critics.nets:
        check_forward(net, inputs, [(2, 1), (2,)] if out_dim == 1 else [(2, out_dim)], _KEY)
    return critics
