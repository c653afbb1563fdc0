"""Work that the scheduling thread does between records."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")

# Each `yield` is a point at which a record may go first. The generator returns the result.
Steps: TypeAlias = Generator[None, None, T]
