"""`rankbind check`: try a launch, and bring every node's findings together."""
