"""Words for what a stream loses before it reaches qmon."""

from qmon.model.messages import Setup


def upstream_unit(setup: Setup | None) -> str:
    """What `lost_upstream` counts."""
    return unit_of(setup.settings.source if setup else "")


def unit_of(source: str) -> str:
    return "heap" if source.startswith("spead:") else "message" if source.startswith("zmq+") else "packet"
