"""`torchpulse.record()`: records a block of a process that is already running, such as a notebook's kernel."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import TracebackType
from typing import Any

from torchpulse._api import notebook
from torchpulse._api.executable import executable
from torchpulse._guest import active
from torchpulse._guest.guard import guarded
from torchpulse._recorder import describe, lifecycle

# The recorder writes twice a second.
_WRITE_GAP_S = 0.6

_open_folder: Path | None = None


class Run:
    """A recorded block. `folder` is where it is stored, and `report()` is what was found."""

    def __init__(self, out: str | os.PathLike[str] | None, show: bool) -> None:
        self._out, self._show = out, show
        self._folder: Path | None = None
        self._recorder: subprocess.Popen[bytes] | None = None
        self._owner = 0
        self._is_part = False

    @property
    def folder(self) -> Path:
        if self._folder is None:
            raise RuntimeError("nothing has been recorded yet; use `with torchpulse.record() as run:`")
        return self._folder

    def report(self) -> dict[str, Any]:
        """The document of `torchpulse report --json`."""
        return json.loads(self._report("--json"))

    def html(self) -> str:
        """The page of `torchpulse report --html`."""
        return self._report("--html", "/dev/stdout")

    def text(self) -> str:
        """The summary of `torchpulse report`."""
        return self._report()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<torchpulse run in {self._folder}>"

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {} if self._folder is None else notebook.display_forms(self.text(), self.html(), self.folder)

    def _report(self, *options: str) -> str:
        if self._is_part or self._recorder is not None:
            time.sleep(_WRITE_GAP_S)
        words = [executable(), "report", str(self.folder), *options]
        result = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
        if result.returncode != 0:
            raise _failure(result.stderr)
        return result.stdout.decode(errors="replace")

    def __enter__(self) -> Run:
        global _open_folder
        import torch

        # Under `torchpulse run`, or inside another block, this one is a part of that run.
        self._is_part = active.probe is not None
        if self._is_part:
            self._folder = _open_folder or Path(os.environ.get("TORCHPULSE_RUN_FOLDER", ""))
            return self
        self._owner = os.getpid()
        try:
            if not lifecycle.start(torch, self._start_recorder(), at_exit=False):
                raise RuntimeError("torchpulse cannot reach its recorder; check that local sockets are allowed")
        except BaseException:
            self._stop({"discard": True})
            raise
        _open_folder = self._folder
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        # A forked child may leave the block too.
        if self._recorder is None or self._owner != os.getpid():
            return
        try:
            if isinstance(error, Exception):
                guarded(describe.exception)(error)
        finally:
            self._stop(_ending(error))
        if self._show:
            self._display()

    def _start_recorder(self) -> str:
        """Returns its address. In a session of its own, it outlives an interrupt and a kernel that is killed."""
        out = [] if self._out is None else ["--out", os.fspath(self._out)]
        pipe = subprocess.PIPE
        self._recorder = subprocess.Popen(
            [executable(), "attach", *out], stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        self._send({"command": sys.orig_argv, **notebook.describe()})
        assert self._recorder.stdout is not None and self._recorder.stderr is not None
        address = self._recorder.stdout.readline().decode().strip()
        if not address:
            raise _failure(self._recorder.stderr.read())
        self._folder = Path(os.fsdecode(bytes.fromhex(self._recorder.stdout.readline().decode())))
        return address

    def _send(self, message: dict[str, Any]) -> None:
        assert self._recorder is not None and self._recorder.stdin is not None
        line = json.dumps(message, ensure_ascii=False) + "\n"
        with contextlib.suppress(BrokenPipeError):
            self._recorder.stdin.write(line.encode(errors="replace"))
            self._recorder.stdin.flush()

    def _stop(self, ending: dict[str, Any]) -> None:
        global _open_folder
        try:
            lifecycle.stop()
        finally:
            _open_folder = None
            if self._recorder is not None:
                self._send(ending)
                recorder, self._recorder = self._recorder, None
                complaints = recorder.communicate()[1]
                print(complaints.decode(errors="replace"), end="", file=sys.stderr)

    def _display(self) -> None:
        try:
            if notebook.shell() is not None:
                sys.modules["IPython.display"].display(self)
            else:
                print(f"\n{self.text()}\nSaved in {self.folder}", file=sys.stderr)
        except (RuntimeError, OSError) as problem:
            print(f"torchpulse: {problem}", file=sys.stderr)


def _ending(error: BaseException | None) -> dict[str, Any]:
    """As the process would have ended, had the block been all of it."""
    if isinstance(error, KeyboardInterrupt):
        return {"signal": int(signal.SIGINT)}
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return {"code": (error.code or 0) % 256}
    return {"code": int(error is not None)}


def _failure(message: bytes) -> RuntimeError:
    return RuntimeError(message.decode(errors="replace").strip().removeprefix("torchpulse: ") or "torchpulse failed")
