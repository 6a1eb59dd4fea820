"""Names of objects and parts: any text for display, and a valid token for topics and file names."""

import hashlib
import re
import unicodedata

from oiparts_ros.errors import InputError
from oiparts_ros.limits import MAX_NAME_LENGTH


def normalize_name(name: str, category: str) -> str:
    """`name`, stripped and in Unicode form NFC. `category` is "object" or "part", for error messages."""
    name = unicodedata.normalize("NFC", name.strip())
    if not name:
        raise InputError(f"the {category} name is empty; enter one")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"the {category} name has {len(name)} characters; the limit is {MAX_NAME_LENGTH}")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError(f"the {category} name {name!r} contains a control character; remove it")
    return name


def to_topic_token(name: str) -> str:
    """`name` as one segment of a ROS topic: `wrap-grasp` is `wrap_grasp`, `2nd jaw` is `n2nd_jaw`."""
    unaccented = "".join(
        character for character in unicodedata.normalize("NFKD", name) if not unicodedata.combining(character)
    )
    words = re.findall(r"[A-Za-z0-9]+", unaccented)[:MAX_NAME_LENGTH]
    if not words or any(character.isalnum() and not character.isascii() for character in unaccented):
        # Topic names are ASCII, so a digest distinguishes names in other scripts.
        words.append("u" + hashlib.sha256(name.encode()).hexdigest()[:8])
    token = "_".join(words)[: MAX_NAME_LENGTH + 9].rstrip("_")
    return f"n{token}" if token[0].isdigit() else token


def check_distinct_names(names: list[str], category: str, *, code: str = "") -> None:
    """Raise an `InputError` with `code` if two of `names` have the same topic token."""
    names_by_token: dict[str, str] = {}
    for name in names:
        if (other := names_by_token.get(to_topic_token(name))) == name:
            raise InputError(f"the {category} {name!r} is listed twice; list it once", code=code)
        if other is not None:
            raise InputError(
                f"the {category}s {other!r} and {name!r} would share the topic name "
                f"{to_topic_token(name)!r}; rename one",
                code=code,
            )
        names_by_token[to_topic_token(name)] = name
