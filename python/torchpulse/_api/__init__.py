"""What the public calls of `torchpulse` do."""
