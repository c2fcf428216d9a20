"""A small transformer that scores all of a layout's objects at once."""
