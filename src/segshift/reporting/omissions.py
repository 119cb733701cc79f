"""What a report had to leave out. A missing part never costs the rest of the page."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from segshift.core.errors import InputError

_MAX_REASON_LENGTH = 400


class Omissions:
    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}
        """By the part that is missing."""

    @contextmanager
    def attempt(
        self, part: str, errors: tuple[type[Exception], ...] = (InputError, OSError)
    ) -> Iterator[None]:
        """Note `part` as left out if the block raises one of `errors`."""
        try:
            yield
        except errors as error:
            self.reasons[part] = textwrap.shorten(str(error), _MAX_REASON_LENGTH, placeholder=" …")
