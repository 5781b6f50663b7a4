"""Stand-ins for users' repositories, which cannot get their extensions without Outboard."""

import textwrap

from support import phiflow_stand_in, pytorch_repositories, tflib_repositories

FILES = {**pytorch_repositories.FILES, **tflib_repositories.FILES, **phiflow_stand_in.FILES}


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text), "utf-8")
