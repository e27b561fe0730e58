"""`adapt`: from captures to better weights, in a folder that a killed run resumes from."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from ffx import ops
from ffx.adaptation.comparison import HeldOutViews
from ffx.adaptation.labelling import HELD_OUT, TRAINED, Report, fit_capture, label_views
from ffx.adaptation.schedule import steps_within, with_steps
from ffx.core.files import (
    PathLike,
    absolute,
    check_keys,
    check_version,
    naming,
    read_json,
    write_json,
)
from ffx.core.inputs import Device
from ffx.labels.reading import find_triplets
from ffx.models import Planar
from ffx.models.planar.model import SHIPPED_WEIGHTS, load_network
from ffx.models.planar.network import PlanarNetwork
from ffx.models.weights import write_weights
from ffx.photos import names_of
from ffx.training import Recipe, Trainer
from ffx.training.checkpoint import file_digest

FORMAT_VERSION = 1
_RECORD, _WEIGHTS, _PICTURE = "adapt.json", "weights.safetensors", "comparison.jpg"
_RECIPE = Recipe.load("planar-finetune")

# These are round values.
#: The shares of the time for fitting, labelling and training. The rest is for scoring.
_FIT_SHARE, _LABEL_SHARE, _TRAIN_SHARE = 0.35, 0.15, 0.45
#: Reading the photos and finding their poses can take long. Training still gets this share.
_MIN_TRAIN_SHARE = 0.25
#: The weights go this share of the way from the old to the trained ones. Such a blend forgets
#: less than either loses (Wortsman et al., "Robust fine-tuning of zero-shot models", CVPR 2022).
_BLEND = 0.7


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` found, on the views that it left out of training.

    Attributes:
        before, after: the per cent of labelled pixels that the old and the new weights get wrong:
            by over 2 pixels in a triplet, or by over 3% in a snapshot.
        views: how many were scored.
        steps: of training.
        weights: the file with the new weights if they are better, and else with the old ones.

    Examples:
        >>> from pathlib import Path
        >>> from ffx.adaptation import Adaptation
        >>> Adaptation(4.0, 2.5, views=12, steps=400, weights=Path("weights.safetensors")).improved
        True
    """

    before: float
    after: float
    views: int
    steps: int
    weights: Path

    @property
    def improved(self) -> bool:
        """Whether the new weights were kept."""
        return self.after < self.before


def adapt(
    captures: PathLike | Sequence[PathLike],
    run: PathLike,
    minutes: float = 20,
    weights: PathLike | None = None,
    device: Device = "cpu",
    progress: Callable[[float, str], None] | None = None,
) -> Adaptation:
    """Makes `planar` better on your own scenes or sensor, as `ffx adapt` does.

    It fits a NeRF to each capture, renders labels, and fine-tunes on those and on simulated scenes.

    Args:
        captures: each is of one still scene, in any form that `ffx.nerf.fit` takes.
        run: the folder for the results. An unfinished run there resumes.
        minutes: about how long all of it may take.
        weights: those of `planar` to start from; by default those that come with ffx.
        device: where to work.
        progress: is called with the share that is done, and a remark.

    Returns:
        The old and the new weights' scores, and the file with the better ones.

    Raises:
        FileNotFoundError: if there is no such capture.
        ValueError: if a capture can't be fitted, or `run` holds anything but a run with the same
            arguments.

    Examples:
        >>> from ffx.adaptation import adapt
        >>> adapt("garden", "run", minutes=30).weights.name  # doctest: +SKIP
        'weights.safetensors'
        >>> adapt("garden", "run", minutes=0)
        Traceback (most recent call last):
        ValueError: minutes must be positive, got 0
    """
    if not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be positive, got {minutes}")
    began, run, device, seconds = (
        perf_counter(),
        Path(run),
        ops.resolve_device(device),
        60 * minutes,
    )
    scenes, old = _name_captures(captures), load_network(weights)
    record = _start(run, scenes, minutes, weights or SHIPPED_WEIGHTS)
    recipe, labels = _RECIPE, run / "labels"
    report = progress or (lambda *_: None)

    # Once the steps are fixed, more labels would make another training run.
    if "steps" not in record:
        _fit_and_label(scenes, run, seconds, device, report)
    held_out = HeldOutViews(labels / HELD_OUT, recipe, device)
    # Only triplets are augmented.
    recipe = replace(recipe, augment=recipe.augment and any(find_triplets(labels / TRAINED)))
    if "steps" not in record:
        left = (_FIT_SHARE + _LABEL_SHARE + _TRAIN_SHARE) * seconds - (perf_counter() - began)
        left = max(left, _MIN_TRAIN_SHARE * seconds)
        record["steps"] = steps_within(left, recipe, labels / TRAINED, weights, device)
        write_json(run / _RECORD, record)

    steps = record["steps"]
    trainer = Trainer(
        with_steps(recipe, steps), run / "training", labels / TRAINED, device, weights
    )
    for step in trainer.run():
        done = _FIT_SHARE + _LABEL_SHARE + _TRAIN_SHARE * step.step / steps
        report(done, f"training, step {step.step} of {steps}")

    new = _blend(old, load_network(trainer.weights))
    models = Planar(old), Planar(new)
    before, after = map(held_out.bad_percent, models)
    result = Adaptation(before, after, len(held_out.views), steps, run / _WEIGHTS)
    held_out.draw(run / _PICTURE, *models)
    write_weights(result.weights, "planar", (new if result.improved else old).state_dict())
    scores = {key: value for key, value in asdict(result).items() if key != "weights"}
    write_json(run / _RECORD, record | {"result": scores | {"improved": result.improved}})
    report(1, "done")
    return result


