"""What calls cost on each path, and what the kernels take beside their peers."""
