import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from helpers.synthetic_frames import create_cup_view

from oiparts_ros import Segmenter
from oiparts_ros.utils import cache

CUP = create_cup_view()


@pytest.fixture
def open_segmenter(models, tmp_path, monkeypatch):
    """Opens a library that holds the cup. The backbone counts its passes."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def open_segmenter(cache_key="one", library="library"):
        backbone = Mock(
            wraps=models.backbones[0], cache_key=cache_key, patch_side=models.backbones[0].patch_side
        )
        return Segmenter(
            library=tmp_path / library,
            loaded=models._replace(backbones=(backbone,)),
            augment=False,
            seed_count=1,
        )

    open_segmenter().teach_views("cup", [CUP])
    return open_segmenter


def list_cache_files():
    return list(cache.get_cache_directory("keys").glob("*/*.features"))


def test_a_restart_needs_no_pass_unless_the_model_or_the_cache_has_changed(open_segmenter):
    warm = open_segmenter()
    content = list_cache_files()[0].read_bytes()
    list_cache_files()[0].write_bytes(content[:4096] + bytes(len(content) - 4096))
    damaged, other_model = open_segmenter(), open_segmenter("two")
    assert [each.models.backbones[0].called for each in (warm, damaged, other_model)] == [False, True, True]
    labels = warm.segment(CUP.rgb).labels
    assert labels.any()
    assert np.array_equal(labels, damaged.segment(CUP.rgb).labels)


def test_a_forgotten_object_is_evicted(open_segmenter):
    assert list_cache_files()
    open_segmenter().forget("cup")
    assert not list_cache_files()


def test_a_deleted_library_is_evicted(open_segmenter, tmp_path):
    assert list_cache_files()
    shutil.rmtree(tmp_path / "library")
    open_segmenter(library="another")
    assert not list_cache_files()


def test_an_unwritable_cache_is_bypassed(open_segmenter, tmp_path):
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert open_segmenter().segment(CUP.rgb).parts
