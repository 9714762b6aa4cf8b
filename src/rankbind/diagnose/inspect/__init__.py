"""`rankbind inspect`: look at a running job from outside."""
