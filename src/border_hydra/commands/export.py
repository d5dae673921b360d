"""`border-hydra export`: write a run's policy as ONNX or for NumPy, or the run as Border's files."""

import argparse
from pathlib import Path

from border_hydra.commands.options import add_code_options, add_weights_option
from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.config.trust import POLICY
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.export.output import check_free
from border_hydra.runs.artifacts import run_folder


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="border-hydra export", description="Export a run's policy.")
    parser.add_argument("run", metavar="RUN", help="a run folder, or a wandb:// address")
    parser.add_argument(
        "--format", required=True, type=str.lower, choices=["onnx", "numpy", "border"], help="what to write"
    )
    parser.add_argument(
        "--out",
        required=True,
        type=Path,
        metavar="PATH",
        help="a new file (onnx) or folder; for numpy, NAME.npz writes that and NAME.py instead",
    )
    add_weights_option(parser)
    parser.add_argument(
        "--deterministic", action="store_true", help="even if the run was scored with its actions sampled"
    )
    add_code_options(parser)
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_args(argv)
    run, out = run_folder(args.run), args.out.expanduser()
    add_config_dirs(args.config_dir)
    # These refuse before the wait for torch.
    evaluation = run.read_config(args.trust, POLICY).get("evaluation") or {}
    deterministic = args.deterministic or evaluation.get("deterministic") is not False
    if args.format == "border" and not deterministic:
        raise InputError(
            f"{args.run} was scored with its actions sampled, and Border evaluates it deterministically, "
            "which may score far less. Use another format, or add --deterministic."
        )
    weights = run.weights_dir(args.weights)
    check_free(out, folder=args.format != "onnx")

    if args.format == "border":
        from border_hydra.interop.border_export import export_border

        for note in export_border(run.path, out, args.weights, args.trust):
            log.info("%s", note)
        written = [out]
    else:
        from border_hydra.envs import wrapper_statistics
        from border_hydra.export.numpy_export import export_numpy
        from border_hydra.export.onnx_export import export_onnx
        from border_hydra.runs.policy import load_deployed_policy

        policy = load_deployed_policy(run.path, args.weights, args.trust)
        statistics = wrapper_statistics.load(weights)
        # The policy applies the outermost wrapper's statistics, named "0.*". Any others lie beneath
        # wrappers that the export does not run, so they are only stored in it.
        carried = {
            name: values
            for name, values in statistics.items()
            if not (policy.normalizer and name.startswith("0."))
        }
        written = (export_onnx if args.format == "onnx" else export_numpy)(
            policy, out, carried, deterministic
        )
        if carried:
            log.info(
                "The export takes the wrappers' output, and carries the statistics of their "
                "NormalizeObservation."
            )
    print(f"Wrote {' and '.join(map(str, written))}")
    return 0
