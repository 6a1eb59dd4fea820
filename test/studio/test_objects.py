import numpy as np
from helpers.annotation_fixtures import LABELS, RGB, write_file
from helpers.browser import export_views, send_request
from helpers.node import wait_until
from playwright.sync_api import expect

from oiparts_ros.demo import scene

HTML_NAME = '<img src=x onerror="alert(1)"> a/b&c#d'


def test_an_object_with_html_in_its_names_is_exported_deleted_and_imported(studio, live_node, tmp_path):
    page = studio.page
    live_node.client.teach(HTML_NAME, RGB, LABELS, parts=["<b>handle</b>", "rim"])
    card = studio.get_card(HTML_NAME)
    expect(card.locator("img")).to_have_js_property("naturalWidth", 60)
    studio.expect_text("<b>handle</b>")

    with page.expect_download() as download:
        studio.click_button(f"Export {HTML_NAME}")
    download.value.save_as(path := tmp_path / download.value.suggested_filename)
    assert path.name == "img_src_x_onerror_alert_1_a_b_c_d.oiparts"

    # The copy keeps the view's features in the node's cache, so the later imports run no network.
    studio.choose_files("Import", path)
    studio.fill_input("Another name", "copy")
    studio.press_keys("Enter")
    studio.expect_text("Taught 'copy'")
    assert np.array_equal(export_views(live_node, "copy")[0].labels, LABELS)

    for choice, expected_count in (("Cancel", 1), ("Delete", 0)):
        studio.click_button(f"Delete {HTML_NAME}")
        studio.expect_text(f"Delete “{HTML_NAME}”?")
        studio.click_button(choice)
        expect(card).to_have_count(expected_count)

    studio.choose_files("Import", path)
    expect(card).to_contain_text("1 view")
    studio.choose_files("Import", path)
    studio.click_button("Add its views")
    studio.expect_text("nothing was added")

    studio.choose_files("Import", write_file(tmp_path / "truncated.oiparts", path.read_bytes()[:100]))
    studio.expect_text("it is damaged")


def test_an_import_confirms_the_object_that_it_replaces(studio, live_node, mug, tmp_path):
    live_node.client.teach("jug", RGB, LABELS, parts=["grip", "spout"])
    path = write_file(tmp_path / "jug.oiparts", live_node.client.export_object("jug"))
    expect(studio.get_card("jug")).to_be_visible()
    studio.choose_files("Import", path)
    studio.expect_text("“jug” is already taught, with 1 view")
    studio.fill_input("Another name", "mug")
    studio.click_button("Replace")
    studio.expect_text("“mug” loses its 1 view")
    assert export_views(live_node, "mug")[0].parts == ("handle", "rim")
    studio.click_button("Replace “mug”")
    studio.expect_text("Taught 'mug'")
    assert export_views(live_node, "mug")[0].parts == ("grip", "spout")


def test_views_are_listed_removed_and_restored_and_names_are_changed(studio, live_node, mug):
    live_node.client.add_negative_view("mug", RGB[::-1].copy(), LABELS > 0)
    views = studio.page.locator("#object-views li")
    studio.click_button("Details of mug")
    expect(views).to_contain_text(["2 parts", "Negative"])
    expect(views.last.locator("img")).to_have_js_property("naturalWidth", 60)
    expect(studio.get_button("Remove view 1")).to_be_disabled()
    studio.click_button("Remove view 2")
    expect(views).to_have_count(1)
    studio.click_button("Restore removed views")
    expect(views).to_have_count(2)

    studio.click_button("Rename")
    for name, expected_text in ((scene.NAME, f"The name “{scene.NAME}” is taken"), ("<i>cup", "<i>cup")):
        studio.fill_input("New name", name)
        studio.press_keys("Enter")
        studio.expect_text(expected_text)
    for name, expected_text in (("rim", "already has a part 'rim'"), ("grip", "grip")):
        studio.click_button("Rename handle")
        studio.fill_input("New name", name)
        studio.press_keys("Enter")
        studio.expect_text(expected_text)
    studio.click_button("Close")

    studio.click_button("Delete <i>cup")
    studio.click_button("Delete")
    studio.expect_text("Deleted “<i>cup”")
    studio.click_button("Restore")
    studio.click_button("Restore “<i>cup”")
    expect(studio.get_card("<i>cup")).to_contain_text("2 views")
    assert [view.parts for view in export_views(live_node, "<i>cup")] == [("grip", "rim"), ()]


def test_the_active_objects_and_min_evidence_follow_the_node(studio, studio_url, live_node, mug):
    live_node.override_parameter("min_evidence", 0.25)
    live_node.override_parameter("active_objects", ["mug"])
    expect(studio.get_input("Minimum evidence")).to_have_value("0.25")
    expect(studio.page.locator("#legend h3")).to_have_text(["mug"])
    expect(studio.get_input("Detect mug")).to_be_disabled()  # the only active object

    studio.get_input(f"Detect {scene.NAME}").click()
    expect(studio.page.locator("#legend h3")).to_have_count(2)
    assert live_node.get_parameter("active_objects") == [""]
    studio.get_input("Detect mug").click()
    wait_until(lambda: live_node.get_parameter("active_objects") == [scene.NAME])
    studio.fill_input("Minimum evidence", "1")
    wait_until(lambda: live_node.get_parameter("min_evidence") == 1.0)
    assert send_request(f"{studio_url}api/parameters", "PATCH", json={"min_evidence": 2}).status_code == 400


def test_a_read_only_node_disables_changes_and_exports(studio):
    """The responses are mocked, because `read_only` cannot be set on the shared node."""

    error = {"detail": "refused", "code": "read_only"}
    studio.page.route("**/objects?*", lambda route: route.fulfill(status=403, json=error), times=1)
    studio.click_button(f"Delete {scene.NAME}")
    studio.click_button("Delete")
    studio.expect_text("Read-only")

    studio.page.route(
        "**/objects", lambda route: route.fulfill(json=route.fetch().json() | {"read_only": True})
    )
    studio.page.reload()
    studio.expect_text("Read-only")
    enabled_controls = studio.page.locator("#live :is(button, input):enabled:visible")
    expect(enabled_controls).to_have_text(["Details"])
