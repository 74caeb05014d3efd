# Finds out why a server cannot be used, and measures one that can.
