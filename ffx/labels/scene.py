"""Labels one fitted scene, into a folder that a killed run resumes from.

Labels are filtered by ambient occlusion (AO), the rendering's confidence; see `ffx.nerf.Rendering`.
"""

import math
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import torch

from ffx import io
from ffx.core.files import (
    PathLike,
    absolute,
    check_keys,
    check_version,
    naming,
    read_json,
    write_json,
    write_text,
)
from ffx.core.inputs import Device
from ffx.io.snapshot import LABELLED_DEPTH
from ffx.labels import layout
from ffx.labels.alignment import align
from ffx.labels.contact_sheet import write_contact_sheet
from ffx.labels.proxies import sgm_labels
from ffx.labels.triplets import (
    Triplet,
    choose_baselines,
    render_triplets,
    render_with_depth,
    triplet_camera,
)
from ffx.nerf import Nerf
from ffx.nerf.metadata import View
from ffx.photos import write_cameras

FORMAT_VERSION = 1
#: The triplets' figures whose means the summary gives.
_AVERAGED = ("labelled", "scale", "shift", "reprojection_error", "sgm_agreement")

#: An object in report.json.
Record = dict[str, Any]


@dataclass(frozen=True)
class LabelOptions:
    """Which labels to render, and how to filter them.

    Attributes:
        baselines: from the centre to each side view, in the scene's units. None leaves them to
            `choose_baselines`, and () gives no triplets, so that only snapshots are labelled.
        ao_threshold: pixels of a lower ambient occlusion (AO), from 0 to 1, get no label. AO is the
            rendering's confidence, and is high on a sharp surface.
        megapixels: larger photos give triplets of this size.
        align: fit a scale and a shift to each triplet's disparity, by its reprojection error.
        proxies: also write labels from semi-global matching.

    Raises:
        ValueError: if a value is out of its range.

    Examples:
        >>> from ffx.labels import LabelOptions
        >>> LabelOptions(baselines=(0.1, 0.3, 0.5)).ao_threshold
        0.4
        >>> LabelOptions(baselines=(0.1, 0.1))
        Traceback (most recent call last):
        ValueError: baselines must be positive and differ, got [0.1, 0.1]
    """

    baselines: tuple[float, ...] | None = None
    ao_threshold: float = layout.DEFAULT_AO_THRESHOLD
    megapixels: float = 0.6
    align: bool = True
    proxies: bool = True

    def __post_init__(self) -> None:
        baselines = self.baselines or ()
        if not all(0 < b < math.inf for b in baselines) or len(set(baselines)) < len(baselines):
            raise ValueError(f"baselines must be positive and differ, got {list(baselines)}")
        if not 0 <= self.ao_threshold < 1:
            raise ValueError(f"ao_threshold must be from 0 to below 1, got {self.ao_threshold}")
        if not 0.001 <= self.megapixels <= 16:
            raise ValueError(f"megapixels must be from 0.001 to 16, got {self.megapixels}")


