"""The routes that read and set the node's live parameters `active_objects` and `min_evidence`."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel
from rcl_interfaces.msg import Parameter, ParameterType, ParameterValue
from rcl_interfaces.srv import GetParameters, SetParameters

from oiparts_ros.errors import InputError, UnavailableError
from oiparts_ros.messages.factory import Message
from oiparts_ros.ros.client import Client

_CALL_TIMEOUT_S = 10.0


class LiveParameters(BaseModel):
    """In a request, None leaves a parameter unchanged."""

    active_objects: list[str] | None = None  # empty for all objects
    min_evidence: float | None = None


def create_router(client: Client) -> APIRouter:
    router = APIRouter(prefix="/parameters")
    getter: Any = client.node.create_client(GetParameters, f"{client.target}/get_parameters")
    setter: Any = client.node.create_client(SetParameters, f"{client.target}/set_parameters")

    @router.get("")
    def get_parameters() -> LiveParameters:
        response = _call_service(getter, names=["active_objects", "min_evidence"])
        names, min_evidence = response.values
        return LiveParameters(
            active_objects=list(filter(None, names.string_array_value)),  # the node holds [] as [""]
            min_evidence=min_evidence.double_value,
        )

    @router.patch("")
    def set_parameters(request: LiveParameters) -> LiveParameters:
        parameters = [
            Parameter(name=name, value=_create_parameter_value(value))
            for name, value in request.model_dump(exclude_none=True).items()
        ]
        for result in _call_service(setter, parameters=parameters).results:
            if not result.successful:
                raise InputError(result.reason)
        return get_parameters()

    return router


def _create_parameter_value(value: list[str] | float) -> ParameterValue:
    if isinstance(value, list):
        return ParameterValue(type=ParameterType.PARAMETER_STRING_ARRAY, string_array_value=value or [""])
    return ParameterValue(type=ParameterType.PARAMETER_DOUBLE, double_value=value)


def _call_service(service: Any, **fields: Any) -> Message:
    with suppress(TimeoutError):  # older versions of rclpy return None instead
        if (response := service.call(service.srv_type.Request(**fields), _CALL_TIMEOUT_S)) is not None:
            return response
    raise UnavailableError(f"{service.srv_name} did not respond in {_CALL_TIMEOUT_S:g} s; see the node's log")
