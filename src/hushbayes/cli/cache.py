"""Keeping compiled code from one command to the next.

Claim: the cache holds nothing taken from a table.
Argument: it holds compiled programs, to which rows are arguments. A formula's programs follow from the formula, the
    schema and released values. Their shapes are fixed, but for a loop's, which show about how many rows there are. So
    the cache is used only for a formula, and only where no loop can run. A NumPyro model, a loss
    or a Hush program could hold private values as constants, and never uses it.
"""

import os
import platform
import sys
from contextlib import suppress
from pathlib import Path


def _folder() -> Path | None:
    if (chosen := os.environ.get("HUSHBAYES_CACHE")) is not None:
        return Path(chosen) if chosen else None
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(base, "hushbayes")


def keep_compiled(*, formula: bool, methods: set[str]) -> None:
    """Call it before JAX is imported. The user's own JAX settings win, and a folder that fails is done without."""
    if not formula or not methods <= {"auto", "score", "vi"} or "jax" in sys.modules:
        return
    with suppress(OSError, RuntimeError):
        if (folder := _folder()) is not None:
            # Compiled code suits one processor, and a home folder may be shared by several machines.
            folder /= platform.node() or "compiled"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
                os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
