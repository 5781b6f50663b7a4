"""Arrays whose data is on a server."""

from __future__ import annotations

import contextlib
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outboard import _arrays, _native
from outboard._call import Call
from outboard._channel import Channel
from outboard._errors import Error, error_for, invalid
from outboard._link import Link
from outboard._view import Spec


class Described:
    """An array of which this process knows only the layout."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._spec.dtype)


class _Releases:
    """Tells a server of dropped arrays. A finalizer can run inside gRPC, so it only takes note."""

    def __init__(self, channel: Channel, token: bytes) -> None:
        self._channel, self._token = channel, token
        self._regions: list[int] = []
        self._lock = threading.Lock()
        self._more: queue.SimpleQueue[bool] = queue.SimpleQueue()
        threading.Thread(target=self._send_as_noted, name="outboard-releases", daemon=True).start()

    def note(self, region: int) -> None:
        self._regions.append(region)
        self._more.put(True)

    def send(self) -> None:
        with self._lock, contextlib.suppress(Error):  # A server that is gone holds nothing.
            if regions := [self._regions.pop() for _ in range(len(self._regions))]:
                self._channel.unary("Release", attachment=self._token, ids=regions)

    def stop(self) -> None:
        self._more.put(False)

    def _send_as_noted(self) -> None:
        while self._more.get():
            self.send()


_releases: weakref.WeakKeyDictionary[Link, _Releases] = weakref.WeakKeyDictionary()


class ResidentArray(Described):
    """An array in the server's memory, on its device. Made by `outboard.resident`."""

    _link: weakref.ref[Link] | None = None
    _array: Any = None  # The data itself, where there is no server.
    _region = 0
    _release: Callable[[], Any]

    @classmethod
    def _allocate(cls, link: Link, spec: Spec) -> ResidentArray:
        token = link.token(needed=True)
        if link not in _releases:
            _releases[link] = made = _Releases(link.channel, token)
            _native.finalize(link, made.stop)
        releases = _releases[link]
        releases.send()  # What was dropped must not count against the quota.
        array = cls(spec)
        array._region = link.channel.unary(
            "Allocate", attachment=token, size=spec.nbytes or 1
        ).region
        array._link = weakref.ref(link)
        array._release = _native.finalize(array, releases.note, array._region)
        return array

    @classmethod
    def _around(cls, local: Any) -> ResidentArray:
        array = cls(_arrays.view_of("array", local).spec)
        array._array = local
        return array

    def __repr__(self) -> str:
        return f"ResidentArray({self._spec.dtype}, {list(self.shape)})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise invalid("copy", "is False, but the data is on the server; allow a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> Any:
        raise error_for("FAILED_PRECONDITION", "a ResidentArray cannot be saved; save its numpy()")

    def numpy(self) -> NDArray[Any]:
        """Downloads a copy."""
        from outboard._program import apply_in_one_request

        out = np.empty(self.shape, self.dtype)
        apply_in_one_request(Call("copy", {}, {"x": self}), out)
        return out

    def free(self) -> None:
        """Gives the memory back now, rather than when the array is dropped."""
        link = self._link and self._link()
        self._link = self._array = None
        if link:
            self._release()
            _releases[link].send()

    def _region_on(self, link: Link, name: str) -> int:
        if self._link is None or self._link() is not link:
            raise _gone(name)
        return self._region

    def _local_array(self, name: str) -> Any:
        if self._array is None:
            raise _gone(name)
        return self._array


def _gone(name: str) -> Error:
    problem = "was freed, or belongs to another connection or process"
    return invalid(name, f"this ResidentArray {problem}; make it again with outboard.resident")
