"""What tools/fuzz.py calls, and with which arguments."""
