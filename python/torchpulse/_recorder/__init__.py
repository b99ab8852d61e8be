"""Attaches the probe to PyTorch, and describes to it what the script has set up."""
