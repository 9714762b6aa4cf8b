"""stranger.py FOLDER silent|talks PORT...: hold ports, and note what callers send."""

import selectors
import socket
import sys
import time

from record import record

folder, manner, *ports = sys.argv[1:]
selector = selectors.DefaultSelector()
for port in ports:
    selector.register(
        socket.create_server(("0.0.0.0", int(port))), selectors.EVENT_READ, "listener"
    )
record(folder)
deadline = time.monotonic() + 120
while time.monotonic() < deadline:
    for key, _ in selector.select(1):
        try:
            if key.data:
                caller, _ = key.fileobj.accept()
                selector.register(caller, selectors.EVENT_READ)
                caller.sendall(b"SSH-2.0-stranger\r\n" * (manner == "talks"))
            elif data := key.fileobj.recv(4096):
                record(folder, heard=repr(data))
            else:
                selector.unregister(key.fileobj).fileobj.close()
        except ConnectionError:
            continue
