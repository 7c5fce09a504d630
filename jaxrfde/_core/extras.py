"""Turns a front end's missing dependency into advice."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str, feature: str = "") -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        feature = feature or f"jaxrfde.{extra}"
        advice = f'{feature} needs {error.name}: pip install "jaxrfde[{extra}]"'
        raise ModuleNotFoundError(advice, name=error.name) from error
