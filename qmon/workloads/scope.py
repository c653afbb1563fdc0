"""The names that a workload's formulas may use, and their values."""

import math
from collections.abc import Collection, Mapping

from qmon.model.errors import suggest
from qmon.model.plan import Parameter
from qmon.model.units import exact_number
from qmon.workloads.file import ParameterSpec
from qmon.workloads.formula import Formula, evaluate, names_in


class Scope:
    """Its methods raise ValueError with a sentence for the workload's author."""

    def __init__(self, names: Mapping[str, float]) -> None:
        self.names = dict(names)
        self.uses: set[str] = set()

    def add_parameters(self, specs: Mapping[str, ParameterSpec], given: Mapping[str, float]) -> dict[str, Parameter]:
        """Returns the parameters, with the ranges that they have for this source."""
        for name in given.keys() - specs.keys():
            raise ValueError(f"the workload has no parameter {name!r}. {suggest(name, specs)}")
        parameters = {name: self._limited(name, spec) for name, spec in specs.items()}
        for name, parameter in parameters.items():
            value = given.get(name, parameter.default)
            if not parameter.min <= value <= parameter.max or (parameter.whole and value != int(value)):
                noun = "a whole number" if parameter.whole else "a number"
                wanted = f"{noun} from {exact_number(parameter.min)} to {exact_number(parameter.max)}"
                why = parameter.help if specs[name].limits else ""
                raise ValueError(f"{name} cannot be {exact_number(value)}. Give {wanted}. {why}".strip())
            self.names[name] = int(value) if parameter.whole else float(value)
        return parameters

    def _limited(self, name: str, spec: ParameterSpec) -> Parameter:
        low, high = spec.min, spec.max
        if spec.limits:
            least, most = (self.number(formula, f"the limits of {name}") for formula in spec.limits)
            least, most = (math.ceil(least), math.floor(most)) if spec.whole else (float(least), float(most))
            if max(least, low) < min(most, high):
                low, high = max(least, low), min(most, high)
        return Parameter(spec.default, low, high, spec.help, spec.label, spec.resets)

    def evaluate(self, formula: Formula, buffers: Collection[str] = ()) -> float:
        # The buffers are among the names so that a misspelt one is recognised.
        value = evaluate(formula, dict.fromkeys(buffers, 1) | self.names)
        if misused := names_in(formula).intersection(buffers):
            raise ValueError(f"the buffer {misused.pop()} is used in a formula. Pass it as an argument by itself.")
        self.uses |= names_in(formula)
        return value

    def number(self, formula: Formula, place: str, buffers: Collection[str] = ()) -> float:
        try:
            return self.evaluate(formula, buffers)
        except ValueError as error:
            raise ValueError(f"in {place}, {error}") from None

    def whole(self, formula: Formula, place: str) -> int:
        value = self.number(formula, place)
        if not 1 <= value < 2**62 or value != int(value):
            raise ValueError(f"in {place}, {formula!r} evaluates to {value:g}. It must be a whole number of 1 or more.")
        return int(value)
