"""Finds the data and the settings that a new run would be given and never use."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields

from ffx.core.files import PathLike
from ffx.training.examples import draw_choices
from ffx.training.recipe import Recipe
from ffx.training.sources import GroundTruthPair, LabelledSnapshot, Source, TripletFiles

#: A run with more examples is assumed to reach every data set. It bounds the time of the check.
_MAX_CHECKED_EXAMPLES = 20_000

_log = logging.getLogger(__name__)


def check_inputs_are_used(
    recipe: Recipe, data: Mapping[PathLike, Sequence[Source]], has_renderings: bool
) -> None:
    """Raises if the run would ignore a data set or a part of its loss.

    A setting that merely has no effect is logged as a warning.

    Args:
        data: each data set's sources, in the order that the examples index them.
        has_renderings: whether the data also has rendered scenes.
    """
    sources = [source for found in data.values() for source in found]
    kinds = {type(source) for source in sources}
    if sources and recipe.real_share == 0:
        raise ValueError(
            "the recipe's real_share is 0, so it would not learn from --data. Give the share of "
            "examples to take from the data, such as --set real_share=0.5, or leave --data out"
        )
    if has_renderings and recipe.real_share == 1:
        raise ValueError("the recipe's real_share is 1, so it would not learn from the renderings")
    if has_renderings and recipe.ray_cast_share == 1:
        raise ValueError("ray_cast_share is 1, so the run would not learn from the renderings")
    if recipe.photometric != "none" and TripletFiles not in kinds:
        raise ValueError(
            f"photometric: {recipe.photometric} is for triplets, and the data has none. "
            "To learn from the truth alone, add --set photometric=none"
        )
    if recipe.examples <= _MAX_CHECKED_EXAMPLES:
        _check_each_is_drawn(recipe, data)
    defaults = {field.name: field.default for field in fields(Recipe)}
    for key, reason in _ineffective_settings(recipe, kinds, has_renderings).items():
        if getattr(recipe, key) not in (defaults[key], 0):
            _log.warning("%s has no effect on this run: %s", key, reason)


def _check_each_is_drawn(recipe: Recipe, data: Mapping[PathLike, Sequence[Source]]) -> None:
    """Replays the examples' random choices, to see whether each data set is used."""
    owners = [data_set for data_set, found in data.items() for _ in found]
    if not owners:
        return
    picks = (draw_choices(recipe, index, len(owners)).source for index in range(recipe.examples))
    drawn = {pick for pick in picks if pick is not None}
    used = {owners[pick] for pick in drawn}
    for data_set in data:
        if data_set not in used:
            raise ValueError(
                f"none of the recipe's {recipe.examples} examples would come from {data_set}; "
                "raise examples or real_share with --set"
            )
    if 2 * len(drawn) < len(owners):
        _log.warning(
            "the recipe's %d examples use %d of the data's %d pairs, triplets and snapshots; "
            "raise examples to use more",
            recipe.examples,
            len(drawn),
            len(owners),
        )


def _ineffective_settings(recipe: Recipe, kinds: set[type], has_renderings: bool) -> dict[str, str]:
    """The keys that cannot change this run, and why. They are no error: other data may use them."""
    reasons = {}
    # A pair with dense truth may be turned into a scene, which a simulated rig then captures.
    simulates = recipe.real_share < 1 or GroundTruthPair in kinds
    if recipe.model != "raft":
        reasons["iters"] = "only raft iterates"
    # The threshold is on the ambient occlusion (AO), which only a NeRF's labels have.
    if LabelledSnapshot not in kinds and (recipe.labels != "nerf" or TripletFiles not in kinds):
        reasons["ao_threshold"] = "it is for NeRF labels"
    if recipe.photometric == "none":
        reasons["photometric_weight"] = "photometric is none"
    if not kinds & {GroundTruthPair, TripletFiles}:
        reasons["augment"] = "it is for pairs and triplets"
    if recipe.model in ("psmnet", "cfnet"):
        reasons["tof_share"] = f"{recipe.model} takes no ToF"
    elif not simulates and LabelledSnapshot not in kinds:
        reasons["tof_share"] = "triplets have no ToF"
    if not simulates:
        reasons["scene_size"] = "no scene is simulated"
    if recipe.real_share == 1:
        reasons["textures"] = reasons["photo_share"] = "real_share is 1"
    elif has_renderings and not recipe.ray_cast_share:
        reasons["textures"] = reasons["scene_size"] = "the simulated scenes are rendered ones"
    if not has_renderings:
        reasons["ray_cast_share"] = "without rendered scenes, all simulated ones are ray cast"
    return reasons
