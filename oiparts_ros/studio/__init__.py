"""The studio: a web UI that is a client of a running node."""

from importlib.util import find_spec

from oiparts_ros.errors import UnavailableError

if _missing := [name for name in ("fastapi", "uvicorn", "websockets") if not find_spec(name)]:
    raise UnavailableError(f'the studio needs {", ".join(_missing)}; pip install ".[studio]"')
