import re
from urllib.parse import urlsplit

import numpy as np
from helpers.annotation_fixtures import LABELS, RGB
from helpers.browser import export_views, run_studio, suspend_node
from playwright.sync_api import expect
from scipy.ndimage import distance_transform_edt

from oiparts_ros.demo import scene
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.studio.labeling import pack_labels

SEAT, TANK, FLOOR = (160, 190), (325, 195), (300, 440)  # (x, y) in the motorcycle's image
EXAMPLE_SIZE = LABELS.shape[::-1]


def sample_labels(labels, *pixels):
    return [labels[y, x] for x, y in pixels]


# The next two tests are the only ones that run SAM on clicks. They click on the same image, so the second
# reuses the embedding that the node has cached.
def test_clicks_and_strokes_label_a_frozen_frame(studio, motorcycle_stream):
    studio.enable_prepare_requests()
    with studio.page.expect_response("**/prepare") as prepare_response:
        studio.freeze_frame()
        studio.click_button("Teach")
        studio.expect_text("Name the object first")
        studio.fill_input("Object", "bike")
        studio.click_pixel(SEAT)
        studio.click_button("Add a part")
        studio.fill_input("Name of part 2", "fuel tank")
        studio.click_pixel(TANK)
        studio.click_button("Brush")
        studio.drag_mouse((20, 20), (100, 20))
        studio.drag_mouse((20, 460), (100, 460))
        studio.click_button("Undo")
        studio.click_button("Erase")
        studio.drag_mouse((100, 20), (120, 20))
    assert prepare_response.value.ok
    studio.click_button("Teach")
    studio.expect_text("Name part 1 first")
    studio.fill_input("Name of part 1", "saddle")
    view = studio.capture_view()
    assert view.parts == ("saddle", "fuel tank")
    assert np.array_equal(view.rgb, motorcycle_stream)
    assert sample_labels(view.labels, SEAT, TANK, FLOOR, (60, 20), (100, 20), (60, 460)) == [1, 2, 0, 2, 0, 0]
    assert 500 < view.areas["saddle"] < 20000  # more than the disk of a click


def test_the_editor_works_with_only_the_keyboard(studio, motorcycle_stream):
    keyboard = studio.page.keyboard
    expect(studio.get_button("Freeze and teach")).to_be_enabled()
    studio.press_keys("f")
    expect(studio.get_input("Object")).to_be_focused()
    keyboard.type("bike\nfin\n")  # most of these letters are also shortcuts
    studio.press_keys("Space", "a")
    keyboard.type("bar\nb")
    studio.press_keys(*["ArrowDown"] * 25)
    keyboard.down("Space")
    studio.press_keys(*["ArrowLeft"] * 5)
    keyboard.up("Space")
    studio.press_keys("e", "Space", "Control+z", "Escape")
    studio.expect_text("Discard these labels?")
    view = studio.capture_view(lambda: studio.press_keys("Escape", "Control+Enter"))
    studio.expect_text("Taught “bike”")
    assert view.parts == ("fin", "bar")
    assert sample_labels(view.labels, (320, 240), (320, 478), (255, 478), (400, 478)) == [1, 2, 2, 0]


def test_a_prediction_is_corrected_and_added_as_a_view(studio, live_node, motorcycle_stream):
    studio.page.locator("#legend .detected", has_text="seat").wait_for()
    try:
        with studio.delay_request("**/predict") as wait_for_request:
            studio.click_button("Fix this frame for motorcycle")
            wait_for_request()
            studio.expect_text("Finding the parts in this frame")
            expect(studio.page.locator("#stream-statistics")).to_be_hidden()
        studio.click_button("Label engine")  # "Not this" applies to the part under the cursor instead
        studio.click_button("Not this")
        result = live_node.client.segment(motorcycle_stream)
        masks = {label.part: decode_labels(result.labels) == label.id for label in result.label_info.labels}
        assert all(masks[part].any() for part in ("seat", "tank", "engine"))
        row, column = np.unravel_index(distance_transform_edt(masks["seat"]).argmax(), masks["seat"].shape)
        studio.click_pixel((int(column), int(row)))
        studio.click_button("Remove tank")
        studio.click_button("Add view")
        studio.expect_text("2 views")
        _, view = export_views(live_node, scene.NAME)
    finally:
        studio.page.close()  # stops the stream, which would slow down teaching
        live_node.teach_motorcycle()
    assert view.parts == tuple(part for part in scene.exemplar().parts if part != "tank")
    assert view.labels[row, column] == 0
    assert np.array_equal(view.labels == view.parts.index("engine") + 1, masks["engine"])


