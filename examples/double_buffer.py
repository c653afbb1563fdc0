"""A double-buffered acquisition loop of the kind that a lab writes itself, with qmon's tracer added.

    python examples/double_buffer.py --stall-at 2 &
    qmon open double_buffer.qmon

The lines that mention `tracer` are all that qmon needs.
"""

import argparse
import time

import numpy as np
import pyopencl as cl

from qmon.engine.opencl.pocl_wheel import name_the_processor
from qmon.tracer import Tracer

SAMPLES = 1 << 18
POWER = """
__kernel void power(__global const short *samples, __global float *out) {
    size_t i = get_global_id(0);
    float x = samples[i] / 32768.0f;
    out[i] = x * x;
}
"""

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("file", nargs="?", default="double_buffer.qmon", help="the recording to write or replace")
parser.add_argument("--rate", type=float, default=100, help="records per second")
parser.add_argument("--records", type=int, default=3000)
parser.add_argument("--stall-at", type=float, help="stall the host once, after this many seconds, to cause an overrun")
options = parser.parse_args()

context = cl.create_some_context(interactive=False)
name_the_processor(context.devices[0])  # only for the CPU driver that comes with qmon, on the newest processors
queues = [cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE) for _ in range(2)]
power = cl.Program(context, POWER).build().power
samples = [np.random.default_rng(seed).integers(-2000, 2000, SAMPLES, np.int16) for seed in range(2)]
results = [np.empty(SAMPLES, np.float32) for _ in range(2)]
inputs = [cl.Buffer(context, cl.mem_flags.READ_ONLY, one.nbytes) for one in samples]
outputs = [cl.Buffer(context, cl.mem_flags.WRITE_ONLY, one.nbytes) for one in results]
power(queues[0], (SAMPLES,), None, inputs[0], outputs[0]).wait()  # the first launch compiles

tracer = Tracer(options.file, force=True, reports_overruns=True)
chains, done, lost, stall_at = [[], []], 0, 0, options.stall_at
start = time.perf_counter()
for record in range(options.records):
    if stall_at is not None and record >= stall_at * options.rate:
        time.sleep(5 / options.rate)
        stall_at = None
    late = time.perf_counter() - start - (record + 1) / options.rate
    time.sleep(max(0, -late))
    if late > 1 / options.rate:  # the instrument has already written over this record
        tracer.overrun(record=record)
        lost += 1
        continue
    b = done % 2
    if chains[b]:
        chains[b][-1].wait()  # results[b] is ready to use
    chains[b] = [
        cl.enqueue_copy(queues[b], inputs[b], samples[b], is_blocking=False),
        power(queues[b], (SAMPLES,), None, inputs[b], outputs[b]),
        cl.enqueue_copy(queues[b], results[b], outputs[b], is_blocking=False),
    ]
    queues[b].flush()
    for event, name in zip(chains[b], ("upload", "power", "download"), strict=True):
        tracer.add(event, name, record=record, buffer=b)
    done += 1

for queue in queues:
    queue.finish()
print(f"{done} records processed, {lost} lost")
