"""Environment to `Job`: one short file per launcher, and `resolve` for their nesting."""
