"""From raw files to Delta tables, with Spark and Sedona."""
