"""habit: scores a person's candidate places from evidence, with no user or place embedding."""
