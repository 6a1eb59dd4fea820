"""The features of a library's views, cached for a fast restart. The stored images are authoritative."""

import shutil
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from oiparts_ros.backbones.sam import Sam
from oiparts_ros.detection.exemplars import FEATURE_VERSION, ViewFeatures, extract_view_features
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.library.objects import View
from oiparts_ros.utils import cache
from oiparts_ros.utils.files import atomic_write

_CHECKSUM_SIZE = 4
_FEATURE_SETTINGS = {"tokens", "crop_tokens", "keep_aspect", "detail", "augment"}


class SupportCache:
    """Without a library, or where the cache cannot be written, it recomputes the features every time."""

    def __init__(self, library: Path | None) -> None:
        self._directory = None
        if library:
            self._directory = cache.get_cache_directory("keys") / cache.compute_cache_key(library.resolve())
            with suppress(OSError):
                for link in cache.get_cache_directory("keys").glob("*/library*"):
                    if not link.exists():  # that library was deleted
                        shutil.rmtree(link.parent)
                self._directory.mkdir(parents=True)
                (self._directory / "library").symlink_to(library.resolve())

    def load_features(self, view: View, extractor: FeatureExtractor, sam: Sam) -> ViewFeatures:
        return ViewFeatures(
            **self.load_tensors(
                view, extractor, sam, lambda: extract_view_features(view, extractor, sam)._asdict()
            )
        )

    def load_tensors(
        self,
        view: View,
        extractor: FeatureExtractor,
        sam: Sam,
        compute: Callable[[], dict[str, Tensor]],
        owner: object = None,
    ) -> dict[str, Tensor]:
        """What `compute` returns, on the host. The other arguments are the key of the cache."""
        if not self._directory:
            return compute()
        models = [sam.cache_key, *(backbone.cache_key for backbone in extractor.backbones)]
        settings = extractor.settings.model_dump(include=_FEATURE_SETTINGS)
        key = cache.compute_cache_key(FEATURE_VERSION, models, extractor.prompt, settings, owner)
        path = self._directory / f"{view.digest}.{key}.features"
        with suppress(OSError):
            content = path.read_bytes()
            if content[:_CHECKSUM_SIZE] == _compute_checksum(content[_CHECKSUM_SIZE:]):
                return load(content[_CHECKSUM_SIZE:])
        content = save(tensors := compute())
        with suppress(OSError), atomic_write(path) as file:
            file.write(_compute_checksum(content) + content)
        return tensors

    def retain_views(self, digests: Collection[str]) -> None:
        """Delete the features of all other views."""
        for path in self._directory.glob("*.*.*") if self._directory else ():
            if path.name.partition(".")[0] not in digests:
                with suppress(OSError):
                    path.unlink()


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_CHECKSUM_SIZE)  # starts from 1, so that zeros never verify
