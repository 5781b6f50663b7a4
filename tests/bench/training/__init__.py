"""Trains with the real repositories, beside their own extensions. See docs/drop-ins/layers.md."""
