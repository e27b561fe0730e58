"""CFNet (Shen, Dai and Rao, CVPR 2021): a fused cost volume, then two cascade cost volumes.

The layers' names and sizes are those of the authors' checkpoints. As there, level n has a stride
of 2^(n − 1).
"""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ffx import ops
from ffx.models.volumes.layers import DeconvBn, LayerFactory, SoftArgmin, VolumeNetwork

_IMAGE, _VOLUME = LayerFactory(2, nn.Mish), LayerFactory(3, nn.Mish)
#: Each level's channels: of the trunk, of the features for group-wise correlation, and of the
#: hidden and the last layer of the features for concatenation.
_WIDTHS = {
    2: (64, 80, 32, 6),
    3: (128, 160, 128, 12),
    4: (192, 160, 128, 12),
    5: (256, 320, 128, 12),
    6: (512, 320, 128, 12),
}
#: The groups of the fused volumes' correlation, and the suffix of each level's layers.
_FUSED_GROUPS, _FUSED_LEVELS = 40, {4: "", 5: "_5", 6: "_6"}
#: Each cascade level's channels, its groups, and its number of disparity hypotheses.
_CASCADE = {3: (32, 40, 16), 2: (16, 20, 12)}

#: For each level, the features to correlate and to concatenate.
Levels = dict[int, tuple[Tensor, Tensor]]


class _PyramidPooling(nn.Module):
    """Pyramid pooling: adds the means over four grids of cells to the features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        units = (nn.Sequential(*_IMAGE.conv_bn(width, width, 1), nn.Mish()) for _ in range(4))
        self.path_module_list = nn.ModuleList(nn.Sequential(OrderedDict(cbr_unit=u)) for u in units)

    def forward(self, x: Tensor) -> Tensor:
        (height, width), total = x.shape[2:], x
        cells = np.linspace(2, min(height, width), 4, dtype=int)[::-1].tolist()
        for path, count in zip(self.path_module_list, cells, strict=True):
            pooled = path(functional.avg_pool2d(x, (height // count, width // count)))
            total = total + functional.interpolate(pooled, (height, width), mode="bilinear") / 4
        return functional.mish(total / 2)


class _Features(nn.Module):
    """An encoder and decoder, which gives the features of each level."""

    def __init__(self) -> None:
        super().__init__()
        self.firstconv, self.pyramid_pooling = (
            _IMAGE.conv_bn_act(3, 32, 32, 32, stride=2),
            _PyramidPooling(512),
        )
        finer = 32
        for n, (width, correlated, hidden, concatenated) in _WIDTHS.items():
            self.add_module(f"layer{n}", _IMAGE.residual_stage(finer, width, 1, 1 if n == 2 else 2))
            self.add_module(f"gw{n}", _IMAGE.head(width, correlated, correlated))
            self.add_module(f"concat{n}", _IMAGE.head(width, hidden, concatenated))
            if n > 2:
                self.add_module(
                    f"upconv{n}",
                    _IMAGE.conv_bn_act(width, finer).insert(0, nn.Upsample(scale_factor=2)),
                )
                self.add_module(f"iconv{n - 1}", _IMAGE.conv_bn_act(2 * finer, finer))
            finer = width

    def forward(self, images: Tensor) -> Levels:
        layer = self.get_submodule
        skips, levels = [self.firstconv(images)], {}
        for n in _WIDTHS:
            skips.append(layer(f"layer{n}")(skips[-1]))
        x = self.pyramid_pooling(skips.pop())
        for n in reversed(_WIDTHS):
            if n < 6:
                x = layer(f"iconv{n}")(torch.cat([skips.pop(), layer(f"upconv{n + 1}")(x)], 1))
            levels[n] = layer(f"gw{n}")(x), layer(f"concat{n}")(x)
        return levels


class _Hourglass(nn.Module):
    """A 3D encoder and decoder, with 1 × 1 × 1 convolutions on its skip connections."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv3 = (
            _VOLUME.conv_bn_act(w, 2 * w, stride=2) for w in (width, 2 * width)
        )
        self.conv2, self.conv4 = (_VOLUME.conv_bn_act(w, w) for w in (2 * width, 4 * width))
        self.conv5, self.conv6 = (DeconvBn(2 * w, w) for w in (2 * width, width))
        self.redir1, self.redir2 = (_VOLUME.conv_bn(w, w, 1) for w in (width, 2 * width))

    def forward(self, x: Tensor) -> Tensor:
        half = self.conv2(self.conv1(x))
        half = functional.mish(self.conv5(self.conv4(self.conv3(half)), self.redir2(half)))
        return functional.mish(self.conv6(half, self.redir1(x)))


