"""Fetches figures from the recorder, through the files that src/cli/tracker_feed.h describes, and has them sent.

Figures go out only beside a logging call of the script's own, on its thread and at its step, and when its tracker's run
ends. So the tracker gets no step, no row and no thread that it would not have had.
"""

from __future__ import annotations

import atexit
import json
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchpulse._guest import guard
from torchpulse._recorder import lifecycle

Metrics = dict[str, float]
Texts = dict[str, str]
Send = Callable[[Metrics, Texts], object]

# A call to a tracker's server may take a tenth of a second. So we wait 100 times as long as the last one took.
_SHORTEST_GAP_S, _GAP_FACTOR = 5.0, 100
_PICK_UP_S, _ANSWER_S = 3.0, 30.0


def harmless(function: Callable[..., Any], tracker: str) -> Callable[..., Any]:
    """If it fails, it is switched off and the user is told. The script goes on."""

    def telling(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            guard.raise_if_the_scripts(error)
            (_folder() / f"failed-{tracker}").write_text(f"{type(error).__name__}: {error}"[:500], errors="replace")
            raise

    return guard.guarded(telling, f"--{tracker}")


@dataclass
class _OpenRun:
    send_closing: Send
    since_unix_ns: int = field(default_factory=time.time_ns)
    due_s: float = field(default_factory=lambda: time.monotonic() + _SHORTEST_GAP_S)
    metrics: Metrics = field(default_factory=dict)  # as last sent
    texts: Texts = field(default_factory=dict)


class Feed:
    """The runs that the script has open in one tracker, each under its id."""

    def __init__(self, tracker: str) -> None:
        self._tracker = tracker
        self._runs: dict[str, _OpenRun] = {}
        self._closed: set[str] = set()
        # Held while we send, since that calls the very methods that are hooked.
        self._sending = threading.Lock()
        self._at_exit = harmless(self._close_all, tracker)
        os.register_at_fork(after_in_child=self._forget)

    def open(self, run_id: str, send_closing: Send, anew: bool = False) -> None:
        """A run that has been closed opens again only `anew`."""
        if run_id in self._runs or (run_id in self._closed and not anew):
            return
        self._runs[run_id] = _OpenRun(send_closing)
        # The last handler runs first, and so ours runs before the tracker's own ends the run.
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)

    def send_if_due(self, run_id: str, send: Send) -> None:
        run, start = self._runs.get(run_id), time.monotonic()
        if run is None or start < run.due_s or not self._sending.acquire(blocking=False):
            return
        try:
            figures = _read(_folder() / "live")
            if figures is not None and figures["metrics"] != run.metrics:
                run.metrics = figures["metrics"]
                self._send(run, send, figures)
        finally:
            run.due_s = start + max(_SHORTEST_GAP_S, _GAP_FACTOR * (time.monotonic() - start))
            self._sending.release()

    def close(self, run_id: str) -> None:
        run = self._runs.pop(run_id, None)
        if run is None:
            return
        self._closed.add(run_id)
        with self._sending:
            figures = _ask(run.since_unix_ns)
            if figures is not None:
                self._send(run, run.send_closing, figures)

    def _send(self, run: _OpenRun, send: Send, figures: dict[str, Any]) -> None:
        changed = {key: text for key, text in figures["texts"].items() if run.texts.get(key) != text}
        send(figures["metrics"], changed)
        run.texts = figures["texts"]
        (_folder() / f"sent-{self._tracker}").touch()

    def _close_all(self) -> None:
        if self._runs:
            # The recorder then knows the last losses, and the exception that ended the script.
            lifecycle.finish()
        for run_id in list(self._runs):
            self.close(run_id)

    def _forget(self) -> None:
        self._runs = {}
        self._sending = threading.Lock()


def _folder() -> Path:
    return Path(os.environ["TORCHPULSE_TRACKER_FOLDER"])


def _read(path: Path) -> dict[str, Any] | None:
    """None if there are no figures, or they are another process's."""
    try:
        figures = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    return figures if figures and os.getpid() in figures["pids"] else None


def _ask(since_unix_ns: int) -> dict[str, Any] | None:
    draft, request, answer = (_folder() / f"{name}-{os.getpid()}" for name in ("draft", "request", "answer"))
    try:
        answer.unlink(missing_ok=True)
        draft.write_text(str(since_unix_ns))
        draft.rename(request)
    except FileNotFoundError:
        return None  # the recorder has ended
    start = time.monotonic()
    while not answer.exists() and time.monotonic() - start < (_PICK_UP_S if request.exists() else _ANSWER_S):
        time.sleep(0.02)
    return _read(answer)
