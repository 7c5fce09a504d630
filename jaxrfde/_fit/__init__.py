"""`fit`: a mean of members, each a triangular destructor and then boosted trees."""
