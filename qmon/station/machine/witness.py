"""Sampling the machine's load during a run, and reporting what coincided with each overrun whose cause is open."""

import time
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from threading import Event, Thread

from qmon.analysis.caption import time_of_day
from qmon.analysis.events import UNKNOWN_CAUSE
from qmon.analysis.history.history import History
from qmon.model.messages import Notice
from qmon.model.trace import CARD_STOPPED
from qmon.station.machine.evidence import evidence, may_explain
from qmon.station.machine.nvidia import Nvidia
from qmon.station.machine.samples import Sample, Sampler

_INTERVAL_S = 1.0
_MAX_CPU_SHARE = 0.02  # of a core: a machine with very many processes is sampled less often
_SHORTEST_S = 0.2  # processes' times count in ticks of 10 ms
_KEPT_SAMPLES = 120
_CLOSE_S = 2
_ANALYSIS_NS = 5_000_000_000  # an overrun that has no cause by then will get none
# Notices from many overruns must not push the operator's notes out of the log.
_FREE_NOTICES = 50
_NOTICE_INTERVAL_S = 300


class Witness:
    """Samples the machine on a thread. The station calls `update`, which reports each finding once per episode."""

    def __init__(self, history: History, tell: Callable[[Notice], None], engine_pid: int | None) -> None:
        """Nothing is sampled for an engine on a thread, because sampling would compete for its interpreter lock."""
        self._history, self._tell, self._engine_pid = history, tell, engine_pid
        self.samples: deque[Sample] = deque(maxlen=_KEPT_SAMPLES)
        self._checked_s = 0.0
        self._notices = 0
        self._told: dict[int, set[str]] = {}  # by the start of an episode
        self._window_pids: Container[int] = ()
        self._closing = Event()
        self._thread: Thread | None = None

    def _sample(self, engine_pid: int, device_name: str) -> None:
        sampler = Sampler(engine_pid)
        if "nvidia" in device_name.lower() or device_name.startswith(("Tesla", "Quadro", "GeForce")):
            with suppress(OSError, AttributeError):
                sampler.gpus = Nvidia(device_name)
        interval_s, closing = _INTERVAL_S, False
        while not closing:
            closing, start_s = self._closing.wait(interval_s), time.thread_time()
            if (sample := sampler.sample(self._window_pids)).end_s - sample.start_s >= _SHORTEST_S:
                self.samples.append(sample)
            interval_s = max(_INTERVAL_S, (time.thread_time() - start_s) / _MAX_CPU_SHARE)
        if sampler.gpus:
            sampler.gpus.close()

    def update(self, window_pids: Container[int] = ()) -> None:
        history = self._history
        self._window_pids = window_pids
        if history.finished:
            self.close()
        elif self._thread is None and history.setup and self._engine_pid:
            arguments = (self._engine_pid, history.setup.device.name)
            self._thread = Thread(target=self._sample, args=arguments, name="qmon witness", daemon=True)
            self._thread.start()
        if history.wall_time_s is not None and self.samples and self.samples[-1].end_s > self._checked_s:
            self._report_findings(history.wall_time_s)

    def _report_findings(self, wall_time_s: float) -> None:
        history, samples = self._history, list(self.samples)
        self._checked_s = samples[-1].end_s
        episodes = [one for one in history.episodes.all[-3:] if one.holder != CARD_STOPPED]
        self._told = {one.start_ns: self._told.get(one.start_ns, set()) for one in episodes}
        for episode in episodes:
            if not (episode.cause or history.finished or history.now_ns > episode.end_ns + _ANALYSIS_NS):
                continue
            # The cause of the first loss began up to one deadline earlier.
            setup = history.setup_at(episode.start_ns)
            start_s = wall_time_s + (episode.start_ns - ((setup and setup.deadline_ns) or 0)) / 1e9
            end_s = wall_time_s + episode.end_ns / 1e9
            during = [one for one in samples if one.end_s >= start_s and one.start_s <= end_s]
            before = next((one for one in reversed(samples) if one.end_s < start_s), None)
            told = self._told[episode.start_ns]
            cause = episode.cause or UNKNOWN_CAUSE
            found = evidence(during, before)
            news = {kind: words for kind, words in found.items() if kind not in told and may_explain(kind, cause)}
            if news and self._notices < _FREE_NOTICES + history.now_ns / 1e9 / _NOTICE_INTERVAL_S:
                self._notices += 1
                told.update(news)
                self._tell(
                    Notice(
                        f"Around the overrun at {time_of_day(history, episode.start_ns)} (evidence, not proof): "
                        f"{'; '.join(news.values())}."
                    )
                )

    def close(self) -> None:
        if self._thread and not self._closing.is_set():
            self._closing.set()
            self._thread.join(_CLOSE_S)
