"""From the hook's files, /proc and py-spy to `Evidence`."""
