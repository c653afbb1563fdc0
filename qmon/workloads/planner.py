"""Working a workload out in numbers, for one set of settings on one device."""

from collections.abc import Mapping

from qmon.model.arrays import ArrayInfo, power_spectra, raw_bytes
from qmon.model.errors import BadInput, suggest
from qmon.model.plan import C_TYPES, SPIN, Plan, Step
from qmon.model.settings import Settings
from qmon.model.source import SourceInfo
from qmon.workloads.file import StageSpec, Workload, listed
from qmon.workloads.formula import Formula, evaluate, names_in


def make_plan(
    workload: Workload, settings: Settings, source: SourceInfo, frames: int, device: Mapping[str, int]
) -> Plan:
    try:
        return _Planner(workload, settings, source, frames, device).plan()
    except ValueError as error:
        raise BadInput(f"{workload.path.name}: {error}") from None


class _Planner:
    def __init__(
        self, workload: Workload, settings: Settings, source: SourceInfo, frames: int, device: Mapping[str, int]
    ) -> None:
        self._source, form = source, source.format
        self._workload, self._spec, self._settings, self._form = workload, workload.spec, settings, form
        self._uses: set[str] = set()
        self._input_bytes = frames * form.frame_bytes * settings.batch
        self._names: dict[str, float] = {
            "batch": settings.batch,
            "frames": frames,
            "channels": form.channels,
            "components": form.components,
            "record_bytes": frames * form.frame_bytes,
            "input_bytes": self._input_bytes,
            "input_values": self._input_bytes // form.component.itemsize,
            "fft_size": settings.fft_size,
            "kernel_time": settings.kernel_time,
            "output": int(settings.output is not None),
            **device,
        }

    def plan(self) -> Plan:
        spec = self._spec
        taken = [*self._names, SPIN, *spec.parameters, *spec.values, *spec.buffers]
        if twice := next((name for name in taken if taken.count(name) > 1), None):
            raise ValueError(f"the name {twice!r} is already in use. Choose another.")
        self._add_parameters()
        for requirement in spec.requires:
            if not self._number(requirement.that, "requires"):
                raise BadInput(requirement.otherwise)
        for name, formula in spec.values.items():
            self._names[name] = self._number(formula, f"value {name}")
        buffers = {name: self._whole(formula, f"buffer {name}") for name, formula in spec.buffers.items()}
        steps = self._steps(buffers)
        plan = Plan(
            self._workload.path.stem, spec.description, str(self._workload.path.parent.resolve()), self._workload.code,
            self._build_options(), buffers, steps, spec.parameters, frozenset(self._uses), spec.result == "spectrum",
            results=tuple(self._result(step) for step in steps if step.kind == "download"),
        )  # fmt: skip
        self._check_result(plan)
        return plan

    def _add_parameters(self) -> None:
        parameters, given = self._spec.parameters, dict(self._settings.param)
        for name in given.keys() - parameters.keys():
            raise ValueError(f"it has no parameter {name!r}. {suggest(name, parameters)}")
        for name, parameter in parameters.items():
            value = given.get(name, parameter.default)
            if not parameter.min <= value <= parameter.max or (parameter.whole and value != int(value)):
                noun = "a whole number" if parameter.whole else "a number"
                raise ValueError(f"{name} cannot be {value:g}. Give {noun} from {parameter.min} to {parameter.max}.")
            self._names[name] = int(value) if parameter.whole else float(value)

    def _number(self, formula: Formula, place: str, buffers: tuple[str, ...] = ()) -> float:
        try:
            # The buffers are among the names so that a misspelt one is recognised.
            value = evaluate(formula, dict.fromkeys(buffers, 1) | self._names)
        except ValueError as error:
            raise ValueError(f"in {place}, {error}") from None
        if misused := names_in(formula).intersection(buffers):
            raise ValueError(f"in {place}, the buffer {misused.pop()} stands in a formula. Give it alone.")
        self._uses |= names_in(formula)
        return value

    def _whole(self, formula: Formula, place: str) -> int:
        value = self._number(formula, place)
        if not 1 <= value < 2**62 or value != int(value):
            raise ValueError(f"in {place}, {formula!r} comes to {value:g}. It must be a whole number of 1 or more.")
        return int(value)

    def _build_options(self) -> tuple[str, ...]:
        form = self._form
        defines: dict[str, object] = {
            "SAMPLE": next(name for name, dtype in C_TYPES.items() if dtype == form.component.name),
            "SAMPLE_ZERO": f"{form.silence}.0f",
            "SAMPLE_FULL_SCALE": f"{form.full_scale}.0f",
        }
        for name, formula in self._spec.defines.items():
            value = self._number(formula, f"define {name}")
            defines[name] = int(value) if value == int(value) else value
        return *(f"-D{name}={value}" for name, value in defines.items()), *map(str, listed(self._spec.build_options))

    def _steps(self, buffers: dict[str, int]) -> tuple[Step, ...]:
        specs = {stage.name: stage for stage in self._spec.stages}
        steps: list[Step] = []
        # A stage that `when` leaves out passes on what it would have waited for.
        stands_for: dict[str, tuple[int, ...]] = {}
        for name, earlier in self._workload.after.items():
            after = stands_for[name] = tuple(sorted({index for one in earlier for index in stands_for[one]}))
            if self._number(specs[name].when, f"stage {name!r}"):
                stands_for[name] = (len(steps),)
                steps.append(self._step(specs[name], after, buffers))
        if not steps:
            raise ValueError("every stage is left out by its when. Keep at least one.")
        return tuple(steps)

    def _step(self, stage: StageSpec, after: tuple[int, ...], buffers: dict[str, int]) -> Step:
        place = f"stage {stage.name!r}"
        if stage.upload:
            if buffers[stage.upload] < self._input_bytes:
                raise ValueError(f"{place} uploads into {stage.upload}, which is too small. Make it input_bytes.")
            return Step(stage.name, "upload", stage.upload, after, self._input_bytes)
        if stage.download:
            return Step(stage.name, "download", stage.download, after, buffers[stage.download])
        whole = tuple(self._whole(formula, f"global_size of {place}") for formula in listed(stage.global_size))
        group = tuple(self._whole(formula, f"local_size of {place}") for formula in listed(stage.local_size))
        if not 1 <= len(whole) <= 3 or len(group) not in (0, len(whole)):
            raise ValueError(f"{place} needs a global_size of 1 to 3 dimensions, and the same for any local_size.")
        if any(items % size for items, size in zip(whole, group, strict=False)):
            raise ValueError(f"{place} has global_size {whole}. Make it a multiple of local_size {group}.")
        if (stage.lasts is not None) != (SPIN in stage.args):
            raise ValueError(f'{place} needs both lasts and "{SPIN}" among its args, or neither.')
        args = tuple(
            str(arg) if arg in buffers or arg == SPIN else self._number(arg, f"args of {place}", tuple(buffers))
            for arg in stage.args
        )
        lasts_s = None if stage.lasts is None else self._number(stage.lasts, place)
        if lasts_s is not None and not 0 <= lasts_s <= 10:
            raise ValueError(f"{place} lasts {lasts_s:g} s. Keep that from 0 to 10 s.")
        return Step(stage.name, "kernel", str(stage.kernel), after, 0, args, whole, group, lasts_s)

    def _result(self, step: Step) -> ArrayInfo:
        if self._spec.result == "spectrum":
            return power_spectra(step.target, self._source, self._settings.fft_size)
        return raw_bytes(step.target, step.nbytes // self._settings.batch)

    def _check_result(self, plan: Plan) -> None:
        settings, form = self._settings, self._form
        downloads = [step for step in plan.steps if step.kind == "download"]
        if settings.output and not downloads:
            raise ValueError("it downloads nothing, so there is no output to write. Add a download stage.")
        for step in downloads:
            if step.nbytes % settings.batch:
                raise ValueError(f"{step.target} does not hold one result a record. Multiply its size by batch.")
        bins = settings.fft_size if form.components == 2 else settings.fft_size // 2 + 1
        if plan.gives_spectra and [step.nbytes for step in downloads] != [4 * settings.batch * form.channels * bins]:
            raise ValueError(f'result = "spectrum" needs one download of {bins} floats for each record and channel.')
