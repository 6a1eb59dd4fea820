"""Small views, and changes to a library as `Segmenter` makes them but without a model."""

import numpy as np

from oiparts_ros.library.objects import View


def create_view(*parts, seed=0, side=8):
    rgb = (np.arange(side * side * 3) ** 2 // 7 + seed).astype(np.uint8).reshape(side, side, 3)
    return View.from_arrays(rgb, np.arange(side * side).reshape(side, side) % (len(parts) + 1), parts)


def add_to_catalog(catalog, name, *parts, add=False, replace=False, **view_options):
    return catalog.with_views(name, (create_view(*parts, **view_options),), add=add, replace=replace)


def teach_object(library, name, *parts, **options):
    with library.locked() as current:
        library.save(catalog := add_to_catalog(current, name, *parts, **options), name)
    return catalog


def forget_object(library, name):
    with library.locked() as current:
        library.save(catalog := current.without_object(name), name)
    return catalog


def get_ids(catalog):
    return {name: taught.ids for name, taught in catalog.objects.items()}


def summarize_catalog(catalog):
    return {
        name: (taught.ids, [view.digest for view in taught.views]) for name, taught in catalog.objects.items()
    }
