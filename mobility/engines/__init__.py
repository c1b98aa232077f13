"""The only code that starts or connects to Spark, Ray and MLflow."""
