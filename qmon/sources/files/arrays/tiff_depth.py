"""How many bits of each pixel a TIFF file says that the camera filled."""

import re
from typing import Any

# As OME's XML and Micro-Manager's JSON spell it.
_STATED = re.compile(r'\bSignificantBits="(\d{1,2})"|"BitDepth":\s*"?(\d{1,2})\b')


def stated_bit_depth(page: Any) -> int | None:
    """None unless the file states fewer bits than the pixels' type holds."""
    if page.dtype is None or page.dtype.kind != "u":
        return None
    depths = [page.bitspersample]
    highest = page.tags.valueof("MaxSampleValue")
    if isinstance(highest, int) and highest & (highest + 1) == 0:  # some programs store the brightest pixel instead
        depths.append(highest.bit_length())
    per_image = page.tags.valueof("MicroManagerMetadata")
    if isinstance(per_image, dict) and str(per_image.get("BitDepth")).isdecimal():
        depths.append(int(per_image["BitDepth"]))
    if found := _STATED.search(page.description):
        depths.append(int(found[1] or found[2]))
    return min((depth for depth in depths if 8 <= depth < 8 * page.dtype.itemsize), default=None)
