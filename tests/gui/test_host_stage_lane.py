from dataclasses import replace

import numpy as np

from qmon.gui.parts.theme import load_theme
from qmon.gui.timeline.describe import describe
from qmon.gui.timeline.scene import Scene
from qmon.gui.timeline.view import View
from qmon.model.host_stages import HostStage
from qmon.model.messages import Changed, Report
from qmon.model.trace import SPAN, Activity
from qmon.results.host.stages import with_host_stages

MS = 1_000_000


def scene_of(history, calls):
    """Worker 0 is busy all the time with that many calls in 100 ms, and worker 1 with only the first."""
    stage = HostStage("peak", "steps.py", "peak", "", workers=2)
    start_ns = history.now_ns
    history.add(Changed(start_ns, with_host_stages(history.setup, (stage,))))
    edges_ns = np.linspace(start_ns, start_ns + 100 * MS, calls + 1).astype(int)
    rows = [(call, 0, 0, 0, Activity.HOST_STAGE, *edges_ns[call : call + 2]) for call in range(calls)]
    rows.insert(1, (calls, 0, 1, 0, Activity.HOST_STAGE, *edges_ns[:2]))
    history.add(Report(start_ns, edges_ns[-1], edges_ns[-1], history.totals, spans=np.array(rows, SPAN)))
    view = replace(View(), start_ns=start_ns, span_ns=100 * MS)
    return Scene(history, view, load_theme("dark"), 900, 400, 80, 40)


def test_each_worker_has_a_level_of_its_stages_lane(run):
    scene = scene_of(run(workload="copy", records=1).history, calls=2)
    lane = scene.lanes["host stage", 0]
    first, beside, second = (bar for bar in scene.bars if bar.label == "peak")
    assert lane.label == "peak" and lane.top <= first.rect.top() == second.rect.top() < beside.rect.top()
    assert describe(scene, beside.rect.center()) == "peak (steps.py:peak)\nWorker 1 took 50 ms, from record 2 on."


def test_zoomed_out_the_lane_shows_the_share_of_workers_that_are_busy(run):
    scene = scene_of(run(workload="copy", records=1).history, calls=5000)
    [layer] = scene.layers[scene.lanes["host stage", 0]]
    assert np.allclose(layer.shares[5:-5], 0.5)
