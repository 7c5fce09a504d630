"""What a fit was told, which its model keeps for any fit that goes on from it."""

import dataclasses
from typing import Any

from jaxrfde._data.gate import MIN_COUNT


@dataclasses.dataclass(frozen=True)
class Settings:
    """Every field is JSON, so a column's name is text."""

    min_count: int
    kinds: dict[str, str]  # only those that were declared
    bounds: dict[str, list[float]]  # a time's are in days since 1970
    weights: str | None  # the column that held them
    holders: list[str]  # the columns that counted them
    rules: list[str] | None = None  # the very ones to keep; None if they are searched for
    privacy: dict[str, Any] | None = None  # the fields of `Privacy`


UNKNOWN = Settings(MIN_COUNT, {}, {}, None, [])
