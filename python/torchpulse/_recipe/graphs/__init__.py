"""`cuda_graphs`: replays a model's two passes and the optimizer's step, for as long as Python would do the same."""
