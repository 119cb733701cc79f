"""The command line: it parses and prints, and leaves the work to the API."""

import io
import sys

from segshift.cli import looking, running, using  # noqa: F401 (they add their commands)
from segshift.cli.app import app
from segshift.core.errors import InputError, TrainingError


def main() -> None:
    """Exit 0 for success, 2 for something wrong in the input, and 1 for anything else."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="segshift")
    except (InputError, TrainingError) as error:
        from segshift.core.progress import say

        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
