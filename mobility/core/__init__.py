"""What every part shares. It is light to import."""
