"""Public programs, as tests/benchmarks/public_programs.py recorded them on PoCL 7. The loops are sought afresh here."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from qmon.client.views.opening import open_trace
from qmon.model.messages import Totals
from qmon.model.trace import NEVER, NONE
from qmon.programs.cycles.records import Records

HERE = Path(__file__).parent
# The commands in PoCL's own trace, and the frames that the program ran. OpenMM made 300 steps, and evaluated the same
# forces for each of its 6 reports.
PROGRAMS = {
    "pyfai": (100, {12}),
    "opencv": (120, {12}),
    "openmm": (3796, set(range(300, 307))),
    "clesperanto": (312, {12}),
    "silx": (2029, {12}),
    "ffmpeg": (180, {12}),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_frames_are_found_whatever_is_heaviest_and_however_the_commands_arrive(name):
    with closing(open_trace(HERE / f"{name}.qmon")) as recording:
        recording.need(0, NEVER)
        info, rows = recording.history.observed, np.sort(recording.history.detail.commands.rows, order="call_start")
        assert len(rows) == sum(row["count"] for row in recording.summary()["top"]) == PROGRAMS[name][0]
    rows["record"] = NONE
    for pieces in (1, 3, 7, 16):
        # Another device would share the time out differently.
        factors = np.random.default_rng(pieces).lognormal(0, 0.5 * (pieces > 1), len(info.stages))
        changed = rows.copy()
        changed["end"] = rows["start"] + (rows["end"] - rows["start"]) * factors[rows["stage"]]
        records = Records(None, patient=False)
        for part in np.array_split(changed, pieces):
            records.add(part, info, int(part["call_start"][-1]))
        records.add(rows[:0], info, NEVER)
        assert records.count_into(Totals()).ledger.processed in PROGRAMS[name][1]


@pytest.mark.parametrize(
    ("name", "place"), [("pyfai", "pyFAI/opencl/azim_csr.py:885, from public_programs.py:"), ("ffmpeg", "libavfilter")]
)
def test_advice_names_its_place_in_the_program(name, place):
    with closing(open_trace(HERE / f"{name}.qmon")) as recording:
        assert f"called from {place}" in recording.summary()["advice"][0]["evidence"]


def test_a_recording_can_be_read_with_another_cycle():
    with closing(open_trace(HERE / "silx.qmon", cycle="vertical_convolution")) as recording:
        summary = recording.summary()
    launches = next(row["count"] for row in summary["top"] if row["name"] == "vertical_convolution")
    assert summary["records"]["processed"] == summary["loops"][0]["records"] == launches == 192
