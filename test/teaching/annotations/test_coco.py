import pickle
import tracemalloc
from itertools import groupby

import numpy as np
import pytest
from helpers.annotation_fixtures import (
    IMAGE_PNG,
    LABELS,
    create_coco_document,
    matches_example,
    write_file,
    write_rotated_image,
)
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from oiparts_ros.errors import InputError
from oiparts_ros.teaching.annotations import read_exemplar
from oiparts_ros.teaching.annotations.coco import decode_segmentation


@pytest.mark.parametrize(
    ("file", "image_path"),
    [
        ("train/_annotations.coco.json", "train/mug.png"),
        ("annotations/instances_default.json", "images/default/mug.png"),
        ("annotations/instances_default.json", "images/mug.png"),
    ],
)
def test_the_layouts_of_roboflow_and_cvat(tmp_path, file, image_path):
    write_file(tmp_path / image_path, IMAGE_PNG)
    write_file(tmp_path / file, create_coco_document())
    assert matches_example(read_exemplar(file, root=tmp_path))


def test_uncompressed_run_lengths(tmp_path):
    counts = [len(list(run)) for _, run in groupby((LABELS == 1).ravel("F"))]
    write_file(tmp_path / "mug.png", IMAGE_PNG)
    assert matches_example(
        read_exemplar(
            write_file(tmp_path / "a.json", create_coco_document({"size": [40, 60], "counts": counts}))
        )
    )


@given(st.lists(st.integers(0, 2399), min_size=1, max_size=30, unique=True))
def test_compressed_run_lengths(tmp_path_factory, edges):
    directory = tmp_path_factory.mktemp("packed")
    mask = (np.isin(np.arange(2400), edges).cumsum() % 2).astype(np.uint8).reshape((40, 60), order="F")
    write_file(directory / "mug.png", IMAGE_PNG)
    file = write_file(
        directory / "a.json",
        create_coco_document({"size": [40, 60], "counts": coco_mask.encode(mask)["counts"].decode()}),
    )
    assert np.array_equal(read_exemplar(file, parts=["handle"]).labels, mask)


def test_a_small_part_is_drawn_over_a_large_one(tmp_path):
    write_file(tmp_path / "mug.png", IMAGE_PNG)
    view = read_exemplar(
        write_file(tmp_path / "a.json", create_coco_document([[32, 22, 36, 22, 36, 26, 32, 26]]))
    )
    assert view.areas == {"handle": 16, "rim": 21 * 16 - 16}


@pytest.mark.parametrize("choice", ["mug.png", "b/mug.png", "B\\MUG.PNG", "mug", "1"])
def test_an_image_is_selected_by_name_or_id(tmp_path, choice):
    write_file(tmp_path / "b" / "mug.png", IMAGE_PNG)
    file = write_file(tmp_path / "all #2.json", create_coco_document(names=["cup.png", "b/mug.png"]))
    assert matches_example(read_exemplar(file, picture=choice))
    assert matches_example(read_exemplar(f"all #2.json#{choice}", root=tmp_path))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (create_coco_document(names=["gone.png"]), "'gone.png' was not found"),
        (create_coco_document([]), "'handle' has a box but no outline"),
        (create_coco_document({"size": [40, 60], "counts": [5, 5]}), "does not fit"),
        (create_coco_document({"size": [40, 60], "counts": "55"}), "does not fit"),
        (create_coco_document({"size": [60, 40], "counts": [5, 2395]}), "does not fit"),
        (create_coco_document([[0, 0, 1e9, 0, 5, 5]]), r"segmentation\.0\.2: "),
        (create_coco_document([[0, 0, 9, 0, 9, 9, 5]]), "7 coordinates"),
        (create_coco_document() | {"categories": []}, "category 4"),
        (
            create_coco_document()
            | {"categories": [*create_coco_document()["categories"], {"id": 4, "name": "lid"}]},
            "shared by handle, lid",
        ),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(tmp_path, document, message):
    write_file(tmp_path / "mug.png", IMAGE_PNG)
    with pytest.raises(InputError, match=message):
        read_exemplar(write_file(tmp_path / "a.json", document))


