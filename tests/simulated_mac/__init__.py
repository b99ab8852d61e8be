"""A simulated Mac for the tests. See docs/dev/simulated-mac.md."""
