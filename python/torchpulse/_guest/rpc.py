"""Answers the executable's requests, one line of JSON each way (see src/launch/worker.h)."""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def serve(handlers: Any) -> None:
    """Calls the method of `handlers` that each request names, until the input ends."""
    # Whatever PyTorch or a library prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    os.dup2(2, 1)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = {"value": getattr(handlers, request["call"])(**request["with"])}
        except (Exception, SystemExit) as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print("\n" + json.dumps(reply, ensure_ascii=False), file=replies, flush=True)
