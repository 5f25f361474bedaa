"""The ``bayeskern`` command. Nothing heavy is imported until the arguments are known."""

import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bayeskern.cli.parser import parse

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141


class _Interrupted(BaseException):
    """Ctrl-C. A sampler would catch KeyboardInterrupt, keep its draws and let the command go on."""


@contextmanager
def _stopping_on_interrupt() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise _Interrupted

    earlier = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. Wrong usage exits with 2, as argparse does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal keeps its own encoding, which may lack some characters of the user's names.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    args = parse(argv)
    from bayeskern.cli.console import showing_warnings, tell

    try:
        with _stopping_on_interrupt(), showing_warnings():
            from bayeskern.cli.commands import run

            run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again on leaving, and would complain of the pipe then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (_Interrupted, KeyboardInterrupt):
        tell("Interrupted.")
        return INTERRUPTED
    except (ValueError, OSError, MemoryError) as error:
        if args.debug:
            raise
        tell(f"bayeskern: error: {str(error) or 'Out of memory. Use fewer rows.'}")
        return FAILED
    return 0
