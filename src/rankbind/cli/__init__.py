"""Arguments in, rendering out. No decisions."""
