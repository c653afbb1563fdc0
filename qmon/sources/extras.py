"""Large libraries that are installed only on request, and what to tell an operator who lacks one."""

import sys
from importlib import import_module
from typing import Any

from qmon.model.errors import BadInput

# As in pyproject.toml. The messages name the packages, because `qmon` on PyPI is another project.
EXTRAS = {
    "codecs": ("hdf5plugin", "imagecodecs"),
    "cuda": ("nvidia-cuda-cupti", "nvidia-cuda-cupti-cu12"),
    "genicam": ("harvesters",),
    "matlab": ("scipy",),
    "micromanager": ("pymmcore", "mm-test-adapters"),
    "spead": ("spead2",),
}


def setup_command(extra: str) -> str:
    return f"`{'py -3' if sys.platform == 'win32' else 'python3'} packaging/launch.py setup {extra}`"


def how_to_install(extra: str) -> str:
    setup = setup_command(extra)
    if getattr(sys, "frozen", False):
        return f"Build this stand-alone folder again after {setup}."
    return f"Install it with `pip install {' '.join(EXTRAS[extra])}`, or for the launcher with {setup}."


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise BadInput(f"{purpose} needs the extra `{extra}`. {how_to_install(extra)}") from None
    except (ImportError, OSError) as error:
        raise BadInput(f"{purpose} needs {module}, which cannot be loaded: {error}. Install it again.") from None
