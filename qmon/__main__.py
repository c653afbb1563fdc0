"""The one entry point: the `qmon` command, or the helper process that it starts."""

import sys


def main() -> None:
    try:  # the imports take long enough for Ctrl-C to fall among them
        from qmon.station.spawn import HELPER_FLAG

        if sys.argv[1:2] == [HELPER_FLAG]:
            from qmon.station import helper

            helper.main(int(sys.argv[2]))
        from qmon.cli import app

        app.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