class _Fusion(nn.Module):
    """An hourglass that takes in the two coarser volumes on its way down."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv3 = (_VOLUME.conv(w, 2 * w, stride=2) for w in (32, 64))
        self.combine1, self.combine2 = (_VOLUME.conv_bn_act(w + 64, w) for w in (64, 128))
        self.conv2, self.conv4 = (_VOLUME.conv_bn_act(w, w) for w in (64, 128))
        self.conv8, self.conv9 = (DeconvBn(2 * w, w) for w in (64, 32))
        self.redir1, self.redir2 = (_VOLUME.conv_bn(w, w, 1) for w in (32, 64))

    def forward(self, x: Tensor, coarser: Tensor, coarsest: Tensor) -> Tensor:
        half = self.conv2(self.combine1(torch.cat([self.conv1(x), coarser], 1)))
        quarter = self.conv4(self.combine2(torch.cat([self.conv3(half), coarsest], 1)))
        half = functional.mish(self.conv8(quarter, self.redir2(half)))
        return functional.mish(self.conv9(half, self.redir1(x)))


class CfNetwork(VolumeNetwork):
    """Finds a coarse disparity at an eighth of the size, and refines it at a quarter and a half."""

    name, min_side, disparities = "cfnet", 64, 256

    def __init__(self) -> None:
        super().__init__()
        self.feature_extraction = _Features()
        for suffix, width in (("", 32), ("_5", 64), ("_6", 64)):
            self.add_module(f"dres0{suffix}", _VOLUME.conv_bn_act(64, width, width))
            self.add_module(f"dres1{suffix}", _VOLUME.residual_branch(width))
        self.combine1, self.dres3 = _Fusion(), _Hourglass(32)
        self.classif0, self.classif1, self.classif2 = (_VOLUME.head(32, 32, 1) for _ in range(3))
        for n, (width, _, _) in _CASCADE.items():
            self.add_module(f"confidence0_s{n}", _VOLUME.conv_bn_act(2 * width + 1, width, width))
            self.add_module(f"confidence1_s{n}", _VOLUME.residual_branch(width))
            for index in "23":
                self.add_module(f"confidence{index}_s{n}", _Hourglass(width))
            for index in ("0", "mid", "1"):
                self.add_module(f"confidence_classif{index}_s{n}", _VOLUME.head(width, width, 1))
            # The paper's learned scale and offset of the search range. The hypotheses are rounded,
            # so these get no gradient.
            for name in ("gamma", "beta"):
                self.register_buffer(f"{name}_s{n}", torch.zeros(1))
        self.initialise_filters()

    def forward(self, left: Tensor, right: Tensor) -> list[SoftArgmin]:
        levels, size = self.feature_extraction(self.normalised_batch(left, right)), left.shape[2:]
        layer = self.get_submodule

        volumes = []
        for n, suffix in _FUSED_LEVELS.items():
            volume = _cost_volume(levels[n], self.disparities // _stride(n), _FUSED_GROUPS)
            volume = layer(f"dres0{suffix}")(volume)
            volumes.append(layer(f"dres1{suffix}")(volume) + volume)
        fused, stride = self.combine1(*volumes), _stride(min(_FUSED_LEVELS))
        disparities = torch.arange(self.disparities // stride, device=left.device)[:, None, None]
        estimate = SoftArgmin.from_logits(self.classif2(self.dres3(fused))[:, 0], disparities)
        results = []
        if self.training:
            for logits in (self.classif0(volumes[0]), self.classif1(fused)):
                results.append(
                    SoftArgmin.from_coarse_logits(
                        logits[:, 0], self.disparities, size, align_corners=True
                    )
                )
            results.append(_upsampled_estimate(estimate, stride))

        for n, (_, groups, count) in _CASCADE.items():
            hypotheses = self._hypotheses(estimate, n, count)
            volume = _cost_volume(levels[n], hypotheses, groups)
            volume = layer(f"confidence0_s{n}")(torch.cat([volume, hypotheses[:, None]], 1))
            filtered = {"0": layer(f"confidence1_s{n}")(volume) + volume}
            filtered["mid"] = layer(f"confidence2_s{n}")(filtered["0"])
            filtered["1"] = layer(f"confidence3_s{n}")(filtered["mid"])
            for index in filtered if self.training else ["1"]:
                logits = layer(f"confidence_classif{index}_s{n}")(filtered[index])
                estimate = SoftArgmin.from_logits(logits[:, 0], hypotheses)
                results.append(_upsampled_estimate(estimate, _stride(n)))
        return results[::-1] if self.training else results[-1:]

    @torch.no_grad()
    def _hypotheses(self, coarser: SoftArgmin, level: int, count: int) -> Tensor:
        """Whole disparities (B, count, H, W), evenly over the coarser level's uncertainty."""
        gamma, beta = self.get_buffer(f"gamma_s{level}"), self.get_buffer(f"beta_s{level}")
        radius = (gamma + 1) * coarser.deviation
        low = _upsampled(coarser.mean - radius - beta, 2)
        high = _upsampled(coarser.mean + radius + beta, 2)
        # A narrow range is widened until the hypotheses are a pixel apart.
        widening = (count - 1 - high + low).clamp_min(0) / 2
        max_disparity = self.disparities // _stride(level) - 1
        low = (low - widening).clamp(0, max_disparity)
        high = (high + widening).clamp(0, max_disparity)
        steps = torch.arange(1, count - 1, device=low.device)[:, None, None]
        return torch.cat([low, low + (high - low) / (count - 1) * steps, high.ceil()], 1).floor()


def _stride(level: int) -> int:
    return 2 ** (level - 1)


def _cost_volume(features: tuple[Tensor, Tensor], disparities: int | Tensor, groups: int) -> Tensor:
    """A group-wise correlation volume and a concatenation volume (Guo et al., CVPR 2019).

    Each of the features holds the left images' batch and then the right ones'.
    """
    to_correlate, to_concatenate = features
    # The authors zero the left features that have no partner only in the fused volumes.
    mask_left = isinstance(disparities, int)
    left, right = to_concatenate.chunk(2)
    concatenation = ops.concatenation_volume(left, right, disparities, mask_left)
    left, right = to_correlate.chunk(2)
    correlation = ops.group_correlation_volume(left, right, disparities, groups)
    return torch.cat([correlation, concatenation], 1)


def _upsampled(disparity: Tensor, factor: int) -> Tensor:
    """Upsamples a disparity map, and scales its values to the new pixels."""
    return functional.interpolate(
        disparity * factor, scale_factor=factor, mode="bilinear", align_corners=True
    )


def _upsampled_estimate(estimate: SoftArgmin, factor: int) -> SoftArgmin:
    return SoftArgmin(_upsampled(estimate.mean, factor), _upsampled(estimate.deviation, factor))
