import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO

import numpy as np
import pytest
from helpers.node import (
    SEAT_POSITION,
    call_while_publishing,
    find_seat,
    get_position,
    publish_until,
    wait_until,
)

from oiparts_ros.errors import NAME_TAKEN, InputError
from oiparts_ros.library.object_file import read_object
from oiparts_ros.messages.factory import create_ros_message
from oiparts_ros.messages.images import create_image_message, decode_labels, decode_rgb
from oiparts_ros.pictures import encode_png
from oiparts_ros.ros.interfaces import LATCHED, SERVICES
from oiparts_ros.teaching.clicks import Click

PARTS = ["inside", "wrap-grasp"]


def list_names(live_node):
    return [taught.name for taught in live_node.client.list_objects()]


def test_teaching_adds_mask_topics_and_forgetting_removes_them(live_node, cup):
    info, topic = live_node.subscribe("label_info"), "/oiparts/masks/n2nd_cup/wrap_grasp"
    message = live_node.client.teach("2nd cup", *cup, parts=PARTS)
    label = wait_until(lambda: info and info[-1].labels[-1].mask_topic == topic and info[-1].labels[-1])
    assert re.search(rf"wrap-grasp \(id {label.id}, {(cup[1] == 2).sum()} px, 3\d\d channels\)", message)

    camera = live_node.create_camera()
    (mask,) = live_node.publish_until_outputs(lambda: camera.publish(cup[0]), live_node.subscribe(topic))
    assert decode_labels(mask)[265, 225] == 255
    live_node.client.forget("2nd cup")
    wait_until(lambda: not live_node.client.node.count_publishers(topic))
    wait_until(lambda: {label.object for label in info[-1].labels} == {"motorcycle"})


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"name": " "}, "name is empty"),
        ({"name": "motorcycle"}, "add.*replace"),
        ({"labels": np.ones((4, 4), np.uint8)}, "sizes differ"),
        ({"labels": np.ones((400, 600, 3), np.uint8)}, "mono8"),
        ({"parts": ["inside"]}, "unknown label value 2"),
        ({"labels": None}, "has none"),
        ({"clicks": [Click("inside", 1, 1)]}, "has labels and clicks"),
        ({"rgb": None, "camera": "head"}, "no camera is named 'head'"),
        ({"rgb": None, "labels": None, "file": "../node.log"}, "outside"),
    ],
)
def test_an_invalid_request_names_its_cause_and_changes_nothing(live_node, cup, overrides, cause):
    revision = live_node.client.call("list_objects").revision
    with pytest.raises(InputError, match=cause):
        live_node.client.teach(**{"name": "cup", "rgb": cup[0], "labels": cup[1], "parts": PARTS} | overrides)
    assert live_node.client.call("list_objects").revision == revision


def test_the_frame_that_a_transient_local_camera_retains_is_not_the_next_frame(live_node, cup):
    live_node.wait_until_unsubscribed("/image")
    camera = live_node.create_camera(qos=LATCHED)
    camera.publish(np.zeros_like(cup[0]))
    with pytest.raises(InputError, match="no frame arrived on /image in 2 s; its publisher sends nothing"):
        live_node.client.teach("cup", labels=cup[1], parts=PARTS)

    teach = partial(live_node.client.teach, "cup", labels=cup[1], parts=PARTS)
    assert "taught 'cup'" in call_while_publishing(lambda: camera.publish(cup[0]), teach)
    assert np.array_equal(read_object(BytesIO(live_node.client.export_object("cup"))).views[0].rgb, cup[0])


def test_other_requests_are_served_while_teach_waits_for_a_frame(live_node, cup):
    live_node.wait_until_unsubscribed("/image")
    with ThreadPoolExecutor() as pool:
        camera = live_node.create_camera()
        teach_call = pool.submit(live_node.client.teach, "cup", labels=cup[1], parts=PARTS)
        wait_until(lambda: camera.has_subscribers)  # the request now waits for its frame
        assert list_names(live_node) == ["motorcycle"]
        publish_until(lambda: camera.publish(cup[0]), teach_call.done)
    assert "taught 'cup'" in teach_call.result()


def test_teaches_from_a_file_in_the_exemplar_directory(live_node, cup):
    for name, pixels in zip(("cup.png", "marks.png"), cup, strict=True):
        (live_node.directory / "exemplars" / name).write_bytes(encode_png(pixels))
    assert "wrap-grasp (id" in live_node.client.teach("cup", file="cup.png#marks.png", parts=PARTS)


def test_previews_and_teaches_clicks(live_node, cup):
    clicks = [Click("coffee", 290, 145), Click("spoon", 360, 285), Click("coffee", 30, 30, positive=False)]
    assert "ready for clicks" in live_node.client.preview_labels(cup[0]).message
    preview = live_node.client.preview_labels(cup[0], clicks=clicks)
    labels = decode_labels(preview.labels)
    assert preview.parts == ["coffee", "spoon"]
    assert (labels[145, 290], labels[285, 360], labels[30, 30]) == (1, 2, 0)
    assert list_names(live_node) == ["motorcycle"]
    assert f"{(labels == 1).sum()} px" in live_node.client.teach("cup", cup[0], clicks=clicks)


def test_segment_returns_the_same_labels_as_the_stream(live_node, shot):
    camera = live_node.create_camera()
    (streamed,) = live_node.publish_until_outputs(
        lambda: camera.publish(shot.rgb), live_node.subscribe("labels")
    )
    response = live_node.client.segment(shot.rgb)
    assert (decode_labels(response.labels) == decode_labels(streamed)).mean() > 0.99
    assert set() < {part.id for part in response.parts} <= {label.id for label in response.label_info.labels}


