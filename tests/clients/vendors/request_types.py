"""Checks of a body against the SDKs' own request types. Each returns the places that the types do not allow."""

import json
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

import botocore.session
import ollama._types
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from botocore.validate import ParamValidator
from google.genai import types
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict


def misfits(value: Any, kind: Any, place: str = "body") -> list[str]:
    """Pydantic is of no use for these types, since it checks an `Iterable` only when that is read."""
    origin, arguments = get_origin(kind), get_args(kind)
    if hasattr(kind, "__value__"):
        return misfits(value, kind.__value__, place)
    if origin in (Annotated, Required, NotRequired):
        return misfits(value, arguments[0], place)
    if origin in (Union, UnionType):
        # The closest alternative is the one that fails deepest, and then least.
        attempts = [misfits(value, argument, place) for argument in arguments]
        return min(attempts, key=lambda found: (bool(found), place in found, f"{place}.type" in found, len(found)))
    if is_typeddict(kind) and isinstance(value, dict):
        fields = get_type_hints(kind, include_extras=True)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        is_open = getattr(kind, "__extra_items__", None) is object
        found = [f"{place}.{name}" for name in required - value.keys()]
        for name, inner in value.items():
            found += misfits(inner, fields.get(name, object if is_open else Literal[()]), f"{place}.{name}")
        return found
    if isinstance(origin, type) and issubclass(origin, Mapping):
        fits = isinstance(value, dict)
    elif isinstance(origin, type) and isinstance(value, list) and (issubclass(list, origin) or origin is Iterable):
        return [found for at, item in enumerate(value) for found in misfits(item, arguments[0], f"{place}.{at}")]
    elif origin is Literal:
        fits = value in arguments
    else:
        fits = kind is object or (kind in (str, int, float, bool, NoneType) and type(value) is kind)
    return [] if fits else [place]


def chat(body: Any) -> list[str]:
    return misfits(body, CompletionCreateParamsStreaming)


def responses(body: Any) -> list[str]:
    return misfits(body, ResponseCreateParamsStreaming)


def messages(body: Any) -> list[str]:
    if "anthropic_version" in body:
        body = {name: body[name] for name in body.keys() - {"anthropic_version"}} | {"model": "", "stream": True}
    return misfits(body, MessageCreateParamsStreaming)


def gemini(body: Any) -> list[str]:
    """Its types forbid unknown fields."""
    config = {name: body[name] for name in body.keys() - {"contents", "generationConfig"}} | body["generationConfig"]
    request = json.dumps({"contents": body["contents"], "config": config})
    try:
        types.InlinedRequest.model_validate_json(request)
    except ValueError as error:
        return [str(error)]
    return []


def converse(body: Any) -> list[str]:
    shape = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("ConverseStreamRequest")
    return ParamValidator().validate(body | {"modelId": "model"}, shape).generate_report().splitlines()


def ollama_chat(body: Any) -> list[str]:
    """Its types drop unknown fields, which the comparison of the requests then shows."""
    try:
        ollama._types.ChatRequest.model_validate(body)
        for message in body["messages"]:
            images = [ollama.Image(value=image) for image in message.get("images", [])]
            ollama.Message.model_validate(message | {"images": images})
    except ValueError as error:
        return [str(error)]
    return []
