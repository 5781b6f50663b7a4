"""What of Addons works, and whether a repository uses something that does not."""

import ast
from collections.abc import Iterator

from outboard.compat._seams import Source

# The operations that we lack, and what users know them as.
MISSING = {
    "addons_embedding_bag": "layers.EmbeddingBag",
    "addons_euclidean_distance_transform": "image.euclidean_dist_transform",
    "addons_image_connected_components": "image.connected_components",
    "addons_parse_time": "text.parse_time",
    "addons_skip_gram_generate_candidates": "text.skip_gram_sample",
}


def survey(source: Source) -> Iterator[str]:
    nodes = list(ast.walk(source.tree))
    names = {node.name for node in nodes if isinstance(node, ast.alias)}
    names |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    if any(name.partition(".")[0] == "tensorflow_addons" for name in names):
        yield "would get TensorFlow Addons with Outboard's operators"
        names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        for missing in MISSING.values():
            if missing.partition(".")[2] in names:
                yield f"would not get Addons' {missing}, for which Outboard has no operator"
