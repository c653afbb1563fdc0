"""The engine's thread: it answers requests, one run after another, and every failure becomes a message."""

import gc

import pyopencl as cl

from qmon.engine.opencl.devices import Device, find_devices
from qmon.engine.pipeline.tables import GivenTables
from qmon.engine.run import Run
from qmon.engine.wiring import Wiring
from qmon.model.camera import sensor_area
from qmon.model.crash_log import unexpected
from qmon.model.endings import Ending
from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.heap import return_freed_memory
from qmon.model.messages import Devices, Examine, Finished, ListDevices, Notice, Start


class Worker:
    """Serves requests until it gets None. Runs and the doctor's examinations take turns on its thread."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._devices: dict[str | None, Device] = {}
        self._captures: GivenTables = {}
        self._captured_source: tuple[str, list[tuple[str, str]]] = ("", [])  # with its sensor's area

    def serve(self) -> None:
        while (request := self._wiring.requests.get()) is not None:
            match request:
                case ListDevices():
                    self._list_devices()
                case Start() | Examine():
                    finished = self._finish(request)
                    # Freeing pinned memory stalls every thread, so collect it now and not during the next run.
                    gc.collect()
                    return_freed_memory()
                    self._wiring.send(finished)

    def _device(self, wanted: str | None) -> Device:
        """Consecutive runs on one device share its context and compiled kernels."""
        if wanted not in self._devices:
            self._devices = {wanted: Device(wanted)}
        return self._devices[wanted]

    def _captures_for(self, start: Start) -> GivenTables:
        """A dark frame outlasts its run, but belongs to its source and to one area of its sensor."""
        source = (start.settings.source, sensor_area(start.settings.source_options))
        for name in start.cleared:
            self._captures.pop(name, None)
        if start.follows and source != self._captured_source:
            other = "area of the sensor" if source[0] == self._captured_source[0] else "source"
            for name in self._captures:
                self._wiring.send(Notice(f"The captured table {name} was for another {other}, so it is dropped."))
        if not start.follows or source != self._captured_source:
            self._captures = {}
        self._captured_source = source
        return self._captures

    def _list_devices(self) -> None:
        try:
            self._wiring.send(Devices(tuple(info for info, _ in find_devices())))
        except Failure as error:
            self._wiring.send(Devices((), error))

    def _carry_out(self, request: Start | Examine) -> Ending:
        if isinstance(request, Start):
            device = self._device(request.settings.device)
            return Run(device, request, self._wiring, self._captures_for(request)).go()
        from qmon.engine.probes import examine

        examine(self._device(request.device), self._wiring.send, request.skip)
        return Ending.EXAMINED

    def _finish(self, request: Start | Examine) -> Finished:
        try:
            return Finished(self._carry_out(request))
        except QmonError as error:
            # Convert to the base classes, so that the receiver need not import the engine.
            failure = BadInput(str(error)) if isinstance(error, BadInput) else Failure(str(error))
        except (cl.Error, MemoryError) as error:
            failure = Failure(
                f"The device failed: {error}. Use less memory, check your own kernels' indexing, or update the driver."
            )
        except Exception as error:
            failure = unexpected("The engine", error)
        return Finished(Ending.ERROR, failure)
