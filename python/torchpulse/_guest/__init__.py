"""Tools for running inside the user's process without harming it. Every other subpackage may use them."""
