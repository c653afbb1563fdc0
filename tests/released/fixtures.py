import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "fixtures" / "8500914"
INTERFACE = json.loads((FOLDER / "interface.json").read_text())


def key_paths(value, prefix=""):
    """As in `episodes.start_s`."""
    if isinstance(value, list):
        return {path for one in value for path in key_paths(one, prefix)}
    if isinstance(value, dict):
        return {path for key, one in value.items() for path in (prefix + key, *key_paths(one, f"{prefix}{key}."))}
    return set()


def missing_keys(command, printed):
    return set(INTERFACE["json"][command].split()) - key_paths(printed)
