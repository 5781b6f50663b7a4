"""Kernel times through a real server, beside the memory floor and the peers."""
