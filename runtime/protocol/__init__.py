"""What a protocol is: its messages, its table of steps and the machines derived from it. No I/O."""
