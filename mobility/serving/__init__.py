"""The stored model, and the path from a request to typed rows. No torch."""
