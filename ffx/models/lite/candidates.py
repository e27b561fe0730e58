"""Where each stage of `lite` takes a pixel's disparity candidates from.

A source is a disparity map and an offset in it, in pixels of the stage's own grid. The patterns
are a design choice: dense near the pixel and sparse far away, within the 32 candidates that
`ops.propose` allows. The weights have one output for each candidate, in this order, so a change
here means training again.
"""

#: The maps that a decoder stage offers: the coarser stage's result, the three maps of `Evidence`,
#: and the winner-takes-all match of the learned features.
CURRENT, FILTERED_SGM_MAP, RAW_SGM_MAP, TOF_MAP, BEST_MATCH = range(5)
MAP_COUNT = 5


def source_count(sources: list[int]) -> int:
    """The number of candidates. The ops take one flat list of (map, rows, columns) triples."""
    return len(sources) // 3


def offsets(source_map: int, *steps: tuple[int, int]) -> list[int]:
    sources = []
    for rows, columns in steps:
        sources += [source_map, rows, columns]
    return sources


def own_pixel(*source_maps: int) -> list[int]:
    return [number for source_map in source_maps for number in offsets(source_map, (0, 0))]


def cross(source_map: int, radius: int) -> list[int]:
    return offsets(source_map, (0, -radius), (0, radius), (-radius, 0), (radius, 0))


def diagonals(source_map: int, step: int) -> list[int]:
    return offsets(source_map, (-step, -step), (-step, step), (step, -step), (step, step))


def _ring(source_map: int, radius: int) -> list[int]:
    """Eight neighbours near a circle. 0.75 stands for cos 45°."""
    return cross(source_map, radius) + diagonals(source_map, round(0.75 * radius))


_OWN_PIXEL = own_pixel(CURRENT, FILTERED_SGM_MAP, RAW_SGM_MAP, TOF_MAP, BEST_MATCH)

#: For the decoder stage at each stride. Stride 4 reaches furthest along the row, because an
#: occluded pixel's surface continues to its left, and at the image's left border to its right.
STAGE_SOURCES = {
    8: _OWN_PIXEL
    + cross(CURRENT, 1)
    + _ring(CURRENT, 3)
    + _ring(CURRENT, 7)
    + cross(CURRENT, 14)
    + offsets(TOF_MAP, (-1, 0), (1, -1), (1, 1)),
    4: _OWN_PIXEL
    + _ring(CURRENT, 2)
    + cross(CURRENT, 5)
    + diagonals(CURRENT, 7)
    + offsets(CURRENT, (0, -14), (0, -8), (0, 14))
    + diagonals(BEST_MATCH, 1)
    + cross(TOF_MAP, 1),
    2: _OWN_PIXEL
    + _ring(CURRENT, 2)
    + offsets(CURRENT, (0, -5), (0, 5), (-5, 0))
    + diagonals(BEST_MATCH, 1)
    + cross(RAW_SGM_MAP, 2),
}

#: For the first layer, which sees how these differ from the filtered SGM. There is no current map
#: yet, so every map's index is lower by one.
STEM_SOURCES = (
    own_pixel(RAW_SGM_MAP - 1, TOF_MAP - 1, BEST_MATCH - 1)
    + cross(FILTERED_SGM_MAP - 1, 1)
    + offsets(TOF_MAP - 1, (0, 2), (2, 0))
)
