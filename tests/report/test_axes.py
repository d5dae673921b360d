"""What the score axis of a learning curve shows."""

import pytest
from matplotlib.figure import Figure

from border_hydra.commands.report import main
from tests.report.made_up import write_run


@pytest.mark.parametrize("n_groups", [1, 12])
@pytest.mark.parametrize(
    ("curves", "expected"),
    [
        # The mean goes from 0 to 100, and the first band is ±12.706·1000.
        (([-1000, 100], [1000, 100]), (-100, 200)),
        # A flat curve has nothing to hide.
        (([-10, 0], [10, 0]), (-127.06, 127.06)),
        # The last band is 100 ± 12.706·50.
        (([0, 50], [0, 150]), (-535.3, 735.3)),
    ],
)
def test_the_frame_holds_the_final_interval_but_no_vast_early_one(
    tmp_path, monkeypatch, n_groups, curves, expected
):
    for group in range(n_groups):
        for seed, curve in enumerate(curves):
            settings = {"agent.tau": group / 20}
            write_run(tmp_path / f"{group}-{seed}", curve[-1], settings, seed=seed, curve=curve)
    drawn, save = [], Figure.savefig

    def keep_and_save(figure, *args, **kwargs):
        drawn.append(figure)
        save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", keep_and_save)
    assert main([str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    frames = [
        axes.get_ylim()
        for figure in drawn
        for axes in figure.axes
        if "IQM" in axes.get_ylabel() + figure.get_supylabel()
        and (axes.get_xlabel() + figure.get_supxlabel()).startswith(("environment steps", "opts"))
    ]
    margin = 0.05 * (expected[1] - expected[0])
    assert len(frames) >= 3  # the page's by env steps and by opts, and the paper's
    for frame in frames:
        assert frame == pytest.approx((expected[0] - margin, expected[1] + margin), abs=0.1)
