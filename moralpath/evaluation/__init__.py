"""Any bundle on a user's own file, with no store and no refitting."""