class SceneLabeller:
    """Labels a scene photo by photo. `label_scene` does the same in one call.

    Go through `run`, and then call `finish`. Photos that were labelled earlier are passed over.

    Args:
        run: the folder of a fit.
        out: the labels go in a folder in this one, which has the name of `run`.
        options: by default, `LabelOptions()`.
        device: where to render.

    Attributes:
        nerf: the fitted scene.
        baselines: those in use, in the scene's units.
        photos: for each photo that is done, the figures of its triplets.

    Raises:
        ValueError: if the scene's folder holds labels of another fit, or with other options.

    Examples:
        >>> from ffx import Camera, labels, nerf, sim
        >>> lens = Camera((48, 36), [[42, 0, 23.5], [0, 42, 17.5], [0, 0, 1]])
        >>> sim.photograph(sim.room(), sim.sweep(lens, 2.2, 0.45, count=3), "photos")
        >>> _ = nerf.fit("photos", "room", nerf.FitOptions(steps=16))
        >>> options = labels.LabelOptions(baselines=(0.1,), proxies=False)
        >>> next(labels.SceneLabeller("room", "out", options).run())
        '0000'
        >>> list(labels.SceneLabeller("room", "out", options).run())  # resumes
        ['0001', '0002']
    """

    def __init__(
        self,
        run: PathLike,
        out: PathLike,
        options: LabelOptions | None = None,
        device: Device = "cpu",
    ) -> None:
        self.nerf, self.options = Nerf.load(run, device), options or LabelOptions()
        self.folder, given = Path(out, layout.escape(absolute(run).name)), self.options.baselines
        self.baselines = choose_baselines(self.nerf) if given is None else given
        self._source = asdict(self.options) | {
            "baselines": list(self.baselines),
            "fit": self.nerf.fingerprint,
        }
        self.photos = self._labelled_earlier()

    def run(self, views: Iterable[View] | None = None) -> Iterator[str]:
        """Labels each remaining photo.

        Args:
            views: only these, from `nerf.metadata.views`.

        Yields:
            Each photo's name, once its files are written.
        """
        self._write_report()
        for view in self.nerf.metadata.views if views is None else views:
            if view.name in self.photos:
                continue
            camera = triplet_camera(view.camera, self.options.megapixels)
            triplets = render_triplets(self.nerf, camera, self.baselines) if self.baselines else ()
            records = [self._write_triplet(view.name, triplet) for triplet in triplets]
            if view.in_snapshot:
                self._write_snapshot(view)
            self.photos[view.name] = records
            self._write_report()
            yield view.name

    def finish(self) -> Record:
        """Sets aside the triplets that have a poorly rendered view, and lists the rest.

        Returns:
            The summary, as `label_scene` describes it.
        """
        kept = self._drop_poor_triplets()
        cameras = {
            f"{layout.escape(name)}.png": triplet_camera(camera, self.options.megapixels)
            for name, camera in self.nerf.cameras.items()
        }
        write_cameras(self.folder / "cameras.json", cameras)
        if kept:
            files = [{kind: self.folder / path for kind, path in paths.items()} for paths in kept]
            write_contact_sheet(self.folder / "contact_sheet.jpg", files)
        lines = (
            " ".join((self.folder.name / paths[kind]).as_posix() for kind in layout.LISTED) + "\n"
            for paths in kept
        )
        write_text(self.folder / layout.LIST, "".join(lines))
        layout.join_lists(self.folder.parent)
        summary = self._summary()
        self._write_report(summary=summary)
        return summary

    def _labelled_earlier(self) -> dict[str, list[Record]]:
        """The photos in the folder's report, which must be of this fit and these options."""
        path = self.folder / layout.REPORT
        if not path.exists():
            sections = layout.KEPT, layout.DROPPED, layout.SNAPSHOTS
            if any((self.folder / name).exists() for name in sections):
                raise ValueError(
                    f"{self.folder} holds data that ffx did not label; choose another folder"
                )
            return {}
        report = read_json(path)
        with naming(path):
            check_version(report, "labels", FORMAT_VERSION)
            check_keys(report, ["version", "source", "photos"], ["summary"])
        if report["source"] != self._source:
            raise ValueError(
                f"{self.folder} holds labels of another fit, or with other options "
                f"({report['source']}); choose another folder"
            )
        return report["photos"]

    def _drop_poor_triplets(self) -> list[dict[str, Path]]:
        """Moves aside each triplet with a view of low mean AO, and returns the others' files.

        Low is over a standard deviation below the scene's mean, as in NeRF-Supervised Deep Stereo
        (Tosi et al., CVPR 2023; section 5 of the supplement).
        """
        triplets = [(name, record) for name, records in self.photos.items() for record in records]
        means = [ao for _, record in triplets for ao in record["mean_ao"]] or [0.0]
        # The 1e-9 keeps rounding from dropping views whose means are all equal.
        min_mean_ao, kept = fmean(means) - pstdev(means) - 1e-9, []
        for name, record in triplets:
            record["dropped"] = min(record["mean_ao"]) < min_mean_ao
            paths = layout.triplet_paths(name, record["baseline"])
            if not record["dropped"]:
                kept.append(paths)
                continue
            aside = layout.triplet_paths(name, record["baseline"], layout.DROPPED)
            for kind, path in paths.items():
                source, target = self.folder / path, self.folder / aside[kind]
                if source.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    source.replace(target)
        return kept

    def _summary(self) -> Record:
        records = [record for records in self.photos.values() for record in records]
        kept = [record for record in records if not record["dropped"]]
        summary: Record = {
            "baselines": list(self.baselines),
            "triplets": len(kept),
            "dropped": len(records) - len(kept),
            "snapshots": sum(
                (self.folder / layout.SNAPSHOTS / name).is_dir() for name in self.photos
            ),
        }
        for key in _AVERAGED:
            values = [record[key] for record in kept if record.get(key) is not None]
            summary[key] = fmean(values) if values else None
        return summary

    def _write_triplet(self, name: str, triplet: Triplet) -> Record:
        """Aligns, filters and writes a triplet, and returns its figures for the report."""
        record: Record = {"baseline": triplet.baseline, "mean_ao": triplet.mean_ao}
        disparity, valid = triplet.disparity, triplet.label_mask(ao_threshold=0)
        confident = valid & (triplet.ao >= self.options.ao_threshold)
        if self.options.align and (fit := align(triplet, confident)).error < math.inf:
            disparity = disparity * fit.scale + fit.shift
            record |= {"scale": fit.scale, "shift": fit.shift, "reprojection_error": fit.error}
        valid &= layout.is_storable(disparity)
        confident &= valid
        record["labelled"] = float(confident.float().mean())

        relative = layout.triplet_paths(name, triplet.baseline)
        paths = {kind: self.folder / path for kind, path in relative.items()}
        for kind, image in zip(layout.VIEWS, triplet.views, strict=True):
            io.write_image(paths[kind], image)
        layout.write_disparity(paths["disparity"], disparity.where(confident, torch.nan))
        layout.write_disparity(paths[layout.DISPARITY_ANY_AO], disparity.where(valid, torch.nan))
        # Losses weight a label by its AO, so a pixel without a valid label must have an AO of zero.
        layout.write_ao(paths["AO"], triplet.ao * valid)
        if self.options.proxies:
            from_pair, from_triplet = sgm_labels(triplet)
            layout.write_disparity(paths[layout.SGM_PAIR], from_pair)
            layout.write_disparity(paths[layout.SGM_TRIPLET], from_triplet)
            differences = (from_triplet - disparity).abs()[confident & from_triplet.isfinite()]
            if len(differences):
                record["sgm_agreement"] = float((differences < 1).float().mean())
        return record

    def _write_snapshot(self, view: View) -> None:
        """Copies a snapshot, and adds its main image's depth as a label."""
        source, target = Path(view.path).parent, self.folder / layout.SNAPSHOTS / view.name
        if not source.is_dir():
            raise FileNotFoundError(f"{source}: this snapshot has moved since the scene was fitted")
        rendering, depth, reliable = render_with_depth(self.nerf, view.camera)
        depth = depth.where(reliable, torch.nan)
        label = target / LABELLED_DEPTH
        io.write_npy(label, depth.where(rendering.ao >= self.options.ao_threshold, torch.nan))
        io.write_npy(label.with_name(layout.DEPTH_ANY_AO), depth)
        io.write_npy(label.with_name(layout.SNAPSHOT_AO), rendering.ao)
        for path in filter(Path.is_file, source.iterdir()):
            shutil.copyfile(path, target / path.name)

    def _write_report(self, **more: Record) -> None:
        report = {"version": FORMAT_VERSION, "source": self._source, **more, "photos": self.photos}
        write_json(self.folder / layout.REPORT, report)


