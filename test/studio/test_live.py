import json
import re
from base64 import b64decode
from itertools import cycle
from types import SimpleNamespace

import numpy as np
from helpers.browser import export_views, send_request, stream_images
from helpers.node import TIMEOUT_S, publish_until, wait_until
from playwright.sync_api import expect
from scipy.ndimage import distance_transform_edt
from websockets.sync.client import connect

from oiparts_ros.demo import scene
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.pictures import read_rgb
from oiparts_ros.results import Part, Roi
from oiparts_ros.studio.frames import FrameSynchronizer, find_instance


def test_only_messages_with_the_same_stamp_form_a_frame():
    synchronizer = FrameSynchronizer((frames := []).append)
    # Image 2 and parts 3 are lost, the parts lag behind the overlays, and image 4 arrives last.
    for field, seconds in (
        ("image", [1, 3, 5]),
        ("labels", [1, 2, 3, 4]),
        ("overlay", [1, 2, 3, 4]),
        ("parts", [1, 2, 4]),
        ("image", [4]),
    ):
        for sec in seconds:
            header = SimpleNamespace(stamp=SimpleNamespace(sec=sec, nanosec=0))
            synchronizer.add_message(field, SimpleNamespace(header=header, data=b"", sec=sec))
    assert [{frame.image.sec, frame.overlay.sec, frame.parts.sec} for frame in frames] == [{1}, {4}]


def test_a_pixel_selects_one_instance_with_all_its_parts():
    labels = np.array([[1, 2, 0, 1, 2]], np.uint8)
    parts = [
        Part("mug", "part", id_, instance, 1.0, 1, Roi(x, 0, 1, 1))
        for id_, instance, x in ((1, 1, 0), (2, 1, 1), (1, 2, 3), (2, 2, 4))
    ]
    name, mask = find_instance(labels, parts, 0, 3)
    assert (name, mask.tolist()) == ("mug", [[False, False, False, True, True]])
    assert find_instance(labels, parts, 0, 2) is None


def test_a_missing_camera_is_reported(studio):
    studio.expect_text("No image from the camera")
    expect(studio.page.locator("#placeholder")).to_contain_text("no image topic exists")
    expect(studio.get_button("Freeze and teach")).to_be_disabled()


def test_the_snapshot_is_the_displayed_frame(studio, studio_url, live_node):
    images = cycle(np.full((48, 64, 3), gray_level, np.uint8) for gray_level in range(0, 250, 10))
    with stream_images(live_node, images, rate_hz=10):
        key = studio.freeze_frame()
    data_url = studio.page.locator("#camera").evaluate("canvas => canvas.toDataURL()")
    displayed = read_rgb(b64decode(data_url.partition(",")[2]))
    snapshot = read_rgb(send_request(f"{studio_url}api/snapshots/{key}").content)
    assert abs(np.median(displayed) - np.median(snapshot)) < 5


def test_frames_are_dropped_while_the_page_requests_none(studio_url, live_node):
    camera, published_parts = live_node.create_camera(), live_node.subscribe("parts")

    def publish_frame(gray_level):
        rgb = np.full((48, 64, 3), gray_level, np.uint8)
        live_node.publish_until_outputs(lambda: camera.publish(rgb), published_parts)

    def receive_gray_level():
        websocket.send("next")
        assert "parts" in json.loads(websocket.recv(TIMEOUT_S))
        return round(np.median(read_rgb(websocket.recv(TIMEOUT_S))), -1)

    gray_levels = range(10, 90, 10)
    wait_until(lambda: send_request(f"{studio_url}api/status").json()["reports"])
    with connect(f"{studio_url.replace('http', 'ws')}api/frames", proxy=None) as websocket:
        wait_until(lambda: live_node.client.node.count_subscribers("/image") == 2)
        for gray_level in gray_levels:
            publish_frame(gray_level)
        earlier_levels = list(iter(receive_gray_level, gray_levels[-1]))
    assert len(earlier_levels) < len(gray_levels) / 2  # the studio may receive frames later than this test


def test_the_legend_shows_the_parts_and_tracks_of_the_displayed_frame(studio, live_node):
    detected_rows, track_ids = (studio.page.locator(f"#legend .{name}") for name in ("detected", "tracks"))
    camera, rgb = live_node.create_camera(), scene.shot().rgb

    publish_until(lambda: camera.publish(rgb), detected_rows.count)
    camera.publish(np.full((48, 64, 3), 128, np.uint8))
    expect(studio.page.locator("#camera")).to_have_js_property("width", 64)
    assert detected_rows.count() == 0

    publish_until(lambda: camera.publish(rgb), lambda: re.fullmatch(r"#\d+", track_ids.inner_text()))
    studio.expect_text("No image from the camera")
    assert (detected_rows.count(), track_ids.inner_text()) == (0, "")


def test_a_click_on_a_detection_adds_its_mask_as_a_negative_view(studio, live_node, motorcycle_stream):
    result = live_node.client.segment(motorcycle_stream)
    instances, is_part = decode_labels(result.instances), decode_labels(result.labels) > 0
    row, column = map(int, np.unravel_index(distance_transform_edt(is_part).argmax(), is_part.shape))
    try:
        for pixel, expected_text in (
            ((2, 477), "Nothing is detected there"),
            ((column, row), "not “motorcycle”"),
        ):
            studio.click_button("Mark a false detection")
            studio.expect_text("Click the false detection")
            studio.click_pixel(pixel)
            studio.expect_text(expected_text)
        _, view = export_views(live_node, scene.NAME)
        studio.click_button("Undo")
        expect(studio.get_card(scene.NAME)).to_contain_text("1 view")
    except BaseException:
        live_node.teach_motorcycle()
        raise
    assert view.is_negative
    assert np.array_equal(view.rgb, motorcycle_stream)
    assert np.array_equal(view.labels > 0, instances == instances[row, column])


def test_closing_the_page_unsubscribes_from_the_camera(studio, live_node, blank_stream):
    studio.expect_text("frames/s")
    wait_until(lambda: live_node.client.node.count_subscribers("/image") == 2)  # the node and the studio
    studio.page.close()
    wait_until(lambda: live_node.client.node.count_subscribers("/image") == 0)
