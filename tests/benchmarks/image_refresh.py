"""How often the window paints a new 2,048 x 2,048 frame of `camera`. The target is 20 times a second on two cores.

    python tests/benchmarks/image_refresh.py [--seconds 8] [--rate 25] [--shape 2048x2048]

Run it under `taskset -c 0,1` on a larger machine, and under Xvfb or on a desktop to include the X server's share.
"""

import argparse
import gc
import time

from common import Row, settings
from PySide6.QtCore import QEvent, QEventLoop, QObject, QTimer

from qmon.gui.app import destroy, make_window

TARGET_PER_S = 20


class Paints(QObject):
    """The records that reached the screen, and whether each was more than a sample of pixels."""

    def __init__(self, viewer):
        super().__init__()
        self.viewer, self.records = viewer, {}
        viewer.canvas.viewport().installEventFilter(self)

    def eventFilter(self, watched, event):
        if event.type() == QEvent.Type.Paint and self.viewer.tile:
            self.records[self.viewer.snapshot.previews[-1].record] = not self.viewer.tile.is_sampled
        return False


def spin(seconds, done=lambda: False):
    loop, timer, end_s = QEventLoop(), QTimer(interval=100), time.monotonic() + seconds
    timer.timeout.connect(lambda: (gc.collect(1), (done() or time.monotonic() > end_s) and loop.quit()))
    timer.start()
    loop.exec()


def measure(window, paints, name, seconds):
    spin(1)
    history = window.controller.watched.history
    paints.records.clear()
    before, began_s = history.totals.ledger, time.monotonic()
    spin(seconds)
    elapsed_s, after = time.monotonic() - began_s, history.totals.ledger
    per_s = len(paints.records) / elapsed_s
    processed = f"{(after.processed - before.processed) / elapsed_s:.1f} processed/s, {after.lost - before.lost} lost"
    result = f"{per_s:.1f}/s, {sum(paints.records.values())} of {len(paints.records)} from every pixel"
    return Row(name, "new frames painted", processed, result, f"{TARGET_PER_S}/s", per_s >= TARGET_PER_S)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rate", default="25")
    parser.add_argument("--shape", default="2048x2048")
    parser.add_argument("--device")
    options = parser.parse_args()
    chosen = {"shape": options.shape, "rate": options.rate, "device": options.device}
    window = make_window(settings(source="sim:camera", workload="camera", buffers=8, **chosen), "dark", remembers=False)
    gc.disable()
    try:
        window.show()
        window.controller.start()
        data = window.monitor.data
        spin(120, lambda: data.viewers and data.viewers[0].tile)
        viewer = data.viewers[0]
        paints = Paints(viewer)
        print(window.controller.watched.history.setup.device.name)
        print(measure(window, paints, f"{options.shape}, whole", options.seconds), flush=True)
        viewer.plot.vb.setRange(xRange=(100, 400), yRange=(100, 400))
        viewer.plot.vb.sigRangeChangedManually.emit([True, True])
        print(measure(window, paints, f"{options.shape}, zoomed", options.seconds), flush=True)
    finally:
        destroy(window)


if __name__ == "__main__":
    main()
