from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers.bag_fixtures import (
    LABELS,
    MESSAGE_FACTORY,
    RGB,
    create_camera_info,
    create_depth,
    create_header,
    create_image,
    write_bag,
)
from helpers.encodings import create_compressed_image

from oiparts_ros.errors import InputError
from oiparts_ros.messages.images import COMPRESSED_IMAGE, IMAGE
from oiparts_ros.messages.parts import LABEL_INFO
from oiparts_ros.replay.bag_reader import open_bag
from oiparts_ros.replay.options import ReplayOptions
from oiparts_ros.replay.topics import select_input_channels

JPEG = MESSAGE_FACTORY(
    COMPRESSED_IMAGE, header=create_header(), format="jpeg", data=cv2.imencode(".jpg", RGB)[1].data
)


def create_realsense_messages(name):
    return [
        (f"/{name}/aligned_depth_to_color/camera_info", create_camera_info(frame_id=name)),
        (f"/{name}/aligned_depth_to_color/image_raw", create_depth(1, frame_id=name)),
        (f"/{name}/color/camera_info", create_camera_info(frame_id=name)),
        (f"/{name}/color/image_raw", create_image(frame_id=name)),
        (f"/{name}/color/image_raw/compressed", replace(JPEG, header=create_header(frame_id=name))),
        (f"/{name}/depth/camera_info", create_camera_info(frame_id="infra")),
        (f"/{name}/depth/image_rect_raw", create_depth(1, frame_id="infra")),
        (f"/{name}/infra1/image_rect_raw", create_image(LABELS, frame_id="infra")),
    ]


def add_transports(messages):
    """Adds the image_transport topics that `ros2 bag record -a` records, most of them undecodable."""
    sub_topics = {}
    for topic, message in messages:
        if message.__msgtype__ == IMAGE:
            for transport, image_format, data in (
                ("zstd", "zstd", bytes(64)),
                ("compressed", f"{message.encoding}; jpeg compressed ", b""),
                ("compressedDepth", message.encoding, b""),
            ):
                fields = {"header": message.header, "format": image_format, "data": memoryview(data)}
                sub_topics[f"{topic}/{transport}"] = MESSAGE_FACTORY(COMPRESSED_IMAGE, **fields)
    return list((sub_topics | dict(messages)).items())


def remove_topics(messages, *topics):
    return [(topic, message) for topic, message in messages if topic not in topics]


@pytest.fixture
def select_topics(tmp_path):
    def run(messages, **options):
        with open_bag(write_bag(tmp_path / "run", messages), tmp_path) as bag:
            return [
                channel.topic
                for channel in vars(select_input_channels(bag, ReplayOptions(**options))).values()
                if channel
            ]

    return run


WRIST = ["/wrist/color/image_raw", "/wrist/aligned_depth_to_color/image_raw", "/wrist/color/camera_info"]
NODE_OUTPUTS = [("/oiparts/label_info", MESSAGE_FACTORY(LABEL_INFO)), ("/oiparts/overlay", create_image())]
RECORD_ALL = add_transports(create_realsense_messages("wrist"))
COMPRESSED_DEPTH = [
    (
        f"{WRIST[1]}/compressed",
        create_compressed_image(MESSAGE_FACTORY, "16UC1; jpeg compressed mono8", LABELS, ".jpg"),
    ),
    (
        f"{WRIST[1]}/compressedDepth",
        create_compressed_image(
            MESSAGE_FACTORY, "16UC1; compressedDepth png", LABELS.astype(np.uint16), header=bytes(12)
        ),
    ),
]
WITHOUT_RAW = list(dict(remove_topics(RECORD_ALL, *WRIST[:2]) + COMPRESSED_DEPTH).items())
WRIST_COMPRESSED = [f"{WRIST[0]}/compressed", f"{WRIST[1]}/compressedDepth", WRIST[2]]


@pytest.mark.parametrize(
    ("messages", "options", "expected_topics"),
    [
        (RECORD_ALL, {}, WRIST),
        (WITHOUT_RAW, {}, WRIST_COMPRESSED),
        (WITHOUT_RAW, {"image": WRIST[0], "depth": WRIST[1]}, WRIST_COMPRESSED),
        (add_transports([(WRIST[0], create_image())]), {}, WRIST[:1]),
        (create_realsense_messages("wrist") + NODE_OUTPUTS, {}, WRIST),
        (
            create_realsense_messages("head") + create_realsense_messages("wrist"),
            {"image": "wrist/color/image_raw"},
            WRIST,
        ),
        (create_realsense_messages("wrist"), {"depth": "none"}, WRIST[:1]),
        ([("/a/compressed", JPEG), ("/b", create_image())], {"image": "/a"}, ["/a/compressed"]),
        (
            [("/gray", create_image(LABELS)), ("/labels", create_image(LABELS))],
            {"truth": "/labels"},
            ["/gray", "/labels"],
        ),
    ],
)
def test_the_camera_topics_are_selected(select_topics, messages, options, expected_topics):
    assert select_topics(messages, **options) == expected_topics


@pytest.mark.parametrize(
    ("messages", "options", "expected_message"),
    [
        (
            create_realsense_messages("head") + create_realsense_messages("wrist"),
            {},
            r"--image:\s+/head/color/image_raw \(rgb8.*/wrist/color",
        ),
        (
            [("/a", create_image()), ("/b", create_depth(1)), ("/c", create_depth(2))],
            {},
            r"--depth:\s+/b \(32FC1.*/c",
        ),
        (
            create_realsense_messages("wrist"),
            {"image": "/typo"},
            "/typo is not in the bag.*/wrist/color/image_raw",
        ),
        ([("/info", create_camera_info())], {}, r"no topic contains camera images.*/info \(sensor_msgs"),
    ],
)
def test_an_ambiguous_or_missing_topic_lists_the_candidates(
    select_topics, messages, options, expected_message
):
    with pytest.raises(InputError, match=f"(?s){expected_message}"):
        select_topics(messages, **options)
