"""The workloads' results as Markdown."""

from collections.abc import Callable
from statistics import median

from benchmarks.markdown import spread, table
from benchmarks.peers import ENVIRONMENTS
from benchmarks.speed.contender import Figures
from benchmarks.speed.workloads import PACK_SIZE, WAYS, WORKLOADS

Row = dict[str, Figures]  # by contender
Results = dict[str, Row]  # by workload

TITLES = {
    "sb3": "SB3",
    "sbx": "SBX",
    "d3rlpy": "d3rlpy",
    "rltools": "RLtools",
    "rejax": "rejax",
    "rslrl": "RSL-RL",
    "rslrl-compiled": "RSL-RL, compiled",
    "products": "products alone",
    "eager": "eager",
    "compiled": "compiled",
    "packed": f"{PACK_SIZE} packed",
    "threads": "two threads",
}


def render(results: Results) -> str:
    def step(own: Figures, _: Row) -> str:
        return spread(own.step_ms, 3 if median(own.step_ms) < 1 else 2)

    def rate(own: Figures, _: Row) -> str:
        return spread([1 / ms for ms in own.step_ms], 0)

    def over_products(own: Figures, row: Row) -> str:
        return f"{median(own.step_ms) / median(row['products'].step_ms):.2f}"

    def start(own: Figures, _: Row) -> str:
        return f"{own.start_s:.1f}" + (f" ({own.cold_start_s:.1f})" if own.cold_start_s else "")

    trainers = tuple(name for name in TITLES if name != "products")
    with_products = {workload: row for workload, row in results.items() if "products" in row}
    batched = {name: row for name, row in results.items() if name in WORKLOADS and WORKLOADS[name].batched}
    single = {name: row for name, row in results.items() if name not in batched}
    tables = [
        _table("Thousands of env steps a second: median (least–most)", batched, tuple(TITLES), rate),
        _speed_ups(batched),
        _table("Milliseconds per step and run: median (least–most)", single, tuple(TITLES), step),
        _speed_ups(single),
        _table("Time per step and run, over that of the products alone", with_products, WAYS, over_products),
        _table("Seconds to the first update (with a cold cache)", results, trainers, start),
        _table("Peak memory of the process, MB", results, trainers, lambda own, _: f"{own.peak_mb:.0f}"),
    ]
    return "\n\n".join(text for text in tables if text)


def _speed_ups(results: Results) -> str:
    """A line for each peer, the fastest first. Where none ran, eager stands in."""
    ways, lines = _present(WAYS, results), []
    for workload, row in results.items():
        ms = {name: median(own.step_ms) for name, own in row.items()}
        peers = sorted(ms.keys() & ENVIRONMENTS.keys(), key=lambda name: ms[name])
        for place, other in enumerate(peers or ms.keys() & {"eager"}):
            cells = [TITLES[other], *(f"{ms[other] / ms[way]:.2f}×" if way in ms else "" for way in ways)]
            lines.append(
                [workload, *(f"**{cell}**" if cell and peers and not place else cell for cell in cells)]
            )
    if not (ways and lines):
        return ""
    header = ["workload", "over", *(TITLES[way] for way in ways)]
    return f"Speed-up per run, with the fastest peer in bold:\n\n{table(header, lines)}"


def _table(
    title: str, results: Results, columns: tuple[str, ...], cell: Callable[[Figures, Row], str]
) -> str:
    if not (shown := _present(columns, results)):
        return ""
    rows = [
        [workload, *(cell(row[name], row) if name in row else "" for name in shown)]
        for workload, row in results.items()
    ]
    return f"{title}:\n\n{table(['workload', *(TITLES[name] for name in shown)], rows)}"


def _present(names: tuple[str, ...], results: Results) -> list[str]:
    return [name for name in names if any(name in row for row in results.values())]
