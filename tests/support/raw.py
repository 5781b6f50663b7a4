"""Speaks the protocol directly, without the client's checks."""

import fcntl
import mmap
import os
import socket

import grpc
import numpy as np

from outboard import _protocol

FLOAT32 = 3


def tensor(name, shape, strides=(), dtype=FLOAT32, **data):
    return {"name": name, "spec": {"dtype": dtype, "shape": shape, "strides": strides}, **data}


def call(inputs, outputs=(), operator="bias_act", **fields):
    return _protocol.CallMessage(operator=operator, inputs=inputs, outputs=outputs, **fields)


def stub(address):
    return _protocol.Stub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))


def memfd(size, seals=fcntl.F_SEAL_SHRINK):
    file = os.fdopen(os.memfd_create("test", os.MFD_ALLOW_SEALING), "r+b")
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


class Attachment(socket.socket):
    def __init__(self, server, version=1):
        super().__init__(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.settimeout(30)
        self.connect(server.address.removeprefix("unix:") + ".attach")
        self.greeting = self.ask(hello={"version": version})

    def ask(self, *files, **kind):
        request = _protocol.AttachmentRequest(**kind).SerializeToString()
        socket.send_fds(self, [request], [file.fileno() for file in files])
        return _protocol.AttachmentResponse.FromString(self.recv(4096))

    def share_floats(self, count):
        """Returns the region and its contents."""
        with memfd(4 * count) as file:
            region = self.ask(file, register_host={"size": 4 * count}).region
            return region, np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32)
