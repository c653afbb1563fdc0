"""What `qmon watch` makes of public programs, with its count of commands checked against PoCL's own trace.

python tests/benchmarks/public_programs.py FOLDER [NAME...] [--python PYTHON]

PYTHON must have the packages that the programs import, and ffmpeg, UFO and the driver, PoCL, must be installed.
The recordings go into FOLDER. Each program runs on a small generated input.
"""

import argparse
import os
import re
import sys
from contextlib import closing
from pathlib import Path

FRAMES = 12


def pyfai():
    import numpy as np
    from pyFAI.integrator.azimuthal import AzimuthalIntegrator

    integrator = AzimuthalIntegrator(0.1, 0.006, 0.006, pixel1=1e-4, pixel2=1e-4, wavelength=1e-10)
    for image in np.random.default_rng(0).poisson(100, (FRAMES, 128, 128)).astype(np.uint16):
        integrator.integrate1d(image, 100, method=("bbox", "csr", "opencl"))


def opencv():
    os.environ["OPENCV_OPENCL_DEVICE"] = ":CPU:"
    import cv2
    import numpy as np

    for image in np.random.default_rng(0).integers(0, 255, (FRAMES, 128, 128, 3), np.uint8):
        grey = cv2.cvtColor(cv2.UMat(image), cv2.COLOR_BGR2GRAY)
        cv2.Canny(cv2.GaussianBlur(grey, (5, 5), 1.5), 20, 60).get()


def openmm():
    import numpy as np
    import openmm

    system = openmm.System()
    force = openmm.NonbondedForce()
    force.setNonbondedMethod(force.CutoffPeriodic)
    system.setDefaultPeriodicBoxVectors(*(2.4 * np.eye(3)))
    for _ in range(216):
        system.addParticle(40)
        force.addParticle(0, 0.34, 1)
    system.addForce(force)
    integrator = openmm.LangevinMiddleIntegrator(120, 1, 0.002)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("OpenCL"))
    context.setPositions(0.4 * np.indices((6, 6, 6)).reshape(3, -1).T)
    for _ in range(6):
        integrator.step(50)
        context.getState(energy=True, positions=True)


def clesperanto():
    import numpy as np
    import pyclesperanto as cle

    for image in np.random.default_rng(0).random((FRAMES, 64, 64), np.float32):
        mask = cle.threshold_otsu(cle.gaussian_blur(cle.push(image), sigma_x=2, sigma_y=2))
        cle.pull(cle.connected_component_labeling(mask))


def silx():
    import numpy as np
    from scipy.ndimage import gaussian_filter
    from silx.opencl.sift import SiftPlan

    images = gaussian_filter(np.random.default_rng(0).random((FRAMES, 96, 96), np.float32), (0, 2, 2))
    plan = SiftPlan(template=images[0], devicetype="all")
    for image in images:
        plan.keypoints(image)


def gputools():
    import gputools
    import numpy as np

    for image in np.random.default_rng(0).random((FRAMES, 96, 96), np.float32):
        denoised = gputools.denoise.nlm2(gputools.max_filter(image, 3), 0.1, size_filter=2, size_search=2)
        gputools.transforms.scale(denoised[None], 2)


def tinygrad():
    os.environ["DEV"] = "CL"
    import numpy as np
    from tinygrad import Tensor

    random = np.random.default_rng(0)
    first, second = (Tensor(random.random(shape, np.float32)).realize() for shape in ((256, 64), (64, 10)))
    for batch in random.random((FRAMES, 32, 256), np.float32):
        (Tensor(batch).dot(first).relu().dot(second)).softmax().numpy()


UFO = (
    f"env UFO_DEVICE_TYPE=cpu ufo-launch -q dummy-data width=128 height=128 number={FRAMES} init=1 "
    "! fft ! filter ! ifft ! null"
)
FFMPEG = (
    "ffmpeg -v error -init_hw_device opencl=cl:0.0 -filter_hw_device cl -f lavfi -i testsrc=size=160x120 "
    f"-vf format=yuv420p,hwupload,avgblur_opencl=3,unsharp_opencl,hwdownload,format=yuv420p -frames {FRAMES} -f null -"
)
IN_PYTHON = {one.__name__: one for one in (pyfai, opencv, openmm, clesperanto, silx, gputools, tinygrad)}
COMMANDS = {"ffmpeg": FFMPEG, "ufo": UFO}


def watch(name, folder, python):
    from qmon.analysis.summary_text import in_words
    from qmon.client.views.opening import open_trace
    from qmon.programs.watch.watcher import Watcher

    trace = folder / f"{name}.pocl"
    trace.unlink(missing_ok=True)
    os.environ.update(POCL_TRACING="text", POCL_TRACING_OPT=str(trace))
    command = COMMANDS[name].split() if name in COMMANDS else [python, __file__, "--run", name]
    with closing(Watcher(command, folder / f"{name}.qmon", 1 << 30, print, times_all=True)) as watcher:
        watcher.start()
        watcher.follow()
    with closing(open_trace(folder / f"{name}.qmon")) as recording:
        summary = recording.summary()
    traced = len(re.findall(r"\| complete", trace.read_text())) if trace.exists() else None
    print(f"\n{name}: qmon counts {summary['commands']} commands, and PoCL {traced}.")
    for label, text in in_words(summary):
        print(f"  {label}: {text}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*IN_PYTHON, *COMMANDS])
    parser.add_argument("--python", default=sys.executable)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for name in arguments.names:
        watch(name, arguments.folder, arguments.python)


if __name__ == "__main__":
    IN_PYTHON[sys.argv[2]]() if sys.argv[1:2] == ["--run"] else main()
