"""Raw samples whose most significant byte comes first."""

import numpy as np

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes, SampleFormat
from qmon.model.settings import Settings

BYTE_ORDER = "byte-order"  # the source option


def is_big_endian(settings: Settings, default: bool = False) -> bool:
    text = dict(settings.source_options).get(BYTE_ORDER)
    if text not in (None, "big", "little"):
        raise BadInput(f"byte-order cannot be {text[:60]!r}. Give big or little.")
    if text == "big" and SampleFormat(settings.dtype or "i16").packing:
        raise BadInput(f"{settings.dtype} has its own order of bits. Leave byte-order out.")
    return text == "big" if text else default


def swap(samples: Bytes, width: int) -> None:
    """Reverses the bytes of each whole value of this width, in place."""
    if width > 1:
        whole = samples.reshape(-1)[: samples.size - samples.size % width]
        np.copyto(whole.view(f"<u{width}"), whole.view(f">u{width}"))  # several times faster than byteswap
