"""The training loop. A step depends only on the recipe and the data, so runs resume exactly."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ffx import ops
from ffx.core.files import PathLike
from ffx.core.inputs import Device
from ffx.core.launcher import local_device
from ffx.evaluation import Scores, evaluate
from ffx.models.weights import State, check_state, read_safetensors, write_weights
from ffx.ops.graph import replayed
from ffx.rendering.store import is_store, scenes_in
from ffx.training.batches import Batches
from ffx.training.checkpoint import check_same_run, run_metadata
from ffx.training.edge_task import EdgeTask
from ffx.training.examples import Examples
from ffx.training.lite_task import LiteTask
from ffx.training.optimiser import Optimiser
from ffx.training.planar_task import PlanarTask
from ffx.training.process_group import ProcessGroup
from ffx.training.published_tasks import RaftTask, VolumeTask
from ffx.training.recipe import SHIPPED_MODELS, Recipe
from ffx.training.sources import TripletFiles, find_sources
from ffx.training.task import Task
from ffx.training.unused_inputs import check_inputs_are_used
from ffx.training.workers import default_workers

#: The learning rate rises for this many steps, and falls over this last share of the run. They are
#: round values, which the shipped weights were trained with.
_WARM_UP_STEPS, _DECAY_SHARE = 100, 0.6
#: Gradients are clipped to this norm, as in RAFT-Stereo's training.
_MAX_GRADIENT_NORM = 1.0
#: The steps between checkpoints, and so the most that a killed run loses.
_SAVE_EVERY = 100
_TASKS: dict[str, type[Task]] = {
    "lite": LiteTask,
    "planar": PlanarTask,
    "edges": EdgeTask,
    "raft": RaftTask,
    "psmnet": VolumeTask,
    "cfnet": VolumeTask,
}


class Progress(NamedTuple):
    """The result of one training step, on that step's batch.

    Errors are in pixels of disparity. For `lite` they are in its own unit, which is less than a
    pixel on examples that have ToF and a median disparity under 40 pixels.

    Attributes:
        step: The number of steps taken so far.
        loss: The training loss.
        error: The network's mean absolute error against the labels.
        classical_error: The same for the semi-global match that `lite` starts from. It is NaN for
            the other models.

    Examples:
        >>> from ffx.training import Recipe, Trainer
        >>> tiny = ["steps=2", "examples=1", "scene_size=[96, 64]", "crop=[32, 32]"]
        >>> recipe = Recipe.load("lite", [*tiny, "textures=1", "real_share=0"])
        >>> progress = next(Trainer(recipe, "run").run())
        >>> progress.step, progress.classical_error > 0
        (1, True)
    """

    step: int
    loss: float
    error: float
    classical_error: float


class Trainer:
    """Trains a stereo model, resuming from the run's checkpoint if there is one.

    Args:
        recipe: The settings of the run.
        run: The folder for the checkpoint and the weights.
        data: One or more data sets: NeRF labels, or anything with ground truth that `evaluate`
            reads. They are needed if the recipe's `real_share` is above 0. A folder that
            `ffx render` wrote supplies the simulated examples.
        device: Where to train, such as "cpu" or "cuda".
        weights: A file to start from. A run that resumes takes its checkpoint's weights.
        workers: The processes that make examples ahead of time. The default is 0 on the CPU. For a
            GPU it is all but two of the cores, as far as shared memory allows.

    Attributes:
        step: The number of steps taken so far.
        network: The `torch.nn.Module` that is being trained.
        weights: The path of the weights file, to give to a model.
        checkpoint: The path of the file that also holds the optimiser's state.

    Raises:
        ValueError: If the run would ignore some of its data or its loss, or if the folder holds a
            run with another recipe, other data or other initial weights.

    Examples:
        >>> from ffx.training import Recipe, Trainer
        >>> tiny = ["steps=2", "examples=1", "scene_size=[96, 64]", "crop=[32, 32]"]
        >>> recipe = Recipe.load("lite", [*tiny, "textures=1", "real_share=0"])
        >>> [progress.step for progress in Trainer(recipe, "run").run()]
        [1, 2]
        >>> Trainer(recipe, "run").step  # from the checkpoint
        2
    """

    def __init__(
        self,
        recipe: Recipe,
        run: PathLike,
        data: PathLike | Sequence[PathLike] | None = None,
        device: Device = "cpu",
        weights: PathLike | None = None,
        workers: int | None = None,
    ) -> None:
        self.recipe, self.step, self.device = (
            recipe,
            0,
            ops.resolve_device(local_device(str(device))),
        )
        self.checkpoint = Path(run, "checkpoint.safetensors")
        self.weights = Path(run, "weights.safetensors")
        folders = [data] if isinstance(data, str | os.PathLike) else data or []
        renderings = [
            scene for folder in folders if is_store(folder) for scene in scenes_in(folder)
        ]
        folders = [folder for folder in folders if not is_store(folder)]
        found = {folder: find_sources(folder) for folder in folders}
        sources = [source for folder in folders for source in found[folder]]
        if recipe.real_share > 0 and not sources:
            raise ValueError(
                "this recipe learns from data that you give as --data: labels, or a data set with "
                "truth. `lite` and `planar` take Middlebury 2006 at third size "
                "(vision.middlebury.edu/stereo), or --set real_share=0"
            )
        if recipe.labels != "nerf" and not any(isinstance(s, TripletFiles) for s in sources):
            raise ValueError(f"labels: {recipe.labels} is for triplets, and the data has none")
        self._metadata = run_metadata(recipe, sources, renderings, weights)
        if resumes := self.checkpoint.exists():
            # Like the initial weights, the checkpoint tells which variant of the network to build.
            state, self.step = self._read_checkpoint(weights)
            weights = self.checkpoint
        elif self.weights.exists():
            raise ValueError(f"{self.weights} has no checkpoint beside it; choose another folder")
        elif recipe.pretrained and recipe.model not in SHIPPED_MODELS and weights is None:
            raise ValueError(f"this recipe fine-tunes {recipe.model}; give its --weights")
        else:
            check_inputs_are_used(recipe, found, bool(renderings))

        self.process_group = ProcessGroup(self.device)
        self.task = _TASKS[recipe.model](recipe, weights)
        if recipe.batch % self.process_group.world_size:
            raise ValueError(
                f"{self.process_group.world_size} processes cannot share a batch of {recipe.batch}"
            )
        self.network = self.task.network.to(self.device)
        self._dtype = _compute_dtype(recipe.precision, self.device)
        is_muon = recipe.optimiser == "muon"
        self.optimiser = Optimiser(self.network, recipe.weight_decay, is_muon, self._dtype)
        if resumes:
            check_state(self._state(), state, self.checkpoint)
            for name, tensor in self.optimiser.state.items():
                tensor.copy_(state[name])
        step = torch.tensor(self.step)
        self.process_group.broadcast([step, *self._state().values()])
        self.step = int(step)
        self.optimiser.set_step_count(self.step)
        workers = default_workers(self.device) if workers is None else workers
        self.examples = Examples(recipe, sources, renderings)
        self.batches = Batches(self.task, self.examples, self.process_group, workers)

    def run(self) -> Iterator[Progress]:
        """Takes the remaining steps, and saves every 100 steps and at the end.

        Nothing happens until the result is iterated over.

        Yields:
            Each step's loss and errors.

        Raises:
            ValueError: If a gradient is not finite. The last checkpoint is kept.

        Examples:
            >>> from ffx.training import Recipe, Trainer
            >>> tiny = ["steps=2", "examples=1", "scene_size=[96, 64]", "crop=[32, 32]"]
            >>> recipe = Recipe.load("lite", [*tiny, "textures=1", "real_share=0"])
            >>> trainer = Trainer(recipe, "run")
            >>> len(list(trainer.run())), trainer.weights.exists()
            (2, True)
        """
        recipe, parameters = self.recipe, list(self.network.parameters())
        gradients = self._gradients
        if self.task.replayable:
            gradients = replayed(gradients, self.device)
        batches = self.batches.starting_at(self.step)
        batch = next(batches, None)
        while batch is not None:
            self.task.set_train_mode()
            grads, report = gradients(batch)
            self.process_group.all_reduce_mean([*grads, report])
            for parameter, grad in zip(parameters, grads, strict=True):
                parameter.grad = grad
            norm = torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
            # A GPU is still at work on this step, so the next batch is cropped before any read.
            batch = next(batches, None)
            loss, error, classical_error = report.tolist()
            if not norm.isfinite():
                raise ValueError(
                    f"the gradient is not finite at step {self.step + 1}; the checkpoint is kept"
                )
            factor = _learning_rate_factor(self.step, recipe.steps)
            self.optimiser.step(recipe.learning_rate * factor)
            self.step += 1
            if self.step % _SAVE_EVERY == 0 or self.step == recipe.steps:
                self.save()
            yield Progress(self.step, loss, error, classical_error)

    def validate(self, data: PathLike) -> Scores:
        """Scores the network with its current weights, as `ffx eval` would.

        Args:
            data: A stereo benchmark's folder, or a folder of snapshots with ground truth.

        Returns:
            The scores, by that data set's protocol.

        Examples:
            >>> from ffx.training import Recipe, Trainer
            >>> tiny = ["steps=2", "examples=1", "scene_size=[96, 64]", "crop=[32, 32]"]
            >>> recipe = Recipe.load("lite", [*tiny, "textures=1", "real_share=0"])
            >>> from ffx import sim
            >>> sim.capture(sim.room(), sim.make_rig((320, 240), 300)).save("data/room")
            >>> scores = Trainer(recipe, "run").validate("data")
            >>> list(scores.scenes), scores.headline[0]
            (['room'], 'mae')
        """
        self.network.eval()
        return evaluate(data, self.task.model(), device=self.device)

    def save(self) -> None:
        """Writes the checkpoint and the weights now. Of several processes, only rank 0 writes.

        Raises:
            ValueError: If a tensor is not finite. The earlier files are kept.

        Examples:
            >>> from ffx.training import Recipe, Trainer
            >>> tiny = ["steps=2", "examples=1", "scene_size=[96, 64]", "crop=[32, 32]"]
            >>> recipe = Recipe.load("lite", [*tiny, "textures=1", "real_share=0"])
            >>> trainer = Trainer(recipe, "run")
            >>> trainer.save()
            >>> sorted(path.name for path in trainer.weights.parent.iterdir())
            ['checkpoint.safetensors', 'weights.safetensors']
        """
        if self.process_group.is_rank_zero:
            metadata = self._metadata | self.task.metadata() | {"step": str(self.step)}
            write_weights(self.checkpoint, self.recipe.model, self._state(), **metadata)
            write_weights(self.weights, self.recipe.model, self.network.state_dict(), **metadata)

    def _gradients(self, batch: Any) -> tuple[list[Tensor], Tensor]:
        """Each parameter's gradient, and the loss with the two errors of `Progress`."""
        is_mixed = self._dtype == torch.bfloat16
        with torch.autocast(self.device.type, torch.bfloat16, enabled=is_mixed):
            loss, errors = self.task.loss(batch)
        parameters = list(self.network.parameters())
        grads = torch.autograd.grad(loss, parameters, materialize_grads=True)
        # Ops on many tensors at once are quick only if each gradient is laid out as its parameter.
        laid_out = [
            grad if grad.stride() == parameter.stride() else torch.empty_like(parameter).copy_(grad)
            for grad, parameter in zip(grads, parameters, strict=True)
        ]
        return laid_out, torch.cat([loss.detach()[None], errors])

    def _state(self) -> State:
        return self.network.state_dict() | self.optimiser.state

    def _read_checkpoint(self, weights: PathLike | None) -> tuple[State, int]:
        """Returns the checkpoint's tensors and step. Raises if it belongs to another run."""
        state, stored = read_safetensors(self.checkpoint, self.recipe.model)
        check_same_run(self.checkpoint, stored, self.recipe, self._metadata)
        given_start, stored_start = self._metadata.pop("start"), stored.get("start")
        # An older checkpoint does not say which weights it started from, nor do those after it.
        if stored_start is not None:
            if weights and given_start != stored_start and Path(weights) != self.weights:
                raise ValueError(
                    f"{self.checkpoint} did not start from {weights}; leave --weights out to "
                    "resume it, or choose another folder"
                )
            self._metadata["start"] = stored_start
        return state, int(stored["step"])


def _learning_rate_factor(step: int, steps: int) -> float:
    """A trapezoidal schedule: linear warm-up, a plateau, and linear decay to zero."""
    return min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / _DECAY_SHARE)


def _compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    is_mixed = precision == "bfloat16" or (precision == "auto" and _has_bfloat16(device))
    return torch.bfloat16 if is_mixed else torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
