"""A proxy on loopback that puts the source 20 ms away. It prints its port, and runs until its input closes."""

import os
import queue
import socket
import sys
import threading
import time
from contextlib import suppress

EACH_WAY_SECONDS = 0.010
PIECE_BYTES, PIECES_ON_THE_WAY = 1 << 20, 256


def carry(sender: socket.socket, receiver: socket.socket) -> None:
    line: queue.Queue[tuple[float, bytes]] = queue.Queue(PIECES_ON_THE_WAY)

    def deliver() -> None:
        with suppress(OSError):
            for due, piece in iter(line.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                receiver.sendall(piece)
            receiver.shutdown(socket.SHUT_WR)

    receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver, daemon=True).start()
    with suppress(OSError):
        while piece := sender.recv(PIECE_BYTES):
            line.put((time.monotonic() + EACH_WAY_SECONDS, piece))
    line.put((0, b""))


def accept(listener: socket.socket) -> None:
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", int(os.environ["PGPORT"])))
        for direction in (ends, ends[::-1]):
            threading.Thread(target=carry, args=direction, daemon=True).start()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as own:
        print(own.getsockname()[1], flush=True)
        threading.Thread(target=accept, args=[own], daemon=True).start()
        sys.stdin.read()
