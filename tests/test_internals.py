"""The private parts of PyTorch and Lightning that we lean on, and the shape of our own imports."""

import ast
import graphlib
import re
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from border_hydra import torch_internals
from border_hydra.training.lightning import internals

SOURCE = Path(__file__).parents[1] / "src"
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


def test_pytorchs_private_functions_do_what_we_call_them_for():
    x = torch.tensor([3.0, 4.0])
    assert torch_internals.is_view(x[:1]) and not torch_internals.is_view(x)
    assert torch_internals.norms([x]) == [5] and torch_internals.scaled([x], 2)[0].tolist() == [6, 8]
    assert torch_internals.pytree.tree_leaves({"a": [1, (2,)]}) == [1, 2]

    weight, mean, square = torch.ones(1), torch.zeros(1), torch.zeros(1)
    settings = {"lr": 0.5, "beta1": 0.5, "beta2": 0.75, "weight_decay": 0.5, "eps": 0.0}
    torch_internals.fused_adamw([weight], [x[1:]], [mean], [square], **settings)
    assert (mean, square, weight) == (2, 4, 0.75 - 0.5 * 2 / 2)

    graph = torch_internals.trace_fake(lambda y: y.sin() * x + y.sin())(torch.ones(2))
    assert str(torch_internals.merge_repeats(graph.graph)).count("aten.sin") == 1


def test_lightnings_counters_and_options_are_where_we_look():
    trainer = pl.Trainer(detect_anomaly=True, log_every_n_steps=8, **QUIET)
    module = pl.LightningModule()
    module.automatic_optimization = False
    trainer.strategy.connect(module)
    trainer.training = True
    internals.set_counters(trainer, updates=7, epochs=3)
    internals.set_batch_index(trainer, 5)
    assert (trainer.global_step, trainer.current_epoch, trainer.fit_loop.batch_idx) == (7, 3, 4)
    assert trainer._logger_connector.should_update_logs
    assert internals.detects_anomalies(trainer) and not internals.in_hook(module)
    callbacks = EarlyStopping("x"), EarlyStopping("x", check_on_train_epoch_end=False), ModelCheckpoint()
    assert [bool(internals.unsupported_option(each)) for each in callbacks] == [False, True, False]


def test_lightning_shows_the_optimizers_that_we_swap_in():
    trainer, optimizer = pl.Trainer(**QUIET), torch.optim.SGD([torch.ones(1)])
    with internals.swap_optimizers(trainer, [optimizer]):
        assert trainer.optimizers == [optimizer]
    assert trainer.optimizers == []


def test_lightning_shows_the_metrics_that_we_swap_in():
    trainer = pl.Trainer(**QUIET)
    trainer.callback_metrics.update(a=1, b=2)
    with internals.swap_metrics(trainer, {"a": 5.0, "logged": 4.0, "unpublished": 0.0}, {"logged"}):
        trainer.callback_metrics["c"] = 3
        assert dict(trainer.callback_metrics) == {"a": 5, "b": 2, "c": 3, "logged": 4}
        assert [trainer.callback_metrics.pop(name, None) for name in ("logged", "logged", "b")] == [
            4,
            None,
            2,
        ]
    assert trainer.callback_metrics == {"a": 1, "c": 3}


def test_lightning_reads_no_batch_ahead_and_can_be_left_at_an_epochs_end():
    seen = []

    class Loader:
        def __len__(self):
            return 9

        def __iter__(self):
            for number in range(2):
                seen.append(f"read {number}")
                yield number

    class Module(pl.LightningModule):
        automatic_optimization = False

        def configure_optimizers(self):
            return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))])

        def training_step(self, batch):
            seen.append(f"step {batch}")

        def on_train_epoch_end(self):
            raise internals.LeaveFit

        def on_train_end(self):
            seen.append("end")

    pl.Trainer(max_epochs=-1, **QUIET).fit(Module(), Loader())
    assert seen == ["read 0", "step 0", "read 1", "step 1", "end"]


def test_no_files_import_each_other_in_a_circle():
    """Imports within functions and for type checking count too."""
    files = {
        ".".join(f.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): f
        for f in SOURCE.rglob("*.py")
    }
    imports = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0
                inner = [f"{node.module}.{alias.name}" for alias in node.names]
                imports[name] |= {each if each in files else node.module for each in inner}
    assert "border_hydra.training.member" in imports["border_hydra.training.run"]
    graphlib.TopologicalSorter({name: found & files.keys() for name, found in imports.items()}).prepare()


LAYERS = [
    "__main__ __init__ commands api",
    "sweeps",
    "jobs",
    "training",
    "report interop export fqe",
    "engine",
    "runs",
    "agents",
    "networks",
    "buffers",
    "datasets",
    "envs",
    "optimizer schedule supplied",
    "config",
    "console errors machine readable torch_internals",
]


def test_imports_point_down_the_folders():
    """In the order of docs/architecture.md."""
    depth = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    for file in (SOURCE / "border_hydra").rglob("*.py"):
        own = file.relative_to(SOURCE).parts[1].removesuffix(".py")
        for name in re.findall(r"from border_hydra(?:\.| import )(\w+)", file.read_text()):
            assert depth.get(name, len(LAYERS)) >= depth[own], f"{file} imports {name}"
