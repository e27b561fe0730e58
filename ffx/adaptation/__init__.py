"""Adapts the default model to your own scenes or sensor: it fits, labels, trains and scores."""

from ffx.adaptation.job import Adaptation, adapt

__all__ = ["Adaptation", "adapt"]
