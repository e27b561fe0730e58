"""Stereo triplets and depth labels, rendered from a fitted scene."""

from ffx.labels.dataset import Dataset
from ffx.labels.scene import LabelOptions, SceneLabeller, label_scene
from ffx.labels.triplets import Triplet, choose_baselines, render_triplets

__all__ = [
    "Dataset",
    "LabelOptions",
    "SceneLabeller",
    "Triplet",
    "choose_baselines",
    "label_scene",
    "render_triplets",
]
