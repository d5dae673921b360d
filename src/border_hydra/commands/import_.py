"""`border-hydra import`: make a run folder from a folder of Border's YAML, with or without weights."""

import argparse
from pathlib import Path

from border_hydra.runs.folder import RunFolder


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra import", description="Turn a folder of Border's files into a run folder."
    )
    parser.add_argument("source", type=Path, metavar="BORDER_DIR", help="the folder that holds agent.yaml")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="OVERRIDES", help="KEY=VALUE, such as env.id=Pendulum-v1"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="the new run folder")
    parser.add_argument(
        "--weights",
        metavar="FOLDER",
        help="one folder of BORDER_DIR to take weights from, or 'none' (default: best/ and the latest save)",
    )
    parser.add_argument(
        "--input-order",
        type=lambda text: [key.strip() for key in text.split(",")],
        metavar="KEY,KEY,...",
        help="the order in which the weights take a dictionary observation's keys, if it has several",
    )
    parser.add_argument("--trust", action="store_true", help="import the code that a dataset names")
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_intermixed_args(argv)

    from border_hydra.interop.border_import import import_border

    source, out = args.source.expanduser(), args.out.expanduser()
    config, weights, notes, unused = import_border(
        source, out, args.overrides, args.weights, args.trust, args.input_order
    )
    taken = " and ".join(f"{name} from {folder}" for name, folder in weights.items()) or "none"
    print(f"Imported {config.agent.kind} into {out}. Weights: {taken}.")
    for heading, lines in (("Notes:", notes), ("Not used:", unused)):
        if lines:
            print(heading, *lines, sep="\n  ")

    needed = []
    if config.dataset.source is None and config.agent.kind == "bc":
        needed.append("dataset.source=DATASET")
    elif config.dataset.source is None and config.env.id is None:
        needed.append("env.id=ID")
    if config.trainer.max_opts is None and config.trainer.max_env_steps is None:
        needed.append("trainer.max_opts=N")
    print("Train it:", RunFolder(out).command("rerun"), *needed)
    if weights and (config.env.id or config.dataset.source):
        print("Evaluate it:", RunFolder(out).command("eval"))
    return 0
