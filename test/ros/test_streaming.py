from functools import partial

import cv2
import numpy as np
from helpers.encodings import create_raw_image, encode_nv12
from helpers.node import publish_until, wait_until
from rclpy.qos import qos_profile_sensor_data

from oiparts_ros.messages.factory import create_ros_message
from oiparts_ros.messages.images import create_image_message, decode_labels, decode_rgb
from oiparts_ros.ros.camera import CameraPublisher

SEAT_ID, SEAT_PIXEL, FLOOR_PIXEL = 1, (215, 190), (460, 200)


def publish_message(camera, image):
    image.header = camera.create_header()
    camera.publishers["image"].publish(image)
    return image.header


def create_rgb16_message(rgb, bit_depth):
    height, width = rgb.shape[:2]
    return create_raw_image(
        create_ros_message, "rgb16", rgb.astype(np.uint16) << bit_depth - 8, width, height
    )


def assert_overlay_shows(overlay, rgb, labels):
    is_unchanged = (decode_rgb(overlay) == rgb).all(axis=2)
    assert is_unchanged[labels == 0].mean() > 0.97  # the track ids are drawn on the rest
    assert is_unchanged[labels > 0].sum() <= 0.01 * labels.size


def test_labels_masks_parts_and_overlay_agree_and_keep_the_header(live_node, shot):
    camera, label_infos = live_node.create_camera(), live_node.subscribe("label_info")
    recorders = map(live_node.subscribe, ("labels", "masks/motorcycle/seat", "parts", "overlay"))
    image, mask, parts, overlay = live_node.publish_until_outputs(
        lambda: camera.publish(shot.rgb), *recorders
    )

    assert {each.header.frame_id for each in (image, mask, parts, overlay)} == {"camera_optical_frame"}
    labels = decode_labels(image)
    assert (image.encoding, labels.shape) == ("mono8", (480, 640))
    assert (labels[SEAT_PIXEL], labels[FLOOR_PIXEL]) == (SEAT_ID, 0)
    assert np.array_equal(decode_labels(mask), 255 * (labels == SEAT_ID))
    assert_overlay_shows(overlay, shot.rgb, labels)
    seats = [part for part in parts.parts if part.name == "seat"]
    assert sum(seat.area for seat in seats) == (labels == SEAT_ID).sum()
    assert not seats[0].has_pose
    assert np.isnan(seats[0].pose.position.z)
    assert parts.revision == wait_until(lambda: label_infos)[-1].revision
    assert label_infos[-1].labels[4].mask_topic == "/oiparts/masks/motorcycle/front_wheel"


def test_subscribes_to_the_camera_only_while_an_output_has_a_subscriber(live_node):
    live_node.wait_until_unsubscribed("/image")
    camera = live_node.create_camera()
    with live_node.client.subscribe_output("masks/motorcycle/seat", lambda _: None):
        wait_until(lambda: camera.has_subscribers)
    wait_until(lambda: not camera.has_subscribers)
    live_node.wait_for_status("camera", lambda status: "idle" in status["message"])


def test_follows_a_camera_that_restarts_with_another_reliability_and_size(live_node, shot):
    labels, node = live_node.subscribe("labels"), live_node.client.node

    def list_reliabilities():
        return [info.qos_profile.reliability for info in node.get_subscriptions_info_by_topic("/image")]

    for qos, stride in ((5, 2), (qos_profile_sensor_data, 4), (5, 1)):
        with CameraPublisher(node, qos=qos) as camera:
            rgb, expected = shot.rgb[::stride, ::stride], camera.publishers["image"].qos_profile.reliability
            (image,) = live_node.publish_until_outputs(partial(camera.publish, rgb), labels)
            assert (image.height, image.width) == rgb.shape[:2]
            wait_until(lambda expected=expected: list_reliabilities() == [expected])


def test_a_padded_nv12_frame_gives_the_same_labels_as_rgb8(live_node, shot):
    camera, labels = live_node.create_camera(), live_node.subscribe("labels")
    rows = encode_nv12(shot.rgb)
    nv12 = create_raw_image(create_ros_message, "nv12", rows, 640, 480, padding=64)

    (image,) = live_node.publish_until_outputs(lambda: publish_message(camera, nv12), labels)
    expected = live_node.client.segment(cv2.cvtColor(rows, cv2.COLOR_YUV2RGB_NV12)).labels
    assert np.mean(decode_labels(image) == decode_labels(expected)) > 0.97  # a track resamples its mask
    assert decode_labels(image)[SEAT_PIXEL] == SEAT_ID


