"""Scores a model, or its saved predictions, on data sets with ground truth."""

from ffx.evaluation.nerf_depth import evaluate_nerf
from ffx.evaluation.scores import Scores
from ffx.evaluation.scoring import evaluate

__all__ = ["Scores", "evaluate", "evaluate_nerf"]
