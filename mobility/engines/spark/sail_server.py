"""The embedded engine's process: python -m ... SOCKET_DESCRIPTOR isolated|loopback [MODULE ...].

Sail listens on TCP, checks no token and runs Python. So it gets a network of its own, which no other process is in,
and the parent reaches it through a Unix socket in a private folder. It ends when its standard input does.
"""

import ctypes
import fcntl
import gc
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from threading import Thread

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def _isolate() -> None:
    """As `unshare --net`, with loopback up. It has to come before any thread."""
    user, group, unshare = os.getuid(), os.getgid(), ctypes.CDLL(None, use_errno=True).unshare
    if unshare(_CLONE_NEWNET):  # only root may; others first need a user namespace, in which they stay themselves
        if unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "unshare")
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _in_background(function: Callable[..., None], *arguments: object) -> None:
    Thread(target=function, args=arguments, daemon=True).start()


def _copy(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)


def _relay(listener: socket.socket, address: tuple[str, int]) -> None:
    while True:
        client, sail = listener.accept()[0], socket.create_connection(address)
        sail.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _in_background(_copy, client, sail)
        _in_background(_copy, sail, client)


def _end_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def main(descriptor: str, network: str, *modules: str) -> None:
    if network == "isolated":
        _isolate()
    print("ready", flush=True)
    os.dup2(2, 1)
    ending = Thread(target=_end_with_parent)
    ending.start()
    gc.disable()  # importing makes many objects and no garbage
    from pysail.spark import SparkConnectServer

    server = SparkConnectServer("127.0.0.1")
    server.start()
    # Before any request is served, since two threads that import one package can see it half made.
    for module in ("pandas", "pyspark.sql.pandas.serializers", *modules):
        import_module(module)
    gc.freeze()
    gc.enable()
    _in_background(_relay, socket.socket(fileno=int(descriptor)), server.listening_address)
    ending.join()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # Sail's threads would keep the process alive
