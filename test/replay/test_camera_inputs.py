"""Replay of the encodings, timing and invalid messages that real cameras and recorders produce."""

import struct
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers.bag_fixtures import (
    CAMERA,
    DEPTH_TOPIC,
    EPOCH,
    IMAGE_TOPIC,
    INFO_TOPIC,
    LABELS,
    MESSAGE_FACTORY,
    RGB,
    create_camera_info,
    create_depth,
    create_header,
    create_image,
    create_sequence,
    write_bag,
    write_ros1_bag,
)
from helpers.encodings import (
    BAYER,
    CHANNEL_ORDERS,
    PACKED,
    create_bayer_mosaic,
    create_compressed_image,
    create_raw_image,
    encode_nv12,
    encode_packed_yuv,
    widen_samples,
)

from oiparts_ros.detection import Detector
from oiparts_ros.geometry import locate
from oiparts_ros.messages.images import IMAGE, decode_labels, decode_rgb
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.messages.visualization import decode_cloud
from oiparts_ros.overlay import draw_overlay

BLURRED_RGB = cv2.GaussianBlur(RGB, (0, 0), 2)  # so that mosaics and chroma subsampling lose little
HEIGHT, WIDTH = LABELS.shape


def create_padded_image(encoding, rows, height=HEIGHT):
    return create_raw_image(
        MESSAGE_FACTORY, encoding, rows, WIDTH, height, padding=6, big=True, header=create_header()
    )


def assert_overlays_match(result, expected_images, tolerance):
    overlays, labels = (result.messages[topic] for topic in ("overlay", "labels"))
    for overlay, label_message, expected_rgb in zip(overlays, labels, expected_images, strict=True):
        assert decode_labels(label_message).any()
        expected = draw_overlay(expected_rgb, decode_labels(label_message))
        assert np.abs(decode_rgb(overlay).astype(int) - expected).mean() <= tolerance


def get_distances(result):
    """Returns the mean z of each frame's parts, or None for a frame without poses."""
    return [
        round(float(np.mean([part.pose.position.z for part in parts.parts])), 3)
        if any(part.has_pose for part in parts.parts)
        else None
        for parts in result.messages["parts"]
    ]


def create_rgbd_messages(depth, calibration=None):
    return [
        (IMAGE_TOPIC, create_image()),
        (DEPTH_TOPIC, depth),
        (INFO_TOPIC, calibration or create_camera_info()),
    ]


def test_rgb_encodings_with_padded_rows_and_big_endian_samples_are_decoded(replay):
    rgba = np.dstack([RGB, LABELS])
    orders = {name: order for name, order in CHANNEL_ORDERS.items() if order != "g"}
    images = [
        create_padded_image(encoding, widen_samples(rgba[..., list(map("rgba".index, order))], encoding))
        for encoding, order in orders.items()
    ]
    assert_overlays_match(
        replay([(IMAGE_TOPIC, message) for message in images], tracking=False), [RGB] * len(images), 0
    )


@pytest.mark.parametrize("encoding", ["mono8", "mono16", "8UC1", "16UC1"])
def test_a_grayscale_topic_is_selected_and_decoded(replay, taught_segmenter, encoding):
    result = replay(
        [(IMAGE_TOPIC, create_padded_image(encoding, widen_samples(RGB[..., 0], encoding)))], tracking=False
    )
    expected_rgb = RGB[..., [0] * 3]
    assert np.array_equal(
        decode_rgb(result.messages["overlay"][0]),
        draw_overlay(expected_rgb, taught_segmenter.segment(expected_rgb).labels),
    )