def test_an_ambiguous_image_choice_lists_the_images_after_pickling(tmp_path):
    with pytest.raises(InputError, match=r"^a\.json: it has 2 labeled images.*--picture") as raised:
        read_exemplar(write_file(tmp_path / "a.json", create_coco_document(names=["a.png", "b.png"])))
    error = pickle.loads(pickle.dumps(raised.value))
    assert (str(error), error.image_names) == (str(raised.value), ["a.png", "b.png"])


def test_an_image_id_of_merged_files_is_rejected(tmp_path):
    document = create_coco_document(names=["mug.png", "cup.png"])
    document["images"][1]["id"] = 0
    write_file(tmp_path / "mug.png", IMAGE_PNG)
    with pytest.raises(InputError, match=r"image id 0 is shared by cup\.png, mug\.png"):
        read_exemplar(write_file(tmp_path / "a.json", document), picture="mug.png")


def test_entries_that_are_not_chosen_may_be_invalid(tmp_path):
    document = create_coco_document(names=["mug.png", "cup.png"])
    document["images"][1] |= {"width": None, "height": ""}
    document["categories"] += [
        {"id": 20, "name": "long " * 20},
        {"id": 21, "name": None},
        {"id": 22, "name": ""},
    ]
    document["annotations"] += [{"image_id": 1, "category_id": None}]
    write_file(tmp_path / "mug.png", IMAGE_PNG)
    assert matches_example(read_exemplar(write_file(tmp_path / "a.json", document), picture="mug"))

    document["annotations"] += [{"image_id": 0, "category_id": 20}]
    file = write_file(tmp_path / "a.json", document)
    assert matches_example(read_exemplar(file, picture="mug", parts=["handle", "rim"]))
    with pytest.raises(InputError, match="name has 99 characters"):
        read_exemplar(file, picture="mug")


@pytest.mark.parametrize("size", [{}, {"width": None, "height": None}, {"width": 0, "height": 0}])
def test_a_missing_size_is_that_of_the_upright_image(tmp_path, size):
    write_rotated_image(tmp_path / "mug.png")
    document = create_coco_document() | {"images": [{"id": 0, "file_name": "mug.png", **size}]}
    assert matches_example(read_exemplar(write_file(tmp_path / "a.json", document)))


@pytest.mark.parametrize("is_upright", [True, False])
def test_the_run_length_size_determines_the_orientation(tmp_path, is_upright):
    write_rotated_image(tmp_path / "mug.png")
    encoded = coco_mask.encode(np.asfortranarray(np.rot90(LABELS == 1, 0 if is_upright else 1)))
    document = create_coco_document(encoded | {"counts": encoded["counts"].decode()})
    document["images"][0] |= {"width": 40, "height": 60}
    view = read_exemplar(write_file(tmp_path / "a.json", document), parts=["handle"])
    assert np.array_equal(view.labels, LABELS == 1)


def test_polygons_with_the_unrotated_size_are_ambiguous(tmp_path):
    write_rotated_image(tmp_path / "mug.png")
    document = create_coco_document()
    assert matches_example(read_exemplar(write_file(tmp_path / "a.json", document)))
    document["images"][0] |= {"width": 40, "height": 60}
    with pytest.raises(InputError, match=r"40 x 60.*60 x 40.*may refer to either"):
        read_exemplar(write_file(tmp_path / "a.json", document))


@given(
    st.lists(st.lists(st.tuples(st.floats(-9, 69), st.floats(-9, 49)), min_size=3), min_size=1, max_size=3)
)
@pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
def test_polygons_cover_the_same_pixels_as_in_pycocotools(vertex_lists):
    polygons = [np.ravel(vertices).tolist() for vertices in vertex_lists]
    expected = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, 40, 60)))
    assert np.array_equal(decode_segmentation(polygons, "a", (60, 40), (1, 1)), np.flatnonzero(expected.T))


def test_decoding_allocates_by_the_area_of_the_shape():
    corners = [[0, 0, 5, 0, 5, 5, 0, 5], [3995, 2995, 4000, 2995, 4000, 3000, 3995, 3000]]
    tracemalloc.start()
    try:
        indices = decode_segmentation(corners, "a", (4000, 3000), (1, 1))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (indices.size, indices[-1]) == (50, 4000 * 3000 - 1)
    assert peak_bytes < 4000 * 3000 / 10
