"""Words for what a stream loses before it reaches qmon."""

from qmon.model.messages import Setup


def upstream_unit(setup: Setup | None) -> str:
    """What `lost_upstream` counts."""
    source = setup.settings.source if setup else ""
    return "heap" if source.startswith("spead:") else "message" if source.startswith("zmq+") else "packet"
