"""The replay of a bag, from its path to its finished result directory."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from oiparts_ros.errors import InputError, OIPartsError
from oiparts_ros.evaluation.datasets.base import list_images
from oiparts_ros.evaluation.report import find_overrides
from oiparts_ros.messages.outputs import SegmentedFrame
from oiparts_ros.replay.bag_reader import BagReader, get_bag_name, list_bag_files, open_bag
from oiparts_ros.replay.frames import NO_3D_OUTPUTS, DecodedFrame, decode_frames, read_frames
from oiparts_ros.replay.options import ReplayOptions
from oiparts_ros.replay.result_directory import ReplaySummary, stage_result_directory
from oiparts_ros.replay.topics import select_input_channels
from oiparts_ros.replay.writers import ResultWriter
from oiparts_ros.utils.warning_aggregator import WarningAggregator

if TYPE_CHECKING:
    from oiparts_ros.segmenter import Segmenter
    from oiparts_ros.tracking import Tracker

type ProgressCallback = Callable[[str, int, int], None]  # the bag's name, finished frames, total frames


@dataclass(frozen=True)
class ReplayJob:
    bag_path: Path
    result_directory: Path
    options: ReplayOptions
    overwrite: bool = False


@dataclass(frozen=True)
class ReplayOutcome:
    summary: ReplaySummary | None = None  # None if the job failed
    is_skipped: bool = False  # an earlier run has written the same result
    error: str = ""


class _SegmenterLoadError(OIPartsError):
    """Aborts all jobs, unlike an error in one bag."""


def plan_jobs(
    bag_paths: Sequence[Path],
    output_directory: Path,
    options: ReplayOptions,
    *,
    overwrite: bool = False,
    input_paths: Iterable[Path] = (),
) -> list[ReplayJob]:
    """Returns one job per distinct bag, with absolute paths.

    Raises:
        InputError: two bags have the same result directory, or a result would replace a bag, its ground
            truth or one of `input_paths`.
    """
    jobs: dict[str, ReplayJob] = {}
    for bag_path in bag_paths:
        name, truth = get_bag_name(bag_path), options.truth
        if isinstance(truth, Path):
            truth = (truth / name if (truth / name).is_dir() or len(bag_paths) > 1 else truth).absolute()
            if not truth.is_dir():
                raise InputError(f"{truth} is missing; with several bags, --truth needs a directory for each")
        job_options = options.model_copy(update={"truth": truth})
        job = ReplayJob(bag_path.absolute(), output_directory.absolute() / name, job_options, overwrite)
        # The output directory may be on a case-insensitive file system.
        if not (other_path := jobs.setdefault(name.casefold(), job).bag_path).samefile(bag_path):
            raise InputError(
                f"{other_path} and {bag_path} would both write {output_directory / name}; "
                "rename one, or use another --out"
            )
    result_directories = {job.result_directory.resolve() for job in jobs.values()}
    truth_directories = [job.options.truth for job in jobs.values() if isinstance(job.options.truth, Path)]
    for path in (*bag_paths, *truth_directories, *input_paths):
        if result_directories & {path.resolve(), *path.resolve().parents}:
            raise InputError(f"a result would overwrite the input {path}; choose another --out")
    return list(jobs.values())


def segment_frames(
    frames: Iterator[DecodedFrame],
    tracker: "Tracker",
    writer: ResultWriter,
    warnings: WarningAggregator,
    on_frame: Callable[[int], None],
) -> list[int]:
    """The per-frame loop. While one frame is segmented, threads read the next and write the previous one.

    Args:
        frames: the decoded frames of one camera, in order.
        tracker: has no executor, so that the results depend only on the frames.
        writer: receives each result.
        warnings: receives the error of each frame that is skipped.
        on_frame: called with the 1-based index of each segmented frame.

    Returns:
        The indices of the segmented frames.
    """
    segmented_indices = []
    with ThreadPoolExecutor(1, "read") as read_thread, ThreadPoolExecutor(1, "write") as write_thread:
        pending_read = read_thread.submit(next, frames, None)
        pending_write: Future[None] = write_thread.submit(lambda: None)
        while decoded := pending_read.result():
            frame, rgb, depth = decoded
            pending_read = read_thread.submit(next, frames, None)
            try:
                result = tracker.update_masks(rgb, frame.stamp, lambda: depth)  # noqa: B023 - not stored
            except Exception as error:  # any error in the model skips only this frame
                warnings.add("skipped", error, frame.index)
                continue
            try:
                result = tracker.update_poses(result, frame.stamp, depth)
            except Exception as error:  # any error in the geometry drops only the 3D outputs
                depth = None
                warnings.add(NO_3D_OUTPUTS, error, frame.index)
            pending_write.result()
            segmented = SegmentedFrame(frame.image.header, rgb, result)
            pending_write = write_thread.submit(writer.write_frame, frame, segmented, depth)
            segmented_indices.append(frame.index)
            on_frame(frame.index + 1)
        pending_write.result()
    return segmented_indices


class Replayer:
    """Runs jobs. It calls `load_segmenter` once, when the first job needs the segmenter."""

    def __init__(
        self, load_segmenter: Callable[[], "Segmenter"], on_progress: ProgressCallback = lambda *_: None
    ) -> None:
        self._load_segmenter = load_segmenter
        self._on_progress = on_progress

    def __call__(self, job: ReplayJob) -> ReplayOutcome:
        """An error in the job's bag is returned in the outcome, so that the other jobs continue."""
        try:
            if job.result_directory.exists() and (summary := self._find_reusable_result(job)):
                return ReplayOutcome(summary, is_skipped=True)
            with (
                stage_result_directory(job.result_directory) as staging,
                open_bag(job.bag_path, staging.temporary_directory) as bag,
            ):
                summary = self._replay_bag(job, bag, staging.output_directory)
                summary.write_json(staging.output_directory)
            return ReplayOutcome(summary)
        except _SegmenterLoadError:
            raise
        except (OIPartsError, OSError) as error:
            return ReplayOutcome(error=str(error))

    @cached_property
    def _segmenter(self) -> "Segmenter":
        try:
            return self._load_segmenter()
        except (OIPartsError, OSError) as error:
            raise _SegmenterLoadError(str(error)) from None

    def _find_reusable_result(self, job: ReplayJob) -> ReplaySummary | None:
        """Returns the summary of the existing result, or None if the job overwrites it."""
        if (summary := ReplaySummary.from_directory(job.result_directory)) is None:
            raise InputError(
                f"{job.result_directory} exists and is not a replay's result; "
                "move it, or choose another --out"
            )
        if job.overwrite:
            return None
        if summary.fingerprint != self._compute_fingerprint(job):
            raise InputError(
                f"{job.result_directory} is the result of another bag, exemplar or setting; "
                "add --overwrite to replace it, or choose another --out"
            )
        return summary

    def _replay_bag(self, job: ReplayJob, bag: BagReader, directory: Path) -> ReplaySummary:
        name, options, frame_warnings = job.result_directory.name, job.options, WarningAggregator()
        channels = select_input_channels(bag, options)  # before the slow load of the segmenter
        segmenter = copy(self._segmenter)  # so that the selection does not change the shared one
        segmenter.active_objects = options.active_objects or None
        total_count = bag.message_counts[channels.image]
        start_time = perf_counter()
        with ExitStack() as cleanup:
            legend = segmenter.catalog.legend
            writer = ResultWriter(directory, bag, channels, legend, options, frame_warnings, cleanup)
            frames = read_frames(bag, channels, options, frame_warnings)
            segmented_indices = segment_frames(
                decode_frames(frames, options, frame_warnings),
                segmenter.create_tracker(tracking=options.tracking),
                writer,
                frame_warnings,
                on_frame=lambda finished_count: self._on_progress(name, finished_count, total_count),
            )
        warnings = [*bag.warnings, *frame_warnings.format_summary()]
        if not (segmented_count := len(segmented_indices)):
            raise InputError("; ".join([f"no frame on {channels.image.topic} is usable", *warnings]))
        if (options.target_frame or options.publish_tf) and not channels.depth:
            warnings.append("target_frame and publish_tf have no effect, because no depth topic is read")
        overrides = find_overrides(segmenter.settings) | options.dump_settings(exclude_defaults=True)
        scores, tracking = {}, writer.track_evaluator.compute_statistics()
        if writer.scorer:
            metadata = segmenter.facts | {"overrides": overrides, "frames": segmented_count}
            scores = writer.scorer.write_report(name, metadata, tracking, segmenter.settings, directory)
        return ReplaySummary(
            topics={role: channel.topic for role, channel in vars(channels).items() if channel},
            frames=segmented_count,
            skipped=total_count - segmented_count,
            skipped_frames=sorted(set(range(total_count)).difference(segmented_indices)),
            seconds=round(perf_counter() - start_time, 3),
            overrides=overrides,
            settings=segmenter.settings.model_dump(mode="json") | options.dump_settings(),
            objects={
                taught.name: [view.view_id for view in taught.views]
                for taught in segmenter.catalog.objects.values()
            },
            scores=scores,
            tracking=tracking,
            warnings=warnings + writer.ground_truth_warnings,
            fingerprint=self._compute_fingerprint(job),
            **segmenter.facts,
        )

    def _compute_fingerprint(self, job: ReplayJob) -> str:
        files, options = list_bag_files(job.bag_path), job.options
        if isinstance(options.truth, Path):
            files += list_images(options.truth).values()
            options = options.model_copy(update={"truth": Path()})  # workers may mount it elsewhere
        file_stats = [
            (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()
        ]
        objects = [
            (taught.name, taught.ids, [(view.digest, view.parts) for view in taught.views])
            for taught in self._segmenter.catalog.objects.values()
        ]
        dependencies = version("oiparts-ros"), file_stats, options, self._segmenter.settings, objects
        return hashlib.sha256(repr(dependencies).encode()).hexdigest()
