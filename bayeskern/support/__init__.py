"""What any part may need: checks of input, messages, printing and small helpers."""
