"""A desktop monitor for GPU acquisition pipelines.

The public interface is the command line, its JSON and the file formats; the names below, for scripts; `qmon.tracer`
and `qmon.ring`, for a lab's own program; and `qmon.plugin`, for digitisers. Every other module is internal.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from qmon.client.script.public import *  # noqa: F403

    __version__: str

_PUBLIC = """start attach Run Results Save Status Summary
    Error BadInput Failure Incomplete DataLost SourceEnded Timeout"""


def __getattr__(name: str) -> object:
    """Loads a name on first use, so that `qmon.ring` and `qmon.tracer` bring none of this into a lab's program."""
    if name == "__version__":
        return import_module("qmon.version").find_version()
    if name not in _PUBLIC.split():
        raise AttributeError(f"module 'qmon' has no attribute {name!r}")
    return getattr(import_module("qmon.client.script.public"), name)


def __dir__() -> list[str]:
    return [*_PUBLIC.split(), "__version__"]
