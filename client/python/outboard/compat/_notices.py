"""Says each thing once, even among a script's workers."""

import logging
import os
import zlib

_SAID = "_OUTBOARD_SAID"


def say_once(text: str) -> None:
    said = os.environ.get(_SAID, "").split()
    if (mark := f"{zlib.crc32(text.encode(errors='replace')):x}") not in said:
        os.environ[_SAID] = " ".join([*said, mark])
        logging.getLogger("outboard").warning("outboard: %s", text)
