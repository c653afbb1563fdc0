"""Two changes to Typer: help pages without Python's types, and no Pydantic for values that need no checking."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

_CONVERSIONS: dict[object, Callable[[Any], object]] = {str: str, Path: Path, bool: bool, list[str]: list}


def _converter(parameter: Any) -> Any:
    """Importing Pydantic would take a fifth of a short command's time. qmon checks these values itself."""
    if convert := _CONVERSIONS.get(parameter.type_descriptor.annotation):
        return SimpleNamespace(coerce=lambda value, **_: None if value is None else convert(value))
    return type(parameter).get_runtime_param(parameter)


def _skip_validation(parameters: list[Any]) -> None:
    for parameter in parameters:
        parameter.get_runtime_param = partial(_converter, parameter)


def _hide_types(parameters: list[Any]) -> None:
    for parameter in parameters:
        if isinstance(parameter, TyperArgument):
            parameter.metavar = parameter.metavar or str(parameter.name).upper()
            parameter.display_type_rich = lambda ctx: None  # type: ignore[method-assign]
        elif isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _skip_validation(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _skip_validation(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)
