"""From raw files to Delta tables. `stages` declares the steps, and each has a module named after its table."""
