"""`qmon log`."""

from qmon.cli.output import print_text, say
from qmon.model import diagnostic_log


def log() -> None:
    """Print the diagnostic log, for a bug report: qmon log > qmon-log.txt"""
    print_text(diagnostic_log.report())
    say(f"The log is kept in {diagnostic_log.path()}. It names files and devices, so read it before you share it.")
