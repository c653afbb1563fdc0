"""A run's ledger, throughput, latency and headroom, served for Prometheus."""

import socket
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from qmon import __version__
from qmon.analysis.history.recent import RecentTotals
from qmon.analysis.status import headroom
from qmon.model.errors import Failure
from qmon.model.losses import LOSS_KINDS
from qmon.model.messages import Changed, Finished, Message, Notice, Report, Setup, Started, Totals
from qmon.model.notices import NoticeKind, Subsystem
from qmon.model.results.saving import Disk, Saves
from qmon.model.source_kinds import kind_named
from qmon.model.text import as_valid

_RECENT_S = 15  # a common scrape interval, so that no slow record is missed between two scrapes
_OUTCOMES = ("processed", "dropped", "overwritten", "aborted")
_PACKETS = {
    "received": "Packets that were read from the socket.",
    "discarded": "Received packets that are in no record.",
    "socket_dropped": "Packets that this host dropped, because the socket's buffer was full.",
}


@dataclass(frozen=True, slots=True)
class _State:
    setup: Setup | None = None
    report: Report | None = None
    earlier: tuple[int, Totals] | None = None
    heard_s: float = 0.0
    finished: Finished | None = None
    disk: Disk | None = None
    failures: tuple[str, ...] = ()  # the subsystem of each


def _check_port_is_free(host: str, port: int) -> None:
    """Python's HTTP server sets SO_REUSEADDR, which on Windows lets it share a port that is in use."""
    if sys.platform == "win32":
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
            probe.bind(address)


def _losses(totals: Totals, setup: Setup | None) -> Metric:
    family = CounterMetricFamily("qmon_losses", "Lost data of every kind.", labels=("kind", "place", "unit"))
    for kind in LOSS_KINDS:
        if unit := kind.unit or (setup and kind_named(setup.settings.source).loss_unit):
            family.add_metric((kind.name, kind.place.name.lower(), unit), kind.count(totals))
    return family


def _failures(failures: tuple[str, ...]) -> Metric:
    family = CounterMetricFamily("qmon_failures", "Failures that the run survived.", labels=("subsystem",))
    for subsystem in Subsystem:
        family.add_metric((subsystem.value,), failures.count(subsystem))
    return family


class Metrics(Collector):
    """The Prometheus endpoint. `update` only stores the latest state; figures are computed on the HTTP thread."""

    def __init__(self, host: str, port: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._state = clock, _State()
        self._recent = RecentTotals(_RECENT_S)
        registry = CollectorRegistry()
        registry.register(self)
        try:
            _check_port_is_free(host, port)
            self._server, self._thread = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            raise Failure(
                f"Cannot serve metrics on {host} port {port}: {getattr(error, 'strerror', error)}. "
                "Choose another metrics-port or metrics-host."
            ) from None
        self._thread.name, self.port = "qmon metrics", self._server.server_port

    def update(self, message: Message) -> None:
        state = self._state
        if isinstance(message, Started | Changed):
            self._state = replace(state, setup=message.setup)
        elif isinstance(message, Finished):
            self._state = replace(state, finished=message)
        elif isinstance(message, Notice) and message.kind == NoticeKind.FAILED:
            self._state = replace(state, failures=(*state.failures, str(message.data["subsystem"])))
        elif isinstance(message, Saves):
            self._state = replace(state, disk=message.fullest_disk)
        elif isinstance(message, Report):
            report = message.without_detail()
            self._state = replace(state, report=report, earlier=self._recent[0], heard_s=self._clock())
            self._recent.add(report, state.setup.period_ns if state.setup else 0)

    def collect(self) -> Iterator[Metric]:
        """A figure that has not been measured is omitted."""
        state = self._state
        setup, finished = state.setup, state.finished
        totals = state.report.totals if state.report else Totals()
        if finished:
            totals = totals.final()
        ledger = totals.ledger
        yield _losses(totals, setup)
        yield _failures(state.failures)
        yield CounterMetricFamily("qmon_records_produced", "Records that the source delivered.", ledger.produced)
        for name in _OUTCOMES:
            yield CounterMetricFamily(f"qmon_records_{name}", f"Records that were {name}.", getattr(ledger, name))
        yield CounterMetricFamily("qmon_records_lost", "Records dropped, overwritten or aborted.", ledger.lost)
        gauges: dict[str, tuple[str, float | None]] = {
            "running": ("1 while the run is in progress.", setup is not None and not finished),
            "failed": ("1 once the run has ended in an error.", bool(finished and finished.error)),
            "records_in_flight": ("Records in the ring.", ledger.in_flight),
        }
        if state.disk and not finished:
            gauges["disk_full_in_seconds"] = "Time until the saves fill their disk.", state.disk.full_in_s
            gauges["disk_low"] = "1 while that is under half an hour, and they will not end before.", state.disk.is_low
        if setup:
            about = {"version": __version__, "device": setup.device.name, "workload": as_valid(setup.plan.name)}
            # Not the source's name, which may be a command line with a password in it.
            yield InfoMetricFamily("qmon", "What is running.", about | {"source_kind": setup.source.kind})
            yield CounterMetricFamily("qmon_processed_bytes", "Input processed.", ledger.processed * setup.record_bytes)
            gauges["buffers"] = "Buffers in the ring.", setup.buffers
            gauges["deadline_seconds"] = "A buffer's deadline.", setup.deadline_ns and setup.deadline_ns / 1e9
        if (report := state.report) and state.earlier:
            since_ns, earlier = state.earlier
            yield CounterMetricFamily("qmon_source_held_seconds", "Time the source was held.", totals.held_ns / 1e9)
            yield CounterMetricFamily("qmon_records_holed", "Processed records that lack some data.", totals.holed)
            yield CounterMetricFamily("qmon_records_unsaved", "Processed records that saving skipped.", totals.unsaved)
            if totals.lost_upstream is not None:
                yield CounterMetricFamily("qmon_lost_upstream", "Packets that never arrived.", totals.lost_upstream)
            if packets := totals.packets:
                for name, text in _PACKETS.items():
                    if (count := getattr(packets, name)) is not None:
                        yield CounterMetricFamily(f"qmon_packets_{name}", text, count)
            if not finished:
                length_s, records = (report.time_ns - since_ns) / 1e9, ledger.processed - earlier.ledger.processed
                gauges["records_per_second"] = (
                    "Recent rate of processed records.",
                    records / length_s if length_s else None,
                )
                gauges["headroom_ratio"] = "Recent unused share of the deadline.", headroom(totals, earlier)
                gauges["report_age_seconds"] = "Age of the engine's last report.", self._clock() - state.heard_s
                for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1)):
                    value_ns = totals.latency_ns.quantile(share, earlier.latency_ns)
                    gauges[f"latency_{name}_seconds"] = f"Recent {name} latency.", value_ns and value_ns / 1e9
        for name, (text, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"qmon_{name}", text, float(value))

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