def test_a_12_bit_camera_keeps_its_scale_on_a_dark_frame(replay):
    frames = [RGB, RGB // 8]
    result = replay(
        [(IMAGE_TOPIC, create_padded_image("rgb16", rgb.astype(np.uint16) << 4)) for rgb in frames],
        tracking=False,
    )
    for rgb, overlay, labels in zip(
        frames, result.messages["overlay"], result.messages["labels"], strict=True
    ):
        assert np.array_equal(decode_rgb(overlay), draw_overlay(rgb, decode_labels(labels)))


def test_bayer_and_yuv_encodings_are_decoded(replay):
    images = [create_padded_image(encoding, create_bayer_mosaic(BLURRED_RGB, encoding)) for encoding in BAYER]
    images += [
        create_padded_image(encoding, encode_packed_yuv(BLURRED_RGB, order))
        for encoding, order in PACKED.items()
    ]
    for encoding, order in (("nv12", 1), ("nv21", -1)):
        images += [
            create_padded_image(encoding, encode_nv12(BLURRED_RGB, order), rows)
            for rows in (HEIGHT, HEIGHT * 3 // 2)
        ]
    assert_overlays_match(
        replay([(IMAGE_TOPIC, message) for message in images], tracking=False), [BLURRED_RGB] * len(images), 2
    )


def test_compressed_images_and_depth_are_decoded(replay):
    images = [
        create_compressed_image(MESSAGE_FACTORY, image_format, BLURRED_RGB[..., ::-1], f".{image_format}")
        for image_format in ("jpeg", "png")
    ]
    depths = [
        create_compressed_image(
            MESSAGE_FACTORY, "16UC1; compressedDepth png", np.full(LABELS.shape, 700, "u2"), header=bytes(12)
        ),
        create_compressed_image(
            MESSAGE_FACTORY,
            "32FC1; compressedDepth png",
            np.full(LABELS.shape, 5000, "u2"),
            header=struct.pack("<iff", 0, 10_000, 0),
        ),
    ]
    messages = [(INFO_TOPIC, create_camera_info())]
    for index, (image, depth) in enumerate(zip(images, depths, strict=True)):
        image.header = depth.header = create_header(100 * index)
        messages += [(f"{IMAGE_TOPIC}/compressed", image), (f"{DEPTH_TOPIC}/compressedDepth", depth)]
    result = replay(messages, tracking=False)
    assert_overlays_match(result, [BLURRED_RGB] * 2, 2)
    assert get_distances(result) == [0.7, 2]


def test_invalid_frames_are_skipped_with_one_warning_per_cause(replay):
    invalid_images = [
        replace(create_image(), data=create_image().data[:1000]),
        MESSAGE_FACTORY(IMAGE, encoding="rgb8"),
        replace(create_image(), encoding="h264"),
        b"\0\1\0\0cut",
    ]
    result = replay([(IMAGE_TOPIC, message) for message in (*invalid_images, create_image()) * 2])
    assert (result.frames, result.skipped, len(result.messages["labels"])) == (2, 8, 2)
    causes = ("the image is truncated", "empty", "unknown image encoding 'h264'", "corrupt")
    assert [sum(cause in line for line in result.warnings) for cause in causes] == [1] * 4
    assert all(line.startswith("2 frames skipped") for line in result.warnings)


def test_a_bag_with_only_invalid_frames_fails_with_the_cause(try_replay, tmp_path):
    outcome = try_replay([(IMAGE_TOPIC, replace(create_image(), encoding="h264"))])
    assert "unknown image encoding" in outcome.error
    assert not list((tmp_path / "out").iterdir())


def test_an_error_in_the_model_skips_one_frame(replay, monkeypatch):
    def find_instances(detector, rgb, *known, original=Detector.find_instances):
        if np.array_equal(rgb, RGB):
            raise MemoryError("CUDA out of memory")
        return original(detector, rgb, *known)

    monkeypatch.setattr(Detector, "find_instances", find_instances)
    result = replay(create_sequence(3))
    assert (result.frames, result.skipped_frames) == (2, [0])
    assert result.warnings == ["1 frame skipped; the first is frame 0: MemoryError: CUDA out of memory"]


def test_outputs_follow_a_change_of_resolution(replay):
    sizes, messages = [(128, 96), (255, 143), (64, 48)], []
    for index, size in enumerate(sizes):
        messages += [
            (DEPTH_TOPIC, create_image(np.ones(size[::-1], "f4"), 100 * index)),
            (IMAGE_TOPIC, create_image(cv2.resize(RGB, size), 100 * index)),
            (INFO_TOPIC, create_camera_info(100 * index, replace(CAMERA, width=size[0], height=size[1]))),
        ]
    result = replay(messages, video=True)
    for topic in ("labels", "overlay", "masks/lolly/disc"):
        assert [(message.width, message.height) for message in result.messages[topic]] == sizes
    assert result.warnings == []
    assert cv2.VideoCapture(str(result.directory / "overlay.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 3


@pytest.mark.parametrize("write_function", [write_bag, write_ros1_bag])
def test_every_output_has_the_sources_header(replay, write_function, tmp_path):
    result = replay(write_function(tmp_path / "run.bag", create_rgbd_messages(create_depth(1))))
    headers = [
        message.header
        for messages in result.messages.values()
        for message in messages
        if hasattr(message, "header")
    ]
    headers += [marker.header for marker in result.messages["markers"][0].markers]
    assert {(get_stamp_ns(header), header.frame_id) for header in headers} == {
        (get_stamp_ns(create_header()), "optical")
    }
    assert get_distances(result) == [1]


def test_no_frame_is_dropped_for_a_late_start_or_a_high_frame_rate(replay):
    camera_infos = [(INFO_TOPIC, create_camera_info(stamp_ms)) for stamp_ms in range(50)]
    result = replay(
        camera_infos + [(IMAGE_TOPIC, create_image(stamp_ms=9000 + stamp_ms)) for stamp_ms in range(5)]
    )
    assert [message.header.stamp.nanosec // 10**6 for message in result.messages["parts"]] == [0, 1, 2, 3, 4]


def test_stale_depth_is_not_paired_after_a_backward_time_jump(replay):
    messages = [(INFO_TOPIC, create_camera_info())]
    for meters, dropped_stamp_ms in ((1, 200), (2, 0)):
        for stamp_ms in (0, 100, 200):
            messages.append((IMAGE_TOPIC, create_image(stamp_ms=stamp_ms)))
            if stamp_ms != dropped_stamp_ms:
                messages.append((DEPTH_TOPIC, create_depth(meters, stamp_ms)))
    assert get_distances(replay(messages)) == [1, 1, None, None, 2, 2]


@pytest.mark.parametrize(("tolerance", "expected"), [(0.02, [1, 2, None]), (0.05, [1, 2, 3])])
def test_depth_is_paired_by_stamp_however_late_it_was_recorded(replay, tolerance, expected):
    depths = [
        (DEPTH_TOPIC, create_depth(meters, stamp_ms))
        for meters, stamp_ms in ((1, 5), (9, 85), (2, 110), (3, 240))
    ]
    messages = [*create_sequence(3), *depths, (INFO_TOPIC, create_camera_info())]
    assert get_distances(replay(messages, depth_tolerance=tolerance)) == expected


@pytest.mark.parametrize("order", [1, -1], ids=["color first", "depth first"])
@pytest.mark.parametrize("stamp_ms", [0, -EPOCH // 10**6], ids=["repeated", "zero"])
def test_equal_stamps_pair_by_recording_order_until_depth_stops(replay, stamp_ms, order):
    messages = [(INFO_TOPIC, create_camera_info(stamp_ms))]
    for meters in (1, 2, 3):
        messages += [
            (IMAGE_TOPIC, create_image(stamp_ms=stamp_ms)),
            (DEPTH_TOPIC, create_depth(meters, stamp_ms)),
        ][::order]
    result = replay(messages + [(IMAGE_TOPIC, create_image(stamp_ms=stamp_ms))] * 2)
    assert get_distances(result) == [1, 2, 3, None, None]
    assert result.warnings[0].startswith("2 frames without 3D outputs; the first is frame 3: no depth")


def test_peak_memory_is_independent_of_the_frame_count(try_replay, taught_segmenter, monkeypatch, tmp_path):
    large_rgb = cv2.resize(RGB, (640, 480))
    result = taught_segmenter.segment(large_rgb)
    monkeypatch.setattr(Detector, "detect", lambda *_: replace(result, labels=result.labels.copy()))

    def measure_peak_memory(count):
        # The depth topic stops, so that the maximum number of frames is buffered.
        frames = [(IMAGE_TOPIC, create_image(large_rgb, 100 * index)) for index in range(count)]
        label_messages = [("/truth", create_image(result.labels, 100 * index)) for index in range(count)]
        pairs = [message for pair in zip(frames, label_messages, strict=True) for message in pair]
        bag = write_bag(tmp_path / str(count), [(DEPTH_TOPIC, create_depth(1)), *pairs])
        tracemalloc.start()
        try:
            assert (
                try_replay(bag, truth="/truth", outputs=["labels", "parts"], tracking=False).summary.frames
                == count
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(70) < measure_peak_memory(35) + 15 * result.labels.nbytes


@pytest.mark.parametrize(("encoding", "sample"), [("16UC1", np.uint16(1250)), ("32FC1", np.float32(1.25))])
def test_the_depth_unit_follows_the_encoding(replay, encoding, sample):
    depth = create_padded_image(encoding, np.full(LABELS.shape, sample))
    assert get_distances(replay(create_rgbd_messages(depth))) == [1.25]


def test_missing_depth_and_background_at_the_mask_edge_are_excluded(replay, taught_segmenter):
    part_mask = (taught_segmenter.segment(RGB).labels > 0).view(np.uint8)
    depth = np.where(cv2.erode(part_mask, np.ones((3, 3))), 1, 4).astype("f4")
    depth.flat[::5] = np.resize([0, np.nan, np.inf], len(depth.flat[::5]))
    result = replay(create_rgbd_messages(create_image(depth)))
    assert get_distances(result) == [1]
    assert set(decode_cloud(result.messages["cloud"][0]).xyz[:, 2]) == {1}


@pytest.mark.parametrize("saturated_rows", [3, 7, 10])
@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
def test_saturated_depth_counts_as_missing(replay, encoding, saturated_rows):
    millimeters = np.full(LABELS.shape, 600, np.uint16)
    millimeters[np.arange(HEIGHT) % 10 < saturated_rows] = 65535
    samples = millimeters if encoding == "16UC1" else millimeters * np.float32(0.001)
    result = replay(create_rgbd_messages(create_padded_image(encoding, samples)))
    assert get_distances(result) == [0.6 if saturated_rows < 10 else None]
    depths = decode_cloud(result.messages["cloud"][0]).xyz[:, 2]
    assert (len(depths) > 0) == (saturated_rows < 10)
    assert np.allclose(depths, 0.6)


def create_binned_camera_info():
    calibration = create_camera_info(
        camera=replace(CAMERA, fx=400, fy=400, cx=227, cy=135, width=640, height=480)
    )
    roi = MESSAGE_FACTORY(
        "sensor_msgs/msg/RegionOfInterest", x_offset=100, y_offset=40, width=256, height=192
    )
    return replace(calibration, binning_x=2, binning_y=2, roi=roi)


DISTORTED = replace(CAMERA, distortion=(-0.3, 0.1, 0, 0, 0))


@pytest.mark.parametrize(
    ("messages", "options", "camera"),
    [
        (create_rgbd_messages(create_image(np.ones((48, 64), "f4"))), {}, CAMERA),
        (create_rgbd_messages(create_depth(1), create_binned_camera_info()), {}, CAMERA),
        (create_rgbd_messages(create_depth(1), create_camera_info(camera=DISTORTED)), {}, DISTORTED),
        (
            create_rgbd_messages(create_depth(1), create_camera_info(camera=DISTORTED)),
            {"rectified": True},
            CAMERA,
        ),
    ],
    ids=["smaller depth", "binning and a region", "distortion", "rectified"],
)
def test_poses_use_the_effective_intrinsics(replay, taught_segmenter, messages, options, camera):
    expected = locate(taught_segmenter.segment(RGB), np.ones(LABELS.shape, "f4"), camera).parts
    parts = replay(messages, **options).messages["parts"][0].parts
    assert parts
    for part, expected_part in zip(parts, expected, strict=True):
        position = part.pose.position
        assert (position.x, position.y, position.z, part.size.x) == pytest.approx(
            (*expected_part.pose.position, expected_part.size.x)
        )


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (create_rgbd_messages(create_depth(1, frame_id="infra")), "aligned_depth_to_color/image_raw"),
        (create_rgbd_messages(create_depth(1), replace(create_camera_info(), k=np.zeros(9))), "uncalibrated"),
        (create_rgbd_messages(create_depth(1))[:2], "no camera_info"),
    ],
)
def test_unusable_depth_gives_no_3d_output_and_names_the_cause(replay, messages, cause):
    result = replay(messages)
    assert result.messages["parts"][0].parts
    assert (get_distances(result), "cloud" in result.messages) == ([None], False)
    (warning,) = result.warnings
    assert cause in warning


def test_an_error_in_the_geometry_drops_only_the_poses(replay, monkeypatch):
    monkeypatch.setattr(
        "oiparts_ros.tracking.smoothing.locate_in_frame", lambda *_: np.linalg.inv(np.zeros((3, 3)))
    )
    result = replay(create_rgbd_messages(create_depth(1)))
    assert (len(result.messages["labels"]), get_distances(result)) == (1, [None])
    assert result.warnings == [
        "1 frame without 3D outputs; the first is frame 0: LinAlgError: Singular matrix"
    ]
