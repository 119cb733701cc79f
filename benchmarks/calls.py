"""Timing one command, through the CLI and through the Python API."""

import subprocess
import sys
from typing import NamedTuple

from figures import seconds

import segshift

# A child inherits its parent's peak memory, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
ended = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(ended.returncode, time.perf_counter() - began, peak)
"""
_PEAK_UNITS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


class Cost(NamedTuple):
    seconds: float
    mib: float
    """The peak of the host's memory."""

    def __str__(self):
        return f"{self.seconds:.{1 if self.seconds >= 1 else 2}f} s, {self.mib:.0f} MiB"


def process_cost(*arguments, status=0):
    """Of `python *arguments`, from its start to its exit, which must have this `status`."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    ended = subprocess.run(command, check=True, capture_output=True, text=True)
    returned, elapsed, peak = map(float, ended.stdout.split())
    if returned != status:
        raise RuntimeError(f"{arguments} ended with status {returned:.0f}:\n{ended.stderr}")
    return Cost(elapsed, peak / _PEAK_UNITS_PER_MIB)


class Call:
    """A command in the Python API's terms, such as `Call("predict", run, folder, out=masks)`.

    A list stands for several arguments, or for a repeated option.
    """

    def __init__(self, command, *arguments, **options):
        self.command, self.arguments, self.options = command, arguments, options

    def through_cli(self):
        """The `Cost` of a fresh process."""
        words = [word for argument in self.arguments for word in _several(argument)]
        for name, given in self.options.items():
            words += [f"--{name.replace('_', '-')}={value}" for value in _several(given)]
        return process_cost("-m", "segshift", self.command, *words)

    def through_api(self):
        """The seconds that it takes in this process."""
        name = "import_checkpoint" if self.command == "import" else self.command
        function = getattr(segshift, name)
        return seconds(lambda: function(*self.arguments, **self.options))


def _several(given):
    return given if isinstance(given, list) else [given]