def label_scene(
    run: PathLike, out: PathLike, options: LabelOptions | None = None, device: Device = "cpu"
) -> Record:
    """Renders a fitted scene's stereo triplets and depth labels, as `ffx labels` does.

    The method is NeRF-Supervised Deep Stereo's (Tosi et al., CVPR 2023). A killed run resumes.

    Args:
        run: the folder of a fit.
        out: the labels go in a folder in this one, which has the name of `run`. `triplets.txt` in
            `out` lists the triplets of all its scenes.
        options: by default, `LabelOptions()`.
        device: where to render.

    Returns:
        The summary in `report.json`. It has the `baselines`, and counts the `triplets` that were
        kept, those `dropped`, and the `snapshots`. The rest are means over the kept triplets, or
        None: the share of pixels `labelled`, the alignment's `scale` and its `shift` in pixels, the
        `reprojection_error` in grey levels, and `sgm_agreement`, the share within a pixel of SGM.

    Raises:
        FileNotFoundError: if `run` holds no fit.
        ValueError: if the scene's folder holds labels of another fit, or with other options.

    Examples:
        >>> from ffx import Camera, labels, nerf, sim
        >>> lens = Camera((48, 36), [[42, 0, 23.5], [0, 42, 17.5], [0, 0, 1]])
        >>> sim.photograph(sim.room(), sim.sweep(lens, 2.2, 0.45, count=3), "photos")
        >>> _ = nerf.fit("photos", "room", nerf.FitOptions(steps=16))
        >>> summary = labels.label_scene("room", "out", labels.LabelOptions(baselines=(0.1, 0.2)))
        >>> summary["triplets"] + summary["dropped"]  # 3 photos × 2 baselines
        6
    """
    labeller = SceneLabeller(run, out, options, device)
    for _ in labeller.run():
        pass
    return labeller.finish()
