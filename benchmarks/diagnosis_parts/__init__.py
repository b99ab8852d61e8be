"""The parts of diagnosis.py: reading a case, running it, judging its stored runs, and printing the scores."""
