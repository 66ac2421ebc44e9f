"""Reconstruction, from detector output alone."""
