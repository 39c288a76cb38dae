"""Loading a NumPyro function from `file.py:name`."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.base.files import read_text


def model_of(argument: str) -> Any:
    """The function that `argument` names, or else `argument` itself, as a formula."""
    named = re.fullmatch(r"(.+\.py)(?::(\w*))?", argument)
    if not named or (" ~" in argument and not Path(named[1]).exists()):
        return argument
    path = Path(named[1])
    name = named[2] or "model"
    source = read_text(path, "model")
    module = ModuleType("hushbayes_user_model")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.resolve().parent))  # as when Python runs a script, so that it finds its neighbours
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise HushbayesError(f"{str(path)!r} fails when it is run: {type(error).__name__}: {error}") from None
    if not callable(function := getattr(module, name, None)):
        defined_here = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise HushbayesError(f"{str(path)!r} has no function {name!r}.{suggest(name, defined_here)}")
    return function
