"""What runs in a Python process that the torchpulse program has started, before the script does."""
