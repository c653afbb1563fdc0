"""What the sinks are told about the processing, beyond its `Setup`."""

from qmon.engine.pipeline.build import Build
from qmon.results.sink import Provenance


def provenance_of(build: Build) -> Provenance:
    return Provenance(build.workload.text, build.shared.given)
