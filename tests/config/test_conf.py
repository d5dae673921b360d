"""The files in conf/."""

import gymnasium
import pytest

from border_hydra.config.agents import REGISTRY
from border_hydra.config.compose.composer import compose
from border_hydra.config.compose.folders import CONF_DIR, group_options
from border_hydra.config.resolve import resolve
from border_hydra.config.yaml_file import dump_yaml, read_yaml

OPTIONS = [(group, option) for group, options in group_options().items() for option in options]


@pytest.mark.parametrize(("group", "option"), OPTIONS)
def test_every_config_composes_resolves_and_survives_saving(group, option, tmp_path):
    overrides = [f"{group}={option}"]
    if group in ("actor", "critic"):
        overrides.append("agent=sac")
    if option.startswith(("bc", "flow_bc")):
        overrides.append("dataset.source=demo/data-v0")
    raw = compose(overrides)
    config = resolve(raw)

    if group in ("agent", "experiment"):
        named = max((kind for kind in REGISTRY if option.startswith(kind)), key=len, default="sac")
        assert config.agent.kind == named
    assert config.trainer.max_opts is not None and config.trainer.max_env_steps is None
    (tmp_path / "config.yaml").write_text(dump_yaml(raw))
    assert read_yaml(tmp_path / "config.yaml") == raw


@pytest.mark.parametrize("name", group_options()["experiment"])
def test_a_preset_can_be_swept_over_optimizers_and_rates(name):
    preset = read_yaml(CONF_DIR / "experiment" / f"{name}.yaml")
    assert not {"kind", "beta1", "beta2", "eps", "weight_decay"} & set(preset.get("optimizer", {}))
    assert "opt_config" not in dump_yaml(preset)


def test_every_named_environment_is_registered():
    for module in ("ale_py", "gymnasium_robotics"):
        pytest.importorskip(module)
    ids = {read_yaml(path)["id"] for path in (CONF_DIR / "env").glob("*.yaml")} - {None}
    assert "Pendulum-v1" in ids
    assert ids <= set(gymnasium.registry)
