"""The plug-in that times one trial of `torchpulse tune`."""