def test_touch_input_zooms_and_paints_on_a_portrait_tablet(open_page, studio_url, blank_stream):
    studio = open_page(studio_url, viewport={"width": 768, "height": 1024}, has_touch=True, is_mobile=True)
    page = studio.page
    studio.get_button("Freeze and teach").tap()
    studio.get_button("Brush").tap()
    studio.fill_input("Object", "bike")
    studio.fill_input("Name of part 1", "dot")
    expect(studio.get_button("Teach")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 768

    x, y = studio.to_screen_point((320, 240))
    cdp_session = page.context.new_cdp_session(page)
    for event_type, offset in (("touchStart", 50), ("touchMove", 100), ("touchEnd", None)):
        points = [{"x": x + sign * offset, "y": y} for sign in (-1, 1)] if offset else []
        cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    page.touchscreen.tap(*studio.to_screen_point((520, 240)))
    rows, columns = np.nonzero(studio.capture_view(studio.get_button("Teach").tap).labels)
    # The zoom of 2 halves the tap's offset from the center, and the pinch itself paints nothing.
    assert np.allclose([columns.mean(), rows.mean()], [420, 240], atol=3)


def test_the_toolbar_and_its_shortcuts_control_the_canvas(studio, tmp_path):
    studio.upload_example(tmp_path)
    studio.fill_input("Object", scene.NAME)
    studio.click_button("Start from the robot\N{RIGHT SINGLE QUOTATION MARK}s labels")
    expect(studio.get_input("Name of part 1")).to_have_value(scene.exemplar().parts[0])
    studio.click_button("Undo")
    expect(studio.get_input("Name of part 1")).to_have_value("handle")
    studio.fill_input("Object", "mug")

    studio.press_keys("Enter", "b", "2", "]", "h")
    expect(studio.get_input("Size")).to_have_value("16")
    expect(studio.get_button("Hide labels")).to_have_attribute("aria-pressed", "true")
    studio.page.mouse.move(*studio.to_screen_point((50, 5), EXAMPLE_SIZE))
    studio.page.mouse.wheel(0, -400)
    studio.press_keys("+", "0")  # "0" resets the zoom
    studio.click_pixel((5, 30), EXAMPLE_SIZE)
    studio.click_pixel((20, 10), EXAMPLE_SIZE, button="right")  # erases
    studio.click_button("Undo")
    studio.click_button("Redo")
    view = studio.capture_view(missed_parts=["handle"])
    assert sample_labels(view.labels, (5, 30), (20, 10), (12, 10)) == [2, 0, 1]
    expect(studio.page.locator(".notification[data-level=warning]")).to_contain_text("found again: “handle”")


def test_a_replacement_and_new_parts_are_confirmed(studio, live_node, mug, tmp_path):
    studio.upload_example(tmp_path)
    studio.fill_input("Object", scene.NAME)
    studio.get_input("Replace all it was taught").check()
    studio.fill_input("Object", "mug")
    studio.click_button("Replace")
    studio.expect_text("“mug” loses its 1 view")
    studio.press_keys("Escape")

    studio.get_input("Add this as view 2").check()
    expect(studio.page.locator("#part-names option")).to_have_text(["handle", "rim"])
    studio.fill_input("Name of part 1", "hanlde")
    studio.fill_input("Name of part 2", "spout")
    studio.click_button("Add view")
    studio.expect_text("“mug” has no part “hanlde”")
    studio.click_button("Use “handle”")
    studio.expect_text("“mug” has no part “spout”")
    studio.click_button("Add as a new part")
    studio.expect_text("New parts: “spout”.")
    assert [view.parts for view in export_views(live_node, "mug")] == [("handle", "rim"), ("handle", "spout")]


def test_an_outage_of_the_node_is_reported_and_loses_no_click(
    studio, open_page, studio_url, live_node, tmp_path
):
    studio.upload_example(tmp_path)
    studio.fill_input("Object", "mug")
    notification = studio.page.locator(".notification")
    with suspend_node(live_node):
        # This request is left pending, as that to a node whose outage the studio has yet to detect.
        studio.page.route("**/clicks", lambda route: None, times=1)
        studio.click_pixel((5, 30), EXAMPLE_SIZE)
        expect(notification).to_contain_text("The node cannot be reached")
        studio.click_button("Dismiss")
        with studio.page.expect_response("**/clicks") as response:
            studio.click_button("Teach")
        assert response.value.json()["code"] == "node_unreachable"
        expect(notification).to_contain_text("The node cannot be reached")

        new_page = open_page(studio_url).page
        expect(new_page.locator("#placeholder")).to_contain_text("The node cannot be reached")
        expect(new_page.locator("#library")).to_have_attribute("data-empty", re.compile("cannot be reached"))

        click_labels = np.zeros_like(LABELS)
        click_labels[28:33, 3:8] = 1
        # SAM is mocked, because it would have to encode this image.
        studio.page.route(
            "**/clicks", lambda route: route.fulfill(json={"labels": pack_labels(click_labels)})
        )
    expect(notification).to_have_count(0)
    expect(studio.page.locator("#progress")).to_have_text("Frozen")
    assert np.array_equal(studio.capture_view().labels, LABELS + click_labels)


def test_an_annotation_survives_a_restart_of_the_studio(open_page, live_node, tmp_path):
    with run_studio(live_node) as url:
        studio = open_page(url)
        studio.upload_example(tmp_path)
        studio.fill_input("Object", "mug")
    studio.click_button("Teach")
    studio.expect_text("The studio does not answer")
    with run_studio(live_node, "--port", urlsplit(url).port):
        studio.click_button("Teach")
        studio.expect_text("Taught “mug”")
        expect(studio.page.locator("#legend li", has_text="handle")).to_be_visible()
    (view,) = export_views(live_node, "mug")
    assert np.array_equal(view.rgb, RGB)
    assert np.array_equal(view.labels, LABELS)
