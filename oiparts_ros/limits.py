"""Input size limits, all well above typical use."""

from oiparts_ros.errors import InputError

MAX_PIXELS = 64_000_000
MAX_PARTS = 254  # across all objects: ids are bytes, and 0 and 255 are reserved
MAX_OBJECTS = 100
MAX_VIEWS = 32  # of one object
MAX_HISTORY = 20  # changes that `restore` can undo, in the whole library
MAX_HISTORY_BYTES = 1 << 30  # their decoded images and labels; the files are smaller
MAX_INSTANCES = 32  # in one frame; detection stops at this count
MAX_NAME_LENGTH = 64
MAX_OBJECT_BYTES = 1 << 30  # the decoded images and labels of one object
MAX_ANNOTATION_BYTES = 256 << 20  # a labelme or COCO file
MAX_SHAPES = 2000  # on one image of such a file
MAX_CLICKS = 256  # on one image


def check_image_size(width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise InputError(f"the image is empty ({width} x {height})")
    if width * height > MAX_PIXELS:
        raise InputError(
            f"the image is {width} x {height}, over the limit of {MAX_PIXELS // 10**6} megapixels; "
            "scale it down"
        )
