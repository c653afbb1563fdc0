"""The results that the settings `measure` and `region` add to a workload's own."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from qmon.model.arrays import ArrayInfo, shape_text
from qmon.model.errors import BadInput, suggest
from qmon.model.measures import INPUT, MAX_MEASURES, MAX_REGIONS, Box, Measure
from qmon.model.plan import Step
from qmon.workloads.ready import reductions
from qmon.workloads.ready.program import Program, Reach, Use
from qmon.workloads.ready.signal import Signal


def check_measures(measures: list[Measure], arrays: Collection[str]) -> None:
    if len(measures) > MAX_MEASURES:
        raise BadInput(f"There are {len(measures)} measures, and the limit is {MAX_MEASURES}. Remove some.")
    for measure in measures:
        if measure.array not in arrays:
            raise BadInput(
                f"{str(measure)[:60]} needs a result of that name whose type the workload states, or {INPUT}. "
                f"{suggest(measure.array, arrays)}"
            )


def measured(program: Program, signal: Signal, measure: Measure) -> Signal:
    """Complex values count by their magnitude."""
    program.stage_name = str(measure)
    if signal.is_complex:
        signal = program.map(Use("magnitude", signal, replace(signal.info, dtype="float32")), Reach.VALUE)
    value = reductions.reduce(program, signal, measure.operation, len(signal.info.axes))
    return program.store(value, replace(value.info, name=str(measure)))


def summed(program: Program, image: Signal, regions: Mapping[str, str], taken: Collection[str]) -> list[Signal]:
    if len(regions) > MAX_REGIONS:
        raise BadInput(f"There are {len(regions)} regions, and the limit is {MAX_REGIONS}. Remove some.")
    boxes = {name: Box.parse(text) for name, text in regions.items()}
    for name, box in boxes.items():
        if name in taken:
            raise BadInput(f"The region {name} has a name that the workload or its results use. Choose another.")
        _check_inside(name, box, image.info)
    program.stage_name = "regions"
    return reductions.region_sums(program, image, boxes)


def _check_inside(name: str, box: Box, image: ArrayInfo) -> None:
    rows, columns = image.shape
    if box.row + box.rows > rows or box.column + box.columns > columns:
        raise BadInput(
            f"The region {name}={box} reaches outside the image, which is {shape_text(image.shape)}. "
            f"Move it, or remove it with region {name}=."
        )


def move_before_downloads(steps: list[Step], first_extra: int) -> None:
    """After its chain's large download, a tiny one waits for the next chain's too, and the link then falls idle."""
    at = first_extra
    while at and steps[at - 1].kind == "download":
        at -= 1
    moved = len(steps) - first_extra
    last = [
        replace(step, after=tuple(one + moved * (one >= at) for one in step.after)) for step in steps[at:first_extra]
    ]
    steps[at:] = [*steps[first_extra:], *last]
