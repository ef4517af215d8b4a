"""The command line: parse, call, print."""

import sys

from gloam.cli.commands import app
from gloam.errors import GloamError


def main() -> None:
    try:
        app(prog_name="gloam")
    except GloamError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        sys.exit(
            f"Error: {subject}{error.strerror or error}. Check the path, its permissions and the free space."
        )
