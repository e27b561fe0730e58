"""Feature tracks: SIFT features that are matched across several photos.

The steps are those of COLMAP's correspondence search (Schönberger and Frahm, CVPR 2016): extract
features, match pairs of photos, and verify each pair by its epipolar geometry. The given poses only
choose which pairs to try, so the tracks can be used to check those poses.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.threads import parallel_map
from ffx.geometry import Camera
from ffx.nerf.image_store import ImageStore
from ffx.photos.photo import is_masked

# Unless a source is given, these are round values that trade time against the number of tracks.
#: The SIFT features kept in each photo, and the pixels that it is first shrunk to.
_MAX_FEATURES, _MAX_PIXELS = 1200, 400_000
#: Below OpenCV's default of 0.04, so that faint texture gives features too.
_SIFT_CONTRAST_THRESHOLD = 0.015
#: Features this many pixels from a mask are dropped; about the radius of the smaller SIFT features.
_MASK_MARGIN = 4
#: Features over 72° off a fisheye's axis are dropped, as normalised coordinates diverge at 90°.
_MIN_RAY_Z = 0.3
#: A photo is matched with its neighbours of these ranks. Near ones match well, and far ones
#: triangulate well.
_NEIGHBOUR_RANKS = (1, 2, 3, 5, 9)
#: The ratio test's limit on the nearest descriptor's distance over the second's, as in Lowe.
_MAX_DISTANCE_RATIO = 0.8
#: RANSAC's inlier threshold in pixels, its confidence, and its limit on iterations.
_RANSAC_THRESHOLD, _RANSAC_CONFIDENCE, _RANSAC_ITERATIONS = 1.5, 0.99, 500
#: Two photos count as matched from this many inliers, which is COLMAP's default too.
MIN_PAIR_INLIERS = 15
#: These bound the size of the bundle adjustment. Longer tracks, and more, are thinned evenly.
_MAX_TRACK_LENGTH, _MAX_TRACKS = 8, 12_000


class Tracks(NamedTuple):
    """P tracks, each padded to K observations.

    Attributes:
        photo: (P, K), the index of each observation's photo, or −1 for padding.
        xy: (P, K, 2), normalised image coordinates: (x/z, y/z) in that photo's camera.
    """

    photo: Tensor
    xy: Tensor

    def restricted_to(self, wanted: Tensor) -> "Tracks":
        """Only the observations of the photos for which `wanted` (V,) is true."""
        return Tracks(torch.where(wanted[self.photo], self.photo, -1), self.xy)

    def through_lenses(self, old: Sequence[Camera], new: Sequence[Camera]) -> "Tracks":
        """The same pixels, normalised by the `new` cameras' lenses in place of the `old` ones'."""
        xy = self.xy.clone()
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            seen = self.photo == index
            rays = after.unproject(before.project(functional.pad(xy[seen], (0, 1), value=1)))
            xy[seen] = rays[:, :2] / rays[:, 2:]
        return Tracks(self.photo, xy)


class _Features(NamedTuple):
    """Normalised image coordinates (N, 2), descriptors (N, 128), and the focal length in pixels."""

    xy: Tensor
    descriptors: Tensor
    focal: float


def build_tracks(store: ImageStore, cameras: Sequence[Camera]) -> Tracks:
    """Extracts each photo's features, matches nearby photos, and joins the matches into tracks."""

    def extract(index: int) -> _Features:
        image, camera = store.shrunk(index, cameras[index], _MAX_PIXELS)
        return _extract_features(image, camera, is_masked(store.images[index]))

    def match(pairs: Tensor) -> list[Tensor]:
        return parallel_map(
            lambda pair: _match(features[pair[0]], features[pair[1]]), pairs.tolist()
        )

    features = parallel_map(extract, range(len(cameras)))
    pairs = _spatial_pairs(cameras)
    matches = match(pairs)
    more_pairs = _sequential_pairs(pairs, matches, len(cameras))
    return _join_matches(features, torch.cat([pairs, more_pairs]), matches + match(more_pairs))


def _extract_features(image: Tensor, camera: Camera, masked: Tensor) -> _Features:
    """SIFT (Lowe, IJCV 2004) on an RGBA image, away from its `masked` pixels."""
    grey = cv2.cvtColor(image.numpy(), cv2.COLOR_RGBA2GRAY)
    # A mask's outline makes features that belong to nothing in the scene.
    hidden = cv2.resize(masked.byte().numpy(), camera.size, interpolation=cv2.INTER_NEAREST)
    allowed = 1 - cv2.dilate(hidden, np.ones((3, 3), np.uint8), iterations=_MASK_MARGIN)
    sift = cv2.SIFT.create(
        _MAX_FEATURES, contrastThreshold=_SIFT_CONTRAST_THRESHOLD, enable_precise_upscale=True
    )
    keypoints, found = sift.detectAndCompute(grey, allowed)
    pixels = torch.tensor([keypoint.pt for keypoint in keypoints], dtype=torch.float64)
    rays = camera.unproject(pixels.view(-1, 2))
    ahead = rays[:, 2] > _MIN_RAY_Z
    descriptors = torch.from_numpy(found if keypoints else np.zeros((0, 128)))[ahead].byte()
    return _Features(rays[ahead, :2] / rays[ahead, 2:], descriptors, camera.focal)


