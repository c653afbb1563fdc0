"""The one entry point: the `qmon` command, or a process that it starts."""

import gc
import sys
from contextlib import ExitStack


def _opens_a_run_window(arguments: list[str]) -> bool:
    is_gui = not arguments or arguments[0] == "gui" or arguments[0].startswith("-")
    return is_gui and not {"-h", "--help", "--version", "--name"}.intersection(arguments)


def _log_uncaught(who: str) -> None:
    from qmon.model.crash_log import log_uncaught  # only once any child process has been started

    log_uncaught(who)


def main() -> None:
    try:  # Ctrl-C can arrive during the imports
        from qmon.ipc.console import set_output_encoding
        from qmon.ipc.spawn import HELPER_FLAG, REHEARSAL_FLAG, STATION_FLAG, start_helper

        if sys.argv[1:2] in ([HELPER_FLAG], [STATION_FLAG]):
            gc.disable()  # until the modules are loaded, since importing creates no garbage
        if sys.argv[1:2] == [HELPER_FLAG]:
            _log_uncaught("The engine")
            from qmon.engine.process.main import serve_station

            serve_station(int(sys.argv[2]))
        if sys.argv[1:2] == [STATION_FLAG]:
            engine = start_helper()  # first, so that it loads its driver while this process imports the rest
            _log_uncaught("The station")
            from qmon.station import background

            set_output_encoding()  # for the station's log
            background.main(int(sys.argv[2]), engine)
            return
        if sys.argv[1:2] == [REHEARSAL_FLAG]:
            from qmon.engine.process.rehearsing import perform_for_engine

            perform_for_engine(int(sys.argv[2]))
        if sys.argv[1:2] == ["--host-stage-process"]:
            _log_uncaught("A host stage's process")
            from qmon.results.host.process import serve_engine

            serve_engine(int(sys.argv[2]))
            return
        if sys.argv[1:2] == ["--trace-reader-process"]:
            _log_uncaught("Reading a trace")
            from qmon.programs.traces.large_trace import read_for_parent

            read_for_parent(int(sys.argv[2]))
        if sys.argv[1:2] == ["--loader-probe-process"]:
            from qmon.programs.watch.loaders import print_platform_status

            print_platform_status(sys.argv[2])
            return
        with ExitStack() as stack:
            opens_a_window = _opens_a_run_window(sys.argv[1:])
            if opens_a_window:
                from qmon.station.process import spare_station

                stack.enter_context(spare_station())
            gc.disable()
            _log_uncaught("The window" if opens_a_window else "The command")
            from qmon.cli import app

            gc.freeze()  # so that no collection, even the one at exit, goes through the modules
            if not opens_a_window:  # a window collects on its own timer
                gc.enable()
            app.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
