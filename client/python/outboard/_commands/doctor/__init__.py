"""`outboard doctor`: what works on this machine, what a call costs, and what to do about it."""
