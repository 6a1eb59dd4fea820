"""The per-frame outputs of a replay: an MCAP bag, label images, an overlay video and scores."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from typing import Self, cast

import cv2
import numpy as np
from PIL import Image, ImageOps
from rosbags.interfaces import (
    Connection,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.rosbag2.storage_mcap import McapWriter

from oiparts_ros.arrays import Labels, Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.messages.factory import BagMessageFactory, Message
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.messages.outputs import OutputBuilder, SegmentedFrame, get_output_topics
from oiparts_ros.messages.parts import LABEL_INFO, create_label_info_message
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.messages.transforms import TF_MESSAGE, TF_STATIC_TOPIC, TF_TOPIC
from oiparts_ros.overlay import draw_result
from oiparts_ros.pictures import encode_png
from oiparts_ros.replay.bag_reader import BagReader
from oiparts_ros.replay.frames import BagFrame, read_frames
from oiparts_ros.replay.ground_truth import ClassMapping, GroundTruthDirectory
from oiparts_ros.replay.options import ReplayOptions
from oiparts_ros.replay.scoring import FRAME_SCORES_FILE, SequenceScorer
from oiparts_ros.replay.storage import zstd
from oiparts_ros.replay.topics import InputChannels
from oiparts_ros.replay.track_statistics import TrackEvaluator
from oiparts_ros.replay.transforms import find_tf_channels, read_tf_messages
from oiparts_ros.results import Legend
from oiparts_ros.utils.warning_aggregator import WarningAggregator

TOPIC_PREFIX = "/oiparts"
_DEPTH_TOPICS = ("detections", "cloud", "markers")
_ZSTD_LEVEL = -20  # fast; masks still compress well, and camera images hardly compress at any level
_DEFAULT_DURATION = QosTime(0, 0)
_LATCHED_QOS = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=_DEFAULT_DURATION,
    lifespan=_DEFAULT_DURATION,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_DEFAULT_DURATION,
    avoid_ros_namespace_conventions=False,
)
_MIN_FRAME_RATE_HZ, _MAX_FRAME_RATE_HZ = 0.1, 240.0  # the range that video players accept
_DEFAULT_FRAME_RATE_HZ = 30.0
_FRAME_RATE_SAMPLE_COUNT = 16
_get_message_factory = cache(BagMessageFactory)


class ResultWriter:
    """Creates `directory`, and writes the outputs that `options` enables. `cleanup` closes the files."""

    def __init__(
        self,
        directory: Path,
        bag: BagReader,
        channels: InputChannels,
        legend: Legend,
        options: ReplayOptions,
        frame_warnings: WarningAggregator,
        cleanup: ExitStack,
    ) -> None:
        self._options, self._frame_warnings = options, frame_warnings
        writer = cleanup.enter_context(_open_mcap_writer(directory))
        self._bag_writer = BagWriter(writer, legend, options, with_depth=bool(channels.depth))
        self._bag_writer.copy_transforms(bag)
        self.track_evaluator = TrackEvaluator(has_track_ids=options.tracking)
        self._png_directory = directory / "labels"
        self._video_writer = self._ground_truth_directory = self.scorer = None
        frame_count = bag.message_counts[channels.image]
        if options.png:
            self._png_directory.mkdir()
        if options.video:
            frame_rate = _estimate_frame_rate(bag, channels, options)
            self._video_writer = cleanup.enter_context(VideoWriter(directory / "overlay.mp4", frame_rate))
        if isinstance(options.truth, Path):
            self._ground_truth_directory = GroundTruthDirectory(options.truth, frame_count)
        if options.truth:
            file = cleanup.enter_context(
                (directory / FRAME_SCORES_FILE).open("w", encoding="utf-8", newline="")
            )
            self.scorer = SequenceScorer(ClassMapping(legend, options.truth_parts), frame_count, file)

    @property
    def ground_truth_warnings(self) -> list[str]:
        warnings = self.scorer.warnings if self.scorer else []
        if self._ground_truth_directory and (unused := self._ground_truth_directory.unused_paths):
            warnings.append(
                f"no frame was scored with {len(unused)} of the label images, such as {min(unused).name}"
            )
        return warnings

    def write_frame(
        self, frame: BagFrame, segmented: SegmentedFrame, calibrated_depth: CalibratedDepth | None
    ) -> None:
        labels, ground_truth = segmented.result.labels, None
        self._bag_writer.write_frame(frame.log_time_ns, segmented, calibrated_depth)
        if self._options.png:
            (self._png_directory / f"{frame.index:06}.png").write_bytes(encode_png(labels))
        if self._video_writer:
            self._video_writer.write_frame(draw_result(segmented.rgb, segmented.result))
        if self.scorer:
            ground_truth = self._read_ground_truth(frame, segmented, self.scorer)
            self.scorer.add_frame(frame.index, segmented, ground_truth)
        self.track_evaluator.add_frame(frame.stamp, segmented.result, ground_truth)

    def _read_ground_truth(
        self, frame: BagFrame, segmented: SegmentedFrame, scorer: SequenceScorer
    ) -> Labels | None:
        try:
            if self._ground_truth_directory:
                values = self._ground_truth_directory.read_labels(frame)
            else:
                message = frame.ground_truth.depth if frame.ground_truth else None
                values = decode_labels(message) if message else None
            return None if values is None else scorer.convert_ground_truth(values, segmented)
        except InputError as error:
            if not scorer.has_scores:  # the other label images probably have the same error, so fail early
                raise
            self._frame_warnings.add("not scored", error, frame.index)
            return None


class BagWriter:
    """Writes the node's output topics to an open rosbag2 `writer`."""

    def __init__(self, writer: Writer, legend: Legend, options: ReplayOptions, *, with_depth: bool) -> None:
        self._writer, self._legend, self._options = writer, legend, options
        self._factory = _get_message_factory()
        self._connections: dict[str, Connection] = {}
        for topic, message_type in get_output_topics(legend).items():
            if topic.partition("/")[0] in options.outputs and (with_depth or topic not in _DEPTH_TOPICS):
                self._add_connection(topic, message_type)
        self._add_connection("label_info", LABEL_INFO, is_latched=True)
        self._output_builder = OutputBuilder(self._factory, self._connections.__contains__)
        self._has_label_info = False

    def copy_transforms(self, bag: BagReader) -> None:
        """Copies /tf and /tf_static with their log times, by which readers merge them with the frames."""
        channels = find_tf_channels(bag)
        static_transforms: dict[str, Message] = {}  # by child frame
        for channel, log_time_ns, message in read_tf_messages(bag, channels):
            transforms = message.transforms
            if channels[channel] == TF_STATIC_TOPIC:
                # A player latches only its last message, which must therefore have those of all publishers.
                static_transforms |= {each.child_frame_id: each for each in transforms}
                transforms = list(static_transforms.values())
            self._write_message(
                channels[channel], log_time_ns, self._factory(TF_MESSAGE, transforms=transforms)
            )

    def write_frame(
        self, log_time_ns: int, frame: SegmentedFrame, calibrated_depth: CalibratedDepth | None
    ) -> None:
        """Builds all messages of `frame` before it writes any."""
        messages = [
            *self._output_builder.build_image_outputs(frame),
            *self._output_builder.build_spatial_outputs(frame, calibrated_depth, self._options),
        ]
        if not self._has_label_info:
            self._has_label_info = True
            label_info = create_label_info_message(self._factory, self._legend, TOPIC_PREFIX)
            messages.insert(0, ("label_info", label_info))
        for topic, message in messages:
            self._write_message(topic, log_time_ns, message)

    def _add_connection(self, topic: str, message_type: str, *, is_latched: bool = False) -> None:
        self._connections[topic] = self._writer.add_connection(
            posixpath.join(TOPIC_PREFIX, topic),  # an absolute topic gets no prefix
            message_type,
            typestore=self._factory.typestore,
            offered_qos_profiles=[_LATCHED_QOS] if is_latched else [],
        )

    def _write_message(self, topic: str, log_time_ns: int, message: Message) -> None:
        if topic in (TF_TOPIC, TF_STATIC_TOPIC) and topic not in self._connections:
            self._add_connection(topic, TF_MESSAGE, is_latched=topic == TF_STATIC_TOPIC)
        connection = self._connections[topic]
        data = self._factory.typestore.serialize_cdr(message, connection.msgtype)
        self._writer.write(connection, log_time_ns, data)


