"""What both tasks share: the training loop, metrics and stored models."""
