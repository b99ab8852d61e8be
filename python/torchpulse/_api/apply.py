"""`torchpulse.apply()`: puts a recipe to use from inside a script."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from torchpulse import _recipe
from torchpulse._api.executable import executable
from torchpulse._guest.imports import after_import
from torchpulse._recipe import status


def apply(recipe: "str | os.PathLike[str] | Mapping[str, Any]") -> None:
    """`recipe` is a file, the folder of one, a recipe as a dict, or just its settings. ValueError if it is bad."""
    text = None
    if isinstance(recipe, Mapping):
        text = json.dumps(dict(recipe) if "settings" in recipe else {"settings": dict(recipe)})
    file = "-" if isinstance(recipe, Mapping) else os.fspath(recipe)
    words = [executable(), "tune", f"--resolve={file}", "--", *sys.argv]
    answer = subprocess.run(words, input=text or "", capture_output=True, text=True)
    if answer.returncode != 0:
        raise ValueError(answer.stderr.strip().removeprefix("torchpulse: "))
    if "TORCHPULSE_RECIPE" in os.environ:  # a recipe on the command line, or a trial's, goes first
        return
    resolved = json.loads(answer.stdout)
    if _recipe.applied not in (None, resolved["settings"]):
        raise ValueError("another recipe is in use; start a new Python process to change it")
    for warning in resolved["warnings"]:
        status.warn(warning)
    if resolved["argv"] != sys.argv and not any("\ufffd" in word for word in resolved["argv"]):
        sys.argv[:] = resolved["argv"]
    after_import("torch", lambda torch: _recipe.use(torch, resolved["settings"]))
