"""Plug-ins for `torchpulse check`. They report what a script does; src/check decides what that means."""
