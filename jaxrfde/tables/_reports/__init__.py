"""How one table differs from another."""
