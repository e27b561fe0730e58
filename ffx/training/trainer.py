"""The training loop. Every step depends only on the recipe, so a run resumes exactly."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ffx import ops
from ffx.files import PathLike
from ffx.inputs import Device
from ffx.models.lite import Lite
from ffx.models.lite.network import LiteNetwork
from ffx.models.weights import load_state, read_safetensors, write_weights
from ffx.training import lite_task
from ffx.training.examples import Examples, read_middlebury_2006
from ffx.training.optimiser import Optimiser
from ffx.training.recipe import Recipe

_WARM_UP_STEPS = 100
_SAVE_EVERY = 100


class Progress(NamedTuple):
    """The loss of step `step`'s batch, and its mean error with and without the network."""

    step: int
    loss: float
    error: float
    classical_error: float


class Trainer:
    """Trains into the folder `run`, carrying on from the checkpoint there if it has one.

    Args:
        data: the third-size Middlebury 2006 scenes, if the recipe has a `real_share`.
    """

    def __init__(
        self, recipe: Recipe, run: PathLike, data: PathLike | None = None, device: Device = "cpu"
    ) -> None:
        if recipe.real_share > 0 and data is None:
            raise ValueError(
                "this recipe also learns from the third-size Middlebury 2006 scenes "
                "(vision.middlebury.edu/stereo/data/scenes2006); give their folder as --data"
            )
        self.recipe, self.step, device = recipe, 0, ops.resolve_device(device)
        self.checkpoint = Path(run, "checkpoint.safetensors")
        self.weights = Path(run, "weights.safetensors")
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(recipe.seed)
            self.network = LiteNetwork().to(device)
        self.optimiser = Optimiser(self.network, recipe.weight_decay)
        if self.checkpoint.exists():
            self._resume()
        elif self.weights.exists():
            raise ValueError(f"{self.weights} has no checkpoint beside it; choose another folder")
        self.examples = Examples(recipe, read_middlebury_2006(data) if data else [], device)
        self._pool: dict[int, lite_task.Labelled] = {}

    def run(self) -> Iterator[Progress]:
        """Takes the remaining steps, saving every hundred and at the end."""
        recipe = self.recipe
        while self.step < recipe.steps:
            loss, errors = lite_task.loss(self.network, self._batch())
            loss.backward()
            if not torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0).isfinite():
                raise ValueError(
                    f"the gradient is not finite at step {self.step + 1}; the checkpoint is kept"
                )
            # Up, level, and then down to zero over the last 60%.
            share = min((self.step + 1) / _WARM_UP_STEPS, 1, (1 - self.step / recipe.steps) / 0.6)
            self.optimiser.step(recipe.learning_rate * share)
            self.step += 1
            if self.step % _SAVE_EVERY == 0 or self.step == recipe.steps:
                self.save()
            yield Progress(self.step, loss.item(), *errors.tolist())

    def save(self) -> None:
        state, model = self.network.state_dict(), self.recipe.model
        notes = {"recipe": json.dumps(asdict(self.recipe)), "step": str(self.step)}
        write_weights(self.checkpoint, model, state | self.optimiser.state, **notes)
        write_weights(self.weights, model, state, **notes)

    def _resume(self) -> None:
        state, notes = read_safetensors(self.checkpoint, self.recipe.model)
        if not (notes.get("step", "").isdigit() and state.keys() >= self.optimiser.state.keys()):
            raise ValueError(f"{self.checkpoint}: not a checkpoint that `ffx train` wrote")
        if notes.get("recipe") != json.dumps(asdict(self.recipe)):
            raise ValueError(
                f"{self.checkpoint} was made with another recipe, {notes.get('recipe')}; "
                "give that one, or choose another folder"
            )
        for name, tensor in self.optimiser.state.items():
            tensor.copy_(state.pop(name))
        self.network.load_state_dict(load_state(LiteNetwork, state, self.checkpoint).state_dict())
        self.step = int(notes["step"])

    def _batch(self) -> lite_task.Labelled:
        """Crops from a window that slides along the examples, which are made as they are needed."""
        recipe, random = self.recipe, np.random.default_rng([self.recipe.seed, self.step, 1])
        size = min(recipe.pool, recipe.examples)
        first = (recipe.examples - size) * self.step // recipe.steps
        self._pool = {index: kept for index, kept in self._pool.items() if index >= first}
        crops = []
        for index in random.integers(first, first + size, recipe.batch).tolist():
            if index not in self._pool:
                self._pool[index] = lite_task.prepare(self.examples[index], Lite(self.network))
            crops.append(lite_task.crop(self._pool[index], recipe.crop, random))
        return lite_task.collate(crops)
