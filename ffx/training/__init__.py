"""Training, from a recipe."""

from ffx.training.recipe import Recipe
from ffx.training.trainer import Progress, Trainer

__all__ = ["Progress", "Recipe", "Trainer"]
