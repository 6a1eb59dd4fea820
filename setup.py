"""Builds the ROS messages with CMake on platforms where pyproject.toml installs the ROS build tools."""

from importlib.util import find_spec
from tempfile import TemporaryDirectory

if find_spec("skbuild") and find_spec("ament_package"):
    from skbuild import setup
else:
    from setuptools import setup

# A reused build directory would contain deleted modules, and paths into pip's previous build environment.
with TemporaryDirectory() as build_directory:
    setup(options={"build": {"build_base": build_directory}})
