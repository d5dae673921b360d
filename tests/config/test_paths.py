from border_hydra.config.paths import pin_paths


def test_inputs_that_exist_become_absolute_and_ids_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.npz").touch()
    (tmp_path / "teacher").mkdir()
    raw = {"dataset": {"source": ["log.npz", "D4RL/pen/human-v2"]}, "init": {"run": "teacher"}}
    assert pin_paths(raw) == {
        "dataset": {"source": [str(tmp_path / "log.npz"), "D4RL/pen/human-v2"]},
        "init": {"run": str(tmp_path / "teacher")},
    }
    assert raw["init"]["run"] == "teacher"
