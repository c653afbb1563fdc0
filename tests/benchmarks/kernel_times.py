"""Times the kernels of one 16 MiB record beside the best peer, checks all the results, and prints the rows.

qmon's time is the sum of its kernels' timestamps, each the median of 32 records. On an H100 that includes 3.5 µs for
each launch, most of which a CUDA graph does not pay. The records come from eight buffers in turn, so that none is in
the cache. The parts `spectrum`, `long`, `oct` and `primes` need PyTorch and CuPy. `--before`
names a tree of an earlier version, for the parts `radio`, `primes` and `untuned`.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import kernel_cases as cases
import numpy as np
import pyopencl as cl
import scipy.fft
from bare_plan import BarePlan

from qmon.engine.opencl.devices import Device
from qmon.model.units import parse_bytes

COPIES = 8
TOLERANCE = 2e-5


def timed(device, launch):
    """The time of each of the kernels that `launch` enqueues for a record."""
    queue = device.queue()
    events = [launch(queue, turn % COPIES) for turn in range(40)][8:]
    queue.finish()
    return np.median([[one.profile.end - one.profile.start for one in chain] for chain in events], axis=0) / 1000


def copies_of(device, bare):
    memory = bare.memory[bare.upload]
    copies = [cl.Buffer(device.context, cl.mem_flags.READ_WRITE, memory.size) for _ in range(COPIES)]
    for copy in copies:
        cl.enqueue_copy(bare.queue, copy, memory)
    bare.queue.finish()
    return copies


def prepared(device, case):
    """The case's kernels, once they have given the right result."""
    bare = BarePlan(device, case.frames, case.tables, **case.options)
    check(case, bare.process(case.records)[case.result][-1], "qmon")
    return bare


def check(case, found, who):
    if not (error := case.error(found)) <= TOLERANCE:
        raise ValueError(f"{who} differs from NumPy by {error:.2g} of the largest value")


def kernel_times(device, bare):
    copies = copies_of(device, bare)

    def launch(queue, turn):
        bare.memory[bare.upload] = copies[turn]
        bare.bind(bare.batch)
        return bare.launch(queue)

    return timed(device, launch)


