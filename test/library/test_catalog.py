import pickle

import pytest
from helpers.library_fixtures import add_to_catalog, create_view, get_ids
from hypothesis import given
from hypothesis import strategies as st

from oiparts_ros.errors import InputError
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.limits import MAX_OBJECTS, MAX_VIEWS

MUG = add_to_catalog(Catalog(), "mug", "handle", "rim")


def create_part_names(count):
    return [f"p{number}" for number in range(count)]


def test_ids_follow_teaching_order_across_objects_and_views():
    catalog = add_to_catalog(add_to_catalog(MUG, "knife", "handle"), "mug", "base", "rim", add=True)
    assert get_ids(catalog) == {"mug": {"handle": 1, "rim": 2, "base": 4}, "knife": {"handle": 3}}
    assert (catalog.revision, MUG.revision) == (3, 1)


def test_replacing_keeps_the_ids_of_parts_of_the_same_name():
    assert get_ids(add_to_catalog(MUG, "mug", "base", "rim", replace=True)) == {"mug": {"base": 3, "rim": 2}}


def test_the_least_recently_freed_id_is_reused_first():
    catalog = (
        add_to_catalog(add_to_catalog(MUG, "knife", "blade"), "many", *create_part_names(250))
        .without_object("knife")
        .without_object("mug")
    )
    assert list(add_to_catalog(catalog, "new", *"abcd").get("new").ids.values()) == [254, 3, 1, 2]


def test_a_full_catalog_can_still_replace_a_part():
    full = add_to_catalog(MUG, "many", *create_part_names(252))
    assert add_to_catalog(full, "mug", "rim", "base", replace=True).get("mug").ids == {"rim": 2, "base": 1}
    with pytest.raises(InputError, match="254 parts"):
        add_to_catalog(full, "knife", "blade")


@pytest.mark.parametrize(
    ("name", "options", "message", "code"),
    [
        ("mug", {}, "add.*replace", "name_taken"),
        ("mug", {"add": True, "replace": True}, "choose one", ""),
        ("cup", {"add": True}, "no object is named 'cup'", ""),
        ("mug!", {}, "share the topic", "name_taken"),
    ],
)
def test_invalid_changes_are_rejected(name, options, message, code):
    with pytest.raises(InputError, match=message) as raised:
        add_to_catalog(MUG, name, "rim", **options)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (type(error), str(error), error.code) == (InputError, str(raised.value), code)


def test_a_conflict_between_part_names_has_no_error_code():
    with pytest.raises(InputError, match="share the topic") as raised:
        add_to_catalog(MUG, "mug", "rim!", add=True)
    assert raised.value.code == ""


def test_views_and_objects_are_limited():
    with pytest.raises(InputError, match=f"{MAX_VIEWS} views"):
        MUG.with_views(
            "mug", tuple(create_view("a", seed=seed) for seed in range(MAX_VIEWS)), add=True, replace=False
        )
    catalog = Catalog()
    for name in create_part_names(MAX_OBJECTS):
        catalog = add_to_catalog(catalog, name, "a")
    with pytest.raises(InputError, match=f"{MAX_OBJECTS} objects"):
        add_to_catalog(catalog, "more", "a")


@given(
    st.lists(st.tuples(st.sampled_from("xyz"), st.lists(st.sampled_from("abcd"), unique=True)), max_size=25)
)
def test_ids_are_unique_and_stable(changes):
    catalog = add_to_catalog(Catalog(), "many", *create_part_names(242))  # few are left, so they get reused
    for name, parts in changes:
        before = {(label.object, label.name): label.id for label in catalog.legend.labels}
        if parts:
            catalog = add_to_catalog(catalog, name, *parts, replace=True)
        elif name in catalog.objects:
            catalog = catalog.without_object(name)
        labels = catalog.legend.labels
        assert len({label.id for label in labels}) == len(labels)
        assert all(before.get((label.object, label.name), label.id) == label.id for label in labels)
