"""The parts of gpu_account.py."""
