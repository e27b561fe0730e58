"""Sequences of frames: folders, videos and other tools' recordings, paired and streamed."""

from ffx.sequences.jobs import fuse_sequence, match_sequence
from ffx.sequences.outputs import Outputs
from ffx.sequences.sequence import Sequence, SequenceWarning
from ffx.sequences.streaming import Summary

__all__ = ["Outputs", "Sequence", "SequenceWarning", "Summary", "fuse_sequence", "match_sequence"]
