"""The ``lakelatch`` command, which is the same code as the executable that cargo builds."""

import signal
import sys

from lakelatch import _native


def main() -> int:
    """Runs the command line, and returns the exit status."""
    # Python would note a Ctrl-C, and act on it only once the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["lakelatch", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
