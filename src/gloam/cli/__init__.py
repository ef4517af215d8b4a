"""The command line: parse, call, print."""

import atexit
import gc
import io
import sys

from gloam.cli.commands import app
from gloam.support.addresses import without_secrets
from gloam.support.errors import GloamError
from gloam.support.interrupts import orderly_termination


def _skip_last_collection() -> None:
    """Collecting PyTorch's objects would add a tenth to a short command."""
    if "triton" not in sys.modules:  # which would list its uncollected objects as leaks
        gc.freeze()


def main() -> None:
    atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that its encoding lacks must not cost the report
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with orderly_termination():
            app(prog_name="gloam")
    except GloamError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit(
            "Error: The computer ran out of memory. Close other programs, or give fewer or smaller files."
        )
    except OSError as error:
        subject = f"{without_secrets(str(error.filename))}: " if error.filename else ""
        sys.exit(
            f"Error: {subject}{error.strerror or error}. Check the path, its permissions and the free space."
        )
