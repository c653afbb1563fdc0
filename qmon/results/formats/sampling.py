"""The sample rate and centre frequency of a result, which differ from the input's after tuning or decimation."""

from qmon.model.messages import Setup
from qmon.model.plan import FIRST_RECORD, Plan
from qmon.model.results.columns import Column


def _computed_from(plan: Plan, buffer: str) -> set[str]:
    """The buffers that ready stages compute from this one with no further tuning."""
    found = {buffer}
    kernels = [step for step in plan.steps if step.kind == "kernel"]
    written_at = next((at for at, step in enumerate(kernels) if buffer in step.args), len(kernels))
    for step in kernels[written_at + 1 :]:
        if step.is_ready:
            *inputs, output = step.args
            found.discard(str(output))  # scratch buffers are reused
            if found.intersection(inputs) and FIRST_RECORD not in inputs:  # only `tune` needs the record's number
                found.add(str(output))
    return found


def _centre_frequency(plan: Plan, result: int) -> float | None:
    """Taken from the frequency axis of the result's own spectrum, if the workload downloads one."""
    targets = (step.target for step in plan.downloads)
    buffers = ["" if info.is_host else next(targets) for info in plan.results]
    later = _computed_from(plan, buffers[result])
    axes = (axis for buffer, info in zip(buffers, plan.results, strict=True) if buffer in later for axis in info.axes)
    return next((axis.start for axis in axes if axis.wraps and axis.unit == "Hz"), None)


def sampling_of(setup: Setup, column: Column) -> tuple[float | None, float | None]:
    """The sample rate and the centre frequency in Hz, or None for each that is not known."""
    if column.is_input:
        return setup.source.sample_rate, setup.source.centre_frequency
    info = column.array
    if not (column.parts and (rate := info.sample_rate)):
        return None, None
    return rate, _centre_frequency(setup.plan, column.parts[0]) if info.dtype.startswith("complex") else None