def test_the_bit_depth_is_constant_until_the_camera_restarts(live_node, shot):
    overlays, label_images = live_node.subscribe("overlay"), live_node.subscribe("labels")

    def assert_decoded(camera, rgb, bit_depth):
        publish = partial(publish_message, camera, create_rgb16_message(rgb, bit_depth))
        overlay, labels = live_node.publish_until_outputs(publish, overlays, label_images)
        assert_overlay_shows(overlay, rgb, decode_labels(labels))

    rgb = shot.rgb[::2, ::2]
    with CameraPublisher(live_node.client.node) as camera:
        assert_decoded(camera, rgb, 12)
        assert_decoded(camera, rgb // 8, 12)
        live_node.wait_for_status("camera", lambda status: status["bit_depth"] == "12")
        # An image in a request has its own estimate.
        actual = decode_labels(live_node.client.call("segment", image=create_rgb16_message(rgb, 10)).labels)
        assert np.mean(actual == decode_labels(live_node.client.segment(rgb).labels)) > 0.99
    live_node.wait_for_status("camera", lambda status: status["bit_depth"] == "8")
    assert_decoded(live_node.create_camera(), rgb, 10)


def test_the_newest_frame_is_processed_and_drops_are_counted(live_node, shot):
    camera, labels = live_node.create_camera(), live_node.subscribe("labels")
    publish = partial(camera.publish, shot.rgb[::4, ::4])
    live_node.publish_until_outputs(publish, labels)
    initial_drop_count = int(live_node.wait_for_status("camera", bool)["dropped"])

    def publish_burst():
        headers = [publish() for _ in range(100)]
        wait_until(lambda: labels.find_by_header(headers[-1]))
        assert not all(map(labels.find_by_header, headers))

    publish_burst()
    status = live_node.wait_for_status(
        "camera", lambda status: int(status["dropped"]) > initial_drop_count, publish_burst
    )
    assert float(status["latency_ms"]) > 0


def test_max_rate_drops_frames(live_node, shot):
    camera, labels, headers = live_node.create_camera(), live_node.subscribe("labels"), []
    live_node.publish_until_outputs(lambda: camera.publish(shot.rgb), labels)
    live_node.override_parameter("max_rate", 0.001)
    initial_drop_count = int(live_node.wait_for_status("camera", bool)["dropped"])
    live_node.wait_for_status(
        "camera",
        lambda status: int(status["dropped"]) >= initial_drop_count + 3,
        lambda: headers.append(camera.publish(shot.rgb)),
    )
    assert sum(labels.find_by_header(header) is not None for header in headers) <= 1


def test_an_invalid_frame_is_skipped_and_logged_once(live_node, shot):
    camera, labels = live_node.create_camera(), live_node.subscribe("labels")
    invalid = create_image_message(create_ros_message, shot.rgb, camera.create_header())
    invalid.height += 1
    publish_invalid = partial(camera.publishers["image"].publish, invalid)
    publish_until(publish_invalid, lambda: "truncated" in live_node.log)
    publish_invalid()

    assert live_node.wait_for_status("camera", lambda status: "truncated" in status["message"])["level"] == 2
    live_node.publish_until_outputs(lambda: camera.publish(shot.rgb), labels)
    assert labels.find_by_header(invalid.header) is None
    assert live_node.log.count("truncated") == 1


def test_the_warning_about_missing_images_names_the_cause(live_node):
    live_node.create_camera("/wrist")
    live_node.subscribe("labels")
    status = live_node.wait_for_status("camera", lambda status: "/wrist/image" in status["message"])
    assert "waiting for images on /image;" in status["message"]
    assert "/oiparts/labels" not in status["message"]
    assert "/wrist/image" in live_node.log

    live_node.create_camera(qos=qos_profile_sensor_data)
    status = live_node.wait_for_status("camera", lambda s: "fastdds_large_images.xml" in s["message"])
    assert status["level"] > 0
