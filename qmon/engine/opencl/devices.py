"""Finding OpenCL devices, and the context, queues and programs of the chosen one."""

import os
import re
import tempfile
import time
from collections import deque
from collections.abc import Iterable

import pyopencl as cl
from platformdirs import user_cache_path

from qmon.engine.opencl.driver_checks import ClockReader, check_user_events
from qmon.engine.opencl.invokers import keep_invokers_in_memory
from qmon.engine.opencl.native import device_uuid
from qmon.engine.opencl.pocl_wheel import name_the_processor
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import DeviceInfo
from qmon.model.plan import Plan
from qmon.model.timing.timestamp_check import TimestampCheck

NO_DRIVER = (
    "No OpenCL driver was found. Install your GPU's driver (NVIDIA's, AMD's ROCm or Adrenalin, or Intel's compute "
    "runtime). To run on the CPU, install pocl-opencl-icd on Linux or Intel's CPU Runtime for OpenCL on Windows."
)
DEFAULT_TIMEOUT_S = 10.0  # for a command that is enqueued outside a run
_CACHED_PROGRAMS = 16

# Intel's CPU runtime deadlocks if a finishing command, such as an unmap, drops the last reference to its out-of-order
# queue. So those queues are kept alive for a few more pipelines.
_lingering: deque[cl.CommandQueue] = deque(maxlen=64)


def _check_cache_folder() -> None:
    """Without it, PoCL offers no device, and pyopencl fails at the first kernel."""
    folder = user_cache_path("pytools", "pytools")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise Failure(
            f"OpenCL needs a cache, and {folder} cannot be written: {error.strerror}. "
            "Check the home folder, or set XDG_CACHE_HOME to another folder."
        ) from None


def find_devices() -> list[tuple[DeviceInfo, cl.Device]]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    found: dict[object, tuple[DeviceInfo, cl.Device]] = {}
    for platform in platforms:
        try:
            devices = platform.get_devices()
        except cl.Error:
            continue
        for device in devices:
            # A loader that finds one driver twice lists each of its cards twice.
            identity = (platform.name, device_uuid(device) or device.int_ptr)
            found.setdefault(identity, (_describe(len(found), device), device))
    if not found:
        _check_cache_folder()
        raise Failure(NO_DRIVER)
    return list(found.values())


def _describe(index: int, device: cl.Device) -> DeviceInfo:
    kind = "GPU" if device.type & cl.device_type.GPU else "CPU" if device.type & cl.device_type.CPU else "accelerator"
    return DeviceInfo(
        index, device.name.strip(), kind, device.platform.name.strip(), device.driver_version.strip(),
        device.max_compute_units, device.global_mem_size, device.max_mem_alloc_size,
    )  # fmt: skip


def _choose(wanted: str | None) -> tuple[DeviceInfo, cl.Device, str | None]:
    found = find_devices()
    known = "; ".join(f"{info.index}: {info.name}" for info, _ in found)
    if wanted is not None:
        word = wanted.strip().lower()
        by_index = [pair for pair in found if word == str(pair[0].index)]
        named = [pair for pair in found if word in f"{pair[0].name} {pair[0].platform} {pair[0].kind}".lower()]
        # A short number is an index even where there is no such device: "1" must not find an H100.
        if matches := by_index if word.isdigit() and len(word) < 3 else named:
            return *matches[0], None
        raise Failure(f"There is no device {wanted[:60]!r}. Give an index or part of a name from: {known}.")
    if named_by := os.environ.get("PYOPENCL_CTX"):
        try:
            device = cl.choose_devices(interactive=False, answers=named_by.split(":"))[0]
        except (RuntimeError, cl.Error):
            raise Failure(f"PYOPENCL_CTX={named_by} names no device. Unset it, or choose from: {known}.") from None
        uuid = device_uuid(device)
        return next(info for info, one in found if one == device or (uuid and device_uuid(one) == uuid)), device, None
    info, device = next((pair for pair in found if pair[0].kind == "GPU"), found[0])
    return info, device, None if info.kind == "GPU" else f"No GPU was found, so this runs on {info.name} ({info.kind})."


