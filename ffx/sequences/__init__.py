"""Sequences of frames: folders, videos and other tools' recordings, paired and streamed."""

from ffx.sequences.sequence import Sequence, SequenceWarning

__all__ = ["Sequence", "SequenceWarning"]
