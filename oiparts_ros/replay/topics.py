"""Selection of a camera's image, depth and camera_info topics in a bag."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import islice
from os.path import commonprefix

from oiparts_ros.errors import InputError
from oiparts_ros.messages.calibration import CAMERA_INFO, is_same_frame_id
from oiparts_ros.messages.encodings import get_encoding
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.images import COMPRESSED_IMAGE, IMAGE, decode_pixels, get_format, split_transport
from oiparts_ros.messages.parts import LABEL_INFO
from oiparts_ros.replay.bag_reader import BagReader, deserialize_message
from oiparts_ros.replay.options import NO_DEPTH, ReplayOptions
from oiparts_ros.replay.storage import Channel

_MAX_INSPECTED_MESSAGES = 5  # per topic, to find a decodable one


@dataclass(frozen=True)
class InputChannels:
    """The field names are the keys of `topics` in replay.json."""

    image: Channel
    depth: Channel | None
    camera_info: Channel | None
    truth: Channel | None


class _Modality(IntEnum):
    """The content of an image topic. The highest value is preferred as the camera image."""

    DEPTH = auto()
    DEPTH_OR_GRAY = auto()
    UNREADABLE = auto()
    GRAY = auto()
    COLOR = auto()


@dataclass(frozen=True)
class _TopicCandidate:
    channel: Channel
    description: str
    frame_id: str = ""
    modality: _Modality = _Modality.UNREADABLE
    is_readable: bool = True

    @property
    def base_topic(self) -> str:
        """The topic without its image_transport suffix."""
        return split_transport(self.channel.topic)[0]


def select_input_channels(bag: BagReader, options: ReplayOptions) -> InputChannels:
    """Returns the topics that `options` names, and the best match for each of the others.

    Raises `InputError` if a named topic is missing, if no topic has camera images, or if there is a tie.
    """
    channels = sorted(bag.message_counts)
    images = _inspect_channels(bag, IMAGE, COMPRESSED_IMAGE)
    # The first transport of each base topic is used: a readable one, and raw before compressed.
    images.sort(key=lambda image: (not image.is_readable, image.channel.message_type == COMPRESSED_IMAGE))
    camera_infos = _inspect_channels(bag, CAMERA_INFO)
    truth = _find_by_name("--truth", options.truth, images) if isinstance(options.truth, str) else None
    # The bag may contain the outputs of a recorded oiparts node.
    node_prefixes = tuple(
        channel.topic.removesuffix("label_info") for channel in channels if channel.message_type == LABEL_INFO
    )
    streams: dict[str, _TopicCandidate] = {}
    for candidate in images:
        if candidate != truth and not candidate.channel.topic.startswith(node_prefixes):
            streams.setdefault(candidate.base_topic, candidate)

    image: _TopicCandidate | None
    if options.image:
        image = _find_by_name("--image", options.image, images)
    else:
        cameras = [stream for stream in streams.values() if stream.modality != _Modality.DEPTH]
        image = _select_best("--image", cameras, lambda candidate: (candidate.modality,))
    if image is None:
        listing = "".join(f"\n  {channel.topic} ({channel.message_type})" for channel in channels)
        cause = "; ".join([*bag.warnings, "no topic contains camera images"])
        raise InputError(f"{cause}; name one with --image. The topics are:{listing}" if listing else cause)

    depth = camera_info = None
    if options.depth and options.depth != NO_DEPTH:
        depth = _find_by_name("--depth", options.depth, images)
    elif not options.depth:
        depths = [
            stream
            for stream in streams.values()
            if stream.modality <= _Modality.DEPTH_OR_GRAY and stream != image
        ]
        depth = _select_aligned("--depth", depths, image)
    if depth and options.camera_info:
        camera_info = _find_by_name("--camera-info", options.camera_info, camera_infos)
    elif depth:
        camera_info = _select_aligned("--camera-info", camera_infos, image)
    return InputChannels(
        image.channel,
        *(candidate.channel if candidate else None for candidate in (depth, camera_info, truth)),
    )


def _inspect_channels(bag: BagReader, *message_types: str) -> list[_TopicCandidate]:
    channels = [channel for channel in sorted(bag.message_counts) if channel.message_type in message_types]
    return [_inspect_channel(bag, channel) for channel in channels]


def _inspect_channel(bag: BagReader, channel: Channel) -> _TopicCandidate:
    count_text, frame_id = f"{bag.message_counts[channel]} messages", ""
    has_depth_name = "depth" in split_transport(channel.topic)[0].lower()
    for raw_message in islice(bag.read_messages([channel]), _MAX_INSPECTED_MESSAGES):
        with suppress(InputError):
            message = deserialize_message(raw_message)
            frame_id = message.header.frame_id
            if channel.message_type == CAMERA_INFO:
                return _TopicCandidate(channel, count_text, frame_id)
            modality = _classify_image(message, has_depth_name=has_depth_name)
            return _TopicCandidate(channel, f"{get_format(message)}, {count_text}", frame_id, modality)
    modality = _Modality.DEPTH if has_depth_name else _Modality.UNREADABLE
    return _TopicCandidate(channel, f"unreadable, {count_text}", frame_id, modality, is_readable=False)


def _classify_image(image: Message, *, has_depth_name: bool) -> _Modality:
    encoding = decode_pixels(image)[1]
    if encoding.meters is None:
        if has_depth_name and get_format(image).startswith(("16UC1", "32FC1")):
            raise InputError("depth that was compressed as an 8-bit image has lost its values")
        return _Modality.GRAY if encoding == get_encoding("mono8") else _Modality.COLOR
    if encoding.to_rgb is None or has_depth_name:
        return _Modality.DEPTH
    return _Modality.GRAY if get_format(image).startswith("mono16") else _Modality.DEPTH_OR_GRAY


def _find_by_name(flag: str, topic: str, candidates: Sequence[_TopicCandidate]) -> _TopicCandidate:
    """`topic` is a full topic or a base topic. `flag` is for the error message."""
    name = topic.strip("/")
    matches = [candidate for candidate in candidates if candidate.channel.topic.strip("/") == name]
    matches += [candidate for candidate in candidates if candidate.base_topic.strip("/") == name]
    if matches:
        return matches[0]
    cause = "neither a directory nor in the bag" if flag == "--truth" else "not in the bag"
    raise InputError(
        f"{flag} {topic} is {cause}; the candidates are:{_format_candidates(candidates) or ' none'}"
    )


def _select_aligned(
    flag: str, candidates: Sequence[_TopicCandidate], image: _TopicCandidate
) -> _TopicCandidate | None:
    """Selects the candidate in the optical frame of `image` that has the most similar namespace."""

    def score_namespace(candidate: _TopicCandidate) -> tuple[int, ...]:
        namespaces = [stream.base_topic.split("/")[:-1] for stream in (image, candidate)]
        common_depth = len(commonprefix(namespaces))  # noqa: RUF071 - these are lists
        return candidate.is_readable, common_depth, namespaces[0] == namespaces[1]

    aligned = [candidate for candidate in candidates if is_same_frame_id(image.frame_id, candidate.frame_id)]
    # If none is aligned, any one will do: it is rejected later, with a message that names both frames.
    return _select_best(flag, aligned or candidates[:1], score_namespace)


def _select_best(
    flag: str, candidates: Sequence[_TopicCandidate], score: Callable[[_TopicCandidate], tuple[int, ...]]
) -> _TopicCandidate | None:
    max_score = max(map(score, candidates), default=())
    best = [candidate for candidate in candidates if score(candidate) == max_score]
    if len({candidate.base_topic for candidate in best}) > 1:
        raise InputError(f"several topics match; choose one with {flag}:{_format_candidates(best)}")
    return best[0] if best else None


def _format_candidates(candidates: Sequence[_TopicCandidate]) -> str:
    return "".join(f"\n  {candidate.channel.topic} ({candidate.description})" for candidate in candidates)
