"""packaging/constraints.txt, which `.ci/lock` makes from pyproject.toml."""

import os
import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
DECLARED = [Requirement(one) for group in (PROJECT["dependencies"], *EXTRAS.values()) for one in group]
LINES = [line for line in (ROOT / "packaging/constraints.txt").read_text().splitlines() if not line.startswith("#")]
PINS = [Requirement(line) for line in LINES]


def pins_of(name):
    return [pin for pin in PINS if pin.name == canonicalize_name(name)]


def version_of(pin):
    [specifier] = pin.specifier
    return specifier.version


def test_it_holds_only_names_versions_and_markers():
    assert [line for line in LINES if not re.fullmatch(r"[a-z0-9-]+==[\w.]+( ; [^/\\]+)?", line)] == []


def test_each_declared_package_is_pinned_within_its_range():
    for wanted in DECLARED:
        versions = [version_of(pin) for pin in pins_of(wanted.name)]
        assert versions and all(map(wanted.specifier.contains, versions)), f"Run .ci/lock for {wanted}."


@pytest.mark.skipif(bool(os.environ.get("QMON_UNLOCKED")), reason="pip chose the versions")
def test_the_launchers_environment_has_the_pinned_versions():
    if not Path(metadata.distribution("pytest").locate_file("")).is_relative_to(ROOT / ".venv"):
        pytest.skip("this is not the launcher's environment")
    installed = {canonicalize_name(one.name): one.version for one in metadata.distributions()}
    here = [pin for pin in PINS if pin.name in installed and (pin.marker is None or pin.marker.evaluate())]
    assert [pin.name for pin in here if not pin.specifier.contains(installed[pin.name])] == []
