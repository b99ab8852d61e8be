"""Weights & Biases: figures join the row that the script is about to log, and findings go to the run's summary."""

from __future__ import annotations

from typing import Any

from torchpulse._guest import patch
from torchpulse._trackers.feed import Feed, Metrics, Texts, harmless


def hook(wandb: Any) -> None:
    feed = Feed("wandb")
    run_class = wandb.sdk.wandb_run.Run
    log = run_class.log

    def open_run(run: Any, anew: bool) -> None:
        feed.open(run.id, lambda metrics, texts: run.summary.update({**metrics, **texts}), anew)

    def after_init(_: object) -> None:
        if wandb.run is not None and not wandb.run.disabled:
            open_run(wandb.run, anew=True)

    def before_log(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        run, step = args[0], args[2] if len(args) > 2 else kwargs.get("step")

        def send(metrics: Metrics, texts: Texts) -> None:
            # Without a commit, and at the script's own step, this neither ends a row nor moves the step counter.
            log(run, metrics, step=step, commit=False)
            if texts:
                run.summary.update(texts)

        open_run(run, anew=False)
        feed.send_if_due(run.id, send)

    def before_finish(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        feed.close(args[0].id)

    patch.permanent.around(wandb, "init", lambda args, kwargs: None, harmless(after_init, "wandb"))
    patch.permanent.around(run_class, "log", harmless(before_log, "wandb"))
    # A `with` block ends in the second, in some releases without passing through the first.
    for name in ("finish", "_finish"):
        patch.permanent.around_if_present(run_class, name, harmless(before_finish, "wandb"))
