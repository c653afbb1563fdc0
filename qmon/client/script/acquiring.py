"""Collects the results of one `acquire`, and says what went wrong if they are not all there."""

from contextlib import suppress

from qmon.client.script.reader import Reader
from qmon.client.script.results import Collection, Incomplete, Results, SourceEnded, Timeout
from qmon.model.errors import QmonError
from qmon.model.results.reading import Play
from qmon.model.units import counted


def collect(reader: Reader, n: int, reset: bool, deadline_s: float | None) -> Results:
    collection = Collection(n)
    try:
        reader.begin(n, reset)
        reader.client.ask(Play())
        while (part := reader.next_part(deadline_s)) is not None:
            if not collection.takes(part):
                raise Incomplete("The settings changed, and the results' form with them.", collection.results())
            collection.add(part)
    except TimeoutError:
        results = collection.results()
        raise Timeout(f"The time ran out after {len(results.span):,} of {counted(n, 'record')}.", results) from None
    except QmonError as error:
        if isinstance(error, Incomplete) or (reader.client.running and not reader.client.stopping):
            raise
        raise SourceEnded(str(error), collection.results()) from None
    results = collection.results()
    if len(results.span) < n:
        with suppress(QmonError):
            reader.client.poll_until(lambda: not reader.client.running or reader.error)
        cause = reader.client.await_state().error or reader.error or ""
        raise SourceEnded(
            f"The run ended after {len(results.span):,} of {counted(n, 'record')}. {cause}".strip(), results
        )
    return results


def describe_loss(results: Results) -> str:
    parts = []
    if lost := results.missing - results.skipped:
        parts.append(f"The run lost {lost:,} of the {counted(len(results.span), 'record')}.")
    if results.skipped:
        parts.append(f"{counted(results.skipped, 'record')} came faster than this script could take them.")
    if results.incomplete:
        parts.append(f"The input has a gap in or just before {counted(len(results.incomplete), 'record')}.")
    return " ".join([*parts, "The error's `results` has the rest; to accept gaps, pass gaps=True."])
