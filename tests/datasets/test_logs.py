"""CSV, TSV and Parquet logs. What each should give is written out by hand."""

import gzip

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_array_equal

from border_hydra.config.run import AgentConfig, ColumnsConfig, DatasetConfig
from border_hydra.datasets.formats.in_memory import InMemory
from border_hydra.datasets.inferred_spaces import infer_spaces
from border_hydra.datasets.load import spaces_without_env
from border_hydra.envs.spaces.labels import Labels
from border_hydra.errors import InputError
from tests.datasets import samples
from tests.training import tiny

pd = pytest.importorskip("pandas")

CLEAN = """\
unit,hour,level,flow,valve,gain,failed
a,0,1.5,10,open,0.5,false
a,1,2.5,20,shut,-1,false
a,2,3.5,30,open,2.25,true
b,0,4.5,40,half,0,false
b,1,5.5,50,shut,1,false
b,2,6.5,60,open,3,false
"""
NAMES = {
    "observations": ("level", "flow"),
    "actions": "valve",
    "rewards": "gain",
    "episode": "unit",
    "step": "hour",
    "terminals": "failed",
}
HEADER, *LINES = CLEAN.splitlines()


def write(path, text=CLEAN):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def frame(tmp_path):
    return pd.read_csv(write(tmp_path / "source.txt"))


def load(*sources, env=None, **names):
    return samples.load(*sources, spaces=None, env=env, columns=ColumnsConfig(**NAMES | names))


def assert_clean(dataset):
    """Unit a fails. Unit b is cut off, so its last row only gives the row before it a successor."""
    data = dataset.train
    assert dataset.spaces.action == Labels(["half", "open", "shut"])
    assert data.obs[:].tolist() == [[1.5, 10], [2.5, 20], [3.5, 30], [4.5, 40], [5.5, 50]]
    assert data.next_obs[:].tolist() == [[2.5, 20], [3.5, 30], [3.5, 30], [5.5, 50], [6.5, 60]]
    assert (data.action.tolist(), data.reward.tolist()) == ([1, 2, 1, 0, 2], [0.5, -1, 2.25, 0, 1])
    assert (data.terminated.tolist(), data.truncated.tolist()) == ([0, 0, 1, 0, 0], [0, 0, 1, 0, 1])


