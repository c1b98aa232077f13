"""What both tasks share: the training loop, checkpoints, metrics and statistics."""
