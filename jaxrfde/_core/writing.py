"""The one way in which a file is written: whole, or not at all."""

import contextlib
import errno
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_partials: set[Path] = set()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty file to write, which then takes the place of `path`, and its mode if it exists.

    After an error, or a SIGTERM while the main thread writes, only the old file is left.
    """
    target = Path(path).resolve()
    if Path(path).exists() and not Path(path).is_file():
        code = errno.EISDIR if target.is_dir() else errno.EINVAL
        raise OSError(code, "It is not a regular file, so it won't be replaced", str(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _removed_at_the_end(partial):
            partial.touch(0o600 if target.exists() else 0o666, exist_ok=False)  # it may be private
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        if error.errno is None or str(error.filename or partial) != str(partial):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


@contextlib.contextmanager
def filling_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which then becomes `path`. That must be new, or empty."""
    target = path.resolve()
    with _removed_at_the_end(partial := target.with_name(f".{uuid.uuid4().hex}.partial")):
        partial.mkdir()
        if target.exists():
            shutil.copymode(target, partial)
        yield partial
        if target.exists():
            target.rmdir()
        partial.rename(target)


def _remove(partial: Path) -> None:
    with contextlib.suppress(OSError):  # it was renamed, or could not be made
        shutil.rmtree(partial) if partial.is_dir() else partial.unlink()


@contextlib.contextmanager
def _removed_at_the_end(partial: Path) -> Iterator[None]:
    """Only the main thread can set a handler, and one that the program has set is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [sign for sign in _ENDINGS if is_main and signal.getsignal(sign) == signal.SIG_DFL]
    _partials.add(partial)
    try:
        for sign in taken:
            signal.signal(sign, _remove_and_die)
        yield
    finally:
        _remove(partial)
        _partials.discard(partial)
        for sign in taken:
            signal.signal(sign, signal.SIG_DFL)


def _remove_and_die(sign: int, _: FrameType | None) -> None:
    for partial in list(_partials):
        _remove(partial)
    signal.signal(sign, signal.SIG_DFL)
    signal.raise_signal(sign)
    raise SystemExit(128 + sign)  # a container's first process outlives the default action