EXPORTS = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "mark and crlf.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "capitals.csv": CLEAN.replace("false", "FALSE").replace("true", "TRUE").replace("level", "Level"),
    "empty rows.csv": "\n,,,,,,\n" + CLEAN.replace("b,0", "\n,,,,,,\nb,0") + ",,,,,,\n\n",
    "spaces.csv": CLEAN.replace(",", ", "),
    "quoted.csv": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "sh[u]ffled*.csv": "\n".join([HEADER, *(LINES[i] for i in (4, 2, 5, 0, 3, 1))]),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "title.csv": "Valve report: gain by hour\n\n" + CLEAN,
    "padded title.csv": "Plant,North,,,,,\n" + CLEAN,
    "sep.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas.csv": CLEAN.replace(",", ";").replace(".", ","),
    "commas in names.csv": "".join(
        f"{line};x, y\n" for line in CLEAN.replace(",", ";").replace(".", ",").split()
    ),
    "line ends.csv": CLEAN.replace("\n", "\r\n", 2).replace("\nb,1", "\rb,1"),
    "numpy.csv": "# " + CLEAN,
    "numpy with spaces.txt": "# " + CLEAN.replace(",", " "),
    "unicode text.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "unused cp1252.csv": "".join(f"{line},°C\n" for line in CLEAN.split()).encode("cp1252"),
    "total in German.csv": CLEAN + "Summe,,24,210,,5.75,\n",
    "units and total.csv": CLEAN.replace("\n", "\n,h,m,m3/h,,EUR,\n", 1) + "Total,,24,210,,5.75,\n",
    "joined.csv": CLEAN.replace("b,0", f"{HEADER}\nb,0"),
    "accounts.csv": CLEAN.replace(",-1,", ",($1.00),").replace(",2.25,", ",$2.25,").replace("1.5", "150%"),
    "inches.csv": "".join(f'{line},5" pipe\n' for line in CLEAN.split()),
    "notes.csv": "".join(f'{line},"one,\ntwo"\n' for line in CLEAN.split()),
    "another case.csv": CLEAN.replace("30,open", "30,Open"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_reads_like_the_clean_file(tmp_path, caplog, name):
    assert_clean(load(write(tmp_path / name, EXPORTS[name])))
    assert [record.message for record in caplog.records if record.levelname != "INFO"] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace(",", ";").replace(".5", "").replace("2.25", "2").replace("50", "1,500"),
            "'1,500': its comma",
        ),
        (CLEAN.replace(",-1,", ",€1,").replace(",2.25,", ",$2,"), "'gain', row 1 .* a formatted number"),
        (
            CLEAN.replace("shut", '"shut', 1).replace("half", '"half'),
            "a quote in column 'valve' takes in the rows",
        ),
        (CLEAN.replace("shut", '"shut', 1), "close any quote"),
        (CLEAN.replace("half", "halb geöffnet").encode("cp1252"), "UTF-8"),
        (CLEAN.replace("2.5,", ","), "'level', row 1 .* has no value"),
        (CLEAN.replace("2.25", "#DIV/0!"), "'gain', row 2 .* has no value"),
        (CLEAN.replace("4.5", "nan"), "'level', row 3 .* is empty or nan"),
        (CLEAN.replace("half", ""), "'valve', row 3 .* has no value"),
        (CLEAN.replace("b,2", ",2"), "'unit', row 5 .* has no value"),
        (CLEAN.replace("50", "5O"), "'flow', row 4 .* '5O', which is not a number"),
        (CLEAN.replace("true", "maybe"), "'failed', row 2 .* a flag is"),
        (CLEAN.replace("b,2", "b,1"), "'hour', row 5 .* repeats the step of .* row 4"),
        (CLEAN.replace(",3,false", ""), "a line has fewer cells .* It reads: 'b,2,6.5"),
        (CLEAN.replace("gain", "gains"), "'gain' is missing, .*columns.rewards .* Did you mean gains"),
        (CLEAN.replace("flow", "level"), "2 columns are called 'level'"),
        (HEADER, "has no rows"),
        ("", "is empty"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(write(tmp_path / "log.csv", text))
    assert "log.csv" in str(refusal.value)


def test_parquet_with_times_categories_and_lists(tmp_path):
    log = frame(tmp_path).sample(frac=1, random_state=0)
    log["hour"] = pd.Timestamp("2024-03-31", tz="Europe/Paris") + pd.to_timedelta(log["hour"], "h")
    log["valve"] = pd.Categorical(log["valve"], ["shut", "never used", "open", "half"])
    log["both"] = log[["level", "flow"]].to_numpy().tolist()
    log.to_parquet(tmp_path / "log.parquet", row_group_size=4)
    assert_clean(load(tmp_path / "log.parquet"))
    assert_clean(load(tmp_path / "log.parquet", observations="both"))
    log.to_csv(tmp_path / "log.csv")
    assert_clean(load(tmp_path / "log.csv"))


def test_a_gzip_file_that_fails_its_checksum_is_refused(tmp_path):
    packed = bytearray(gzip.compress((CLEAN + "\n" * 200_000).encode()))
    packed[-6] ^= 1
    with pytest.raises(InputError, match="CRC check failed"):
        load(write(tmp_path / "log.csv.gz", packed))


@pytest.mark.parametrize(
    ("cells", "others", "numbers"),
    [
        (["1.234,5", "1 000", "−0,5"], "1", [1234.5, 1000, -0.5]),
        (["1,234.5", "1'000", "2.5-"], "1", [1234.5, 1000, -2.5]),
        (["1.234", "999", "12.000"], "0,5", [1234, 999, 12000]),
        (["1.234", "999", "12.000"], "1", [1.234, 999, 12]),
        (["1,234", "999", "12,000"], "0.5", [1234, 999, 12000]),
        (["1,234", "999", "12,000"], "0,5", [1.234, 999, 12]),
    ],
)
def test_the_column_or_else_the_file_settles_its_decimal_mark(tmp_path, cells, others, numbers):
    text = "obs;action;reward;terminal\n" + "".join(f"{cell};go;{others};1\n" for cell in cells)
    assert samples.load(write(tmp_path / "log.csv", text), spaces=None).train.obs[:].ravel() == pytest.approx(
        numbers
    )


DAYS = pd.to_datetime(["2023-12-13 09:00", "2024-01-02 13:30", "2024-02-01 00:00"] * 2)


@pytest.mark.parametrize(
    "form",
    ["%Y/%m/%d", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d/%m/%y"],
)
def test_dates_in_any_order_that_the_column_settles(tmp_path, form):
    log = frame(tmp_path).assign(hour=DAYS.strftime(form)).iloc[[4, 2, 5, 0, 3, 1]]
    assert_clean(load(write(tmp_path / "log.csv", log.to_csv())))


def test_dates_whose_order_has_two_readings_are_refused(tmp_path):
    log = frame(tmp_path).assign(hour=["01/02/2024", "02/01/2024", "03/03/2024"] * 2)
    with pytest.raises(InputError, match=r"'01/02/2024', which may be 2024-0.-0. or 2024-0.-0."):
        load(write(tmp_path / "log.csv", log.to_csv()))


@pytest.mark.parametrize("column", ["level", "valve", "unit"])
def test_a_null_in_parquet_is_refused_with_its_row(tmp_path, monkeypatch, column):
    monkeypatch.setattr("border_hydra.datasets.formats.parquet_file._BATCH_ROWS", 3)
    log = frame(tmp_path)
    log.loc[4, column] = None
    log.to_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match=f"column '{column}', row 4 .*has no value"):
        load(tmp_path / "log.parquet")


def test_a_parquet_file_cut_short_is_refused(tmp_path):
    content = frame(tmp_path).to_parquet()
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        load(write(tmp_path / "log.parquet", content[: len(content) // 2]))


def test_a_folder_is_one_log_whose_episodes_may_span_files(tmp_path):
    log, folder = frame(tmp_path), tmp_path / "logs"
    write(folder / "_temporary" / "part.csv", "half-written")
    write(folder / "notes.md", "not a log")
    log[:2].to_csv(folder / "day1.csv")
    log[2:4][log.columns[::-1]].to_parquet(folder / "day2.parquet")
    log[4:].to_csv(folder / "day3.tsv", sep="\t")
    assert_clean(load(folder))
    write(folder / "day4.csv", f"{HEADER}\nc,0,1,2,open,,false\n")
    with pytest.raises(InputError, match=r"day4.csv: column 'gain', row 0"):
        load(folder)


@pytest.mark.parametrize("floats", ["csv", "parquet"])
def test_an_id_is_the_same_in_a_file_that_holds_it_as_a_float(tmp_path, floats):
    log, folder = frame(tmp_path).assign(unit=[1, 1, 1, 10, 10, 10]), tmp_path / "logs"
    write(folder / "day1.csv", log.iloc[[0, 3]].to_csv())
    getattr(log.drop([0, 3]).astype({"unit": float}), f"to_{floats}")(folder / f"day2.{floats}")
    assert_clean(load(folder))


def test_a_partitioned_dataset_has_a_column_in_its_folders_names(tmp_path):
    frame(tmp_path).to_parquet(tmp_path / "logs", partition_cols=["valve"])
    assert_clean(load(tmp_path / "logs"))


def test_without_ids_each_file_of_a_folder_is_an_episode(tmp_path):
    log, folder = frame(tmp_path), tmp_path / "logs"
    folder.mkdir()
    log[:3].to_csv(folder / "run9.csv")
    log[3:].to_csv(folder / "run10.csv")
    assert_clean(load(folder, episode=None, step=None))


def test_interleaved_episodes_with_no_step_keep_their_rows_order(tmp_path, caplog):
    path = write(tmp_path / "log.csv", "\n".join([HEADER, *(LINES[i] for i in (0, 3, 1, 4, 5, 2))]))
    assert_clean(load(path, step=None))
    assert "dataset.columns.step" in caplog.text


def test_ids_stay_as_they_are_written(tmp_path):
    assert_clean(load(write(tmp_path / "log.csv", CLEAN.replace("\na,", "\n007,").replace("\nb,", "\n7,"))))


def test_a_column_of_text_among_the_observations_is_one_hot(tmp_path):
    dataset = load(write(tmp_path / "log.csv"), observations=("valve", "level"), actions="flow")
    level = Box(-np.inf, np.inf, ())
    assert dataset.spaces.observation == Dict(level=level, valve=Labels(["half", "open", "shut"]))
    assert dataset.train.obs[:][[0, 1, 3]].tolist() == [[1.5, 0, 1, 0], [2.5, 0, 0, 1], [4.5, 1, 0, 0]]


@pytest.mark.parametrize(
    ("ids", "space"), [((0, 2, 3), Discrete(4)), ((-5, 20, 1000), Labels([-5, 20, 1000]))]
)
def test_ids_far_apart_get_no_output_for_their_gaps(tmp_path, ids, space):
    frame(tmp_path).assign(valve=ids * 2).to_csv(tmp_path / "log.csv")
    config = samples.config(tmp_path / "log.csv", columns=ColumnsConfig(**NAMES))
    assert spaces_without_env(config, AgentConfig(), compact=True).action == space


def test_a_table_without_names_is_told_which_key_to_set(tmp_path):
    with pytest.raises(InputError, match=r"dataset.columns.observations=\[NAME.* has: unit, hour, level"):
        samples.load(write(tmp_path / "log.csv"), spaces=None)


def test_the_same_transitions_give_the_same_training_in_every_format(tmp_path):
    import border_hydra

    columns = samples.table(samples.episodes((9, 7, 11)))
    log = pd.DataFrame({name: values.ravel() for name, values in columns.items() if values.size == 27})
    for name in ("observations", "next_observations"):
        log[[f"{name}_{i}" for i in range(3)]] = columns[name]
    log["episode"], log["step"] = np.repeat([0, 1, 2], (9, 7, 11)), np.arange(27)
    log = log.sample(frac=1, random_state=0)
    log.to_csv(tmp_path / "log.csv")
    log.to_parquet(tmp_path / "log.parquet")
    np.savez(tmp_path / "log.npz", **columns)
    np.savez(tmp_path / "other.npz", **columns | {"rewards": columns["rewards"][::-1]})

    def trained(name, *source, **passed):
        given = tiny.overrides("agent=iql", "trainer.max_opts=5", *source, f"hydra.run.dir={tmp_path}/{name}")
        return tiny.weights(border_hydra.train(given, **passed).run_dir)

    expected = trained("frame", dataset=log)
    for name in ("log.csv", "log.parquet", "log.npz", "other.npz"):
        same = trained(f"of-{name}", f"dataset.source={tmp_path / name}") == expected
        assert same == name.startswith("log")


def test_numbers_in_a_csv_file_keep_every_bit(tmp_path):
    values = np.random.default_rng(0).standard_normal(500).astype(np.float32) * np.float32(1e-7)
    pd.DataFrame({"obs": values, "action": 0.5, "reward": 0, "terminal": 1}).to_csv(tmp_path / "log.csv")
    assert_array_equal(samples.load(tmp_path / "log.csv", spaces=None).train.obs[:][:, 0], values)


def test_a_column_that_may_be_a_measurement_orders_nothing(tmp_path, caplog):
    log = frame(tmp_path).drop(columns="hour").assign(T=[3, 2, 1, 9, 7, 8])
    assert_clean(load(write(tmp_path / "log.csv", log.to_csv(index=False)), step=None))
    assert "To sort them, set dataset.columns.step=T" in caplog.text


def test_numbered_observations_come_before_a_column_called_state(tmp_path):
    log = frame(tmp_path).rename(columns={"level": "obs_0", "flow": "obs_1"}).assign(state="ok")
    assert_clean(load(write(tmp_path / "log.csv", log.to_csv(index=False)), observations=None))


def test_a_frames_categorical_numbers_are_categories(tmp_path):
    log = frame(tmp_path).assign(flow=pd.Categorical([10, 20, 10, 20, 10, 20]))
    found = infer_spaces(
        [InMemory("log", log)], DatasetConfig(columns=ColumnsConfig(**NAMES)), AgentConfig(), False
    )
    assert found.observation["flow"] == Labels(["10", "20"])


@pytest.mark.parametrize(
    ("change", "names", "words"),
    [
        ({"step": range(6)}, {"episode": None, "step": None}, "Rows are taken in the file's order"),
        ({"level": [f"EUR {n}" for n in range(6)]}, {}, "'level' is read as 6 categories, such as 'EUR 0'"),
    ],
)
def test_a_doubtful_reading_is_pointed_out(change, names, words, tmp_path, caplog):
    caplog.set_level("INFO", "border_hydra")
    load(write(tmp_path / "log.csv", frame(tmp_path).assign(**change).to_csv(index=False)), **names)
    assert words in caplog.text


def test_files_that_each_count_their_own_episodes_are_pointed_out(tmp_path, caplog):
    for name in ("first.csv", "second.csv"):
        write(tmp_path / "logs" / name, "\n".join([HEADER, *LINES[3:]]))
    load(tmp_path / "logs", step=None)
    assert "goes on with the episode of the file before" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "mode,obs,action,reward,terminal\naverage,1,0,1,1\naverage,2,1,1,1\n",
        'obs,action,note,reward,terminal\n1,0,"a, b, c, d, e\nand f",1,1\n2,1,,1,1\n',
        "obs,action,a;b,reward,terminal\n1,0,x,1,1\n2,1,x,1,1\n",
    ],
)
def test_text_that_only_resembles_a_flaw_costs_no_row(tmp_path, text):
    assert samples.load(write(tmp_path / "log.csv", text), spaces=None).train.obs[:].ravel().tolist() == [
        1,
        2,
    ]
