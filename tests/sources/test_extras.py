import re
import sys
import tomllib
from pathlib import Path

import pytest

from qmon.model.errors import BadInput
from qmon.sources.extras import EXTRAS

ROOT = Path(__file__).parents[2]


def test_each_extra_is_declared_and_installed_for_the_checks():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    checked = re.search(r"launch.py setup (.*)", (ROOT / ".ci/run").read_text())[1].split()
    for extra, packages in EXTRAS.items():
        assert tuple(re.match(r"[\w-]+", one)[0] for one in declared[extra]) == packages
        assert extra in checked


@pytest.mark.parametrize(
    ("source", "module", "extra"),
    [("mm:demo", "pymmcore", "micromanager"), ("gentl:demo", "harvesters.core", "genicam"),
     ("spead://127.0.0.1:7148", "spead2", "spead"), ("a.mat", "scipy.io", "matlab")],
)  # fmt: skip
def test_a_missing_extra_gives_both_commands(opened, monkeypatch, tmp_path, source, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(200))
    with pytest.raises(BadInput, match=f"pip install {' '.join(EXTRAS[extra])}`.*launch.py setup {extra}`"):
        opened(source)
