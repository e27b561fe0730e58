"""Steady depth: a temporal filter on a stream's results. docs/temporal.md gives the method."""

from ffx.fusion.temporal.filter import DepthHistory, steady

__all__ = ["DepthHistory", "steady"]
