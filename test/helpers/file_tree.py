"""Snapshots of a directory, to assert that a command changed nothing."""


def read_tree(directory):
    """Maps each path below `directory` to its content, or to None if it is not a file."""
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}
