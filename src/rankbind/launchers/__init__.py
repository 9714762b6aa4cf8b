"""From the environment to a `Job`. `rows.py` lists the launchers, and `resolve.py` asks them."""
