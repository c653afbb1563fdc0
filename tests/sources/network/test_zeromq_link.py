import os
import socket
import time

import numpy as np
import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from qmon.sources.network import zeromq_link
from tests.notices import news_of
from tests.systems import linux_only

TCP_REPAIR = 19


@pytest.fixture
def bind(monkeypatch):
    """Binds a sender. Each is on the same port as the first."""
    monkeypatch.setattr(zeromq_link, "_REDIAL_S", 0.005)
    context = zmq.Context()
    address = ["tcp://127.0.0.1:*"]

    def bind(kind):
        sender = context.socket(kind)
        sender.linger = 0
        for _ in range(500):  # a closed sender frees its port a moment later
            try:
                sender.bind(address[0])
                break
            except zmq.ZMQError:
                time.sleep(0.01)
        address[0] = sender.last_endpoint.decode()
        return sender

    yield bind
    context.destroy(linger=0)


def name_of(sender):
    return f"zmq+{sender.last_endpoint.decode()}"


def wait(source, condition):
    end_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end_s
        assert source.receive(np.empty(64, np.uint8)) == 0


def connect(source, sender):
    if sender.type == zmq.XPUB:
        wait(source, lambda: sender.poll(0, zmq.POLLIN))
    else:
        wait(source, lambda: sender.poll(0, zmq.POLLOUT))


def test_a_push_sender_is_read_whole(bind, opened, take):
    data = np.random.default_rng(0).bytes(50_000)
    with bind(zmq.PUSH) as sender:
        source = opened(name_of(sender))
        connect(source, sender)
        for at in range(0, len(data), 1000):
            sender.send(data[at : at + 1000])
        assert (take(source, len(data)), list(source.holes)) == (data, [])
    assert "PUSH socket" in news_of(source)[0]


@pytest.mark.parametrize("kinds", [(zmq.XPUB, zmq.XPUB), (zmq.PUSH, zmq.XPUB), (zmq.XPUB, zmq.PUSH)])
def test_what_came_before_a_break_is_kept_and_the_break_is_marked(bind, opened, take, kinds):
    with bind(kinds[0]) as sender:
        source = opened(name_of(sender))
        connect(source, sender)
        sender.linger = 10_000
        for _ in range(300):
            sender.send(b"ab")
    with bind(kinds[1]) as sender:
        assert (take(source, 600, 2), list(source.holes)) == (b"ab" * 300, [])
        connect(source, sender)
        sender.send(b"cd")
        assert (take(source, 2), list(source.holes)) == (b"cd", [(600, 600)])


def test_a_socket_of_another_kind_is_named(bind, opened):
    news = []
    with bind(zmq.REP) as sender:
        source = opened(name_of(sender))
        wait(source, lambda: news.extend(news_of(source)) or news)
    assert "must be a ZeroMQ PUB or PUSH socket" in news[0]


@linux_only("TCP_REPAIR closes a connection with no FIN, as a power cut does")
def test_a_link_that_dies_with_no_fin_is_made_again(bind, opened, take, monkeypatch):
    monkeypatch.setattr(zeromq_link, "_QUIET_S", 1)
    with bind(zmq.XPUB) as sender, sender.get_monitor_socket(zmq.EVENT_ACCEPTED) as monitor:
        source = opened(name_of(sender))
        connect(source, sender)
        with socket.socket(fileno=os.dup(recv_monitor_message(monitor)["value"])) as connection:
            try:
                connection.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
            except PermissionError:
                pytest.skip("TCP_REPAIR needs CAP_NET_ADMIN")
        sender.disable_monitor()
    with bind(zmq.XPUB) as sender:
        connect(source, sender)
        sender.send(b"cd")
        assert take(source, 2) == b"cd"
