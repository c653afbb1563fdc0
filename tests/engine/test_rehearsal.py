import socket
from contextlib import closing

import pytest

from qmon.acquisition.sizing import Needs
from qmon.engine.builder import specify
from qmon.engine.opencl.devices import Device
from qmon.engine.process.rehearsing import rehearse
from qmon.engine.producers.choice import producer_for
from qmon.engine.rehearsal import Rehearsal, would_stall
from qmon.sources.registry import open_source


def test_new_kernels_for_a_live_source_are_compiled_in_another_process(settings, monkeypatch, tmp_path):
    device = Device(None)
    if device.info.platform != "Portable Computing Language":
        pytest.skip("only PoCL stalls")

    def spec_for(**options):
        chosen = settings(record_size=64, **options)
        with closing(open_source(chosen)) as source:
            return specify(device, producer_for(device, source, chosen), chosen, Needs())

    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        udp = f"udp://127.0.0.1:{free.getsockname()[1]}"
    running = spec_for(source=udp, workload="copy").setup
    wanted = spec_for(source=udp, workload="busy")
    assert would_stall(running, wanted.setup)
    assert not would_stall(running, spec_for(source=udp, workload="copy", queues=3).setup)
    assert not would_stall(spec_for(workload="copy").setup, spec_for(workload="busy").setup)

    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    rehearse(Rehearsal(wanted.setup, wanted.tables, wanted.warm_up_sizes))
    assert list(tmp_path.rglob("busy.*"))
