"""One DataFrame API on either of two engines: Spark's JVM with Sedona, or Sail, which needs no Java."""
