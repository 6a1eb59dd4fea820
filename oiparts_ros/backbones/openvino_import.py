"""OpenVINO with its telemetry disabled. Import it from here, never directly."""

import sys

# Importing openvino sends telemetry unless this package is missing; it then falls back to its own stub.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

__all__ = ["openvino", "ops"]
