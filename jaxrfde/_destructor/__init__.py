"""Deep density destructors (Inouye and Ravikumar, 2018), and the layers they are made of."""
