"""ToF and a confidence for the result of a matcher that has neither."""

from ffx.models.late_fusion.confidence import match_confidence
from ffx.models.late_fusion.fusion import fuse_tof
from ffx.models.late_fusion.unread_hints import match_with_tof

__all__ = ["fuse_tof", "match_confidence", "match_with_tof"]
