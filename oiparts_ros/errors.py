"""The exception hierarchy. Messages name the cause and the fix, and need no traceback."""

NAME_TAKEN = "name_taken"  # the code for an object name that conflicts with a taught object's


class OIPartsError(Exception):
    """The base class of errors that the user can fix.

    Attributes:
        code: identifies the cause to programs, which must not match messages. Empty for most errors.
    """

    def __init__(self, *args: object, code: str = "") -> None:
        super().__init__(*args)
        self.code = code


class InputError(OIPartsError, ValueError):
    """An invalid image, label image, name, setting or file."""


class LibraryError(OIPartsError):
    """Taught objects could not be read from disk or written to it."""


class UnavailableError(OIPartsError):
    """A dependency is missing: weights, a device, an extra, ROS or a node."""


def format_error(error: Exception) -> str:
    """The message to show to a user. That of an unexpected exception starts with its type."""
    return str(error) if isinstance(error, OIPartsError | OSError) else f"{type(error).__name__}: {error}"
