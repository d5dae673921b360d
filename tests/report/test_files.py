import base64
import csv
import itertools
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from border_hydra.commands.report import main
from border_hydra.errors import InputError
from border_hydra.report.curves import learning_curves
from border_hydra.report.groups import build_report
from border_hydra.report.runs import read_runs
from tests.report.made_up import write_group, write_run, write_sweep

pytest.importorskip("matplotlib")

GRID_OF_24 = [
    {"optimizer.kind": kind, "optimizer.lr": lr, "agent.batch_size": size}
    for kind, lr, size in itertools.product(("adam", "adamw"), (1e-4, 3e-4, 1e-3, 3e-3), (32, 64, 256))
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def curves_of(folder):
    [ranking] = build_report(*read_runs([folder])).rankings
    return learning_curves(ranking.groups[0], ranking.scale)


def test_a_curve_is_the_iqm_where_every_run_has_evaluations(tmp_path):
    for seed, curve in enumerate([[0, 0, 0], [1, 10, 5], [3, 20], [100, 100, 100]]):
        write_run(tmp_path / str(seed), curve[-1], seed=seed, curve=curve)
    curves = curves_of(tmp_path)
    assert (curves["opt_steps"].x.tolist(), curves["opt_steps"].y.tolist()) == ([100, 200], [2, 15])
    assert curves["env_steps"].x.tolist() == [4000, 8000]
    assert curves["time/wall_s"].x[[0, -1]].tolist() == [1.06, 2.08]
    assert all(curves["opt_steps"].low < [2, 15]) and all(curves["opt_steps"].high > [2, 15])


def test_a_run_on_a_dataset_has_no_curve_by_env_steps(tmp_path):
    rows = [{"opt_steps": n, "env_steps": 0, "time/wall_s": n, "eval/return": n} for n in (1, 2)]
    (write_run(tmp_path / "a", 2.0) / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert list(curves_of(tmp_path)) == ["opt_steps", "time/wall_s"]


@pytest.mark.slow
def test_text_from_configs_stays_text(tmp_path, capsys):
    values = ["</td><script>alert(1)</script>", "=1+1", "$\\frac{$", "日本語\x1b[31m,\n"]
    for i, value in enumerate(values):
        write_group(tmp_path / "runs" / str(i), [-i, -i - 1], {"@note": value})
    write_run(tmp_path / "runs" / "<b>", None, {"@note": "=1+1"}, status="failed", error="<iframe src=x>")
    main([str(tmp_path / "runs"), "--out", str(tmp_path / "out")])
    assert "\x1b" not in capsys.readouterr().out

    page = Page(tmp_path / "out" / "report.html")
    assert not page.tags & {"script", "iframe", "b"}
    assert values[0] in page.text and "<iframe src=x>" in page.text
    assert all(link.startswith("data:") for link in page.links)
    figures = [ElementTree.fromstring(base64.b64decode(link.partition(",")[2])) for link in page.links[1:]]
    assert len(figures) == 4  # the scores, curves by env steps and by opts, and the swept key
    for figure in figures:
        assert values[2] in "".join(figure.itertext())

    groups = read_csv(tmp_path / "out" / "groups.csv")
    assert [float(row["mean"]) for row in groups] == [-0.5, -1.5, -2.5, -3.5]
    assert (groups[1]["label"], groups[1]["'@note"]) == ("'@note==1+1", "'=1+1")
    assert [row["status"] for row in read_csv(tmp_path / "out" / "runs.csv")].count("failed") == 1
    assert read_csv(tmp_path / "out" / "win_probabilities.csv")[0]["'@note==1+1"] == "0.875"
    papers = list((tmp_path / "out" / "figures").glob("*.pdf"))
    assert len(papers) == 4
    assert all(b"/Type3" not in paper.read_bytes() and b"%PDF" in paper.read_bytes() for paper in papers)


def test_only_failures_still_make_a_page_and_a_file_is_no_place_for_it(tmp_path):
    run = write_run(tmp_path / "run", None, status="failed", error="out of memory")
    main([str(run), "--out", str(tmp_path / "out")])
    assert "out of memory" in Page(tmp_path / "out" / "report.html").text
    with pytest.raises(InputError, match="Choose another --out"):
        main([str(run), "--out", str(run / "config.yaml")])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.parametrize("n_groups", [2, 24])
def test_in_a_browser_no_labels_overlap_and_the_console_is_clean(tmp_path, n_groups):
    write_sweep(tmp_path / "runs", GRID_OF_24[:n_groups])
    main([str(tmp_path / "runs"), "--out", str(tmp_path)])
    assert "CONSOLE" not in open_in_browser(tmp_path / "report.html").stderr

    figures = "".join(path.read_text() for path in (tmp_path / "figures").glob("*.svg"))
    (tmp_path / "measure.html").write_text(f"<meta charset=utf-8>{figures}<script>{FIND_CLASHES}</script>")
    result = json.loads(
        open_in_browser(tmp_path / "measure.html").stdout.split("<body>")[1].split("</body>")[0]
    )
    assert result["labels"] > 50
    assert result["clashes"] == []


FIND_CLASHES = """
const result = {labels: 0, clashes: []};
for (const svg of document.querySelectorAll("svg")) {
  const frame = svg.getBoundingClientRect();
  const labels = [...svg.querySelectorAll("text")].map(t => [t.textContent, t.getBoundingClientRect()]);
  result.labels += labels.length;
  labels.forEach(([name, a], i) => {
    if (a.left < frame.left - 1 || a.right > frame.right + 1 ||
        a.top < frame.top - 1 || a.bottom > frame.bottom + 1)
      result.clashes.push([name, "the edge"]);
    for (const [other, b] of labels.slice(0, i))
      if (Math.min(a.right, b.right) > Math.max(a.left, b.left) &&
          Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 2)  // boxes include the space between lines
        result.clashes.push([name, other]);
  });
}
document.body.textContent = JSON.stringify(result);
"""


def open_in_browser(page, *options):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--enable-logging=stderr",
        "--dump-dom",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={page.parent / 'profile'}", *options]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
