"""A report's figures. They need Matplotlib, from the `report` extra."""
