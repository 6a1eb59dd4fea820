import shutil

import numpy as np
import pytest
from helpers import dataset_fixtures
from markupsafe import Markup
from playwright.sync_api import sync_playwright

from oiparts_ros.evaluation.metrics import ConfidenceHistogram, ConfusionCounts
from oiparts_ros.evaluation.report import EvaluationReport, Gallery, write_html
from oiparts_ros.evaluation.scores import score_set

RGB, GROUND_TRUTH = dataset_fixtures.draw_object("lolly", 0)


def create_gallery(shifts, caption=""):
    gallery = Gallery(size=2)
    for shift in shifts:
        prediction = np.roll(GROUND_TRUTH, shift, axis=0)
        gallery.add_image(
            f"{caption}{shift}",
            ConfusionCounts.from_labels(GROUND_TRUTH, prediction, 2),
            RGB,
            GROUND_TRUTH,
            prediction,
        )
    return gallery


def test_the_gallery_keeps_only_the_extremes():
    gallery = create_gallery([5, 1, 9, 4, 0, 6, 8, 3, 7, 2])
    assert [image.caption for image in gallery.best] == ["0", "1"]
    assert [image.caption for image in gallery.worst] == ["9", "8"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_is_self_contained_and_escapes_names(tmp_path):
    name = '<i>"tête"</i> & {{ 1 }}'
    row = score_set(
        name,
        "oiparts",
        [name, "bar", "absent"],
        {"a": ConfusionCounts.from_labels(GROUND_TRUTH, GROUND_TRUTH, 3)},
        ConfidenceHistogram.from_detections(),
    )
    sections = {"Over time": Markup("<p id=more>steady</p>")}
    report = EvaluationReport(name, {"preset": name}, [row], {name: create_gallery([0, 9], name)}, sections)
    write_html(report, path := tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.locator("i").count() == 0
        assert page.locator("td").all_inner_texts()[:3] == [name, "oiparts", "100.0"]
        assert page.inner_text("#more") == "steady"
        assert page.eval_on_selector_all("img", "all => all.map(img => img.naturalHeight)") == [96, 96]
        bars = page.eval_on_selector_all(".track div", "all => all.map(bar => bar.style.width)")
        assert bars == ["100%", "100%", "100%", "0%"]
