"""Tells the user why a setting could not be used as asked."""

import os
import sys

# Why a setting could not be used as asked. A trial reports them.
warnings: list[str] = []


def warn(sentence: str) -> None:
    if sentence not in warnings:
        warnings.append(sentence)
        print(f"torchpulse: {sentence}", file=sys.stderr)


def in_trial() -> bool:
    return "TORCHPULSE_TRIAL" in os.environ
