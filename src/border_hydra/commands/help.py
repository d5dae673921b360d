"""Makes the text of `border-hydra --help` without starting Hydra."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from border_hydra.config.compose.folders import group_options

COMMANDS = {
    "rerun": ("RUN [-m] [OVERRIDES]", "a new run or sweep from a run, or a config.yaml"),
    "eval": ("RUN", "evaluate a run's weights, or record them"),
    "collect": ("RUN --out DIR --steps N", "write a Minari dataset with a run's policy"),
    "resume": ("RUN_OR_SWEEP [OVERRIDES]", "continue what was stopped, or extend it"),
    "status": ("[FOLDER...]", "how far each run and sweep has got"),
    "report": ("FOLDER...", "compare runs, with confidence intervals"),
    "estimate": ("FOLDER...", "each policy's value, from data alone"),
    "export": ("RUN --format F --out PATH", "write the policy for onnx, numpy or border"),
    "import": ("BORDER_DIR --out RUN", "make a run folder from Border's files"),
}

_TEXT = """\
Train reinforcement-learning agents from composed configs.

Commands (COMMAND --help lists its options):
{commands}

Examples:
  border-hydra experiment=sac_pendulum
  border-hydra agent=sac env.id=Pendulum-v1 optimizer.lr=3e-4 trainer.max_opts=1e5
  border-hydra -m experiment=sac_pendulum optimizer=adam,adamw optimizer.lr=3e-4,1e-3

Groups (GROUP=OPTION):
{groups}
  Installed Hydra plugins add launchers, such as joblib, submitit_local and ray.

Experiments (experiment=NAME):
{experiments}

Options for training:
  -m, --multirun            sweep over every comma-separated value
  -c, --cfg job|hydra|all   show the composed config and stop
      --resolve             with --cfg: resolve interpolations
  -p, --package KEY         with --cfg: show this section alone
  -i, --info [WHAT]         show Hydra's defaults list, search path or plugins
  -cd, --config-dir DIR     add a folder of your own groups, experiments and Python files
      --trust               import the code that a dataset names
  -sc install=SHELL         print tab completion for bash, zsh or fish, to pass to eval
      --version             print the version
  hydra.run.dir=DIR         choose the run's folder (hydra.sweep.dir=DIR for a sweep)

Exit status: 0 done, 1 the run failed, 2 wrong input, 129, 130 or 143 stopped by a signal."""


def help_text(config_dirs: Iterable[Path] = ()) -> str:
    usages = {"[OVERRIDES]": "train; with none, experiment=dqn_cartpole", "-m OVERRIDES": "sweep"}
    usages |= {f"{name} {usage}": purpose for name, (usage, purpose) in COMMANDS.items()}
    groups = group_options(config_dirs)
    experiments = groups.pop("experiment")
    return _TEXT.format(
        commands="\n".join(f"  border-hydra {usage:<34}{purpose}" for usage, purpose in usages.items()),
        groups="\n".join(_listing(f"  {group:<15} ", options) for group, options in groups.items()),
        experiments=_listing("  ", experiments),
    )


def _listing(label: str, options: list[str]) -> str:
    return textwrap.fill(", ".join(options), 96, initial_indent=label, subsequent_indent=" " * len(label))
