"""The results as Markdown."""

from collections.abc import Callable
from statistics import median

from benchmarks.markdown import table
from benchmarks.speed.contender import WAYS, Figures
from benchmarks.speed.workloads import PACK_SIZE

Results = dict[str, dict[str, Figures]]  # by workload, then contender

TITLES = {
    "sb3": "SB3",
    "sbx": "SBX",
    "d3rlpy": "d3rlpy",
    "eager": "eager",
    "compiled": "compiled",
    "packed": f"{PACK_SIZE} packed",
}


def render(results: Results) -> str:
    def step(own: Figures, _: dict[str, Figures]) -> str:
        return f"{median(own.step_ms):.2f} ({min(own.step_ms):.2f}–{max(own.step_ms):.2f})"

    def speed_up(own: Figures, row: dict[str, Figures]) -> str:
        peers = {TITLES[name]: median(peer.step_ms) for name, peer in row.items() if name not in WAYS}
        peers = peers or ({"eager": median(row["eager"].step_ms)} if "eager" in row else {})
        return ", ".join(f"{ms / median(own.step_ms):.2f}× {title}" for title, ms in peers.items())

    def start(own: Figures, _: dict[str, Figures]) -> str:
        return f"{own.start_s:.0f}" + (f" ({own.cold_start_s:.0f})" if own.cold_start_s else "")

    everyone = tuple(TITLES)
    return "\n\n".join(
        [
            _table("Milliseconds per step and run: median (least–most)", results, everyone, step),
            _table("Speed-up per run", results, WAYS, speed_up),
            _table("Seconds to the first update (with a cold cache)", results, everyone, start),
            _table("Peak memory of the process, MB", results, everyone, lambda own, _: f"{own.peak_mb:.0f}"),
        ]
    )


def _table(
    title: str, results: Results, columns: tuple[str, ...], cell: Callable[[Figures, dict[str, Figures]], str]
) -> str:
    shown = [name for name in columns if any(name in row for row in results.values())]
    rows = [
        [workload, *(cell(row[name], row) if name in row else "" for name in shown)]
        for workload, row in results.items()
    ]
    return f"{title}:\n\n{table(['workload', *(TITLES[name] for name in shown)], rows)}"
