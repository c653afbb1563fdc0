"""Publishes a running station's results over ZeroMQ, for programs in any language or on any computer.

    qmon run --name bench &
    python examples/scripts/relay.py bench tcp://127.0.0.1:5600

Each message has three frames: the result's name, which is the topic; a JSON header; and the array's bytes.
"""

import argparse
import json

import zmq

import qmon


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", help="A station from qmon list.")
    parser.add_argument("address", help="Where to publish, such as tcp://127.0.0.1:5600.")
    options = parser.parse_args()

    with zmq.Context() as context, context.socket(zmq.PUB) as socket, qmon.attach(options.name) as run:
        socket.linger = 1000
        socket.bind(options.address)
        for results in run.results():
            for name, array in results.items():
                # A subscriber finds any gap from the numbers, whether qmon, this relay or ZeroMQ left it.
                header = {"dtype": array.dtype.str, "shape": array.shape, "record": results.record.tolist()}
                socket.send_multipart([name.encode(), json.dumps(header).encode(), array], copy=False)


if __name__ == "__main__":
    main()
