"""The supervisor: the process that stays as the ranks' parent, and handles signals and logs."""