def _spatial_pairs(cameras: Sequence[Camera]) -> Tensor:
    """The pairs (M, 2) of photos that are neighbours in position and viewing direction."""
    poses = torch.from_numpy(np.stack([camera.rig_from_camera for camera in cameras]))
    positions, optical_axes = poses[:, :3, 3] - poses[:, :3, 3].mean(0), poses[:, :3, 2]
    # At three standard deviations to the unit, positions span about as much as directions do.
    embedded = torch.cat([positions / (positions.std() * 3 + 1e-300), optical_axes], 1)
    distances = torch.cdist(embedded, embedded).fill_diagonal_(-1)
    ranks = [rank for rank in _NEIGHBOUR_RANKS if rank < len(cameras)]
    others = distances.argsort(stable=True)[:, ranks]
    own = torch.arange(len(cameras))[:, None].expand_as(others)
    return torch.stack([own.minimum(others), own.maximum(others)], 2).view(-1, 2).unique(dim=0)


def _sequential_pairs(tried: Tensor, matches: list[Tensor], count: int) -> Tensor:
    """Pairs (M, 2) of consecutive photos, for each photo that matched none of those `tried`.

    A photo with a wrong pose has the wrong spatial neighbours, but it must be matched for the
    pose to be found out.
    """
    matched = tried[torch.tensor([len(found) > 0 for found in matches])]
    unmatched = ~torch.isin(torch.arange(count), matched)
    pairs = torch.arange(count - 1)[:, None] + torch.tensor([0, 1])
    is_new = ~torch.isin(pairs[:, 0], tried[tried[:, 1] == tried[:, 0] + 1, 0])
    return pairs[unmatched[pairs].any(1) & is_new]


def _match(one: _Features, other: _Features) -> Tensor:
    """Index pairs (M, 2) of features that match, and that one fundamental matrix explains."""
    no_matches = torch.zeros((0, 2), dtype=torch.int64)
    if min(len(one.xy), len(other.xy)) < MIN_PAIR_INLIERS:
        return no_matches
    pairs = _match_descriptors(one.descriptors, other.descriptors)
    if len(pairs) < MIN_PAIR_INLIERS:
        return no_matches
    fundamental, inliers = cv2.findFundamentalMat(
        one.xy[pairs[:, 0]].numpy() * one.focal,
        other.xy[pairs[:, 1]].numpy() * other.focal,
        cv2.FM_RANSAC,
        _RANSAC_THRESHOLD,
        _RANSAC_CONFIDENCE,
        _RANSAC_ITERATIONS,
    )
    if fundamental is None or inliers.sum() < MIN_PAIR_INLIERS:
        return no_matches
    return torch.from_numpy(pairs[inliers[:, 0] > 0])


def _match_descriptors(one: Tensor, other: Tensor) -> np.ndarray:
    """Index pairs (M, 2) of mutual nearest neighbours that pass Lowe's ratio test.

    Descriptors are compared as RootSIFT (Arandjelović and Zisserman, CVPR 2012).
    """
    one, other = (functional.normalize(sift.float(), p=1).sqrt_() for sift in (one, other))
    similarity = (one @ other.T).numpy()
    rows, nearest = np.arange(len(similarity)), similarity.argmax(1)
    best = similarity[rows, nearest]
    mutual = best >= similarity.max(0)[nearest]
    similarity[rows, nearest] = -1
    # For unit vectors, the squared distance is 2·(1 − similarity).
    distinct = 1 - best < _MAX_DISTANCE_RATIO**2 * (1 - similarity.max(1))
    return np.stack([rows, nearest], 1)[mutual & distinct]


def _join_matches(features: list[_Features], pairs: Tensor, matches: list[Tensor]) -> Tracks:
    """The tracks that the `matches` of each pair of photos form."""
    # Features are numbered through all the photos. The last row, −1, serves as the padding.
    counts = torch.tensor([len(found.xy) for found in features])
    first_feature = counts.cumsum(0) - counts
    photo_of_feature = functional.pad(torch.repeat_interleave(counts), (0, 1), value=-1)
    xy_of_feature = functional.pad(torch.cat([found.xy for found in features]), (0, 0, 0, 1))

    edges = [found + first_feature[pair] for pair, found in zip(pairs, matches, strict=True)]
    members = _connected_components(torch.cat(edges), int(counts.sum()))
    photo, xy = photo_of_feature[members], xy_of_feature[members]
    # A track with two features in one photo has merged two points by a wrong match.
    consistent = ~((photo[:, 1:] == photo[:, :-1]) & (photo[:, 1:] >= 0)).any(1)
    stride = max(math.ceil(int(consistent.sum()) / _MAX_TRACKS), 1)
    kept = consistent.nonzero()[::stride, 0]
    return Tracks(photo[kept], xy[kept])


def _connected_components(edges: Tensor, count: int) -> Tensor:
    """The sorted nodes (P, K) of each component with an edge, thinned or padded with −1 to K."""
    # Each node takes the lowest label of its neighbours, until every edge joins equal labels.
    label = torch.arange(count)
    while not (label[edges[:, 0]] == label[edges[:, 1]]).all():
        label.scatter_reduce_(0, edges.flatten(), label[edges.flip(1).flatten()], "amin")
        label = label[label]
    order = label.argsort(stable=True)
    _, sizes = label[order].unique_consecutive(return_counts=True)
    starts, sizes = (sizes.cumsum(0) - sizes)[sizes > 1, None], sizes[sizes > 1, None]
    slots = torch.arange(_MAX_TRACK_LENGTH)
    picks = slots * (sizes.clamp_min(_MAX_TRACK_LENGTH) - 1) // (_MAX_TRACK_LENGTH - 1)
    return torch.where(picks < sizes, order[starts + picks.minimum(sizes - 1)], -1)