def test_export_and_import_preserve_all_views(live_node, cup):
    live_node.client.teach("cup", *cup, parts=PARTS)
    live_node.client.teach("cup", cup[0][:, ::-1], cup[1][:, ::-1], parts=PARTS, add=True)
    data = live_node.client.export_object("cup")
    with pytest.raises(InputError, match="already taught"):
        live_node.client.import_object(data)
    with pytest.raises(InputError, match="damaged"):
        live_node.client.import_object(data[:1000])
    live_node.client.import_object(data, "copy")

    listed = {taught.name: taught for taught in live_node.client.list_objects()}
    assert (listed["copy"].parts, listed["copy"].views) == (PARTS, 2)
    assert not set(listed["copy"].ids) & set(listed["cup"].ids)
    assert decode_rgb(listed["copy"].thumbnail).shape == (128, 192, 3)


def test_a_negative_view_removes_the_object_from_that_image_until_it_is_removed(live_node, shot):
    client, rgb = live_node.client, shot.rgb[::2, ::2]
    camera = live_node.create_camera()
    call_while_publishing(lambda: camera.publish(rgb), client.add_negative_view, "motorcycle")
    positive, negative = client.list_views("motorcycle")
    parts = client.segment(rgb).parts
    client.remove_view("motorcycle", negative.view_id)
    assert (positive.is_negative, negative.is_negative, parts) == (False, True, [])
    assert client.segment(rgb).parts
    with pytest.raises(InputError, match="only labeled view"):
        client.remove_view("motorcycle", positive.view_id)
    with pytest.raises(InputError, match="no object is named 'bicycle'"):
        client.add_negative_view("bicycle")


def test_rename_and_restore_keep_the_ids_and_move_the_mask_topics(live_node, cup):
    client, label_infos = live_node.client, live_node.subscribe("label_info")
    rgb, labels = (pixels[::2, ::2] for pixels in cup)
    client.teach("cup", rgb, labels, parts=PARTS)
    response = client.call("import_object", data=client.export_object("cup"), add=True)
    assert "nothing was added" in response.message
    part_id = client.list_objects()[-1].ids[1]
    with pytest.raises(InputError) as error:
        client.rename("cup", "motorcycle")
    assert error.value.code == NAME_TAKEN

    client.rename("cup", "grip", part=PARTS[1])
    client.rename("cup", "bowl")
    client.forget("bowl")
    assert client.call("list_objects").restorable[0] == "bowl"
    client.restore("bowl")
    revision = client.call("list_objects").revision
    wait_until(lambda: label_infos and label_infos[-1].revision == revision)
    topics = {label.id: label.mask_topic for label in label_infos[-1].labels}
    assert topics[part_id] == "/oiparts/masks/bowl/grip"


def test_the_response_names_a_new_part(live_node, cup):
    live_node.client.teach("cup", *cup, parts=PARTS)
    image, labels = (create_image_message(create_ros_message, pixels[:, ::-1]) for pixels in cup)
    response = live_node.client.call(
        "teach", name="cup", image=image, labels=labels, parts=["inside", "hanlde"], add=True
    )
    assert response.new_parts == ["hanlde"]
    assert response.view_id == live_node.client.list_views("cup")[-1].view_id


def test_read_only_refuses_every_change_and_export(start_active_node, cup):
    node, fixture = start_active_node(read_only=True)
    node._engine.segmenter.teach("cup", *cup, PARTS)
    allowed_services = {"list_objects", "list_views", "preview_labels", "segment"}
    for service in SERVICES.keys() - allowed_services:
        with pytest.raises(InputError, match="read_only") as error:
            fixture.client.call(service, name="cup")
        assert error.value.code == "read_only"
    assert not fixture.set_parameter("read_only", False)
    assert fixture.client.call("list_objects").read_only
    assert len(fixture.client.list_views("cup")) == 1


def test_active_objects_changes_while_the_node_runs_and_follows_a_rename(live_node, shot, cup):
    client, rgb = live_node.client, shot.rgb[::2, ::2]
    client.teach("cup", *cup, parts=PARTS)
    camera, parts = live_node.create_camera(), live_node.subscribe("parts")

    def is_motorcycle_reported():
        (message,) = live_node.publish_until_outputs(lambda: camera.publish(rgb), parts)
        return "motorcycle" in {part.object for part in message.parts}

    assert is_motorcycle_reported()
    live_node.override_parameter("active_objects", ["cup"])
    assert not is_motorcycle_reported()
    assert "active_objects" in client.find_part("motorcycle", "seat").message
    for invalid_value in (["bicycle"], "cup", [1]):
        assert not live_node.set_parameter("active_objects", invalid_value)
    client.rename("cup", "jug")
    assert live_node.get_parameter("active_objects") == ["jug"]
    for empty_value in ([], None, [""]):
        assert live_node.set_parameter("active_objects", ["jug"])
        assert live_node.set_parameter("active_objects", empty_value)
        assert all(taught.is_active for taught in client.list_objects())
    assert is_motorcycle_reported()


def test_segment_gives_poses_for_the_cameras_frame(live_node, shot):
    camera = live_node.create_camera(with_depth=True)
    wait_until(lambda: not camera.has_subscribers)  # the request itself must subscribe to depth
    publish = partial(camera.publish, shot.rgb, shot.depth, shot.intrinsics)
    response = call_while_publishing(publish, live_node.client.segment)
    assert get_position(find_seat(response)) == pytest.approx(SEAT_POSITION, abs=0.1)
    assert (response.pose_frame_id, find_seat(response).track_id) == ("camera_optical_frame", 0)
    assert not find_seat(live_node.client.segment(shot.rgb)).has_pose
