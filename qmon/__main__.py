"""The one entry point: the `qmon` command, or the helper process that it starts."""

import sys

from qmon.control import helper


def main() -> None:
    if sys.argv[1:2] == [helper.HELPER_FLAG]:
        helper.main(int(sys.argv[2]))
    from qmon.cli import app

    app.main()


if __name__ == "__main__":
    main()
