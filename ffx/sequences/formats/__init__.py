"""Recordings as other tools write them."""

from ffx.sequences.recording import Format

#: A path is read by the first format that claims it.
FORMATS: tuple[Format, ...] = ()
