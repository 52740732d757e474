"""Seeded, randomly initialised PyTorch models whose intermediate tensors are oversize."""
