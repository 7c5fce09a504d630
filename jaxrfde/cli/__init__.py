"""The `jaxrfde` command. Its modules are not part of the Python API."""

import io
import os
import sys

import jax

from jaxrfde._core.extras import needs_extra


def main() -> None:
    try:
        with needs_extra("cli"):
            import platformdirs

            from jaxrfde.cli._commands import app
    except ModuleNotFoundError as error:
        sys.exit(str(error))
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxrfde"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a column's name
        sys.stdout.reconfigure(errors="backslashreplace")
    app()
