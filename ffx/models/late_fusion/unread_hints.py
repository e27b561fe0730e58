"""Calls any stereo model so that ToF counts, whether or not the model reads its hints."""

from dataclasses import fields
from typing import Any

from ffx.models.interface import Hints, Match, Pair, StereoModel
from ffx.models.late_fusion.fusion import fuse_tof


def match_with_tof(model: StereoModel, pair: Pair, hints: Hints | None) -> Match:
    """Runs a model, and fuses its result with the hints if it did not use them.

    A model may say which it does by its attribute `uses_hints`. Otherwise it counts as having used
    them if it read their disparity.
    """
    if hints is None:
        return model(pair, None)
    used = getattr(model, "uses_hints", None)
    given = _WatchedHints(*(getattr(hints, field.name) for field in fields(hints)))
    match = model(pair, given if used is None else hints)
    return match if used or given.was_read else fuse_tof(pair, Match(*match), hints)


class _WatchedHints(Hints):
    """Hints that note when their disparity is read, or they are copied."""

    was_read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("disparity", "__dict__", "__reduce_ex__"):
            object.__setattr__(self, "was_read", True)
        return super().__getattribute__(name)
