"""Run as sitecustomize in every Python process of a run: records and refuses any address but loopback."""

import ipaddress
import os
import socket
import sys


def _is_local(host):
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("localhost", "", socket.gethostname())
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host is not None and not _is_local(host):
        with open(os.environ["WATCHDOG_LOG"], "a") as log:  # noqa: PTH123
            log.write(f"{event} {host} by {sys.argv[0]}\n")
        raise OSError(f"{host} is not this machine")


sys.addaudithook(_watch)