class Device:
    """The chosen device and its context, with the programs and checks that later runs on it can reuse."""

    def __init__(self, wanted: str | None) -> None:
        self.info, self.cl, self.notice = _choose(wanted)
        if not os.environ.get("PYOPENCL_NO_CACHE"):
            _check_cache_folder()
        name_the_processor(self.cl)
        keep_invokers_in_memory()
        self.context = cl.Context([self.cl])
        self._programs: dict[tuple[str, tuple[str, ...]], cl._cl._Program] = {}
        self.turn_ns: dict[object, float] = {}  # the time of one iteration of each calibrated spin kernel
        self._timestamps: TimestampCheck | None = None
        self._user_events_work = False

    @property
    def timestamps(self) -> TimestampCheck:
        return self.check_timestamps(DEFAULT_TIMEOUT_S)

    def check_timestamps(self, timeout_s: float) -> TimestampCheck:
        """Only the first call measures."""
        if self._timestamps is None:
            self._timestamps = ClockReader(self.queue(), self.info, timeout_s).check()
        return self._timestamps

    def check_user_events(self) -> None:
        """Raises BadInput if the driver would hang on a pre-armed chain."""
        if not self._user_events_work:
            check_user_events(self.queue(), self.info)
            self._user_events_work = True

    @property
    def names(self) -> dict[str, int]:
        """The device's properties that kernels are sized from."""
        units, wide = self.info.compute_units, self.info.kind != "CPU"
        return {
            "compute_units": units,
            "group_size": min(256, self.cl.max_work_group_size) if wide else 1,
            "device_groups": units * 8 if wide else units,
            "local_bytes": self.cl.local_mem_size,
        }

    @property
    def has_doubles(self) -> bool:
        return "cl_khr_fp64" in self.cl.extensions.split()

    def queue(self, out_of_order: bool = False, profiling: bool = True) -> cl.CommandQueue:
        flags = cl.command_queue_properties
        try:
            queue = cl.CommandQueue(
                self.context,
                self.cl,
                profiling * flags.PROFILING_ENABLE | out_of_order * flags.OUT_OF_ORDER_EXEC_MODE_ENABLE,
            )
        except cl.Error as error:
            if not out_of_order:
                raise
            raise BadInput(
                f"The driver of {self.info.name} refuses out-of-order queues ({error}). Use the per-buffer layout."
            ) from None
        if out_of_order and self.info.kind == "CPU":
            _lingering.append(queue)
        return queue

    def program(self, plan: Plan) -> cl._cl._Program:
        """Built from source, since pyopencl's cache of binaries loses the kernels' argument types."""
        options = ("-cl-kernel-arg-info", *plan.build_options)
        if re.search(r"#\s*include", plan.code):
            # An included file may have changed since the last build, which a driver's own cache need not notice.
            options += (f"-DQMON_BUILT_AT={time.time_ns()}", *(() if " " in plan.folder else ("-I", plan.folder)))
        return self._cached(plan.name, plan.code, options)

    def own_program(self, name: str, code: str, *options: str) -> cl._cl._Program:
        """Builds one of qmon's own programs, which have no #include. PoCL would print warnings on standard error."""
        return self._cached(name, code, ("-cl-kernel-arg-info", "-w", *options))

    def _cached(self, name: str, code: str, options: tuple[str, ...]) -> cl._cl._Program:
        if (key := (code, options)) not in self._programs:
            if len(self._programs) >= _CACHED_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = self.compile(name, code, options)
        return self._programs[key]

    def compile(self, name: str, code: str, options: Iterable[str] = ()) -> cl._cl._Program:
        program = cl._cl._Program(self.context, code)
        try:
            program._build(options=os.fsencode(" ".join(options)), devices=None)
        except cl.Error as error:
            log = with_file_names(str(program.get_build_info(self.cl, cl.program_build_info.LOG)).strip(), code)
            raise BadInput(
                f"The workload {name} does not compile. Correct it and load it again.\n{log[:4000] or error}"
            ) from None
        return program


def with_file_names(log: str, code: str) -> str:
    """NVIDIA's compiler ignores the `#line` directives that name the user's files."""
    starts = [(code.count("\n", 0, one.end()) + 1, one[1]) for one in re.finditer(r'(?m)^#line 1 "(.*)"$', code)]

    def place(match: re.Match[str]) -> str:
        line = int(match[1])
        return next((f"{name}:{line - start}" for start, name in reversed(starts) if start < line), match[0])

    return re.sub(r"(?m)^<kernel>:(\d+)", place, log)
