"""Helpers for browser tests: a studio subprocess, a camera thread, and a page object."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from io import BytesIO

import httpx
from helpers.annotation_fixtures import IMAGE_PNG, LABELS, write_file
from helpers.node import TIMEOUT_S, wait_until
from playwright.sync_api import expect

from oiparts_ros.library.object_file import read_object
from oiparts_ros.library.objects import View
from oiparts_ros.pictures import read_rgb
from oiparts_ros.studio.labeling import unpack_labels

expect.set_options(timeout=1000 * TIMEOUT_S)


def export_views(live_node, name):
    """Returns the views that the node has stored for the object `name`."""
    return read_object(BytesIO(live_node.client.export_object(name))).views


def send_request(url, method="GET", **options):
    return httpx.request(method, url, trust_env=False, timeout=TIMEOUT_S, **options)


@contextmanager
def run_studio(live_node, *arguments):
    """Runs `oiparts studio` in the domain of `live_node`, and yields the first URL that it prints."""
    environment = os.environ | {"ROS_DOMAIN_ID": str(live_node.client.node.context.get_domain_id())}
    command = [sys.executable, "-m", "oiparts_ros", "studio", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            process.stdout.readline()
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0


@contextmanager
def suspend_node(live_node):
    """Suspends the node's process. As after a crash or a network failure, DDS still lists its services."""
    live_node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        live_node.process.send_signal(signal.SIGCONT)


@contextmanager
def stream_images(live_node, images, rate_hz=4):
    """Publishes the iterable `images` on the node's camera topic, from a background thread."""
    camera, stop_event = live_node.create_camera(), threading.Event()

    def publish_images():
        for rgb in images:
            if stop_event.wait(1 / rate_hz):
                return
            camera.publish(rgb)

    thread = threading.Thread(target=publish_images)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


class StudioPage:
    """A page object that locates elements by their accessible role and name.

    Opening the editor normally has the node run SAM's image encoder, which takes about 20 s on a CPU.
    That request is blocked until `enable_prepare_requests` is called.
    """

    def __init__(self, page):
        self.page = page
        self.canvas = page.get_by_role("application")
        page.set_default_timeout(1000 * TIMEOUT_S)
        page.route("**/prepare", lambda route: route.abort())

    def enable_prepare_requests(self):
        self.page.unroute("**/prepare")

    @contextmanager
    def delay_request(self, url_pattern):
        """Yields a function that waits for the next matching request, which is sent after the block."""
        routes = []
        self.page.route(url_pattern, lambda route: routes.append(route), times=1)
        # Playwright runs route handlers only during its own calls.
        yield lambda: wait_until(lambda: self.page.evaluate("true") and routes)
        routes[0].continue_()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def get_card(self, object_name):
        return self.page.locator("#library li", has_text=object_name)

    def get_input(self, label):
        return self.page.get_by_label(label, exact=True)

    def click_button(self, name):
        self.get_button(name).click()

    def fill_input(self, label, text):
        self.get_input(label).fill(text)

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def expect_text(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def choose_files(self, button_name, paths):
        with self.page.expect_file_chooser() as chooser:
            self.click_button(button_name)
        chooser.value.set_files(paths)

    def freeze_frame(self):
        """Opens the live frame in the editor, and returns the key of its snapshot."""
        with self.page.expect_response("**/freeze") as response:
            self.click_button("Freeze and teach")
        expect(self.canvas).to_be_visible()
        return response.value.json()["snapshot"]

    def upload_files(self, *paths, parts=""):
        self.click_button("Open image or labels")
        self.choose_files("Choose files", paths)
        self.page.get_by_label("Parts for labels").fill(parts)
        self.click_button("Open")
        expect(self.canvas).to_be_visible()

    def upload_example(self, directory):
        """Opens the image and the labels of `annotation_fixtures` in the editor."""
        paths = write_file(directory / "mug.png", IMAGE_PNG), write_file(directory / "labels.png", LABELS)
        self.upload_files(*paths, parts="handle, rim")

    def to_screen_point(self, pixel, image_size=(640, 480)):
        """Returns the window coordinates of the center of `pixel`, (x, y), at the default zoom."""
        box = self.page.locator("canvas:visible").bounding_box()
        scale = min(box["width"] / image_size[0], box["height"] / image_size[1])
        return (
            box["x"] + box["width"] / 2 + (pixel[0] + 0.5 - image_size[0] / 2) * scale,
            box["y"] + box["height"] / 2 + (pixel[1] + 0.5 - image_size[1] / 2) * scale,
        )

    def click_pixel(self, pixel, image_size=(640, 480), **options):
        self.page.mouse.click(*self.to_screen_point(pixel, image_size), **options)

    def drag_mouse(self, start_pixel, end_pixel):
        self.page.mouse.move(*self.to_screen_point(start_pixel))
        self.page.mouse.down()
        self.page.mouse.move(*self.to_screen_point(end_pixel), steps=3)
        self.page.mouse.up()

    def capture_view(self, submit=None, missed_parts=()):
        """Returns the view that the page submits for teaching, without the cost of teaching it to the node.

        `submit` triggers the request. By default, the Teach button is clicked. The mocked response has
        `missed_parts`.
        """
        reply = {"new_parts": [], "missed_parts": missed_parts}
        self.page.route("**/teach", lambda route: route.fulfill(json=reply), times=1)
        with self.page.expect_response("**/teach") as response:
            (submit or self.get_button("Teach").click)()
        request = response.value.request
        rgb = read_rgb(send_request(request.url.removesuffix("/teach")).content)
        body = request.post_data_json
        return View.from_arrays(rgb, unpack_labels(body["labels"], *rgb.shape[:2]), body["parts"])