class VideoWriter:
    """Writes an MP4 file with the size of its first frame. Frames of another size are letterboxed."""

    def __init__(self, path: Path, frame_rate_hz: float) -> None:
        self._path, self._frame_rate_hz = path, frame_rate_hz
        self._writer = cv2.VideoWriter()
        self._size = (0, 0)
        self._frame_count = 0

    def write_frame(self, rgb: Rgb) -> None:
        # The codec needs an even width and height.
        rgb = cv2.copyMakeBorder(rgb, 0, rgb.shape[0] % 2, 0, rgb.shape[1] % 2, cv2.BORDER_REPLICATE)
        if not self._frame_count:
            self._size = rgb.shape[1], rgb.shape[0]
            # OpenCV's wheels have no H.264 encoder, and their VP8 encoder is slower than the model.
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer.open(str(self._path), cv2.CAP_FFMPEG, codec, self._frame_rate_hz, self._size)
        if rgb.shape[1::-1] != self._size:
            rgb = np.asarray(ImageOps.pad(Image.fromarray(rgb), self._size))
        self._writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        self._frame_count += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._writer.release()
        if exception_type or not self._frame_count:
            return
        # OpenCV does not report write errors, so the file is read back.
        if cv2.VideoCapture(str(self._path)).get(cv2.CAP_PROP_FRAME_COUNT) != self._frame_count:
            raise OSError(f"could not write {self._path.name}; check the free disk space, or omit --video")


@contextmanager
def _open_mcap_writer(directory: Path) -> Iterator[Writer]:
    """Creates `directory`."""
    writer = Writer(directory, version=8, storage_plugin=StoragePlugin.MCAP)  # only Jazzy and later read 9
    writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    with writer:
        cast(McapWriter, writer.storage).compressor = partial(zstd.compress, level=_ZSTD_LEVEL)
        yield writer


def _estimate_frame_rate(bag: BagReader, channels: InputChannels, options: ReplayOptions) -> float:
    """Returns the frame rate in Hz, from the median interval between the first stamps."""
    frames = islice(read_frames(bag, channels, options, WarningAggregator()), _FRAME_RATE_SAMPLE_COUNT)
    stamps = [get_stamp_ns(frame.image.header) for frame in frames]
    if not (intervals := [later - earlier for earlier, later in pairwise(stamps) if later > earlier]):
        return _DEFAULT_FRAME_RATE_HZ
    return min(max(round(1e9 / median(intervals), 2), _MIN_FRAME_RATE_HZ), _MAX_FRAME_RATE_HZ)
