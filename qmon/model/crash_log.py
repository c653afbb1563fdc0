"""Where the traceback of an unexpected exception goes."""

import tempfile
import traceback

from qmon import __version__
from qmon.model.errors import Failure


def unexpected(who: str, error: BaseException) -> Failure:
    """A failure that names the log file with the traceback."""
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", errors="replace", prefix="qmon-error-", suffix=".log", delete=False
        ) as log:
            print(f"qmon {__version__}", file=log)
            traceback.print_exception(error, file=log)
    except OSError:
        traceback.print_exception(error)
        return Failure(f"{who} failed: {error!r}. Please report this, with the traceback from standard error.")
    return Failure(f"{who} failed: {error!r}. Please report this, with the traceback in {log.name}")
