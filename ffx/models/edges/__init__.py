"""The learned enlargement: a small network that moves a map's edges onto a larger photo's."""

from ffx.models.edges.refiner import EdgeRefiner

__all__ = ["EdgeRefiner"]
