"""A file is replaced whole or not at all, and keeps its mode."""

import errno
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxrfde._core import writing
from jaxrfde._core.writing import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and signals")
mode_of = lambda path: stat.S_IMODE(path.stat().st_mode)
contents = lambda folder: {path.name: path.read_text() for path in folder.iterdir()}


def write(path):
    with replacing(path) as partial:
        partial.write_text("new")
        return mode_of(partial)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_text("old")
    return tmp_path / "old"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_file_keeps_its_mode_and_is_private_meanwhile(old, mode):
    old.chmod(mode)
    assert write(old) == 0o600
    assert (mode_of(old), contents(old.parent)) == (mode, {"old": "new"})
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_new_file_has_the_usual_mode_from_any_thread(old):
    with ThreadPoolExecutor() as threads:
        threads.submit(write, old.with_name("new")).result()
    assert mode_of(old.with_name("new")) == mode_of(old)


def test_a_link_stays_a_link(old):
    (link := old.with_name("link")).symlink_to(old)
    write(link)
    assert link.is_symlink() and old.read_text() == "new"


def test_a_failed_write_leaves_the_old_file_and_names_it(old):
    with pytest.raises(OSError, match="No space") as caught, replacing(old) as partial:
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "full")
    assert (caught.value.filename, contents(old.parent)) == (str(old), {"old": "old"})
    with pytest.raises(FileNotFoundError, match="another"), replacing(old):
        old.with_name("another").read_text()


@pytest.mark.parametrize(
    "handler, status, left",
    [("signal.SIG_DFL", -signal.SIGTERM, "old"), ("lambda *_: None", 0, "new")],
)
def test_sigterm_leaves_the_old_file_unless_the_program_handles_it(old, handler, status, left):
    program = f"""
import runpy, signal
signal.signal(signal.SIGTERM, {handler})
with runpy.run_path({writing.__file__!r})["replacing"]({str(old)!r}) as partial:
    partial.write_text("new")
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == status
    assert contents(old.parent) == {"old": left}
