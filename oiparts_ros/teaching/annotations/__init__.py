"""Readers that turn annotation files into views. A new format is one file and one table row."""

from oiparts_ros.teaching.annotations.exemplar import (
    get_exemplar_name,
    is_json,
    is_single_image,
    read_exemplar,
    read_uploaded_files,
)

__all__ = ["get_exemplar_name", "is_json", "is_single_image", "read_exemplar", "read_uploaded_files"]
