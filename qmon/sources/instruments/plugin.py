"""Loading a digitiser's plug-in: `py:MODULE:NAME`."""

import inspect
import sys
from dataclasses import replace
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from qmon.model.errors import BadInput, suggest
from qmon.model.samples import SampleFormat
from qmon.model.settings import OPTIONS, Settings
from qmon.plugin import Card, PeerCard
from qmon.sources.describe import describe
from qmon.sources.interface.source import CardSource, card_failure

_TYPES = {kind.__name__: kind for kind in (int, float, bool, str)}
_DECLARED = ("dtype", "channels", "sample_rate", "centre_frequency")


def _load(where: str) -> ModuleType:
    """A file is read anew for each run, so that an edit shows without restarting qmon."""
    path = Path(where if where.endswith(".py") else f"{where}.py").expanduser().resolve()
    missing = BadInput(f"There is no plug-in {where!r}. Give an installed module, or the path of a .py file.")
    if not path.is_file() and (where.endswith(".py") or not all(map(str.isidentifier, where.split(".")))):
        raise missing
    # Let the plug-in import modules from its folder. The folder goes last, so that it hides no installed module.
    if (folder := str(path.parent)) not in sys.path:
        sys.path.append(folder)
    invalidate_caches()
    try:
        if not path.is_file():
            return import_module(where)
        module = ModuleType(f"qmon_plugin_{path.stem}")
        module.__file__, sys.modules[module.__name__] = str(path), module
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not path.is_file() and f"{where}.".startswith(f"{error.name}."):
            raise missing from None
        raise card_failure(where, error) from None
    return module


def _arguments(kind: type[Card], options: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    """Convert each option to the type of its parameter's annotation or default. Other options stay text."""
    everything = inspect.signature(kind).parameters.values()
    known = {one.name: one for one in everything if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
    arguments: dict[str, Any] = {key.replace("-", "_"): text for key, text in options}
    for name, text in arguments.items():
        if name not in known:
            if any(one.kind == one.VAR_KEYWORD for one in everything):
                continue
            raise BadInput(f"{kind.__name__} has no option {name!r}. {suggest(name, known)}")
        annotation = inspect.formatannotation(known[name].annotation).strip("'").removesuffix(" | None")
        wanted = _TYPES.get(annotation) or _TYPES.get(type(known[name].default).__name__, str)
        try:
            arguments[name] = float(text) if wanted is float else msgspec.convert(text, wanted, strict=False)
        except ValueError:
            raise BadInput(f"{kind.__name__}'s {name} cannot be {text[:60]!r}. Give {wanted.__name__}.") from None
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise BadInput(f"{kind.__name__} needs the option {name}. Add {name}=VALUE to source-options.")
    return arguments


def _declared(card: Card, name: str) -> Any:
    value = getattr(card, name)
    try:
        return None if value is None else OPTIONS[name].parse(str(value))
    except BadInput as error:
        raise BadInput(f"In {type(card).__name__}, {error}") from None


def open_source(settings: Settings) -> CardSource:
    where, _, name = settings.source.removeprefix("py:").rpartition(":")
    if not (where and name):
        raise BadInput(f"{settings.source!r} names no plug-in. Write py:MODULE:NAME, as py:qmon.mock_card:MockCard.")
    module = _load(where)
    cards = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Card) and value not in (Card, PeerCard)
    }
    if name not in cards:
        raise BadInput(f"{where} has no subclass of qmon.plugin.Card named {name!r}. {suggest(name, cards)}")
    if lacking := cards[name].__abstractmethods__:
        raise BadInput(f"{name} lacks {', '.join(sorted(lacking))}. Add each as a method.")
    arguments = _arguments(cards[name], settings.source_options)
    try:
        card = cards[name](**arguments)
    except (Exception, SystemExit) as error:
        raise card_failure(name, error) from None
    source = CardSource(name, card)
    source.files = (Path(file),) if (file := getattr(module, "__file__", None)) else ()
    try:
        dtype, channels, sample_rate, centre_frequency = (_declared(card, one) for one in _DECLARED)
        form = SampleFormat(dtype or settings.dtype or "i16", channels or settings.channels or 1)
        info = describe(settings, "LIVE", name, form, sample_rate, centre_frequency=centre_frequency)
    except Exception:
        source.close()
        raise
    source.info = replace(info, peer=isinstance(card, PeerCard))
    return source
