"""What compare.py and plot.py are made of."""
