"""Drop-ins for whole layers of StyleGAN in PyTorch, each of which becomes one call."""
