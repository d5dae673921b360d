"""Notes on how a run behaves differently in Border, which both import and export print."""

from border_hydra.config.run import EnvConfig

MLP2_NOTE = (
    "Border exponentiates Mlp2's log std twice and border-hydra once. The std head is copied as it is: "
    "the deterministic policy is the same, but its exploration noise differs."
)


def atari_note(env: EnvConfig) -> str | None:
    """Say how an Atari environment differs from Border's, or return None if it does not."""
    differences = {}
    by_id = 0.0 if (env.id or "").endswith("-v4") else 0.25  # as ale-py registers them
    if env.kwargs.get("repeat_action_probability", by_id):
        differences["sticky actions"] = "++env.kwargs.repeat_action_probability=0.0"
    if env.atari.episodic_life:
        differences["episodic life"] = "++env.atari.episodic_life=false"
    if not differences:
        return None
    return (
        f"This run has {' and '.join(differences)}, which Border's Atari has not, so scores will differ. "
        f"The overrides for Border's settings are: {' '.join(differences.values())}"
    )
