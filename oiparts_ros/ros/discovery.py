"""Discovery of the running cameras and nodes, for `oiparts doctor`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from time import monotonic, sleep

from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.images import split_transport
from oiparts_ros.ros.client import DISCOVERY_TIMEOUT, connect
from oiparts_ros.ros.interfaces import list_running_nodes
from oiparts_ros.ros.subscriptions import list_image_topics

_MIN_DISCOVERY_TIME = 3.5  # seconds; a Fast DDS participant that was missed announces itself again after 3
_POLL_PERIOD = 0.1


@dataclass(frozen=True)
class DiscoveredTopics:
    domain: int
    nodes: list[str]  # running oiparts nodes
    topics: list[str]  # image topics, other than those nodes' outputs
    frames: dict[str, Message | None]  # by subscribed topic; None if no frame arrived


def discover_topics(
    image: str | None, frame_timeout: float, is_usable: Callable[[Message], bool]
) -> DiscoveredTopics:
    """Receives a frame from the topic `image`, or else from each image topic in one of its transports.

    Each topic has `frame_timeout` seconds from its discovery. DDS never reports that discovery is complete,
    so it continues for at least `DISCOVERY_TIMEOUT` unless a frame `is_usable`.
    """
    with connect() as client, ExitStack() as subscriptions:
        node, start_time = client.node, monotonic()
        deadlines: dict[str, float] = {}
        latest_frames: dict[str, Message] = {}
        while True:
            sleep(_POLL_PERIOD)
            nodes = list_running_nodes(node)
            output_prefixes = tuple(f"{name}/" for name in nodes)
            topics = [topic for topic in list_image_topics(node) if not topic.startswith(output_prefixes)]
            selected_topics = _select_topics(topics, image)
            for topic in set(selected_topics) - deadlines.keys():
                deadlines[topic] = monotonic() + frame_timeout
                subscriptions.enter_context(
                    client.subscribe_camera(topic, partial(latest_frames.__setitem__, topic))
                )
            frames = {topic: latest_frames.get(topic) for topic in selected_topics}
            elapsed = monotonic() - start_time
            is_waiting = any(not frames[topic] and monotonic() < deadlines[topic] for topic in frames)
            if elapsed < _MIN_DISCOVERY_TIME or is_waiting:
                continue
            is_timed_out = elapsed > max(DISCOVERY_TIMEOUT, frame_timeout)
            if is_timed_out or any(map(is_usable, filter(None, frames.values()))):
                return DiscoveredTopics(node.context.get_domain_id(), nodes, topics, frames)


def _select_topics(topics: list[str], image: str | None) -> list[str]:
    if image:
        return [topic for topic in topics if topic == f"/{image.lstrip('/')}"]
    bases = {topic: split_transport(topic)[0] for topic in topics}
    return [topic for topic, base in bases.items() if base == topic or base not in topics]
