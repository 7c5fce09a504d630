"""Random forest density estimation (Wen and Hang, 2022)."""
