"""pulse: one small network for all series, which corrects the usual pattern of each."""
