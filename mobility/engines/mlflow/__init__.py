"""MLflow: the only code that imports it."""