def moving_us(device, bare):
    """The time of one kernel that only reads the input, tables and state, and writes the state and the results."""
    plan = bare.plan
    read = [bare.upload, *(table.array.name for table in plan.tables), *plan.state]
    written = [*plan.state, *(step.target for step in plan.steps if step.kind == "download")]
    names = list(dict.fromkeys(read + written))
    vectors = [bare.memory[name].size // 16 for name in names]
    items = -(-vectors[0] // 1024) * 256

    def loop(name, statement):
        at = names.index(name)
        place = f"a{at}[turn * {items} + get_global_id(0)]"
        return f"""_Pragma("unroll") for (uint turn = 0; turn < {-(-vectors[at] // items)}; turn++)
            if (turn * {items} + get_global_id(0) < {vectors[at]}) {statement.format(place)};"""

    loops = [loop(name, "sum += {}") for name in read] + [loop(name, "{} = sum") for name in written]
    parameters = ", ".join(f"global uint4 *a{at}" for at in range(len(names)))
    keep = "if (all(sum == (uint4)(1, 2, 3, 5))) *a0 = sum;"
    code = f"kernel void move({parameters}) {{ uint4 sum = 0; {' '.join(loops)} {keep} }}"
    kernel = cl.Kernel(device.own_program("move", code), "move")
    copies = copies_of(device, bare)

    def launch(queue, turn):
        kernel.set_args(copies[turn], *(bare.memory[name] for name in names[1:]))
        return [cl.enqueue_nd_range_kernel(queue, kernel, (items,), (256,))]

    return timed(device, launch)[0]


def cuda_peers(device, bare, case, before):
    import cuda_peers

    kind = case.options["workload"]
    arguments = case.tables or {"points": case.options["fft_size"]}
    times = {}
    for library, name in (("cupy", "CuPy"), ("torch", "PyTorch")):
        times[name], found = getattr(cuda_peers, f"{library}_{kind}")(case.records[0], **arguments)
        check(case, found, name)
    return times


def earlier(device, bare, case, before):
    return {"before": before[case.words]} if case.words in before else {}


def moving(device, bare, case, before):
    return {"moving the arrays": moving_us(device, bare)}


def earlier_and_moving(*arguments):
    return earlier(*arguments) | moving(*arguments)


def scipy_peer(device, bare, case, before):
    """In float32 with two workers, in pieces that fit the cache or all at once."""
    points = case.options["fft_size"]
    samples = cases.segments(case.records.ravel(), points)
    window = np.hanning(points + 1)[:-1].astype(np.float32)

    def once(rows):
        start_s = time.perf_counter()
        power = 0
        for first in range(0, len(samples), rows):
            parts = scipy.fft.rfft(samples[first : first + rows] * window, workers=2).view(np.float32)
            power += np.einsum("ij,ij->j", parts, parts)
        return (time.perf_counter() - start_s) * 1e6

    sizes = (len(samples), max(16, (1 << 18) // points))
    return {"SciPy": min(np.median([once(rows) for _ in range(9)]) for rows in sizes)}


def parts(nbytes):
    """For each part: its cases, its peers, and how many times as fast as the best of them qmon should be."""
    short = itertools.product((1, 8, 64), ("i16", "ci16"), (256, 512, 1000, 1024, 1664, 2048, 4096))
    spectrum = partial(partial, cases.spectrum, nbytes)
    others = [partial(cases.pulses, nbytes, samples) for samples in (nbytes // 2, 1024)]
    others += [partial(cases.camera, nbytes), partial(cases.histogram, nbytes)]
    return {
        "spectrum": ([spectrum(points, dtype, channels) for channels, dtype, points in short], cuda_peers, 2),
        "long": ([spectrum(1 << bits) for bits in range(14, 19)], cuda_peers, 1.5),
        "longest": ([spectrum(1 << bits) for bits in (19, 20)], cuda_peers, 1),
        "oct": ([partial(cases.oct, nbytes, points) for points in (1024, 1664, 2048)], cuda_peers, 2),
        "radio": ([partial(cases.radio, nbytes, decimation) for decimation in (8, 64)], earlier, 3),
        "primes": ([spectrum(points) for points in (1009, 10007, 999983, 999998)], earlier, 1),
        "moving": (others, moving, 1 / 1.5),
        "untuned": (cases.untuned(nbytes), earlier_and_moving, None),
        "cpu": ([spectrum(points) for points in (256, 1000, 1024, 4096)], scipy_peer, 1.5),
    }


def row(device, case, peers, target, before):
    bare = prepared(device, case)
    times = kernel_times(device, bare)
    # Earlier versions of radio gave no spectrum of the whole band, so its kernels are listed but not compared.
    own = sum(one for one, (step, _, _) in zip(times, bare.kernels, strict=True) if not step.name.startswith("band "))
    others = peers(device, bare, case, before)
    each = " + ".join(f"{one:.0f}" for one in times)
    figures = ", ".join(f"{name} {one:,.1f}" for name, one in others.items())
    verdict = ""
    if target and others:
        ratio = min(others.values()) / own
        verdict = f"{ratio:.2f} of {target:.2g}: {'met' if ratio >= target else 'MISSED'}"
    return f"| {case.words} | {own:,.1f} | {each} | {figures} | {verdict} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts(1)))
    parser.add_argument("--device")
    parser.add_argument("--record-size", type=parse_bytes, default=16 << 20)
    parser.add_argument("--before", type=Path)
    parser.add_argument("--alone", action="store_true", help="Prints only qmon's times, as JSON.")
    options = parser.parse_args()
    chosen = [parts(options.record_size)[name] for name in options.parts]
    device = Device(options.device)
    if options.alone:
        times = {}
        for make in (make for makers, peers, _ in chosen if peers in (earlier, earlier_and_moving) for make in makers):
            case = make()
            if "argmax" not in case.words:  # a stage that earlier versions lack
                bare = BarePlan(device, case.frames, case.tables, **case.options)
                bare.process(case.records)
                times[case.words] = kernel_times(device, bare).sum()
        print(json.dumps(times))
        return
    before = {}
    if options.before:
        paths = os.pathsep.join([str(options.before), os.environ.get("PYTHONPATH", "")])
        before = json.loads(
            subprocess.check_output([sys.executable, *sys.argv, "--alone"], env=os.environ | {"PYTHONPATH": paths})
        )
    print(f"{device.info.name}\n\n| Work | qmon, µs | Its kernels | Peers, µs | Times as fast |\n|---|--:|---|---|---|")
    for makers, peers, target in chosen:
        for case in (make() for make in makers):
            try:
                print(row(device, case, peers, target, before), flush=True)
            except Exception as error:
                print(f"| {case.words} | FAILED: {str(error)[:300]} | | | |", flush=True)


if __name__ == "__main__":
    main()
