"""Recordings as other tools write them."""

from ffx.sequences.formats import bags, euroc, kitti, stray
from ffx.sequences.recording import Format

#: A path is read by the first that claims it. A EuRoC folder may hold the same frames as a bag.
FORMATS: tuple[Format, ...] = (euroc.FORMAT, kitti.FORMAT, stray.FORMAT, bags.FORMAT)
