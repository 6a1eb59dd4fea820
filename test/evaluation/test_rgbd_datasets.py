import shutil

import numpy as np
import pytest
from helpers.dataset_fixtures import save_image
from helpers.rgbd_fixtures import (
    CAMERA,
    SHAPE,
    draw_frame,
    edit_json,
    write_bop_split,
    write_rgbd_dataset,
)

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets import read_sets
from oiparts_ros.evaluation.episodes import check_files, plan_episodes
from oiparts_ros.geometry import Intrinsics

TWO_SCENES = {1: [[(5, 1.0, 512)]], 2: [[(5, 1.0, 512)]]}


def validate_dataset(directory):
    sets = read_sets([directory])
    check_files(plan_episodes(sets), sets)


def corrupt_file(path, change):
    """`change` is None to delete `path`, its new bytes or pixels, or a function that edits its JSON."""
    if change is None:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif isinstance(change, bytes):
        path.write_bytes(change)
    elif callable(change):
        edit_json(path, change)
    else:
        save_image(path, change)


def test_rgbd_layout_has_a_set_per_category_with_its_annotated_frames(tmp_path):
    mug, can = read_sets([write_rgbd_dataset(tmp_path / "tables")])
    assert (mug.name, mug.group, mug.object_name, mug.parts) == ("tables/mug", "tables", "mug", ("body",))
    assert [(episode.support, episode.queries) for episode in plan_episodes([mug, can])] == [
        (("mug_a",), ("frames/b0", "frames/c0")),
        (("mug_b",), ("frames/a0", "frames/c0")),
        (("can_a",), ("frames/b0",)),
    ]
    instances = mug.samples["frames/b0"].read_instances(mug.read_view("frames/b0"))
    _, labels, instance_ids = draw_frame("TFI")
    np.testing.assert_array_equal(instances.ids, instance_ids)
    np.testing.assert_array_equal(instances.ignored, labels == 255)


def test_rgbd_frame_without_a_camera_has_no_depth(tmp_path):
    edit_json(
        write_rgbd_dataset(tmp_path) / "index.json", lambda index: index["frames"][0].update(camera=None)
    )
    samples = read_sets([tmp_path])[0].samples
    assert samples["frames/a0"].depth is None
    assert samples["frames/b0"].depth.intrinsics == Intrinsics(**CAMERA)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("index.json", b"{", r"index\.json is not an RGB-D index: Invalid JSON"),
        ("index.json", lambda i: i["exemplars"][1].pop("parts"), r"index\.json .*exemplars\.1\.parts"),
        ("index.json", lambda i: i["exemplars"][1].update(parts=[]), r"index\.json .*1 to 254 names"),
        ("index.json", lambda i: i["exemplars"][1].update(parts=["rim"]), r"index\.json .*use one list"),
        ("index.json", lambda i: i["frames"][1].update(name="a0"), r"index\.json lists 'a0' twice"),
        ("index.json", lambda i: i["frames"][1]["camera"].update(fx=0), r"index\.json .*positive fx"),
        ("can", None, r"can has no NAME\.instances\.png"),
        ("can/b0.instances.png", None, "can has no query outside the scenes of can_a"),
        ("mug/b0.labels.png", None, r"cannot read .*b0\.labels\.png"),
        ("mug/b0.labels.png", np.full(SHAPE, 2, np.uint8), r"b0\.labels\.png contains the value 2"),
        ("mug/b0.instances.png", np.zeros((9, 9), np.uint8), r"sizes differ.*b0\.instances\.png"),
        ("frames/b0.depth.png", None, r"cannot read .*b0\.depth\.png.*--no-depth"),
        ("frames/b0.depth.png", np.zeros(SHAPE, np.uint8), r"b0\.depth\.png .*16-bit"),
        ("frames/b0.depth.png", np.zeros((9, 9), np.uint16), r"b0\.depth\.png is 9 x 9"),
        (
            "exemplars/mug_b.labels.png",
            np.zeros(SHAPE, np.uint8),
            r"mug_b\.labels\.png cannot be an exemplar",
        ),
    ],
)
def test_rgbd_errors_name_the_file_and_the_cause(tmp_path, file, change, message):
    corrupt_file(write_rgbd_dataset(tmp_path) / file, change)
    with pytest.raises(InputError, match=message):
        validate_dataset(tmp_path)


