"""The results that the settings `measure` and `region` add to a workload's own."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from qmon.model.arrays import ArrayInfo, shape_text
from qmon.model.errors import BadInput, suggest
from qmon.model.measures import INPUT, MAX_MEASURES, MAX_REGIONS, NONFINITE, Box, Measure
from qmon.model.plan import Step
from qmon.model.settings import Settings
from qmon.workloads.file import Workload
from qmon.workloads.ready import reductions
from qmon.workloads.ready.program import Program, Reach, Use
from qmon.workloads.ready.samples import Samples
from qmon.workloads.ready.signal import Signal


class Extras:
    """Adds the steps and results of the measures, the regions and `nonfinite`. Their buffers alone order the steps."""

    def __init__(self, program: Program, settings: Settings, workload: Workload) -> None:
        self._program = program
        self._workload = workload
        self._regions = dict(settings.region)
        self._measures = [Measure.parse(text) for text in settings.all_measures]
        self._of_input: dict[Measure, Signal] = {}

    def of_input(self, upload: ArrayInfo) -> list[Step]:
        """The steps that measure the first upload, before a kernel can change it."""
        if self._of_input or any(stage.download == INPUT for stage in self._workload.spec.stages):
            return []
        for measure in self._measures:
            if measure.array == INPUT:
                self._of_input[measure] = _measured(self._program, Samples(self._program, upload).centred(), measure)
        return self._program.take_steps()

    def add(self, steps: list[Step], results: list[ArrayInfo], arrays: Collection[str]) -> list[ArrayInfo]:
        """Adds the other steps to the workload's own, and returns the new results. `arrays` are names in use."""
        program = self._program
        targets = [step.target for step in steps if step.kind == "download"]
        typed = {
            result.name: program.array(replace(result, name=target))
            for result, target in zip(results, targets, strict=True)
            if not result.is_raw
        }
        _check_measures(self._measures, [*typed, *[INPUT] * any(step.kind == "upload" for step in steps)])
        scalars = [self._of_input.get(one) or _measured(program, typed[one.array], one) for one in self._measures]
        image = next((signal for signal in typed.values() if signal.info.is_image), None)
        if self._regions and image is None:
            program.notices.append(f"{self._workload.path.stem} gives no image, so no region is summed.")
        elif self._regions and image:
            taken = {INPUT, NONFINITE, *typed, *arrays, *self._workload.spec.memory_names}
            scalars += _summed(program, image, self._regions, taken)
        named = {scalar.info.name: scalar.info for scalar in scalars}
        if program.nonfinite is not None and results:
            named[NONFINITE] = program.nonfinite.info
        own_steps = len(steps)
        steps += program.take_steps()
        for name, info in named.items():
            nbytes = info.nbytes * program.batch
            steps.append(Step(f"download {name}", "download", info.name, (), nbytes, is_early=True))
        _move_before_downloads(steps, own_steps)
        return [replace(info, name=name, is_extra=True) for name, info in named.items()]


def _check_measures(measures: list[Measure], arrays: Collection[str]) -> None:
    if len(measures) > MAX_MEASURES:
        raise BadInput(f"There are {len(measures)} measures, and the limit is {MAX_MEASURES}. Remove some.")
    for measure in measures:
        if measure.array not in arrays:
            raise BadInput(
                f"{str(measure)[:60]} needs a result of that name whose type the workload states, or {INPUT}. "
                f"{suggest(measure.array, arrays)}"
            )


def _measured(program: Program, signal: Signal, measure: Measure) -> Signal:
    """Complex values count by their magnitude."""
    program.stage_name = str(measure)
    if signal.is_complex:
        signal = program.map(Use("magnitude", signal, replace(signal.info, dtype="float32")), Reach.VALUE)
    value = reductions.reduce(program, signal, measure.operation, len(signal.info.axes))
    return program.store(value, replace(value.info, name=str(measure)))


def _summed(program: Program, image: Signal, regions: Mapping[str, str], taken: Collection[str]) -> list[Signal]:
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


def _move_before_downloads(steps: list[Step], first_extra: int) -> None:
    """After its chain's large download, a tiny one waits for the next chain's too, and the link then falls idle."""
    at = first_extra
    while at and steps[at - 1].kind == "download":
        at -= 1
    moved = len(steps) - first_extra
    last = [
        replace(step, after=tuple(one + moved * (one >= at) for one in step.after)) for step in steps[at:first_extra]
    ]
    steps[at:] = [*steps[first_extra:], *last]
