"""The registry of agents, the fields' marks, and the checks on optimizers and exclusive environments."""

import dataclasses
import sys
from pathlib import Path

import pytest

from border_hydra.commands.main import main
from border_hydra.config.agents import REGISTRY, DqnConfig, Registration
from border_hydra.config.compose.composer import apply_overrides, compose
from border_hydra.config.compose.folders import group_options
from border_hydra.config.paths import pin_paths
from border_hydra.config.resolve import resolve
from border_hydra.config.resuming import apply_resume_overrides, check_changes
from border_hydra.errors import InputError
from border_hydra.jobs.train import Job
from border_hydra.runs.folder import RunFolder
from tests.release.test_folders import FIXTURES
from tests.sweeps.helpers import TINY, summary

SGD = ["optimizer._target_=torch.optim.SGD", "optimizer.kwargs.momentum=0.9"]


def test_the_registry_the_classes_and_the_files_agree():
    from border_hydra.config.trust import locate

    assert sorted([*REGISTRY, "droq", "redq", "rlpd", "simba"]) == group_options()["agent"]
    for entry in REGISTRY.values():
        assert locate(entry.agent, "agent").config_class is entry.config


def test_a_seventh_agent_needs_one_registration_and_is_not_borders(tmp_path, monkeypatch):
    from border_hydra.agents.dqn import Dqn
    from border_hydra.interop.border_folder import read_border_folder

    @dataclasses.dataclass(frozen=True)
    class SeventhConfig(DqnConfig):
        kind = "seventh"
        luck: int = 0

    built = []

    class Seventh(Dqn):
        config_class = SeventhConfig

        def __init__(self, config, spaces):
            super().__init__(config, spaces)
            built.append(config.luck)

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(globals(), "Seventh", Seventh)
    monkeypatch.setitem(REGISTRY, "seventh", Registration(SeventhConfig, f"{__name__}.Seventh"))
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/seventh.yaml").write_text("kind: seventh\nluck: 7\n")
    assert (
        main([*TINY, "agent=seventh", f"--config-dir={tmp_path}", f"hydra.run.dir={tmp_path / 'run'}"]) == 0
    )
    assert set(built) == {7} and summary(tmp_path / "run")["opt_steps"] == 20
    assert main(["eval", str(tmp_path / "run")]) == 0  # with no --trust

    (tmp_path / "agent.yaml").write_text("batch_size: 1")
    with pytest.raises(InputError, match="not one of Border's agents"):
        read_border_folder(tmp_path, "seventh")


def test_vars_fill_other_keys_and_take_no_part_in_packing():
    raws = [compose([f"vars.rate={rate}", "optimizer.lr=${vars.rate}"]) for rate in (0.1, 0.2)]
    assert [resolve(raw).agent.model_config.opt_config.lr for raw in raws] == [0.1, 0.2]
    assert Job(raws[0], Path()).pack_key == Job(raws[1], Path()).pack_key
    with pytest.raises(InputError, match="vars is a section"):
        resolve(compose([]) | {"vars": 3})


def test_a_config_from_before_a_key_existed_resumes_with_that_key_at_its_default():
    old = RunFolder(FIXTURES / "format-1-early/dqn").read_config()
    new = apply_overrides(old, ["optimizer=adamw", "env.exclusive=false", "vars={}", "lightning={}"])
    assert new["optimizer"]["warmup_opts"] == 0 and "warmup_opts" not in old["optimizer"]
    check_changes(old, new)
    changed = apply_resume_overrides(
        old, ["lightning.max_time=00:01:00:00", "callbacks.a._target_=b.C", "threads=2"]
    )
    assert changed["lightning"] == {"max_time": "00:01:00:00"}
    for override in (
        "optimizer.warmup_opts=5",
        "env.exclusive=true",
        "agent.model_config.opt_config.eps=1e-8",
    ):
        with pytest.raises(InputError, match=f"{override.partition('=')[0]} cannot change"):
            apply_resume_overrides(old, [override])


def test_objects_from_python_are_never_paths(tmp_path):
    (tmp_path / "in-memory/data").mkdir(parents=True)
    raw = {"dataset": {"source": "in-memory/data"}}
    assert pin_paths(raw, tmp_path) == raw


def optimizers(raw):
    agent = resolve(raw).agent
    return [(p.opt_config._target_, p.opt_config.kwargs) for p in (agent.actor_config, agent.critic_config)]


@pytest.mark.parametrize("preset", ["agent=sac", "experiment=sac_pendulum"])
def test_a_torch_optimizer_replaces_any_presets_in_a_new_run_and_a_rerun(preset):
    saved = compose([preset, "optimizer=adamw", "optimizer.weight_decay=0.5"])
    assert apply_overrides(saved, ["optimizer._target_=null"]) == saved
    for raw in (compose([preset, *SGD]), apply_overrides(saved, SGD)):
        assert optimizers(raw) == [("torch.optim.SGD", {"momentum": 0.9})] * 2
        for back in ("optimizer=adam", "optimizer.kind=adamw"):
            assert optimizers(apply_overrides(raw, [back])) == [(None, {})] * 2


def test_a_parts_patch_drops_the_class_and_arguments_that_it_would_inherit():
    patches = ["actor.opt_config.kind=adamw", "critic.opt_config._target_=torch.optim.RMSprop"]
    assert optimizers(compose(["agent=sac", *SGD, *patches])) == [(None, {}), ("torch.optim.RMSprop", {})]
    assert optimizers(compose(["agent=sac", patches[1]])) == [(None, {}), ("torch.optim.RMSprop", {})]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "wrong", "fix"),
    [
        (SGD, "optimizer.weight_decay=0.01", "optimizer.kwargs.weight_decay=0.01"),
        (SGD, "optimizer.beta1=0.8", "optimizer.kwargs.betas=[0.8,0.999]"),
        (SGD, "critic.opt_config.eps=0.1", "critic.opt_config.kwargs.eps=0.1"),
        (SGD, "optimizer.kwargs.lr=0.1", "optimizer.lr=0.1"),
        (SGD[1:], "optimizer._target_=null", "optimizer._target_=torch.optim.SGD"),
        (SGD[1:], "optimizer._target_=null", "optimizer.kwargs=null"),
        (["env.exclusive=true"], "n_seeds=2", "n_seeds=1"),
        (["env.exclusive=true"], "env.n_envs=2", "env.n_envs=1"),
        (["env.exclusive=true"], "env.vector=subprocess", "env.vector=sync"),
        (["env.exclusive=true"], "evaluation.video=true", "evaluation.video=false"),
    ],
)
def test_what_cannot_go_together_is_refused_with_a_fix_that_works(given, wrong, fix):
    with pytest.raises(InputError) as refusal:
        resolve(compose(["agent=sac", *given, wrong]))
    assert wrong.partition("=")[0] in str(refusal.value) and fix in str(refusal.value)
    resolve(compose(["agent=sac", *given, fix]))


def test_a_users_file_may_name_the_class_but_not_adamws_fields_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "experiment").mkdir()
    text = "optimizer:\n  _target_: torch.optim.SGD\n"
    (tmp_path / "experiment/sgd.yaml").write_text(text)
    (tmp_path / "experiment/decayed.yaml").write_text(text + "  weight_decay: 0.01\n")
    assert optimizers(compose(["agent=sac", "experiment=sgd"], [tmp_path])) == [("torch.optim.SGD", {})] * 2
    with pytest.raises(InputError, match=r"optimizer\.weight_decay=0\.01 is a field of AdamW"):
        resolve(compose(["experiment=decayed"], [tmp_path]))
