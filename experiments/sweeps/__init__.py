"""Many runs from one command: grids, searches, and the processes and devices that train them."""
