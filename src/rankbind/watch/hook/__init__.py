"""What runs inside a rank's own Python, which may be 3.8 and need not have rankbind.

`folder.py` copies this package, with `base/secrets.py`, beside a `sitecustomize`. It imports
nothing of rankbind, and of the standard library only what is loaded anyway or written in C.

A script must not be able to tell that it is watched. So nothing here keeps a reference to a frame
or an object of the script, opens a file from its own thread, or starts a thread in a child.
"""
