"""PyTorch and CuPy programs for watch_cuda.py: torch_programs.py MODE [ARGUMENT]."""

import json
import sys
import time
from collections import Counter


def launch_rate(length_s):
    import torch

    values = torch.zeros(16, device="cuda").add_(1)
    launches = 0
    start_s = time.monotonic()
    while time.monotonic() - start_s < float(length_s):
        for _ in range(100):
            values.add_(1)
        launches += 100
    torch.cuda.synchronize()
    print(launches / (time.monotonic() - start_s), launches)


def model(name, frames=40):
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.get_model(name).eval().cuda()
    images = torch.rand(16, 3, 224, 224)
    with torch.inference_mode():
        for _ in range(frames):
            scores = network(images.cuda()).cpu()
    print(scores.argmax(1).tolist(), flush=True)


def profiled_model(name):
    """Prints the profiler's count of each kind of command."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        model(name)
    names = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    kinds = [" ".join(name.split()[:2]) if name.startswith("Memcpy") else name.partition(" (Dev")[0] for name in names]
    print(json.dumps(Counter(kinds)))


def own_profiler(first=""):
    """With `first`, that package sets CUDA up before PyTorch is loaded."""
    if first:
        __import__(first).zeros(1)
    import torch

    values = torch.zeros(16, device="cuda").add_(1)
    for _ in range(2):
        with torch.profiler.profile(acc_events=True) as profile:
            for _ in range(10):
                values.add_(1)
            torch.cuda.synchronize()
        print(sum(event.device_type.name == "CUDA" for event in profile.events()), values[0].item())


def workers():
    """A data loader's forked workers, and backward passes on PyTorch's own thread."""
    import torch

    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 1).cuda()
    for batch in torch.utils.data.DataLoader(torch.rand(640, 64), 16, num_workers=3, pin_memory=True):
        layer(batch.cuda()).sum().backward()
    print(layer.weight.grad.sum().item())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
