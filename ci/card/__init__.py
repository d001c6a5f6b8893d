"""`ci/gpu` and `ci/gpu-docs`: all that there is to learn from a few minutes on a card."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
