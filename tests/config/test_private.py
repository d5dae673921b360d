"""The private API of other libraries. When a test here fails, the module that it names needs a new way."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import border_hydra

SOURCE = Path(border_hydra.__file__).parents[1]
HYDRAS = {
    "callbacks.Callbacks": "config",
    "hydra.Hydra": "task_name config_loader",
    "hydra.Hydra.compose_config": "self config_name overrides run_mode",
    "hydra.Hydra.shell_completion": "self config_name overrides",
    "hydra.Hydra.show_cfg": "self config_name overrides cfg_type package resolve",
    "hydra.Hydra.show_info": "self info config_name overrides",
    "utils.create_config_search_path": "search_path_dir",
    "config_search_path_impl.ConfigSearchPathImpl.append": "self provider path",
    "core_plugins.file_config_source.FileConfigSource": "provider path",
    "config_loader_impl.get_overrides_dirname": "overrides exclude_keys item_sep kv_sep",
    "config_loader_impl.ConfigLoaderImpl._load_single_config": "self default repo",
    "config_loader_impl.ConfigLoaderImpl._compose_config_from_defaults_list": "self defaults repo",
    "config_loader_impl.ConfigLoaderImpl._process_config_searchpath": "self config_name parsed_overrides",
    "config_loader_impl.ConfigLoaderImpl._apply_overrides_to_config": "overrides cfg",
    "config_loader_impl.ConfigLoaderImpl._load_configuration_impl": "self config_name overrides",
}


@pytest.mark.parametrize("name", HYDRAS)
def test_hydra_has_what_config_hydra_private_uses(name):
    expected = HYDRAS[name].split()
    found = inspect.signature(pkgutil.resolve_name(f"hydra._internal.{name}")).parameters
    assert list(found)[: len(expected)] == expected


def test_ray_starts_its_dashboard_where_sweeps_ray_instance_stops_it():
    pytest.importorskip("ray")
    from border_hydra.sweeps.launch.ray_instance import DASHBOARD_STARTER

    assert callable(pkgutil.resolve_name(DASHBOARD_STARTER))
    assert f"{DASHBOARD_STARTER}(" in inspect.getsource(pkgutil.resolve_name("ray._private.node"))


@pytest.mark.parametrize(
    ("library", "modules"),
    [("hydra", ["hydra_private.py"]), ("ray", ["ray_instance.py"]), ("optuna", []), ("submitit", [])],
)
def test_no_other_module_reaches_into_a_librarys_private_modules(library, modules):
    private = re.compile(rf"\b{library}(\.\w+)*\._[a-z]+\b(?!_)")
    assert [file.name for file in SOURCE.rglob("*.py") if private.search(file.read_text())] == modules
