"""One column of any kind, given other columns: a head, networks that feed it, and then trees."""
