"""records.cu in CuPy, with the same options."""

import cupy as cp
import cupyx
import numpy as np
from common import RESULT_SAMPLES, SAMPLES, read_options, run

options = read_options()
apply_filter = cp.ElementwiseKernel(
    "float32 x", "float32 y", "y = x; for (int pass = 0; pass < 2000; pass++) y = 0.999f * y + 1;", "filter"
)
if options.allocate:
    cp.cuda.set_allocator(None)  # CuPy's pool would hide the fault
empty = np.empty if options.pageable else cupyx.empty_pinned
samples = empty((2, SAMPLES), np.float32)
samples[:] = 1
results = cupyx.empty_pinned((2, RESULT_SAMPLES), np.float32)
on_device = cp.empty((2, SAMPLES), np.float32)
streams = [cp.cuda.Stream(null=options.default_stream) for _ in range(2)]
done = [cp.cuda.Event(disable_timing=True) for _ in range(2)]


def process(slot: int) -> None:
    done[slot].synchronize()
    with streams[slot] as stream:
        record = cp.empty(SAMPLES, np.float32) if options.allocate else on_device[slot]
        record.set(samples[slot], stream)
        apply_filter(record, record)
        record[:RESULT_SAMPLES].get(stream, out=results[slot], blocking=False)
        done[slot].record(stream)
        if options.synchronise:
            stream.synchronize()


run(process, cp.cuda.runtime.deviceSynchronize, options)
