"""Text with bytes that are not UTF-8, as a file's name or a note may have. Python keeps each as a lone surrogate."""


def as_valid(text: str) -> str:
    """For formats that hold only Unicode: with a question mark for each such byte."""
    return text.encode(errors="replace").decode()


def is_valid(text: str) -> bool:
    return as_valid(text) == text


def as_cell(text: str) -> str:
    """For a CSV file. A spreadsheet would run a cell that begins like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
