"""Groups are joined only inside a private network namespace, whose one interface is its own loopback."""

import shutil
import subprocess
import sys

import pytest

SCRIPT = """
import fcntl, os, socket, struct
from contextlib import closing
import numpy as np
from qmon.model.errors import Failure
from qmon.model.settings import Settings
from qmon.sources.registry import open_source

def joined(group, **options):
    return closing(open_source(Settings().with_options({"source": f"udp://{group}:5000", **options})))

def first_bytes(source):
    into = np.zeros(4, np.uint8)
    assert any(source.receive(into) for _ in range(1000))
    return into.tobytes()

sender = socket.socket(type=socket.SOCK_DGRAM)
assert not struct.unpack("16xH22x", fcntl.ioctl(sender, 0x8913, struct.pack("40s", b"lo")))[0] & 1, "lo is up already"
fcntl.ioctl(sender, 0x8914, struct.pack("16sH22x", b"lo", 0x1001))  # up, with multicast
sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
with (
    joined("239.1.2.3", source_options="interface=lo") as one,
    joined("239.1.2.3", source_options="interface=127.0.0.1") as two,
    joined("239.1.2.4", source_options="interface=lo") as other,
):
    sender.sendto(b"ours", ("239.1.2.3", 5000))
    sender.sendto(b"else", ("239.1.2.4", 5000))
    assert [first_bytes(source) for source in (one, two, other)] == [b"ours", b"ours", b"else"]
for options in ({}, {"source_options": "interface=absent0"}):  # there is no route either
    try:
        joined("239.1.2.3", **options)
    except Failure as error:
        print(error)
if socket.has_ipv6 and os.path.exists("/proc/net/igmp6"):
    with joined("[ff15::1234]", source_options="interface=lo"):
        assert "ff150000000000000000000000001234" in open("/proc/net/igmp6").read()
"""


def test_listeners_get_their_group_and_no_other():
    private = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this system gives no private network namespace")
    done = subprocess.run([*private, sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Name the interface") == 2
