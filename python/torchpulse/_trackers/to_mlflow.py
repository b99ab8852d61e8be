"""MLflow: figures become metrics at the script's own steps, and findings become tags.

Every way of logging, `mlflow.log_metric` as well as a framework's logger, ends in an MlflowClient. We use that client.
"""

from __future__ import annotations

import time
from typing import Any

from torchpulse._guest import patch
from torchpulse._trackers.feed import Feed, Send, harmless


def hook(mlflow: Any) -> None:
    feed = Feed("mlflow")
    client_class = mlflow.MlflowClient
    log_batch = client_class.log_batch

    def sender(client: Any, run_id: str, step: int, **options: Any) -> Send:
        return lambda metrics, texts: log_batch(
            client,
            run_id,
            [mlflow.entities.Metric(key, value, time.time_ns() // 1_000_000, step) for key, value in metrics.items()],
            tags=[mlflow.entities.RunTag(key, text) for key, text in texts.items()],
            **options,
        )

    def opened(client: Any, run_id: str, anew: bool) -> None:
        feed.open(run_id, sender(client, run_id, 0), anew)

    def beside(given: dict[str, Any], key: str, step: int | None) -> None:
        client, run_id = given["self"], given["run_id"]
        options = {"synchronous": False} if given.get("synchronous") is False else {}
        # MLflow's own monitor of the system counts steps of its own.
        if not key.startswith("system/"):
            opened(client, run_id, anew=False)
            feed.send_if_due(run_id, sender(client, run_id, step or 0, **options))

    def before_metric(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = _named(args, kwargs, "self", "run_id", "key", "value", "timestamp", "step")
        beside(given, str(given.get("key")), given.get("step"))

    def before_batch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = _named(args, kwargs, "self", "run_id", "metrics")
        metrics = given.get("metrics")
        if isinstance(metrics, list | tuple) and metrics:
            beside(given, metrics[-1].key, metrics[-1].step)

    def before_end(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        feed.close(_named(args, kwargs, "self", "run_id")["run_id"])

    def create_run(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
        run = original(client, *args, **kwargs)
        after_creating(client, run)
        return run

    after_creating = harmless(lambda client, run: opened(client, run.info.run_id, anew=True), "mlflow")
    patch.permanent.wrap(client_class, "create_run", create_run)
    patch.permanent.around(client_class, "log_metric", harmless(before_metric, "mlflow"))
    patch.permanent.around(client_class, "log_batch", harmless(before_batch, "mlflow"))
    patch.permanent.around(client_class, "set_terminated", harmless(before_end, "mlflow"))


def _named(args: tuple[Any, ...], kwargs: dict[str, Any], *names: str) -> dict[str, Any]:
    return {**dict(zip(names, args, strict=False)), **kwargs}
