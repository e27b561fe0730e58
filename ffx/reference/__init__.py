"""Each op in plain PyTorch: its definition, its oracle in tests, and its path on other devices."""
