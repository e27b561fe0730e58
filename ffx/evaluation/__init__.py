"""Scores a model, or its saved predictions, on data sets with truth."""

from ffx.evaluation.scoring import Scores, evaluate

__all__ = ["Scores", "evaluate"]
