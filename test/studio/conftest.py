import shutil
from itertools import repeat

import numpy as np
import pytest
from helpers.annotation_fixtures import LABELS, PARTS, RGB
from helpers.browser import StudioPage, run_studio, stream_images
from playwright.sync_api import sync_playwright

from oiparts_ros.demo import scene


@pytest.fixture(scope="package")
def studio_url(_shared_node):
    with run_studio(_shared_node) as url:
        yield url


@pytest.fixture(scope="package")
def browser():
    """The system's Chromium, or else Playwright's. Only one Playwright instance can run on a thread."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, live_node):
    """Opens a URL in a new browser context. Fails on uncaught exceptions and requests to other origins."""
    errors, contexts = [], []

    def open_url(url, **context_options):
        contexts.append(context := browser.new_context(**context_options))
        page, base_url = context.new_page(), url.partition("#")[0]
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith(base_url) or errors.append(request.url))
        studio_page = StudioPage(page)
        page.goto(url)
        return studio_page

    yield open_url
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def studio(open_page, studio_url):
    return open_page(studio_url)


@pytest.fixture
def mug(live_node):
    """Teaches the small example as "mug", with the parts "handle" and "rim"."""
    live_node.client.teach("mug", RGB, LABELS, parts=list(PARTS))


@pytest.fixture
def motorcycle_stream(live_node):
    """Streams one image of the taught motorcycle, and yields it."""
    rgb = scene.shot().rgb
    with stream_images(live_node, repeat(rgb)):
        yield rgb


@pytest.fixture
def blank_stream(live_node):
    """Streams a uniform image, which the node segments faster than the motorcycle."""
    with stream_images(live_node, repeat(np.full((480, 640, 3), 128, np.uint8)), rate_hz=2):
        yield
