"""A change of some options, which leaves the others alone, so that two clients never undo each other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from qmon.model.settings import OPTIONS, Settings, find_option


def _has_entries(name: str) -> bool:
    """Whether the option is a list of named values, like `param`."""
    return OPTIONS[name].kind.placeholder.startswith("NAME=")


def _entries(settings: Settings, name: str) -> dict[str, Any]:
    return dict(getattr(settings, name))


@dataclass(frozen=True, slots=True)
class OptionChanges:
    """Takes the options that `paths` names from `values`. A path is like `buffers`, or `param.gain` for one entry."""

    values: Settings = field(default_factory=Settings)
    paths: frozenset[str] = frozenset()

    @classmethod
    def between(cls, before: Settings, after: Settings) -> "OptionChanges":
        paths: set[str] = set()
        for name in after.differences(before):
            if _has_entries(name):
                differing = set(getattr(before, name)) ^ set(getattr(after, name))
                paths.update(f"{name}.{key}" for key, _ in differing)
            else:
                paths.add(name)
        return cls(after, frozenset(paths))

    @classmethod
    def typed(cls, present: Settings, texts: Iterable[tuple[str, str]]) -> "OptionChanges":
        """Options as a user types them. Each is set, even if `present` has that value, since `present` may be stale."""
        named = [(find_option(key).name, text) for key, text in texts]
        settings = present
        paths: set[str] = set()
        for name, text in sorted(named, key=lambda pair: pair[0] != "workload"):
            settings = settings.with_text(name, text)
            if name == "workload" and settings.workload != present.workload:
                settings = replace(settings, param=(), measure=())  # they belonged to the previous workload
            if _has_entries(name) and text.strip():
                paths.update(f"{name}.{key}" for key, _ in OPTIONS[name].parse(text))
            else:
                paths.add(name)
        return cls(settings, cls.between(present, settings).paths | paths)

    @property
    def names(self) -> set[str]:
        return {path.partition(".")[0] for path in self.paths}

    def entries(self, name: str) -> dict[str, Any]:
        """The entries of one option that change. None removes one."""
        values = _entries(self.values, name)
        keys = (path.removeprefix(f"{name}.") for path in sorted(self.paths) if path.startswith(f"{name}."))
        return {key: values.get(key) for key in keys}

    def applied_to(self, settings: Settings) -> Settings:
        return replace(settings, **{name: self._value(settings, name) for name in self.names})

    def _value(self, settings: Settings, name: str) -> Any:
        if name in self.paths:
            return getattr(self.values, name)
        merged: Mapping[str, Any] = _entries(settings, name) | self.entries(name)
        return tuple(sorted(entry for entry in merged.items() if entry[1] is not None))

    def followed_by(self, later: "OptionChanges") -> "OptionChanges":
        return OptionChanges(later.applied_to(self.values), self.paths | later.paths)

    def only(self, names: Iterable[str]) -> "OptionChanges":
        wanted = set(names)
        return replace(self, paths=frozenset(path for path in self.paths if path.partition(".")[0] in wanted))
