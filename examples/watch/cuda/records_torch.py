"""records.cu in PyTorch, with the same options. Its filter is a matrix product."""

import torch
from common import RESULT_SAMPLES, SAMPLES, read_options, run

TAPS = 2048

options = read_options()
weights = torch.full((TAPS, TAPS), 1 / TAPS, device="cuda")
samples = torch.ones((2, SAMPLES // TAPS, TAPS), pin_memory=not options.pageable)
results = torch.empty((2, RESULT_SAMPLES), pin_memory=True)
on_device = torch.empty_like(samples, device="cuda")
streams = [torch.cuda.default_stream() if options.default_stream else torch.cuda.Stream() for _ in range(2)]
done = [torch.cuda.Event() for _ in range(2)]
torch.cuda.synchronize()


def process(slot: int) -> None:
    done[slot].synchronize()
    with torch.cuda.stream(streams[slot]):
        on_device[slot].copy_(samples[slot], non_blocking=True)
        filtered = on_device[slot] @ weights
        results[slot].copy_(filtered[0, :RESULT_SAMPLES], non_blocking=True)
        done[slot].record()
    if options.synchronise:
        streams[slot].synchronize()
    if options.allocate:
        del filtered
        torch.cuda.empty_cache()  # so PyTorch frees the result's memory, and allocates it again


run(process, torch.cuda.synchronize, options)
