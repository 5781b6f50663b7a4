"""What a connection remembers of earlier calls, so that each is planned only once."""

import collections
import contextlib
from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar

from outboard._core.signature import Signature
from outboard._engines.interface import Engine, Prepared

# Of each kind. Together they stay well under the server's limit on prepared calls.
CALLS_KEPT = 4096

Shortcut = TypeVar("Shortcut")


class CallCache:
    """Thread-safe.

    Attributes:
        shortcuts: Repeated calls, under keys that an adapter can make faster than a signature.
    """

    def __init__(self) -> None:
        self.shortcuts: dict[Hashable, Any] = {}
        self._prepared: collections.defaultdict[
            Engine, collections.OrderedDict[Signature, Prepared]
        ] = collections.defaultdict(collections.OrderedDict)

    def prepared(self, engine: Engine, signature: Signature) -> Prepared:
        recent = self._prepared[engine]
        recent[signature] = prepared = recent.pop(signature, None) or engine.prepare(signature)
        if len(recent) > CALLS_KEPT:
            with contextlib.suppress(KeyError):
                recent.popitem(last=False)
        return prepared

    def shortcut(self, key: Hashable, make: Callable[[], Shortcut]) -> Shortcut:
        # Keeping them in order of use would slow down every look-up.
        if len(self.shortcuts) >= CALLS_KEPT:
            self.shortcuts.clear()
        found: Shortcut = self.shortcuts.get(key) or self.shortcuts.setdefault(key, make())
        return found

    def forget(self, engine: Engine) -> None:
        self.shortcuts.clear()
        self._prepared.pop(engine, None)

    def forget_operators(self, operators: Collection[str]) -> None:
        # In new dictionaries, so that a call which is being prepared ends up in a dropped one.
        for engine, recent in list(self._prepared.items()):
            kept = [item for item in list(recent.items()) if item[0].operator not in operators]
            self._prepared[engine] = collections.OrderedDict(kept)
        self.shortcuts.clear()
