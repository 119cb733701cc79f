"""Work that training need not wait for, done in order on one other thread."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self


class Background:
    """Leaving it waits for every job. After one has failed, the later ones are dropped.

    So whatever a job leaves on disk, all the jobs before it have left theirs.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._latest: dict[str, Future[None]] = {}
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        self._pool.shutdown()
        if kind is None:
            self.check()

    def add(self, kind: str, job: Callable[[], None]) -> None:
        self._latest[kind] = self._pool.submit(self._run, job)

    def wait(self, kind: str) -> None:
        """Call this before making a copy for a job, so that only one such copy exists."""
        if kind in self._latest:
            self._latest[kind].result()
        self.check()

    def check(self) -> None:
        """Raise a failed job's error."""
        if self._error:
            raise self._error

    def _run(self, job: Callable[[], None]) -> None:
        if not self._error:
            try:
                job()
            except BaseException as error:
                self._error = error
