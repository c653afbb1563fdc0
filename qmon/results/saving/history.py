"""The history that a run keeps, so that a save that is started by hand can begin in the past."""

from qmon.model.errors import BadInput
from qmon.model.results.columns import choose_columns, result_columns, row_bytes
from qmon.model.results.file_names import Format
from qmon.model.results.needs import check_history, span_in_run
from qmon.model.results.spans import Span
from qmon.results.origin import Origin
from qmon.results.saving.memory import Memory, budget_for
from qmon.results.saving.past import Past, first_within
from qmon.results.saving.piece import Piece, position
from qmon.results.saving.store import Copier
from qmon.results.sink import ResultBlock


class RunHistory:
    """Copies of the run's own `arrays`, for as long as its `keep-before` says."""

    def __init__(self, origin: Origin, copier: Copier) -> None:
        setup = origin.setup
        settings = setup.settings
        columns = choose_columns(setup, Format.HDF5, settings.arrays)
        self.past = Past(span_in_run(settings.keep_before, setup))
        rate = setup.rate if setup.paced else None
        self.budget = budget_for(setup, row_bytes(columns), self.past.span, settings.keep_memory, rate)
        self.memory = Memory(self.budget, self.past, copier, never_skips=False)
        self.memory.use(setup, columns)
        self.memory.warm()
        self._origin = origin

    def put(self, result: ResultBlock, origin: Origin) -> None:
        if origin is not self._origin:
            self._origin = origin
            try:
                columns = choose_columns(origin.setup, Format.HDF5, origin.setup.settings.arrays)
            except BadInput:  # another workload, without those arrays
                columns = result_columns(origin.setup)
            self.memory.use(origin.setup, columns)
        block = result.block
        whole = Piece(
            block, block.record, block.count, origin, nonfinite=result.nonfinite, out_of_range=result.out_of_range
        )
        for piece in self.memory.copy(result, whole):
            self.past.add(piece)
        self.past.expire()


def recent(past: Past | None, before: Span, now_ns: int) -> list[Piece]:
    """The pieces within `before` of now. Raises BadInput if the run does not keep that much."""
    check_history(before, past.span if past else Span())
    assert past is not None
    pieces = list(past.pieces)
    if not pieces:
        return []
    newest = position(before, pieces[-1].block, pieces[-1].end - 1)
    first = first_within(pieces, before, max(newest, now_ns) if before.unit == "s" else newest + 1)
    if first is None:
        return []
    return [piece.between(max(first, piece.record), piece.end) for piece in pieces if piece.end > first]
