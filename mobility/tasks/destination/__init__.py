"""Where a trip from here, now, will end, and what each region is for."""
