"""An engine on Oclgrind's simulated device, which has a GPU's work-groups and reports bad accesses and races."""

import os
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from qmon.model.settings import Settings
from qmon.station.engines import start_engine
from qmon.station.session import Session
from tests.systems import WINDOWS

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
# After each kernel Oclgrind goes through all device memory, pinned pools too.
OPTIONS = {"device": "oclgrind", "rate": "max", "memory": "pageable", "hang_timeout": 120}


@contextmanager
def oclgrind(folder, group_size):
    """Gives a function that makes one run, and returns its history and the complaints. The runs share a process."""
    if WINDOWS or not DRIVER.exists():
        pytest.skip("Oclgrind's Linux driver is absent or cannot be loaded")
    (icd := folder / "oclgrind.icd").write_text(f"{DRIVER}\n")
    log = folder / "log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCL_ICD_VENDORS", str(icd))
        patch.setenv("OCLGRIND_DATA_RACES", "1")
        patch.setenv("OCLGRIND_LOG", str(log))
        patch.setenv("OCLGRIND_MAX_WGSIZE", os.environ.get("OCLGRIND_MAX_WGSIZE", str(group_size)))
        engine = start_engine()

    def run(**options):
        log.write_text("")
        settings = Settings().with_options({name: str(value) for name, value in (OPTIONS | options).items()})
        with closing(Session(settings, engine)) as session:
            session.wait()
        assert session.history.finished.error is None
        return session.history, log.read_text().lstrip("\0")[:2000]

    with closing(engine):
        yield run