def test_bop_exemplars_are_the_largest_well_visible_instances_of_different_scenes(tmp_path):
    scenes = {
        1: [[(5, 0.95, 300)], [(7, 1.0, 999), (5, 0.9, 400), (5, 1.0, 350)]],
        2: [[(5, 0.89, 900)]],
        3: [[(5, 1.0, 500)]],
        4: [[(5, 1.0, 200)], [(7, 0.49, 100)]],
        5: [[(5, 1.0, 200)]],
    }
    [part_set] = read_sets([write_bop_split(tmp_path, scenes)])  # object 7 is scored in one scene only
    assert (part_set.name, part_set.group) == ("toys/test/obj_000005", "toys/test")
    assert part_set.exemplars == ("000003/000001_000000", "000001/000002_000001", "000004/000001_000000")
    np.testing.assert_array_equal(part_set.read_view(part_set.exemplars[1]).labels, draw_frame("PTI")[1])
    query_scenes = [{query[:6] for query in episode.queries} for episode in plan_episodes([part_set])]
    assert query_scenes[0] == {"000001", "000002", "000004", "000005"}


def test_bop_queries_ignore_instances_under_half_visible(tmp_path):
    scenes = TWO_SCENES | {3: [[(5, 0.5, 9), (5, 0.49, 9), (7, 1.0, 9), (5, 1.0, 9)]]}
    [part_set] = read_sets([write_bop_split(tmp_path, scenes)])
    sample, view = part_set.samples["000003/000001"], part_set.read_view("000003/000001")
    _, labels, instance_ids = draw_frame("TIPT")
    np.testing.assert_array_equal(view.labels, labels)
    instances = sample.read_instances(view)
    np.testing.assert_array_equal(instances.ids, np.minimum(instance_ids, 2))
    np.testing.assert_array_equal(instances.ignored, labels == 255)
    np.testing.assert_allclose(sample.depth.read_meters(SHAPE), 0.08, rtol=1e-6)
    assert sample.depth.intrinsics == Intrinsics(**CAMERA)


def test_bop_scene_may_be_grayscale_and_have_no_depth(tmp_path):
    scene_directory = write_bop_split(tmp_path, TWO_SCENES) / "000002"
    for name in ("rgb", "depth"):
        shutil.rmtree(scene_directory / name)
    save_image(scene_directory / "gray" / "000001.tif", draw_frame("T")[0][..., 0])
    [part_set] = read_sets([scene_directory.parent])
    assert part_set.samples["000002/000001"].depth is None
    np.testing.assert_array_equal(part_set.read_view("000002/000001").rgb, draw_frame("T")[0])


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("scene_gt.json", None, r"cannot read .*000002/scene_gt\.json"),
        ("scene_gt.json", lambda gt: gt["1"][0].pop("obj_id"), r"scene_gt\.json .*1\.0\.obj_id"),
        ("scene_gt.json", lambda gt: gt["1"][0].update(obj_id=6), "has no object with a visib_fract"),
        ("scene_gt_info.json", b"[]", r"scene_gt_info\.json is not a BOP"),
        ("scene_gt_info.json", b"{}", r"scene_gt_info\.json has 0 instance\(s\) for image 1"),
        ("scene_camera.json", b"{}", r"scene_camera\.json needs cam_K and depth_scale for image 1"),
        ("scene_camera.json", lambda c: c["1"].pop("depth_scale"), r"scene_camera\.json needs"),
        ("scene_camera.json", lambda c: c["1"].update(depth_scale=0), r"scene_camera\.json .*depth_scale"),
        ("scene_camera.json", lambda c: c["1"].update(cam_K=[1] * 4), r"scene_camera\.json .*1\.cam_K"),
        ("scene_camera.json", lambda c: c["1"].update(cam_K=[0] * 9), r"scene_camera\.json .*invalid cam_K"),
        ("rgb", None, "000002 has neither rgb/ nor gray/"),
        ("rgb/000001.png", None, "rgb has no 000001"),
        ("depth/000001.png", None, r"cannot read .*depth/000001\.png"),
        ("mask_visib/000001_000000.png", None, r"cannot read .*000001_000000\.png"),
        ("mask_visib/000001_000000.png", np.ones((9, 9), np.uint8), r"sizes differ.*000001_000000\.png"),
    ],
)
def test_bop_errors_name_the_file_and_the_cause(tmp_path, file, change, message):
    directory = write_bop_split(tmp_path, TWO_SCENES)
    corrupt_file(directory / "000002" / file, change)
    with pytest.raises(InputError, match=message):
        validate_dataset(directory)