def _name_captures(captures: PathLike | Sequence[PathLike]) -> dict[str, Path]:
    """Each capture by a name of its own."""
    paths = [*map(Path, [captures] if isinstance(captures, str | os.PathLike) else captures)]
    if not paths:
        raise ValueError("give at least one capture")
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such file or folder")
    return dict(zip(names_of(paths), paths, strict=True))


def _start(run: Path, scenes: dict[str, Path], minutes: float, weights: PathLike) -> dict[str, Any]:
    """The record of the run in this folder, which is made if there is none."""
    captures = {name: str(absolute(path)) for name, path in scenes.items()}
    source, path = (
        {"captures": captures, "minutes": minutes, "weights": file_digest(weights)},
        run / _RECORD,
    )
    if not path.exists():
        for name in (_WEIGHTS, _PICTURE, "scenes", "labels", "training"):
            if (run / name).exists():
                raise ValueError(f"{run / name} is not from `ffx adapt`; choose another folder")
        write_json(path, {"version": FORMAT_VERSION, "source": source})
    record: dict[str, Any] = read_json(path)
    with naming(path):
        check_version(record, "adaptations", FORMAT_VERSION)
        check_keys(record, ["version", "source"], ["steps", "result"])
        check_keys(record["source"], list(source), [])
    for key, value in source.items():
        if record["source"][key] != value:
            raise ValueError(f"{run} holds a run with other {key}; choose another folder")
    return record


def _fit_and_label(
    scenes: dict[str, Path], run: Path, seconds: float, device: torch.device, report: Report
) -> None:
    def within(start: float, span: float, share: float, remark: str) -> None:
        report(start + span * share, remark)

    fitting, labelling = _FIT_SHARE / len(scenes), _LABEL_SHARE / len(scenes)
    for index, (name, capture) in enumerate(scenes.items()):
        scene, start = run / "scenes" / name, index * (fitting + labelling)
        fit_capture(capture, scene, fitting * seconds, device, partial(within, start, fitting))
        show = partial(within, start + fitting, labelling)
        label_views(scene, run / "labels", labelling * seconds, device, show)


@torch.no_grad()
def _blend(old: PlanarNetwork, trained: PlanarNetwork) -> PlanarNetwork:
    """Moves `trained` back towards `old`, in place."""
    for before, after in zip(old.parameters(), trained.parameters(), strict=True):
        after.lerp_(before, 1 - _BLEND)
    return trained
