"""What an actor and a MultiCritic contribute to an agent's phases and targets."""

from border_hydra.agents.base import Group, Target
from border_hydra.networks import GaussianActor, MultiCritic


def actor_group(actor: GaussianActor) -> Group:
    return Group(list(actor.parameters()), actor.config.opt_config)


def critic_group(critic: MultiCritic) -> Group:
    """One optimizer over all the online critics."""
    return Group(list(critic.online.parameters()), critic.config.opt_config)


def critic_target(critic: MultiCritic, every: int = 1) -> Target:
    return Target(list(critic.online.parameters()), list(critic.target.parameters()), critic.tau, every)
